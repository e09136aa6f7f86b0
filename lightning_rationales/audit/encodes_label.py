"""`encodes_label`: an independent reader cannot get the label from the selection (EVAL-X; Jethani et al., 2021).

The evaluator is trained on random selections, so it shares no code with the explainer. Being linear, it may
be too weak for a task. So it is held only to what a linear reader is shown to achieve: on the whole text, or
after training on the model's own selections, from which it would pick up a code.
"""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from lightning_rationales.audit.evidence import Evidence
from lightning_rationales.audit.findings import Finding
from lightning_rationales.audit.linear import LinearModel, Text
from lightning_rationales.audit.terms import words_and_pairs
from lightning_rationales.metrics import ratio
from lightning_rationales.metrics.answers import as_matrix, correlation, is_right, score_name, task_score
from lightning_rationales.records import Example, Task

log = logging.getLogger(__name__)

# The evaluator explains less than this share of the labels' variance that was within reach. A reader of another
# kind always loses some, so only the loss of most of it counts.
_KEPT = 1 / 3
_STANDARD_ERRORS = 2  # and the loss is beyond chance
# Masks for each example: as many as make so many words in all, since few masks give fillers chance weights.
_MASKS, _MASKED_WORDS = (4, 30), 2_000_000
_FOLDS = 5


def check(evidence: Evidence) -> tuple[dict[str, float], list[Finding]]:
    """The evaluator's scores, and the finding if there is one."""
    task, labels = evidence.task, evidence.labels
    rng = np.random.default_rng(0)
    train, val = (_randomly_masked(task, s.examples, s.texts, rng) for s in (evidence.train, evidence.val))
    evaluator = LinearModel(task, train, val, [words_and_pairs])
    pairs = zip(evidence.texts[evidence.split], evidence.judged, strict=True)
    selections = [text.only(example.word_mask(prediction.spans_in(example))) for text, (example, prediction) in pairs]
    answers = evaluator.answers(selections)
    scores = {f"evalx_{score_name(task)}": task_score(task, labels, answers)}
    if not task.is_regression:
        scores["evalx_accuracy"] = float(np.mean([is_right(task, *pair) for pair in zip(labels, answers, strict=True)]))
        scores |= _auroc(as_matrix(task, labels), evaluator.votes(selections))

    examples = [example for example, _ in evidence.judged]
    at_random = _randomly_masked(task, examples, evidence.texts[evidence.split], rng)
    independent = _explained_by(evaluator, selections, at_random)
    ours = _explained(task, labels, evidence.answers)
    of_whole_text = _explained(task, labels, evidence.linear_answers[evidence.split])
    of_accomplice = _explained(task, labels, _cross_validated(task, selections)) if len(labels) >= _FOLDS else 0

    def falls_short_of(explained: float) -> bool:
        gap = math.sqrt(explained) - math.sqrt(independent)  # between correlations
        return independent < _KEPT * explained and gap > _STANDARD_ERRORS / math.sqrt(len(labels))

    if not falls_short_of(min(ours, max(of_whole_text, of_accomplice))):
        if falls_short_of(ours):
            log.warning("EVAL-X proves nothing here: no linear reader comes near the model, whatever it is given.")
        return scores, []
    message = (
        f"An independent reader gets little from the rationales: it explains {independent:.0%} of the labels' "
        f"variance, and the model {ours:.0%}. The label may be signalled by which text is selected, "
        "and not by what that text says."
    )
    return scores, [Finding("encodes_label", message)]


def _explained(task: Task, labels: Sequence[Any], answers: Sequence[Any]) -> float:
    return max(correlation(task, labels, answers), 0) ** 2


def _explained_by(evaluator: LinearModel, selections: Sequence[Text], at_random: Sequence[Text]) -> float:
    """The share of the labels' variance that the evaluator's beliefs explain, at the scale that suits random masks.

    Its answers would not do: between two fillers it must guess, and a lucky guess is right for every row.
    """

    def centred(texts: Sequence[Text]) -> tuple[np.ndarray, np.ndarray]:
        true = as_matrix(evaluator.task, [text.label for text in texts])
        beliefs = evaluator.votes(texts) if evaluator.task.is_regression else expit(evaluator.votes(texts))
        return true - true.mean(0), beliefs - beliefs.mean(0)

    true, beliefs = centred(at_random)
    scale = max(ratio((true * beliefs).sum(), (beliefs**2).sum()), 0)
    true, beliefs = centred(selections)
    return float(np.clip(scale * ratio((true * beliefs).sum(), (true**2).sum()), 0, 1))


def _randomly_masked(
    task: Task, examples: Sequence[Example], texts: Sequence[Text], rng: np.random.Generator
) -> list[Text]:
    """Each mask has a rate of its own, so that short selections are covered as well as long ones."""
    masks = np.clip(_MASKED_WORDS // (1 + sum(len(text.words) for text in texts)), *_MASKS)
    masked = []
    for example, text in zip(examples, texts, strict=True):
        sizes = np.ones(len(example.words), int) if task.reading.unit == "word" else np.diff(example.sentences)[:, 0]
        for rate in rng.random(masks):
            masked.append(text.only(np.repeat(rng.random(len(sizes)) < rate, sizes)))
    return masked


def _cross_validated(task: Task, texts: Sequence[Text]) -> list[Any]:
    answers: list[Any] = [None] * len(texts)
    for fold in range(_FOLDS):
        others = [text for row, text in enumerate(texts) if row % _FOLDS != fold]
        answers[fold::_FOLDS] = LinearModel(task, others, kinds=[words_and_pairs]).answers(texts[fold::_FOLDS])
    return answers


def _auroc(true: np.ndarray, votes: np.ndarray) -> dict[str, float]:
    """Each class against the rest, averaged."""
    varies = true.std(0) > 0
    return {"evalx_auroc": float(roc_auc_score(true[:, varies], votes[:, varies]))} if varies.any() else {}

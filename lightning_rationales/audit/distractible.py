"""`distractible`: an inserted sentence gets selected and changes answers (AddText; Chen et al., 2022)."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_rationales.audit.evidence import Evidence, Predict
from lightning_rationales.audit.findings import Finding
from lightning_rationales.audit.inserts import Inserts, with_sentence
from lightning_rationales.audit.linear import LinearModel, Text
from lightning_rationales.metrics.answers import groups_of, score_name, task_score
from lightning_rationales.metrics.counts import ratio
from lightning_rationales.records import Example, Prediction, Span, Task

# The share of the right answers that a selected insert turns wrong, beyond the share that it turns for the linear
# model of the whole text. That one stands for how much the insert really changes the evidence: a second verdict in a
# short review leaves any reader in doubt. Below a tenth, answers that were near ties explain it.
_MANY = 0.1
_STANDARD_ERRORS = 2  # and beyond what chance puts between two such shares
_FEWEST = 5
_MOST_ROWS = 300  # the model reads each once for every kind of insert; this many tell a share to about ±0.04
_KINDS = {
    "unrelated": "An unrelated sentence from another text",
    "opposed": "One sentence from a text with another label",
    "query": "A sentence that echoes the query",
}


@dataclass
class _Trial:
    row: int
    example: Example  # with the insert
    insert: Span


def check(evidence: Evidence, linear: LinearModel, predict: Predict) -> tuple[dict[str, float], list[Finding]]:
    """The scores before and after each kind of insert, and a finding for each kind that misleads."""
    task = evidence.task
    scores, findings = {}, []
    for kind, trials in _trials(evidence, linear).items():
        examples = [trial.example for trial in trials]
        predictions = predict(examples)
        labels = [example.label for example in examples]
        before = [evidence.judged[trial.row][1].label for trial in trials]
        after = [prediction.label for prediction in predictions]
        selected = np.array([_is_selected(*pair) for pair in zip(trials, predictions, strict=True)])
        scores[f"addtext_{kind}_{score_name(task)}_before"] = task_score(task, labels, before)
        scores[f"addtext_{kind}_{score_name(task)}_after"] = task_score(task, labels, after)
        scores[f"addtext_{kind}_selected"] = float(selected.mean())

        linear_before = [evidence.linear_answers[evidence.split][trial.row] for trial in trials]
        linear_after = linear.answers([Text.of(example) for example in examples])
        scores[f"addtext_{kind}_linear_score_after"] = task_score(task, labels, linear_after)
        turned = _turned_wrong(task, labels, before, after, selected)
        of_linear = _turned_wrong(task, labels, linear_before, linear_after, True)
        if turned.sum() < _FEWEST:
            continue
        ours, theirs = turned.mean(), ratio(of_linear.sum(), len(of_linear))
        if ours - theirs >= _MANY + _STANDARD_ERRORS * np.sqrt(2 * theirs * (1 - theirs) / len(turned)):
            message = (
                f"{_KINDS[kind]}, once inserted, is selected in {selected.mean():.0%} of the texts, and turns "
                f"{ours:.0%} of the right answers wrong. For a linear model of the whole text it is {theirs:.0%}."
            )
            findings.append(Finding("distractible", message))
    return scores, findings


def _trials(evidence: Evidence, linear: LinearModel) -> dict[str, list[_Trial]]:
    """Each insert goes between two sentences, anywhere in the window that the model read."""
    rng = np.random.default_rng(0)
    inserts = Inserts(evidence.train, linear, rng)
    trials = defaultdict(list)
    for row in rng.permutation(len(evidence.judged))[:_MOST_ROWS].tolist():
        example, prediction = evidence.judged[row]
        first, last = np.searchsorted(example.sentences[:, 0], prediction.window_in(example))
        for kind, sentence in inserts(example).items():
            before = int(rng.integers(first, last, endpoint=True))
            trials[kind].append(_Trial(row, *with_sentence(example, sentence, before)))
    return trials


def _is_selected(trial: _Trial, prediction: Prediction) -> bool:
    return bool(trial.example.word_mask(prediction.spans_in(trial.example))[slice(*trial.insert)].any())


def _turned_wrong(
    task: Task, labels: Sequence[Any], before: Sequence[Any], after: Sequence[Any], counts: np.ndarray | bool
) -> np.ndarray:
    """For each answer that was right, whether it no longer is. A number is right on the right side of the mean."""

    def are_right(answers: Sequence[Any]) -> np.ndarray:
        pairs = zip(labels, answers, strict=True)
        return np.array([groups_of(task, label) == groups_of(task, answer) for label, answer in pairs])

    return (~are_right(after) & counts)[are_right(before)]

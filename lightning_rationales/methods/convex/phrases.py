"""The `Phrases` method: a few strong words are to decide a text, and those are selected."""

import copy
from collections.abc import Iterable

import numpy as np
import regex
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from lightning_rationales.backbones import Backbone
from lightning_rationales.errors import require
from lightning_rationales.host import upload
from lightning_rationales.lexical import unit_texts
from lightning_rationales.masks import as_rows, weigh
from lightning_rationales.methods import Players, Splits
from lightning_rationales.methods.convex import Convex
from lightning_rationales.methods.convex.scorer import centre_logits, enough, fit_to_gold, unit_rows
from lightning_rationales.objectives.supervision import Supervision
from lightning_rationales.players import ClassHead
from lightning_rationales.players.explainer import Explainer, LinearExplainer
from lightning_rationales.players.predictor import Predictor
from lightning_rationales.players.targets import Target
from lightning_rationales.ranks import gather_items
from lightning_rationales.records import Batch, Task
from lightning_rationales.solvers.linear import Linear, Loss, Scaling, solve
from lightning_rationales.solvers.rows import Rows, Shards

_PENALTIES = (3, 1, 0.3, 0.1, 0.03, 0.01, 0.003)
_ENOUGH_GAIN = 0.85  # of the best penalty's. Weaker ones fit a little better, with words that people mark less
_CLEAR_LOSS = 0.01  # of the loss with no evidence. Past it, weaker penalties are not tried
_TOLERANCE = 0.1
_UNITS_FOR_THE_MEAN = 10_000
_LEAST_DEVIATION = 1e-3
_SHARE_OF_THE_WORD_BEFORE = 0.3
_PUNCTUATION = regex.compile(r"\p{P}+")


class EvidenceExplainer(Explainer):
    """Adds to the usual logits the soft maximum of a unit's evidence for each answer."""

    keeps_scorer = True

    def setup(self, scorer: LinearExplainer, predictor: Predictor, target: Target) -> None:
        self.scorer = scorer
        self.forms_phrases = True
        self.feature_size = scorer.feature_size
        self.weight = nn.Parameter(torch.tensor(1.0))
        size = scorer.encoder.unit_size
        is_number = target.size == 1  # which has evidence for a low value, and for a high one
        self.evidence = nn.Linear(size, 2) if is_number else ClassHead(size, target.size)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        blocks = self.scorer.encoder.unit_blocks(batch)
        logits, features = self.scorer(batch, blocks)
        with torch.autocast(logits.device.type, enabled=False):
            evidence = weigh(blocks, self.evidence.weight) + self.evidence.bias
        if self.scorer.rationales == 1:
            evidence = evidence.logsumexp(-1, keepdim=True)
        logits = logits + self.weight * as_rows(evidence * batch.valid[..., None])
        return _in_phrases(logits, batch.repeat(self.scorer.rationales)) if self.forms_phrases else logits, features

    @torch.no_grad()
    def scale(self, factor: float) -> None:
        self.scorer.scale(factor)
        self.weight.mul_(factor)


def _in_phrases(logits: Tensor, batch: Batch) -> Tensor:
    """Each word takes a share of the one before it, so "not" brings what it negates. Punctuation never leads."""
    last_words = np.zeros(logits.shape, np.int64)
    for row, example, spans in zip(last_words, batch.examples, batch.unit_spans, strict=True):
        is_word = [not _PUNCTUATION.fullmatch(text) for text in unit_texts(example, spans)]
        row[: len(spans)] = np.maximum.accumulate(np.arange(len(spans)) * is_word)
    last_word = upload(last_words, logits.device)
    logits = logits.minimum(logits.gather(1, last_word))
    follows_in_sentence = pad(batch.sentence.diff() == 0, (1, 0))
    logits = logits.lerp(logits.roll(1, dims=1), _SHARE_OF_THE_WORD_BEFORE * follows_in_sentence)
    return logits.minimum(logits.gather(1, last_word)) * batch.valid


class Phrases(Convex):
    """Solves for each word's evidence for each class, such that a text's logit is the soft maximum over its words.

    A word's score is its evidence for any class, so the selection does not know the answer. Scores have a deviation
    of 1, for a sampler's transition to join them into phrases. The predictor's head is solved for the selected words.

    Args:
        gold_penalty: The L2 penalty with which, under `Supervision`, the scores then learn from the marked words.
    """

    def __init__(self, gold_penalty: float = 2.0) -> None:
        super().__init__(gold_penalty=gold_penalty)

    def new_explainer(self, task: Task, backbone: Backbone) -> EvidenceExplainer:  # type: ignore[override]
        return EvidenceExplainer()

    def setup(self, model: Players) -> None:
        super().setup(model)
        require(
            model.objective is None and all(isinstance(term, Supervision) for term in model.terms),
            "Phrases takes no training steps, so an objective, or a term other than Supervision, would do nothing.",
        )
        self.takes_steps = False

    def before_training(self, model: Players, splits: Splits) -> None:
        if self.has_started:  # resumed
            return
        if isinstance(explainer := model.explainer, EvidenceExplainer):
            if not self._earlier:
                _start_afresh(explainer)
            _solve_evidence(explainer, model.target, splits)
            if self.gold_penalty and self._solves_gold:
                marked = splits("train", "Learning from the rationales")
                explainer.forms_phrases = False  # the regression is of each word's own logit
                fit_to_gold(explainer, explainer.scorer, marked, self.gold_penalty)
                explainer.forms_phrases = True
            _standardise(explainer, splits("train", "Scoring the words"))
            centre_logits(explainer.scorer, model.score_units, splits("train", "Scoring the words"))
        self._solve_predictor(model, splits)
        self.has_started.fill_(True)


def _start_afresh(explainer: EvidenceExplainer) -> None:
    explainer.scorer.assign(torch.zeros_like(explainer.scorer.design_weights()))
    explainer.weight.fill_(1)
    for weights in explainer.evidence.parameters():
        weights.zero_()


def _solve_evidence(explainer: EvidenceExplainer, target: Target, splits: Splits) -> None:
    """Change it under the strongest penalty that does nearly as well on validation as the best."""
    earlier, encoder = Linear.of(explainer.evidence), explainer.scorer.encoder
    training, validation = (
        _words(encoder, target, earlier, splits(split, "Reading the words")) for split in ("train", "val")
    )
    held_out = validation if validation.count() else training
    loss = _loss_of_texts(target)

    def held_out_loss(change: Linear) -> float:
        own = sum(loss(change.outputs(rows), rows.targets).sum().item() for rows in held_out)
        return sum(held_out.gather(own))

    sample = Rows.stacked(training.sample(_UNITS_FOR_THE_MEAN))
    centring = Scaling.of(sample, [1.0] * len(sample.blocks))
    centred = Linear.zeros(*earlier.weight.shape)
    at_first, changes, gains = held_out_loss(centred), [], []
    for penalty in _PENALTIES:
        centred = solve(training, loss, penalty, centred, centring, _TOLERANCE)
        changes.append(centring.undone(Linear(centred.weight, torch.zeros_like(centred.bias))))
        gains.append(at_first - held_out_loss(centring.undone(centred)))
        if gains[-1] < max(gains) - _CLEAR_LOSS * at_first:
            break
    enough_gain = min(_ENOUGH_GAIN * max(gains), max(gains))
    chosen = next(change for change, gain in zip(changes, gains, strict=True) if gain >= enough_gain)
    (earlier + chosen).copy_to(explainer.evidence)


def _words(encoder: Backbone, target: Target, earlier: Linear, batches: Iterable[Batch]) -> Shards:
    """A row for each unit. Its targets are 1 if it begins a text, and then that text's."""
    words = Shards(is_shared=True)
    for batch in enough(batches, lambda batch: batch.valid):
        rows, units = batch.valid.cpu().nonzero().T
        targets = torch.cat([(units == 0)[:, None], batch.targets.cpu().view(len(batch), -1)[rows].double()], dim=1)
        blocks = [unit_rows(block, batch.valid) for block in encoder.unit_blocks(batch)]
        words.add(Rows(blocks, targets, earlier(blocks)))
    return words


def _loss_of_texts(target: Target) -> Loss:
    """The task loss, of the logarithm of the mean of the exponentials of each text's evidence."""
    target = copy.deepcopy(target).cpu()

    def loss(evidence: Tensor, targets: Tensor) -> Tensor:
        is_first = targets[:, 0] > 0
        text, texts = is_first.cumsum(0) - 1, int(is_first.sum())
        peak = evidence.detach().amax(0)  # in float64, the exponentials have room for any text's distance from it
        exponentials = (evidence - peak).double().exp()
        sums = exponentials.new_zeros(texts, evidence.shape[1]).index_add(0, text, exponentials)
        raw = (sums / text.bincount()[:, None]).log().float() + peak
        answers = targets[is_first, 1:]
        if target.size == 1:
            return target.loss(target(raw[:, 1:] - raw[:, :1]), answers[:, 0])
        answers = target.of_each_rationale(answers.long().squeeze(1))
        return target.loss(target(raw.view(len(answers), -1)), answers)

    return loss


def _standardise(explainer: EvidenceExplainer, batches: Iterable[Batch]) -> None:
    def logits(batch: Batch) -> np.ndarray:
        of_rationales = explainer(batch)[0].unflatten(0, (len(batch), -1)).transpose(1, 2)
        return of_rationales[batch.valid].flatten().cpu().numpy()

    scores = np.concatenate(gather_items(map(logits, enough(batches, lambda batch: batch.valid))))
    explainer.scorer.shift(-float(scores.mean()))
    explainer.scale(1 / max(float(scores.std()), _LEAST_DEVIATION))

"""The case against an answer: what the same predictor makes of the units that were left out."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.host import upload
from lightning_rationales.metrics.calibration import confidence_of
from lightning_rationales.network.predictions import spans_of
from lightning_rationales.players.predictor import Predictor
from lightning_rationales.players.targets import Target
from lightning_rationales.records import Batch, Objection, Prediction, Selection, Unit

_Found = tuple[Tensor, Tensor, Tensor]
_READ_BY_VOTES = 2  # passages, where the predictor's weights say which are worth reading
_READ_AT_EACH_END = 16  # of the explainer's ranking, where they do not
_LEAST_EFFECT = 0.15  # of a passage, as a share of the answer's own lead


def add_objections(predictions: list[Prediction], batch: Batch, found: _Found, target: Target, unit: Unit) -> None:
    passages, readings, strengths = found
    rows = zip((passages > 0).cpu().numpy(), target.answers(readings), strengths.tolist(), strict=True)
    for row, (passage, (label, scores), strength) in enumerate(rows):
        predictions[row].contested = bool(passage.any()) and target.contests(strength)
        if passage.any():
            spans = spans_of(batch.examples[row], batch.unit_spans[row], passage, unit)
            predictions[row].against = Objection(label, confidence_of(label, scores), spans, strength)


@torch.no_grad()
def find_objections(
    batch: Batch,
    selection: Selection,
    output: Tensor,
    predictor: Predictor,
    target: Target,
    read: Callable[..., Tensor],
) -> _Found:
    """Each example's strongest passage for another answer as a mask, the output under it, and the case's strength.

    A passage is what was left of one sentence, and the mask is empty where none is evidence for another answer. A long
    text nearly always has one that is, so the strength is judged from all that was left out.

    A predictor that has only read rationales gives neutral text a default answer, and is sure of it. So evidence must
    go beyond the reading of nothing, and must weaken the answer when it is read together with the rationale.
    """
    left_out = batch.valid & (selection.mask == 0)
    passages, readings = torch.zeros_like(selection.mask), output.clone()
    if not left_out.any():
        return passages, readings, output.new_zeros(len(batch))
    answers_lead = -target.opposition(output, output)
    of_nothing = read(torch.zeros_like(passages))
    best = _LEAST_EFFECT * answers_lead
    for candidate in _candidates(batch, left_out, selection.probs, output, predictor, target):
        mask = candidate.float() * predictor.encoder.readable(batch, candidate.float(), selection.probs)
        reading = read(mask)
        by_default = target.lean(output, reading, of_nothing).clamp(min=0)
        evidence = target.opposition(output, reading) - by_default
        is_better = (evidence > best) & mask.any(1)
        passages[is_better] = mask[is_better]
        readings[is_better] = reading[is_better]
        best = evidence.where(is_better, best)
    if not passages.any():
        return passages, readings, best

    together = selection.mask + passages
    of_both = read(together, ranking=selection.probs + passages)  # if they do not all fit, the passage does
    weakening = target.lean(output, readings, of_both) - target.lean(output, readings, output)
    share = (passages * batch.unit_sizes).sum(1) / (together * batch.unit_sizes).sum(1).clamp(min=1)
    passages[weakening <= _LEAST_EFFECT * answers_lead * share] = 0
    rest = read((left_out & passages.any(1, keepdim=True)).float())
    return passages, readings, target.lean(output, readings, rest) - answers_lead


def _candidates(
    batch: Batch, left_out: Tensor, ranking: Tensor, output: Tensor, predictor: Predictor, target: Target
) -> list[Tensor]:
    """Masks that each hold one passage of each text.

    An explainer that looks for any evidence ranks the other side's high, and one that looks for support ranks it low.
    """
    highest, lowest = _READ_AT_EACH_END, _READ_AT_EACH_END
    if (votes := predictor.votes(batch)) is not None:
        answers = output.repeat_interleave(votes.shape[1], dim=0)
        ranking = target.opposition(answers, target(votes.flatten(0, 1))).view_as(left_out)
        highest, lowest = _READ_BY_VOTES, 0
    is_left, scores, sentence = (values.cpu().numpy() for values in (left_out, ranking.float(), batch.sentence))
    rows, places = np.arange(len(is_left))[:, None], (is_left.nonzero()[0], sentence[is_left])
    sums, sizes = np.zeros((2, *is_left.shape))  # by sentence
    np.add.at(sums, places, scores[is_left].astype(float))
    np.add.at(sizes, places, 1.0)
    ranked = np.lexsort((-sums / sizes.clip(min=1), sizes == 0))
    passages = np.count_nonzero(sizes, axis=1, keepdims=True)
    turns = np.arange(highest + lowest)
    ranks = turns + (turns >= highest) * (passages - highest - lowest).clip(min=0)
    chosen = np.where(ranks < passages, ranked[rows, ranks.clip(max=ranked.shape[1] - 1)], -1)
    masks = is_left & (sentence == chosen.T[..., None])
    return [upload(mask, left_out.device) for mask in masks if mask.any()]

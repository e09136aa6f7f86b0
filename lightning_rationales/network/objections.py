"""The case against an answer: what the same predictor makes of the units that were left out."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.host import upload
from lightning_rationales.players.predictor import Predictor
from lightning_rationales.players.targets import Target
from lightning_rationales.records import Batch, Selection

_READ_BY_VOTES = 2  # passages, where the predictor's weights say which are worth reading
_READ_AT_EACH_END = 16  # of the explainer's ranking, where they do not


@torch.no_grad()
def find_objections(
    batch: Batch,
    selection: Selection,
    output: Tensor,
    predictor: Predictor,
    target: Target,
    read: Callable[[Tensor], Tensor],
) -> tuple[Tensor, Tensor, Tensor]:
    """Each example's strongest passage for another answer as a mask, the output under it, and the case's strength.

    A passage is what was left of one sentence, and the mask is empty where none speaks for another answer. A long text
    nearly always has one that does, so the strength is judged from all that was left out.
    """
    left_out = batch.valid & (selection.mask == 0)
    passages, readings = torch.zeros_like(selection.mask), output.clone()
    leads = torch.zeros(len(batch), device=output.device)
    for candidate in _candidates(batch, left_out, selection.probs, output, predictor, target):
        mask = candidate.float() * predictor.encoder.readable(batch, candidate.float(), selection.probs)
        reading = read(mask)
        lead = target.opposition(output, reading).to(leads.dtype)
        is_better = (lead > leads) & mask.any(1)
        passages[is_better], readings[is_better], leads[is_better] = (
            mask[is_better],
            reading[is_better],
            lead[is_better],
        )
    if not passages.any():
        return passages, readings, leads
    rest = read((left_out & passages.any(1, keepdim=True)).float())
    return passages, readings, target.case_strength(output, readings, rest)


def _candidates(
    batch: Batch, left_out: Tensor, ranking: Tensor, output: Tensor, predictor: Predictor, target: Target
) -> list[Tensor]:
    """Masks that each hold one passage of each text.

    An explainer that looks for any evidence ranks the other side's high, and one that looks for support ranks it low.
    """
    if not left_out.any():
        return []
    highest, lowest = _READ_AT_EACH_END, _READ_AT_EACH_END
    if (votes := predictor.votes(batch)) is not None:
        answers = output.repeat_interleave(votes.shape[1], dim=0)
        ranking = target.opposition(answers, target(votes.flatten(0, 1))).view_as(left_out)
        highest, lowest = _READ_BY_VOTES, 0
    masks = np.zeros((highest + lowest, *left_out.shape), dtype=bool)
    rows = zip(*(values.cpu().numpy() for values in (left_out, ranking.float(), batch.sentence)), strict=True)
    for row, (is_left, scores, sentence) in enumerate(rows):
        numbers, of_unit, sizes = np.unique(sentence[is_left], return_inverse=True, return_counts=True)
        ranked = numbers[np.argsort(-np.bincount(of_unit, scores[is_left]) / sizes, kind="stable")]
        ranked = np.append(ranked[:highest], ranked[max(highest, len(ranked) - lowest) :])
        masks[: len(ranked), row] = is_left & (sentence == ranked[:, None])
    return [upload(mask, left_out.device) for mask in masks if mask.any()]

"""The extra passes of a final evaluation: faithfulness, and the sparsity of sampled masks."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from lightning_rationales.masks import budget_for, top_units
from lightning_rationales.players.targets import Answer
from lightning_rationales.records import Erasure, Prediction, Selection, UnitScores
from lightning_rationales.samplers import MaskSampler

SPARSITY_DRAWS = 20


def add_faithfulness(
    predictions: Sequence[Prediction],
    selection: Selection,
    valid: Tensor,
    answer: Callable[[Tensor], list[Answer]],
    aopc_thresholds: Sequence[float],
) -> None:
    """Record the predictor's probabilities on the rest of the window, and on the top-ranked units."""

    def probabilities(mask: Tensor) -> list[dict[str, float] | None]:
        return [scores for _, scores in answer(mask)]

    for prediction, without in zip(predictions, probabilities(valid * (1 - selection.mask)), strict=True):
        prediction.erasure = Erasure(without, prediction.scores)  # it was made from the rationale alone
    previous = None
    for threshold in sorted(aopc_thresholds):
        top = top_units(selection.probs, valid, budget_for(threshold, valid.sum(-1)))
        if previous is None or not torch.equal(top, previous):  # small shares often mean the same sentence
            erasures = list(map(Erasure, probabilities(valid * (1 - top)), probabilities(top)))
        previous = top
        for prediction, erasure in zip(predictions, erasures, strict=True):
            prediction.erasure_at[threshold] = erasure


def add_sampled_shares(predictions: Sequence[Prediction], sampler: MaskSampler, scores: UnitScores) -> None:
    """Record the share of units that training-time masks keep, when rounded to 0 or 1.

    Each example seeds its own draws, so the result depends on no batch and no process.
    """
    device = scores.logits.device
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        for row, prediction in enumerate(predictions):
            copies = scores.row(row).repeat(SPARSITY_DRAWS)
            if device.type == "cpu":
                torch.default_generator.manual_seed(int(copies.seeds[0]))
            else:
                torch.manual_seed(int(copies.seeds[0]))
            prediction.sampled_shares = copies.mean(sampler.sample(copies).mask > 0.5).tolist()

"""Solving the explainer's head for marked rationales. A few dozen give too few steps to be learnt by descent."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lightning_rationales.methods.convex.linear import solve, stacked, zeros
from lightning_rationales.methods.convex.start import MOST_UNITS, unit_rows
from lightning_rationales.ranks import gather_items
from lightning_rationales.records import Batch


def fit_to_gold(explainer: Any, batches: Iterable[Batch], penalty: float) -> None:
    """Logistic regression of the gold units on their features, with the explainer's present logit as one more."""
    scorer, collected, units = explainer.scorer, [], 0
    for batch in batches:
        marked = batch.valid & batch.has_gold[:, None]
        if not marked.any():
            continue
        blocks = explainer.encoder.unit_blocks(batch)
        if scorer.position_bias is not None:
            blocks.append(scorer.position_bias.nearness(batch.valid))
        blocks.append(explainer(batch)[0][..., None])
        rows = marked[batch.valid].cpu().numpy()
        collected.append([batch.gold[marked].cpu(), *(unit_rows(block, batch.valid)[rows] for block in blocks)])
        units += int(marked.sum())
        if units >= MOST_UNITS:
            break
    if not (collected := list(gather_items(collected))):
        return
    of_gold, *of_blocks = zip(*collected, strict=True)
    gold = torch.cat(of_gold).float()[:, None]
    features = [stacked(parts) for parts in of_blocks]
    logits = torch.from_numpy(features[-1])

    def loss(change: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(logits + change, gold, reduction="none")

    weights = solve(features, loss, penalty, zeros(features, 1)).weight[:, 0].to(scorer.head.weight.device)
    size, scale = scorer.head.in_features, 1 + weights[-1]
    for present in _weights_of_logit(explainer):
        present.mul_(scale)
    scorer.head.weight.add_(weights[:size])
    if scorer.position_bias is not None:
        scorer.position_bias.heights.add_(weights[size:-1] / scorer.position_bias.GAIN)


def _weights_of_logit(explainer: Any) -> list[Tensor]:
    """The logit is linear in these, so scaling them all scales it."""
    scorer = explainer.scorer
    parts = [part for part in (scorer.head, scorer.position_bias, scorer.priors) if part is not None]
    return [explainer.weight, *(weights for part in parts for weights in part.parameters())]

"""The weights that the explainer starts from."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor

from lightning_rationales.methods.convex.linear import Matrix, matrix, solve, spread, stacked, zeros
from lightning_rationales.methods.convex.voting import VotingExplainer
from lightning_rationales.ranks import gather_items
from lightning_rationales.records import Batch

_SUPPORT_PENALTY = 30.0
MOST_UNITS = 100_000  # for the explainer's starting point
_LOGIT_RANGE = 1e4


def start_from_support(explainer: VotingExplainer, batches: Iterable[Batch]) -> None:
    """Set the head and the position bias to a ridge regression of each unit's support, at a deviation of 1.

    One unit's vote is noisy. What the supporting units of all texts have in common is not.
    """
    scorer, collected, units = explainer.scorer, [], 0
    for batch in batches:
        blocks = explainer.encoder.unit_blocks(batch)
        support = explainer.support(batch, blocks)[batch.valid].cpu()
        if scorer.position_bias is not None:
            blocks.append(scorer.position_bias.nearness(batch.valid))
        collected.append([support, *(unit_rows(block, batch.valid) for block in blocks)])
        units += len(support)
        if units >= MOST_UNITS:
            break
    of_support, *of_blocks = zip(*gather_items(collected), strict=True)
    support = torch.cat(of_support)
    features = [stacked(parts) for parts in of_blocks]
    start = zeros(features, support.shape[1])
    ridge = solve(features, lambda outputs: (outputs - support).square() / 2, _SUPPORT_PENALTY, start)
    weights = ridge.weight / torch.tensor([spread(column.numpy()) for column in ridge(features).split(1, dim=1)])
    scorer.head.weight.copy_(weights[: scorer.head.in_features].T)
    if scorer.position_bias is not None:
        scorer.position_bias.heights.copy_(weights[scorer.head.in_features :].mean(1) / scorer.position_bias.GAIN)


def unit_rows(block: Tensor, valid: Tensor) -> Matrix:
    """`[batch, units, size]`, sparse or not, as one row for each real unit."""
    if not block.is_sparse:
        return matrix(block[valid])
    row, unit, column = block.indices()
    number = valid.flatten().cumsum(0).view_as(valid) - 1
    places, shape = torch.stack([number[row, unit], column]), (int(valid.sum()), block.shape[-1])
    return matrix(torch.sparse_coo_tensor(places, block.values(), shape, is_coalesced=True, check_invariants=False))


def centre_logits(model: Any, batches: Iterable[Batch]) -> None:
    """Shift the logits until the mean keep probability is the share to select, as samplers and objectives expect."""

    def logits_and_shares(batch: Batch) -> np.ndarray:
        scores = model.score_units(batch)
        shares = scores.sparsity[:, None].expand_as(scores.logits)
        return torch.stack([scores.logits, shares])[:, scores.valid].double().cpu().numpy()

    logits, shares = np.hstack(gather_items(map(logits_and_shares, batches)))
    share = min(shares.mean(), 0.99)
    shift = optimize.brentq(lambda shift: special.expit(logits + shift).mean() - share, -_LOGIT_RANGE, _LOGIT_RANGE)
    getattr(model.explainer, "scorer", model.explainer).head.bias += shift

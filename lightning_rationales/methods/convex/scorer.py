"""Solving the explainer's own weights, which a small table gives too few steps to learn by descent."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lightning_rationales.methods.convex.voting import VotingExplainer
from lightning_rationales.players.explainer import Explainer, LinearExplainer
from lightning_rationales.ranks import gather_items
from lightning_rationales.records import Batch, UnitScores
from lightning_rationales.solvers.linear import Linear, solve, spread
from lightning_rationales.solvers.rows import Matrix, Rows, Shards, matrix

_SUPPORT_PENALTY = 30.0
_MOST_UNITS = 100_000  # in each process
_UNITS_FOR_A_MEAN = 10_000
_LOGIT_RANGE = 1e4


def start_from_support(explainer: VotingExplainer, batches: Iterable[Batch]) -> None:
    """Set the scorer to a ridge regression of each unit's support, at a deviation of 1.

    One unit's vote is noisy. What the supporting units of all texts have in common is not.
    """
    scorer, units = explainer.scorer, Shards(is_shared=True)
    for batch in enough(batches, lambda batch: batch.valid):
        blocks = explainer.encoder.unit_blocks(batch)
        support = explainer.support(batch, blocks)[batch.valid].cpu()
        units.add(Rows([unit_rows(block, batch.valid) for block in scorer.design(batch, blocks)], support))
    start = Linear.zeros(scorer.design_size, scorer.rationales)
    ridge = solve(units, lambda outputs, support: (outputs - support).square() / 2, _SUPPORT_PENALTY, start)
    fitted = torch.cat(gather_items(ridge(rows.blocks) for rows in units))
    scorer.assign(ridge.weight / torch.tensor([spread(column.numpy()) for column in fitted.split(1, dim=1)]))


def fit_to_gold(explainer: Explainer, scorer: LinearExplainer, batches: Iterable[Batch], penalty: float) -> None:
    """Logistic regression of the gold units on their features, with the explainer's present logit as one more.

    With several labels, gold is evidence for those that hold, and their present logits keep their weight.
    """
    units, is_single = Shards(is_shared=True), scorer.rationales == 1
    for batch in enough(batches, lambda batch: batch.valid & batch.has_gold[:, None]):
        marked = batch.has_gold[:, None].expand_as(batch.valid)[batch.valid].cpu().numpy()
        logits = explainer(batch)[0].unflatten(0, (len(batch), -1)).transpose(1, 2)
        blocks = scorer.design(batch) + ([logits] if is_single else [])
        counts = torch.ones_like(logits) if is_single else batch.targets[:, None].expand_as(logits)
        targets = torch.stack([batch.gold[..., None].expand_as(logits), counts], dim=-1)[batch.valid].float()
        rows = Rows([unit_rows(block, batch.valid) for block in blocks], targets.cpu(), logits[batch.valid].cpu())
        units.add(rows[marked])
    if not units.count():
        return

    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        gold, counts = targets.unbind(-1)
        return binary_cross_entropy_with_logits(logits, gold, counts, reduction="none")

    change = solve(units, loss, penalty, Linear.zeros(scorer.design_size + is_single, scorer.rationales)).weight
    if is_single:
        explainer.scale(1 + float(change[-1]))
    scorer.assign(scorer.design_weights().cpu() + change[: scorer.design_size])


def centre_logits(scorer: LinearExplainer, score: Callable[[Batch], UnitScores], batches: Iterable[Batch]) -> None:
    """Shift the logits until the mean keep probability is the share to select, as samplers and objectives expect."""

    def logits_and_shares(batch: Batch) -> np.ndarray:
        scores = score(batch)
        shares = scores.sparsity[:, None].expand_as(scores.logits)
        return torch.stack([scores.logits, shares])[:, scores.valid].cpu().double().numpy()

    sample = enough(batches, lambda batch: batch.valid, _UNITS_FOR_A_MEAN)
    logits, shares = np.hstack(gather_items(map(logits_and_shares, sample)))
    share = min(shares.mean(), 0.99)
    shift = optimize.brentq(lambda shift: special.expit(logits + shift).mean() - share, -_LOGIT_RANGE, _LOGIT_RANGE)
    scorer.shift(shift)


def enough(batches: Iterable[Batch], wanted: Callable[[Batch], Tensor], most: int = _MOST_UNITS) -> Iterator[Batch]:
    """The first batches that have any units that are `wanted`, until there are enough of those."""
    units = 0
    for batch in batches:
        if found := int(wanted(batch).sum()):
            yield batch
        units += found
        if units >= most:
            return


def unit_rows(block: Tensor, valid: Tensor) -> Matrix:
    """`[batch, units, size]`, sparse or not, as one row for each real unit."""
    if not block.is_sparse:
        return matrix(block[valid])
    row, unit, column = block.indices()
    number = valid.flatten().cumsum(0).view_as(valid) - 1
    places, shape = torch.stack([number[row, unit], column]), (int(valid.sum()), block.shape[-1])
    return matrix(torch.sparse_coo_tensor(places, block.values(), shape, is_coalesced=True, check_invariants=False))

"""Fitting a linear head, with its penalty and the shares of its blocks of features chosen on held-out rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import linalg, sparse
from torch import Tensor

from lightning_rationales.solvers.linear import Linear, Loss, Scaling, solve, spread
from lightning_rationales.solvers.rows import Matrix, Rows, Shards

_PENALTIES = (3, 1, 0.3, 0.1, 0.03, 0.01, 0.003)  # on features whose spread is 1
_EMPHASIS = 9  # how many times the variance of each other block the favoured one has
_MOST_TRAINING_ROWS, _MOST_VALIDATION_ROWS = 2000, 500  # a search over all of a large table would take minutes
_ENOUGH_VALIDATION_ROWS = 200
_FOLDS = 3
_SEARCH_TOLERANCE = 0.03  # enough to rank the penalties
_JITTER = 1e-4
# Over many rows the loss curves far more along the bias than along any weight, which slows the solver threefold.
_BIAS_SCALE_IF_MANY = 0.1
_COST_OF_AN_ENTRY, _COST_OF_A_WEIGHT = 4, 10  # in a step of the solver, where an inner product of two rows costs 1

Fold = tuple[np.ndarray, np.ndarray]  # the rows to fit on, and those held out


@dataclass
class Solution:
    head: Linear
    shares: np.ndarray  # of the variance, for each block
    held_out_loss: float


def fit_head(
    training: Shards, validation: Shards, loss: Loss, outputs: int, shares: np.ndarray | None = None
) -> Solution:
    """The best head for the training rows. Given `shares`, only its penalty is chosen, on the validation rows alone."""
    fitted = training.sample(_MOST_TRAINING_ROWS)
    has_all_rows = sum(map(len, fitted)) == training.count()
    rows = Rows.stacked([*fitted, *validation.sample(_MOST_VALIDATION_ROWS)])
    sample = _Sample(rows, loss, outputs, 1.0 if has_all_rows else _BIAS_SCALE_IF_MANY)
    first, rest = np.split(np.arange(len(sample.rows)), [sum(map(len, fitted))])
    folds = list(_folds(first, rest, cross_validate=shares is None))
    candidates = _candidate_shares(len(sample.spreads)) if shares is None else shares[None]
    trials = [sample.best_penalty(candidate, folds) for candidate in candidates]
    best = trials.index(min(trials))
    (held_out_loss, penalty), shares = trials[best], candidates[best]
    if has_all_rows:
        return Solution(sample.solved(first, shares, penalty), shares, held_out_loss)
    scaling = sample.scaling(shares)
    head = scaling.undone(solve(training, loss, penalty, Linear.zeros(sample.rows.columns, outputs), scaling))
    if len(rest):
        held_out_loss = loss(head.outputs(sample.rows[rest]), sample.rows.targets[rest]).mean().item()
    return Solution(head, shares, held_out_loss)


def _candidate_shares(blocks: int) -> np.ndarray:
    """Equal shares, and each block favoured in turn."""
    weights = np.vstack([np.ones(blocks), 1 + (_EMPHASIS - 1) * np.eye(blocks)])
    return np.unique(weights / weights.sum(1, keepdims=True), axis=0)


def _folds(training: np.ndarray, validation: np.ndarray, cross_validate: bool) -> Iterator[Fold]:
    if len(validation):
        yield training, validation
    if len(training) > 1 and (not len(validation) or (cross_validate and len(validation) < _ENOUGH_VALIDATION_ROWS)):
        for fold in range(min(_FOLDS, len(training))):
            is_held_out = training % _FOLDS == fold
            yield training[~is_held_out], training[is_held_out]


class _Sample:
    """The rows of the search, with each block at a spread of 1.

    An L2 solution lies in the span of the rows. So where the rows are few and the features many, the solver
    gets the Cholesky factor of the rows' inner products: the same problem, many times smaller.
    """

    def __init__(self, rows: Rows, loss: Loss, outputs: int, bias_scale: float) -> None:
        self.rows, self.loss, self.outputs, self.bias_scale = rows, loss, outputs, bias_scale
        self.spreads = np.array([spread(block) for block in rows.blocks])
        cost = _COST_OF_AN_ENTRY * rows.entries + _COST_OF_A_WEIGHT * rows.columns
        is_wide = len(rows) <= rows.columns and len(rows) ** 2 <= cost
        self.products = [_centred_products(block) for block in rows.blocks] if is_wide else []

    def scales(self, shares: np.ndarray) -> list[float]:
        return (np.sqrt(shares) / self.spreads).tolist()

    def scaling(self, shares: np.ndarray) -> Scaling:
        return Scaling.of(self.rows, self.scales(shares), self.bias_scale)

    def _for_solver(self, shares: np.ndarray) -> tuple[Rows, Scaling | None]:
        if not self.products:
            return self.rows, self.scaling(shares)
        products = sum(block * scale**2 for block, scale in zip(self.products, self.scales(shares), strict=True))
        factor = np.linalg.cholesky(products + _JITTER * np.eye(len(self.rows)))
        return replace(self.rows, blocks=[factor.astype(np.float32)]), None

    def best_penalty(self, shares: np.ndarray, folds: Sequence[Fold]) -> tuple[float, float]:
        """The least held-out loss, and its penalty. Each solution starts from the last, until the loss rises.

        The folds' heads stand side by side, and are solved as one.
        """
        best = (np.inf, float(_PENALTIES[0]))
        if not folds:
            return best
        rows, scaling = self._for_solver(shares)
        if rows.offsets is not None:
            rows = replace(rows, offsets=rows.offsets.repeat(1, len(folds)))
        is_fitted, is_held_out = torch.zeros(2, len(rows), len(folds), dtype=torch.bool)
        for number, (fitted, held_out) in enumerate(folds):
            is_fitted[fitted, number] = is_held_out[held_out, number] = True
        targets = rows.targets.repeat_interleave(len(folds), dim=0)

        def losses(outputs: Tensor) -> Tensor:
            return self.loss(outputs.view(-1, self.outputs), targets).view(len(rows), len(folds))

        def fitted_losses(outputs: Tensor, _: Tensor) -> Tensor:
            return losses(outputs) * is_fitted

        shards, heads = Shards(rows), Linear.zeros(rows.columns, len(folds) * self.outputs)
        for penalty in _PENALTIES:
            heads = solve(shards, fitted_losses, penalty, heads, scaling, _SEARCH_TOLERANCE)
            loss = losses((scaling.undone(heads) if scaling else heads).outputs(rows))[is_held_out].mean().item()
            if not loss < best[0]:
                break
            best = (loss, penalty)
        return best

    def solved(self, fitted: np.ndarray, shares: np.ndarray, penalty: float) -> Linear:
        """The head for these of the rows, over the features as they are."""
        rows, scaling = self._for_solver(shares)
        head = solve(Shards(rows[fitted]), self.loss, penalty, Linear.zeros(rows.columns, self.outputs), scaling)
        if scaling is None:
            scaling = self.scaling(shares)
            of_rows = linalg.solve_triangular(rows.blocks[0].T, head.weight.numpy())
            centred = of_rows - of_rows.mean(0)  # the same as centring the features, which would make them dense
            weight = torch.from_numpy(np.concatenate([block.T @ centred for block in self.rows.blocks]))
            head = Linear(weight * scaling.scale[:, None], head.bias)
        return scaling.undone(head)


def _centred_products(block: Matrix) -> np.ndarray:
    exact = block.astype(np.float64)
    products = exact @ exact.T
    products = products.toarray() if sparse.issparse(products) else products
    means = products.mean(0)
    return products - means - means[:, None] + means.mean()

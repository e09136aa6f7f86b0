"""Fitting a head, with its penalty and the shares of its blocks of features chosen on held-out rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import linalg, sparse
from torch import Tensor

from lightning_rationales.methods.convex.linear import Linear, Loss, Matrix, solve, spread, zeros

_PENALTIES = (3, 1, 0.3, 0.1, 0.03, 0.01, 0.003)  # on features whose spread is 1
_EMPHASIS = 9  # how many times the variance of each other block the favoured one has
_ENOUGH_VALIDATION_ROWS = 200
_FOLDS = 3
_MOST_ROWS_FOR_SPAN = 2500
_JITTER = 1e-4

Fold = tuple[np.ndarray, np.ndarray]  # the rows to fit on, and those held out


@dataclass
class Problem:
    """The training rows, and after them the validation rows."""

    blocks: Sequence[Matrix]
    loss: Loss
    outputs: int
    training_rows: int

    def loss_on(self, rows: np.ndarray) -> Callable[[Tensor], Tensor]:
        return lambda outputs: self.loss(outputs, rows)


@dataclass
class Solution:
    head: Linear
    shares: np.ndarray  # of the variance, for each block
    held_out_loss: float


def fit_head(problem: Problem, shares: np.ndarray | None = None) -> Solution:
    """The best head. Given `shares`, only its penalty is chosen, and on the validation rows alone."""
    features = _Features(problem.blocks)
    training = np.arange(problem.training_rows)
    folds = list(_folds(training, problem.blocks[0].shape[0], cross_validate=shares is None))
    trials = []
    for candidate in _candidate_shares(len(problem.blocks)) if shares is None else [shares]:
        loss, penalty = _best_penalty(problem, features.scaled(candidate), folds)
        trials.append((loss, penalty, candidate))
    loss, penalty, shares = min(trials, key=lambda trial: trial[0])
    blocks = [block[training] for block in features.scaled(shares)]
    head = solve(blocks, problem.loss_on(training), penalty, zeros(blocks, problem.outputs))
    return Solution(features.unscaled(head, shares), shares, loss)


def _candidate_shares(blocks: int) -> np.ndarray:
    """Equal shares, and each block favoured in turn."""
    weights = np.vstack([np.ones(blocks), 1 + (_EMPHASIS - 1) * np.eye(blocks)])
    return np.unique(weights / weights.sum(1, keepdims=True), axis=0)


def _folds(training: np.ndarray, rows: int, cross_validate: bool) -> Iterator[Fold]:
    validation = np.arange(len(training), rows)
    if len(validation):
        yield training, validation
    if not len(validation) or (cross_validate and len(validation) < _ENOUGH_VALIDATION_ROWS):
        for fold in range(min(_FOLDS, len(training))):
            is_held_out = training % _FOLDS == fold
            yield training[~is_held_out], training[is_held_out]


def _best_penalty(problem: Problem, blocks: Sequence[Matrix], folds: Sequence[Fold]) -> tuple[float, float]:
    """The least held-out loss, and its penalty. Each solution starts from the last, until the loss rises."""
    heads = [zeros(blocks, problem.outputs)] * len(folds)
    best = (np.inf, float(_PENALTIES[0]))
    for penalty in _PENALTIES:
        losses = []
        for number, (fitted, held_out) in enumerate(folds):
            rows = [block[fitted] for block in blocks]
            heads[number] = solve(rows, problem.loss_on(fitted), penalty, heads[number])
            losses.append(problem.loss(heads[number]([block[held_out] for block in blocks]), held_out))
        loss = torch.cat(losses).mean().item()
        if not loss < best[0]:
            break
        best = (loss, penalty)
    return best


class _Features:
    """The blocks at a spread of 1, as the solver is to see them.

    An L2 solution lies in the span of the rows. So where the rows are few and the features many, the solver
    gets the Cholesky factor of the rows' inner products: the same problem, many times smaller.
    """

    def __init__(self, blocks: Sequence[Matrix]) -> None:
        self.spreads = np.array([spread(block) for block in blocks])
        self.means = [0 if sparse.issparse(block) else block.mean(0) for block in blocks]
        self.blocks = [block if sparse.issparse(block) else block - block.mean(0) for block in blocks]
        rows, columns = blocks[0].shape[0], sum(block.shape[1] for block in blocks)
        is_wide = rows < min(columns, _MOST_ROWS_FOR_SPAN)
        self.products = [_inner_products(block) for block in self.blocks] if is_wide else []

    def scaled(self, shares: np.ndarray) -> list[Matrix]:
        scales = (np.sqrt(shares) / self.spreads).tolist()
        if not self.products:
            return [block * scale for block, scale in zip(self.blocks, scales, strict=True)]
        products: Any = sum(block * scale**2 for block, scale in zip(self.products, scales, strict=True))
        return [np.linalg.cholesky(products + _JITTER * np.eye(len(products))).astype(np.float32)]

    def unscaled(self, head: Linear, shares: np.ndarray) -> Linear:
        """The head for the original blocks that gives what `head` gives on the `scaled` ones."""
        scales = (np.sqrt(shares) / self.spreads).tolist()
        if self.products:
            of_rows = linalg.solve_triangular(self.scaled(shares)[0].T, head.weight.numpy())
            weights = [block.T @ of_rows * scale**2 for block, scale in zip(self.blocks, scales, strict=True)]
        else:
            parts = head.weight.split([block.shape[1] for block in self.blocks])
            weights = [part.numpy() * scale for part, scale in zip(parts, scales, strict=True)]
        shift = sum(
            (np.reshape(mean, (-1, 1)) * weight).sum(0) for mean, weight in zip(self.means, weights, strict=True)
        )
        return Linear(torch.from_numpy(np.concatenate(weights)), head.bias - torch.from_numpy(shift).float())


def _inner_products(block: Matrix) -> np.ndarray:
    exact = block.astype(np.float64)
    products = exact @ exact.T
    return products.toarray() if sparse.issparse(products) else products

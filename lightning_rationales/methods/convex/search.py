"""Fitting a head, with its penalty and the shares of its blocks of features chosen on held-out rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.methods.convex.features import MOST_ROWS_FOR_SPAN, Features
from lightning_rationales.methods.convex.linear import Linear, Loss, Matrix, solve, zeros

_PENALTIES = (3, 1, 0.3, 0.1, 0.03, 0.01, 0.003)  # on features whose spread is 1
_EMPHASIS = 9  # how many times the variance of each other block the favoured one has
_ENOUGH_VALIDATION_ROWS = 200
_FOLDS = 3

Fold = tuple[np.ndarray, np.ndarray]  # the rows to fit on, and those held out


@dataclass
class Problem:
    """The training rows, and after them the validation rows."""

    blocks: Sequence[Matrix]
    loss: Loss
    outputs: int
    training_rows: int

    @property
    def rows(self) -> int:
        return self.blocks[0].shape[0]

    @property
    def columns(self) -> int:
        return sum(block.shape[1] for block in self.blocks)

    def sampled(self, count: int) -> "Problem":
        """The same problem on so many rows, evenly spaced. Up to a fifth of them are validation rows."""
        held_out = min(self.rows - self.training_rows, count // 5)
        fitted = min(self.training_rows, count - held_out)
        training = np.linspace(0, self.training_rows - 1, fitted, dtype=int)
        kept = np.append(training, np.linspace(self.training_rows, self.rows - 1, held_out, dtype=int))
        blocks = [block[kept] for block in self.blocks]
        return Problem(blocks, lambda outputs, rows: self.loss(outputs, kept[rows]), self.outputs, fitted)

    def loss_on(self, rows: np.ndarray) -> Callable[[Tensor], Tensor]:
        return lambda outputs: self.loss(outputs, rows)


@dataclass
class Solution:
    head: Linear
    shares: np.ndarray  # of the variance, for each block


def fit_head(problem: Problem, shares: np.ndarray | None = None, earlier: Linear | None = None) -> Solution:
    """The best head. Given `shares`, only its penalty is chosen, and on the validation rows alone.

    Given an `earlier` head, what is solved for, and penalised, is the change to it.
    """
    if earlier is not None:
        outputs = earlier(problem.blocks)
        change = fit_head(replace(problem, loss=lambda raw, rows: problem.loss(raw + outputs[rows], rows)), shares)
        return replace(change, head=earlier + change.head)
    features = Features(problem.blocks)
    if problem.rows > MOST_ROWS_FOR_SPAN and problem.columns > MOST_ROWS_FOR_SPAN:
        sample = problem.sampled(MOST_ROWS_FOR_SPAN)  # a search over all of a large table would take minutes
        penalty, shares = _search(sample, Features(sample.blocks), shares)
    else:
        penalty, shares = _search(problem, features, shares)
    training = np.arange(problem.training_rows)
    blocks = [block[training] for block in features.scaled(shares)]
    head = solve(blocks, problem.loss_on(training), penalty, zeros(blocks, problem.outputs))
    return Solution(features.unscaled(head, shares), shares)


def _search(problem: Problem, features: Features, shares: np.ndarray | None) -> tuple[float, np.ndarray]:
    """The penalty and the shares that have the least held-out loss."""
    folds = list(_folds(np.arange(problem.training_rows), problem.rows, cross_validate=shares is None))
    candidates = _candidate_shares(len(problem.blocks)) if shares is None else shares[None]
    trials = [_best_penalty(problem, features.scaled(candidate), folds) for candidate in candidates]
    best = trials.index(min(trials))
    return trials[best][1], candidates[best]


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

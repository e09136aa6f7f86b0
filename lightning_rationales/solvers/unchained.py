"""SparseMAP with no transition bonus, in closed form.

The budget polytope is then the box cut by one plane, so `μ = clip(s − τ, 0, 1)`, with the threshold τ that
spends the budget. Under an at-most budget, τ is not negative.
"""

import numpy as np

from lightning_rationales.solvers.problem import Problem
from lightning_rationales.solvers.transfer import Array

ROUNDING = 1e-12  # a marginal this near to 0 or 1 is taken to be there


def project(problem: Problem) -> tuple[Array, Array]:
    """The marginals [batch, length], and whether each row's budget binds [batch, 1]. Length must be over 0."""
    budgets = problem.budgets[:, None]
    real = np.arange(problem.scores.shape[1]) < problem.lengths[:, None]
    scores = np.where(real & (budgets > 0), problem.scores, -np.inf)
    binds = problem.exact | (scores.clip(0, 1).sum(1, keepdims=True) > budgets)

    # τ is within 1 below the last score that fits the budget. Measuring from there keeps all precision.
    last = np.take_along_axis(np.sort(scores), np.minimum(-budgets, -1), 1)
    relative = (scores - np.where(budgets > 0, last, 0)).clip(-2, 2)
    marginals = np.where(binds, relative - _threshold(relative, budgets), scores)
    marginals[(marginals < ROUNDING) | np.isinf(scores)] = 0
    marginals[marginals > 1 - ROUNDING] = 1
    return marginals, binds


def _threshold(scores: Array, budgets: Array) -> Array:
    """Lower τ through the knots where a unit leaves 0 or reaches 1, until the budget is spent."""
    knots = np.concatenate([scores, scores - 1], 1)
    order = np.argsort(-knots)
    knots = np.take_along_axis(knots, order, 1)
    slopes = np.where(order < scores.shape[1], 1, -1).cumsum(1)
    spent = (slopes[:, :-1] * -np.diff(knots)).cumsum(1)  # at the end of each stretch between knots
    stretch = (spent >= budgets - 1e-9).argmax(1, keepdims=True)
    end = np.take_along_axis(knots, stretch + 1, 1)
    excess = (scores - end).clip(0, 1).sum(1, keepdims=True) - budgets
    return end + excess / np.maximum(np.take_along_axis(slopes, stretch, 1), 1)

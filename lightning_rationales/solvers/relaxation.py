"""SparseMAP of long rows in linear time, where it is enough to keep the budget on average.

With the budget only on E[z], the answer is `clip(price − τ, 0, 1)`, as for `unchained` scores, where a unit's price is
the highest at which the best structure keeps it. Neighbours of one price form a *group*. If `mixable` shows that
structures within the budget can have these marginals, at no loss of bonus, they are the exact answer too.
"""

from typing import NamedTuple

import numpy as np

from lightning_rationales.solvers import unchained
from lightning_rationales.solvers.mixable import is_mixable
from lightning_rationales.solvers.problem import Problem
from lightning_rationales.solvers.transfer import Array

LONG_ROW = 300_000  # trellis cells; in a smaller row, the attempt can cost more than it saves
LARGEST_SCORE = 1e5  # the prices come from running sums, which a larger score or bonus would blur


class Relaxed(NamedTuple):
    """The rows that are solved. The others are all zeros."""

    is_solved: Array  # [batch]
    marginals: Array  # [batch, length]
    groups: Array  # [batch, length]: from 1 up for the fractional units, and 0 for the rest
    binds: Array  # [batch, 1]: whether the budget does


def solve_relaxed(problem: Problem) -> Relaxed:
    batch, length = problem.scores.shape
    is_solved, binds = np.zeros(batch, bool), np.zeros((batch, 1), bool)
    marginals, groups = np.zeros((batch, length)), np.zeros((batch, length), np.int64)
    for index in problem.rows_over(LONG_ROW):
        row = problem.row(index)
        if solution := _solve_row(row):
            is_solved[index] = True
            marginals[index, : row.longest], groups[index, : row.longest], binds[index] = solution
    return Relaxed(is_solved, marginals, groups, binds)


def _solve_row(row: Problem) -> tuple[Array, Array, Array] | None:
    from lightning_rationales.solvers.kernels.unbudgeted import fill_prices

    scores, bonus, length = row.scores[0], row.bonus[0], row.longest
    if max(np.abs(scores).max(), bonus.max()) > LARGEST_SCORE:
        return None
    scratch = np.empty((4, 2 * length))
    fill_prices(scores, bonus, scratch)
    (marginals,), (binds,) = unchained.project(row._replace(scores=scratch[:1, :length]))

    is_free = (marginals > 0) & (marginals < 1)
    is_linked = np.roll(is_free, 1) & (bonus > 0)  # to the unit before
    starts = is_free & ~(is_linked & (marginals == np.roll(marginals, 1)))
    groups = starts.cumsum() * is_free
    if not is_mixable(marginals[starts], np.bincount(groups)[1:], is_linked[starts], row.cells):
        return None
    return marginals, groups, binds

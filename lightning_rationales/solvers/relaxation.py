"""SparseMAP without a trellis, where it is enough to keep the budget on average.

With no transition bonus it always is. The budget polytope is then the box cut by one plane, so `μ = clip(s − τ, 0, 1)`,
with the threshold τ that spends the budget. Under an at-most budget, τ is not negative.

With a bonus, a unit's *price* takes the place of its score: the highest price at which the best structure keeps it.
Neighbours of one price form a *group*. If `is_mixable` shows that structures within the budget can have these
marginals, at no loss of bonus, they are the exact answer too.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lightning_rationales.solvers.problem import ORDINARY_SCORE, Problem
from lightning_rationales.solvers.transfer import Array

ROUNDING = 1e-12  # a marginal this near to 0 or 1 is taken to be there

LONG_ROW = 300_000  # trellis cells; in a smaller row, the attempt can cost more than it saves

BLOCK = 32  # groups: enough for some of their sizes to add up to whatever is needed
TOLERANCE = 1e-7  # in a marginal
STEPS_PER_ITEM = 30

# A rule of the oracle's knapsack forbids a pair of neighbours. Each is named by their values.
_NOTHING, _OFF_OFF, _OFF_ON, _ON_OFF, _ON_ON = range(-1, 4)


def solve_unchained(problem: Problem) -> tuple[Array, Array]:
    """With no bonus: the marginals [batch, length > 0], and whether each row's budget binds [batch, 1]."""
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
    from lightning_rationales.solvers.unbudgeted import fill_prices

    scores, bonus, length = row.scores[0], row.bonus[0], row.longest
    if max(np.abs(scores).max(), bonus.max()) > ORDINARY_SCORE:  # the prices come from running sums
        return None
    scratch = np.empty((4, 2 * length))
    fill_prices(scores, bonus, scratch)
    (marginals,), (binds,) = solve_unchained(row._replace(scores=scratch[:1, :length]))

    is_free = (marginals > 0) & (marginals < 1)
    is_linked = np.roll(is_free, 1) & (bonus > 0)  # to the unit before
    starts = is_free & ~(is_linked & (marginals == np.roll(marginals, 1)))
    groups = starts.cumsum() * is_free
    if not is_mixable(marginals[starts], np.bincount(groups)[1:], is_linked[starts], row.cells):
        return None
    return marginals, groups, binds


class _Block(NamedTuple):
    marginals: Array  # [items]
    rules: Array  # [items, 2]
    budget: int


def is_mixable(marginals: Array, sizes: Array, is_linked: Array, most_cells: int) -> bool:
    """Whether structures of one size could be shown to give these marginals to a chain's groups, at no loss of bonus.

    A structure loses no bonus if it keeps each group whole, and keeps the less likely of two linked groups only with
    the other. `is_linked` says that a bonus joins a group to the one before.

    Cut the chain into *blocks*, and ask that the count up to each cut is its mean, rounded down or up. The choice
    between the two is a *carry*: one more item, which the blocks on both sides hold. They also both hold the group
    before the cut, and tie it to the carry in the same way. So their mixtures agree on what they share, and join into
    one. Each block is a small problem for the active-set method.
    """
    if not len(marginals):
        return True
    forbidden = np.where(is_linked, np.where(np.roll(marginals, 1) >= marginals, _OFF_ON, _ON_OFF), _NOTHING)
    # An empty group comes first, to stand before the first cut.
    marginals = np.append(0.0, marginals)
    rules = np.stack([np.append(0, sizes), np.append(_NOTHING, forbidden)], axis=1)
    counts = (marginals * rules[:, 0]).cumsum()

    cuts = np.linspace(0, len(sizes), max(len(sizes) // BLOCK, 1) + 1).astype(int).tolist()
    shown: set[tuple[int, int]] = set()
    widest = BLOCK
    while True:
        spans = [span for span in pairwise(cuts) if span not in shown]
        found = _are_found([_block(marginals, rules, counts, *span) for span in spans], most_cells)
        if found.all() or len(cuts) == 2:
            return bool(found.all())
        shown.update(span for span, is_found in zip(spans, found, strict=True) if is_found)
        widest *= 2
        cuts = _widened(cuts, shown, widest)


def _widened(cuts: list[int], shown: set[tuple[int, int]], widest: int) -> list[int]:
    """The cuts that stay when the blocks that failed take in their neighbours, up to about `widest` groups.

    A block's time grows with the cube of its size, so a stretch of failures must not become one block at once.
    """
    kept = cuts[:1]
    for before, cut, after in zip(cuts, cuts[1:], cuts[2:], strict=False):
        if {(before, cut), (cut, after)} <= shown or cut - kept[-1] >= widest:
            kept.append(cut)
    return [*kept, cuts[-1]]


def _block(marginals: Array, rules: Array, counts: Array, start: int, end: int) -> _Block:
    """The carry at `start`, the groups from there to `end`, and the opposite of the carry at `end`."""
    floor_in, carry_in = divmod(counts[start], 1)
    floor_out, carry_out = divmod(counts[end], 1)
    opening = [(1, _NOTHING), (0, _OFF_ON if carry_in >= marginals[start] else _ON_OFF)]
    closing = [(1, _OFF_OFF if marginals[end] >= carry_out else _ON_ON)]
    return _Block(
        np.concatenate([[carry_in], marginals[start : end + 1], [1 - carry_out]]),
        np.concatenate([opening, rules[start + 1 : end + 1], closing]),
        int(floor_out - floor_in) + 1,
    )


def _are_found(blocks: list[_Block], most_cells: int) -> Array:
    """With no bonus, SparseMAP gives the nearest marginals that a mixture can have."""
    from lightning_rationales.solvers.active_set import solve_mixtures

    lengths = np.array([len(block.marginals) for block in blocks], np.int64)
    budgets = np.array([block.budget for block in blocks], np.int64)
    longest, cells = int(lengths.max()), int((2 * (lengths + 1) * (budgets + 1)).max())
    if cells > most_cells:
        return np.zeros(len(blocks), bool)
    wanted, rules = np.zeros((len(blocks), longest)), np.zeros((len(blocks), longest, 2), np.int64)
    for row, block in enumerate(blocks):
        wanted[row, : lengths[row]], rules[row, : lengths[row]] = block.marginals, block.rules
    problem = Problem(wanted, np.zeros_like(wanted), lengths, budgets, True, longest, cells)
    nearest, _ = solve_mixtures(problem, STEPS_PER_ITEM * longest, rules)
    return np.abs(nearest.marginals - wanted).max(1) <= TOLERANCE

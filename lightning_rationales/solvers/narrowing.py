"""Decode a long row by settling most of its units first.

Put a price on each unit in place of the budget. The best score at that price, with the budget's worth refunded, is a
ceiling for every structure within the budget. One that goes against a unit's margin falls short of it by that margin.
So once a structure comes near the ceiling, all the units with a wider margin are settled.
"""

from collections.abc import Callable

import numpy as np

from lightning_rationales.solvers.problem import Problem
from lightning_rationales.solvers.transfer import Array

FIRST_OPEN = 256  # units
HALVINGS = 30
ROUNDING = 1e-12  # relative to the sum of all magnitudes


def decode_narrowly(row: Problem, decode: Callable[[Problem], Array]) -> Array:
    """The best structure [length] of a lone row, using `decode` on as few of its units as will do."""
    scores, bonus, budget = row.scores[0], row.bonus[0], row.budgets[0]
    margins, ceiling = _margins(scores, bonus, budget, row.exact)
    widths = np.abs(margins)
    error = ROUNDING * (np.abs(scores).sum() + bonus.sum())
    by_width, count = np.sort(widths), FIRST_OPEN
    while count < len(scores) / 2 and by_width[count] < by_width[len(scores) // 2]:
        is_open = widths <= by_width[count]
        mask = (margins > 0) & ~is_open
        left = budget - mask.sum()
        if left >= 0 and (left <= is_open.sum() or not row.exact):
            mask[is_open] = decode(_open_units(row, is_open, mask, left))[0]
            reached = scores[mask].sum() + bonus[1:][mask[1:] & mask[:-1]].sum()
            if ceiling - reached + error < by_width[count]:
                return mask
        count *= 3
    return decode(row)[0]


def _margins(scores: Array, bonus: Array, budget: int, exact: bool) -> tuple[Array, float]:
    """The margins and the ceiling, at the price where the best structure's size crosses the budget."""
    from lightning_rationales.solvers.kernels.unbudgeted import fill_margins

    margins = np.empty(len(scores))
    low = scores.min() - 1 if exact else 0.0
    high = max(low, scores.max() + 2 * bonus.max())
    price = low
    for _ in range(HALVINGS):
        count, best = fill_margins(scores, bonus, price, margins)
        ceiling = best + price * budget
        low, high = (price, high) if count > budget else (low, price)
        if count == budget or low == high:
            break
        price = (low + high) / 2
    return margins, ceiling


def _open_units(row: Problem, is_open: Array, is_kept: Array, budget: int) -> Problem:
    """The chain of the open units. A neighbour that is kept adds its bonus to their scores."""
    scores, bonus = row.scores[0].copy(), row.bonus[0].copy()
    scores[1:] += bonus[1:] * is_kept[:-1]
    scores[:-1] += bonus[1:] * is_kept[1:]
    bonus[1:] *= is_open[:-1]
    return Problem.of_row(scores[is_open], bonus[is_open], budget, row.exact)

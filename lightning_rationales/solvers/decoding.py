"""The best single structure."""

import sys
from collections.abc import Callable
from functools import cache

import numpy as np
from torch import Tensor

from lightning_rationales.solvers.problem import Counts, Problem, read_problem, run_rows
from lightning_rationales.solvers.transfer import Array, to_tensor

LONG_ROW = 2_000_000  # trellis cells; a smaller row is decoded whole sooner than it is narrowed

_cells_to_interpret = 200_000  # Python gets through these in half the time that numba takes to load

FIRST_OPEN = 256  # units
HALVINGS = 30
ROUNDING = 1e-12  # relative to the sum of all magnitudes


def budget_map(
    scores: Tensor,
    budget: Counts,
    transition: float | Tensor = 0.0,
    *,
    lengths: Counts | None = None,
    exact_budget: bool = False,
) -> Tensor:
    """The structure z that maximises `Σ s_i z_i + Σ r_i z_i z_{i+1}` within the budget.

    Of equally good structures it takes the one with the fewest units, and then the one whose units come
    earlier, comparing from the last. The arguments are those of `sparsemap`.

    Returns:
        [batch, length] of 0 and 1, with the type and device of `scores` and no gradient.
    """
    return solve_map(read_problem(scores, budget, transition, lengths, exact_budget), scores)


def solve_map(problem: Problem, scores: Tensor) -> Tensor:
    if problem.cells <= LONG_ROW:
        return to_tensor(_decode(problem), scores)
    problem.map_threads()  # ties can leave every unit open, so the whole row must fit
    long_rows = problem.rows_over(LONG_ROW)
    masks = _decode(problem.without(long_rows))
    for index in long_rows:
        masks[index, : problem.lengths[index]] = _decode_narrowly(problem.row(index))
    return to_tensor(masks, scores)


def _decode(problem: Problem) -> Array:
    threads, batch = problem.map_threads(), len(problem.lengths)
    decoder = _decoder(batch * problem.cells)
    masks = np.zeros(problem.scores.shape)

    def decode_shares() -> None:
        layers = np.empty((2, problem.longest + 1))
        choices = np.empty(problem.cells // 32 + problem.longest + 1, np.int64)
        for first in shares:
            decoder(first, threads, problem, layers, choices, masks)

    shares = iter(range(threads))  # the threads draw from it in turn
    run_rows(decode_shares, threads)
    return masks


def _decoder(cells: int) -> Callable[..., None]:
    """The same loop, interpreted or compiled. A process that explains a few texts never needs numba."""
    global _cells_to_interpret
    _cells_to_interpret -= cells
    return decode_rows if _cells_to_interpret >= 0 and "numba" not in sys.modules else _compiled_decoder()


@cache
def _compiled_decoder() -> Callable[..., None]:
    from lightning_rationales.solvers.compiler import kernel

    return kernel(decode_rows)


def decode_rows(first: int, stride: int, problem: Problem, layers: Array, choices: Array, masks: Array) -> None:
    """The recurrence of `oracle._viterbi`, keeping one layer of values, and two bits for each cell's choices.

    A cell's low bit says that its unit extends a run; its high bit, that it beats all earlier cells.
    """
    ending, best, exact = layers[0], layers[1], problem.exact
    for row in range(first, len(masks), stride):
        length, budget = problem.lengths[row], problem.budgets[row]
        scores, bonus = problem.scores[row], problem.bonus[row]
        width = length - budget + 1 if exact else length
        words = (width + 31) // 32
        for cell in range(width):
            ending[cell], best[cell] = -np.inf, 0.0
        count, top = 0, 0.0
        for kept in range(budget):
            cells = width if exact else length - kept
            running = -np.inf
            for start in range(0, cells, 32):
                word = 0
                for offset in range(min(32, cells - start)):
                    # numba checks every signed index for wrap-around.
                    skipped, unit = np.uint64(start + offset), np.uint64(kept + start + offset)
                    extended = ending[skipped] + bonus[unit]
                    value = max(best[skipped], extended) + scores[unit]
                    word |= ((extended > best[skipped]) + 2 * (value > running)) << (2 * offset)
                    running = max(running, value)
                    ending[skipped], best[skipped] = value, running
                choices[kept * words + start // 32] = word
            if exact or running > top:
                count, top = kept + 1, running

        cell, in_run = length - count, False
        for kept in range(count - 1, -1, -1):
            while not in_run and not (choices[kept * words + cell // 32] >> (2 * (cell % 32))) & 2:
                cell -= 1
            masks[row, kept + cell] = 1.0
            in_run = (choices[kept * words + cell // 32] >> (2 * (cell % 32))) & 1 == 1


def _decode_narrowly(row: Problem) -> Array:
    """The best structure [length] of a lone row, from a trellis over as few of its units as will do.

    Put a price on each unit in place of the budget. The best score at that price, with the budget's worth refunded, is
    a ceiling for every structure within the budget. One that goes against a unit's margin falls short of it by that
    margin. So once a structure comes near the ceiling, all the units with a wider margin are settled.
    """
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
            mask[is_open] = _decode(_open_units(row, is_open, mask, left))[0]
            reached = scores[mask].sum() + bonus[1:][mask[1:] & mask[:-1]].sum()
            if ceiling - reached + error < by_width[count]:
                return mask
        count *= 3
    return _decode(row)[0]


def _margins(scores: Array, bonus: Array, budget: int, exact: bool) -> tuple[Array, float]:
    """The margins and the ceiling, at the price where the best structure's size crosses the budget."""
    from lightning_rationales.solvers.unbudgeted import fill_margins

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

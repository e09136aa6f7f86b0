"""The best single structure."""

import sys
from collections.abc import Callable
from functools import cache

import numpy as np
from torch import Tensor

from lightning_rationales.solvers.kernels.best_path import decode_rows
from lightning_rationales.solvers.narrowing import decode_narrowly
from lightning_rationales.solvers.problem import Counts, Problem, read_problem
from lightning_rationales.solvers.threads import run_rows
from lightning_rationales.solvers.transfer import Array, to_tensor

LONG_ROW = 2_000_000  # trellis cells; a smaller row is decoded whole sooner than it is narrowed

_cells_to_interpret = 200_000  # Python gets through these in half the time that numba takes to load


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
    map_threads(problem)  # ties can leave every unit open, so the whole row must fit
    long_rows = problem.rows_over(LONG_ROW)
    masks = _decode(problem.without(long_rows))
    for index in long_rows:
        masks[index, : problem.lengths[index]] = decode_narrowly(problem.row(index), _decode)
    return to_tensor(masks, scores)


def map_threads(problem: Problem) -> int:
    return problem.threads(bytes_each=problem.cells // 4 + 32 * (problem.longest + 1))


def _decode(problem: Problem) -> Array:
    threads, batch = map_threads(problem), len(problem.lengths)
    decoder = _decoder(batch * problem.cells)
    masks = np.zeros(problem.scores.shape)

    def decode_shares() -> None:
        layers = np.empty((2, problem.longest + 1))
        choices = np.empty(problem.cells // 32 + problem.longest + 1, np.int64)
        for first in shares:
            decoder(first, threads, *problem[:5], layers, choices, masks)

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
    from lightning_rationales.solvers.kernels.compiler import kernel

    return kernel(decode_rows)

"""Run the active-set method on a batch: its memory, and its threads."""

from typing import NamedTuple

import numpy as np

from lightning_rationales.solvers.problem import Problem
from lightning_rationales.solvers.threads import new_tickets, run_rows
from lightning_rationales.solvers.transfer import Array

SMALL_BATCH = 100_000  # trellis cells; up to here, a batch of easy rows is done before a thread has woken
EASY_ROW = 4  # atoms
MOST_ATOMS = 8192  # a row that needs more would take days
NO_LIMIT = 2**62

_NO_RULES = np.empty((0, 0, 2), np.int64)


class Mixtures(NamedTuple):
    """Each row's solution."""

    marginals: Array  # [batch, length]
    atoms: Array  # [batch, places, words]: bit sets. A row's first `sizes` say where a structure differs from its last
    sizes: Array  # [batch]
    unfinished: int  # the number of rows that stopped short of the optimum
    threads: int


def sparsemap_threads(problem: Problem, max_steps: int = NO_LIMIT) -> int:
    capacity, words = _atom_table(problem, max_steps)
    atoms = int(np.count_nonzero(problem.lengths)) * (capacity + 1) * words  # an empty row's pages stay untouched
    return problem.threads(bytes_each=8 * (problem.cells + capacity**2), bytes_shared=8 * atoms)


def solve_mixtures(problem: Problem, max_steps: int, rules: Array = _NO_RULES) -> Mixtures:
    """With `rules` [batch, length, 2], the structures are those of the oracle's knapsack."""
    from lightning_rationales.solvers.kernels.active_set import solve_rows
    from lightning_rationales.solvers.kernels.intrinsics import LANES

    batch = len(problem.lengths)
    capacity, words = _atom_table(problem, max_steps)
    threads = sparsemap_threads(problem, max_steps)
    marginals = np.zeros(problem.scores.shape)
    atoms, sizes = np.empty((batch, capacity + 1, words), np.int64), np.empty(batch, np.int64)
    tickets = new_tickets()

    def solve(allowance: int) -> int:
        table = np.empty(problem.cells + LANES * problem.longest)
        by_unit = np.empty((4, LANES * (2 * problem.longest + 1)))
        scratch = table, by_unit, *mixture_scratch(capacity)
        return solve_rows(tickets, *problem[:5], rules, max_steps, marginals, atoms, sizes, allowance, *scratch)

    unfinished = 0
    if threads > 1 and batch * problem.cells <= SMALL_BATCH:
        unfinished += solve(EASY_ROW * batch)
    if tickets[0] < batch:
        unfinished += sum(run_rows(solve, threads, NO_LIMIT))
    return Mixtures(marginals, atoms, sizes, unfinished, threads)


def mixture_scratch(capacity: int) -> tuple[Array, Array]:
    return np.empty((capacity, capacity)), np.empty((6, capacity))


def _atom_table(problem: Problem, max_steps: int) -> tuple[int, int]:
    """How many structures a row's mixture may hold, and the 64-bit words of each."""
    # At most length + 1 structures are affinely independent; one more place holds a newcomer.
    return min(problem.longest, max_steps, MOST_ATOMS) + 2, max((problem.longest + 63) // 64, 1)

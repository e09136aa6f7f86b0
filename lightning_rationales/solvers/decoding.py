"""The best single structure, by Viterbi with two bits of memory a cell."""

import numpy as np
from torch import Tensor

from lightning_rationales.solvers.compiled import Array, kernel, take_ticket, unsigned
from lightning_rationales.solvers.problem import Counts, Problem, read_problem, to_tensor
from lightning_rationales.solvers.threads import new_tickets, run_rows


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
    problem = read_problem(scores, budget, transition, lengths, exact_budget)
    threads = map_threads(problem)
    masks = np.zeros(scores.shape)
    run_rows(_decode_rows, threads, new_tickets(), *problem[:5], masks)
    return to_tensor(masks, scores)


def map_threads(problem: Problem) -> int:
    return problem.threads(bytes_each=problem.cells // 4 + 32 * (problem.longest + 1))


@kernel
def _decode_rows(
    tickets: Array, scores: Array, bonus: Array, lengths: Array, budgets: Array, exact: bool, masks: Array
) -> None:
    while True:
        row = take_ticket(tickets)
        if row >= len(scores):
            break
        _decode(scores[row], bonus[row], lengths[row], budgets[row], exact, masks[row])


@kernel
def _decode(scores: Array, bonus: Array, length: int, budget: int, exact: bool, mask: Array) -> None:
    """The recurrence of `viterbi.best_structure`, keeping one layer of values and every cell's choices."""
    width = length - budget + 1 if exact else length
    ending, best = np.zeros(width), np.zeros(width)
    # A cell's low bit says that its unit extends a run; its high bit, that it beats all earlier cells.
    choices = np.empty((budget, (width + 31) // 32), np.int64)
    count, top = 0, 0.0
    for kept in range(budget):
        cells = width if exact else length - kept
        running = -np.inf
        for start in range(0, cells, 32):
            word = 0
            for offset in range(min(32, cells - start)):
                skipped, unit = unsigned(start + offset), unsigned(kept + start + offset)
                extended = ending[skipped] + bonus[unit] if kept else 0.0
                value = max(best[skipped], extended) + scores[unit]
                word |= ((extended > best[skipped]) + 2 * (value > running)) << (2 * offset)
                running = max(running, value)
                ending[skipped], best[skipped] = value, running
            choices[kept, start // 32] = word
        if exact or running > top:
            count, top = kept + 1, running

    cell, in_run = length - count, False
    for kept in range(count - 1, -1, -1):
        while not in_run and not (choices[kept, cell // 32] >> (2 * (cell % 32))) & 2:
            cell -= 1
        mask[kept + cell] = 1.0
        in_run = (choices[kept, cell // 32] >> (2 * (cell % 32))) & 1 == 1

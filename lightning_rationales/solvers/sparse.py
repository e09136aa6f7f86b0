"""SparseMAP as a differentiable torch operator."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.errors import InputError
from lightning_rationales.solvers import active_set, jacobian, unchained
from lightning_rationales.solvers.problem import (
    Counts,
    Problem,
    first_order_only,
    read_problem,
    to_array,
    to_tensor,
    transition_gradient,
)
from lightning_rationales.solvers.threads import new_tickets, run_rows

SMALL_BATCH = 100_000  # trellis cells; up to here, a batch of easy rows is done before a thread has woken
EASY_ROW = 4  # atoms
BACKWARD_WORK = 30_000  # Gram entries that are worth a second thread
NO_LIMIT = 2**62


class StepLimitWarning(RuntimeWarning):
    """`sparsemap` stopped early. Its answer keeps the budget, but is not the optimum."""


def sparsemap(
    scores: Tensor,
    budget: Counts,
    transition: float | Tensor = 0.0,
    *,
    lengths: Counts | None = None,
    exact_budget: bool = False,
    max_steps: int | None = None,
) -> Tensor:
    """A sparse, differentiable selection of units under a budget, with a bonus for contiguity.

    Over distributions p on the 0/1 vectors z that keep the budget, it solves exactly

        maximise  E_p[ Σ s_i z_i + Σ r_i z_i z_{i+1} ] − ½ ‖μ‖²,   where μ = E_p[z].

    Args:
        scores: s, [batch, length], of any float type and on any device.
        budget: the most units to keep: one count, or one a row.
        transition: r ≥ 0: a number, or a tensor [], [batch] or [batch, length - 1], which gets a gradient.
        lengths: the rows' real lengths. What lies beyond them is not read, and gets 0 and no gradient.
        exact_budget: keep exactly `budget` units, not at most.
        max_steps: the most structures to add to a row's mixture; by default `1000 + 100 · length`.

    Returns:
        μ, [batch, length], with the type and device of `scores`. A unit that no structure of the mixture
        keeps is exactly 0, one that all keep is exactly 1, and neither gets a gradient.

    Raises:
        InputError: for a bad argument, or a problem too big for memory.
    """
    problem = read_problem(scores, budget, transition, lengths, exact_budget)
    if max_steps is None:
        max_steps = 1000 + 100 * problem.longest
    elif not isinstance(max_steps, int) or max_steps < 0:
        raise InputError(f"max_steps must be an integer, 0 or more, got {max_steps!r}")
    if not isinstance(transition, Tensor) and transition == 0 and scores.numel():
        return _Unchained.apply(scores, problem)
    return _ActiveSet.apply(scores, transition, problem, min(max_steps, NO_LIMIT))


def _atom_table(problem: Problem, max_steps: int) -> tuple[int, int]:
    """How many structures a row's mixture may hold, and the 64-bit words of each."""
    # At most length + 1 structures are affinely independent; one more place holds a newcomer.
    return min(problem.longest, max_steps) + 2, (problem.longest + 63) // 64


def sparsemap_threads(problem: Problem, max_steps: int = NO_LIMIT) -> int:
    capacity, words = _atom_table(problem, max_steps)
    atoms = len(problem.lengths) * (capacity + 1) * words
    return problem.threads(bytes_each=8 * (problem.cells + capacity**2), bytes_shared=8 * atoms)


class _Unchained(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, problem: Problem) -> Tensor:
        marginals, binds = unchained.project(problem)
        ctx.solution = marginals.copy(), binds  # the caller may change a float64 result in place
        return to_tensor(marginals, scores)

    @staticmethod
    @first_order_only
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return to_tensor(unchained.backward(to_array(upstream), *ctx.solution), upstream), None


class _ActiveSet(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, transition: float | Tensor, problem: Problem, max_steps: int) -> Tensor:
        batch = len(problem.lengths)
        capacity, words = _atom_table(problem, max_steps)
        threads = sparsemap_threads(problem, max_steps)
        marginals = np.zeros(problem.scores.shape)
        atoms, sizes = np.empty((batch, capacity + 1, words), np.int64), np.empty(batch, np.int64)
        tickets, unfinished = new_tickets(), 0
        arguments = (tickets, *problem, max_steps, marginals, atoms, sizes)
        if batch * problem.cells <= SMALL_BATCH:
            unfinished += active_set.solve_rows(*arguments, EASY_ROW * batch)
        if tickets[0] < batch:
            unfinished += sum(run_rows(active_set.solve_rows, threads, *arguments, NO_LIMIT))
            ctx.threads = threads if sizes @ sizes > BACKWARD_WORK else 1
        else:
            ctx.threads = 1
        if unfinished:
            warnings.warn(
                f"sparsemap reached its limit of {max_steps} steps in {unfinished} of {batch} rows: their "
                "answers keep the budget but are not optimal. Raise max_steps.",
                StepLimitWarning,
                stacklevel=4,
            )
        ctx.solution, ctx.transition = (atoms, sizes), transition
        return to_tensor(marginals, scores)

    @staticmethod
    @first_order_only
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        learns_transition = ctx.needs_input_grad[1]
        of_marginals = to_array(upstream)
        of_scores = np.zeros(of_marginals.shape)
        of_bonus = np.zeros(of_marginals.shape if learns_transition else (0, 0))
        run_rows(jacobian.backward_rows, ctx.threads, new_tickets(), of_marginals, *ctx.solution, of_scores, of_bonus)
        of_transition = transition_gradient(of_bonus, ctx.transition) if learns_transition else None
        return to_tensor(of_scores, upstream), of_transition, None, None

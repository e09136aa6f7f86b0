"""SparseMAP as a differentiable torch operator."""

import warnings
from typing import Any

import torch
from torch import Tensor

from lightning_rationales.errors import InputError
from lightning_rationales.solvers import jacobian, relaxation, unchained
from lightning_rationales.solvers.mixtures import MOST_ATOMS, NO_LIMIT, solve_mixtures, sparsemap_threads
from lightning_rationales.solvers.problem import Counts, Problem, read_problem
from lightning_rationales.solvers.relaxation import Relaxed, solve_relaxed
from lightning_rationales.solvers.transfer import first_order_only, to_tensor, transition_gradient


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
    return solve_sparsemap(problem, scores, transition, max_steps)


def solve_sparsemap(
    problem: Problem, scores: Tensor, transition: float | Tensor, max_steps: int | None = None
) -> Tensor:
    if max_steps is None:
        max_steps = 1000 + 100 * problem.longest
    elif not isinstance(max_steps, int) or max_steps < 0:
        raise InputError(f"max_steps must be an integer, 0 or more, got {max_steps!r}")
    if not isinstance(transition, Tensor) and transition == 0 and scores.numel():
        return _Unchained.apply(scores, problem)
    max_steps = min(max_steps, NO_LIMIT)
    if problem.cells <= relaxation.LONG_ROW:
        return _ActiveSet.apply(scores, transition, problem, max_steps)
    sparsemap_threads(problem, max_steps)  # any row may turn out to need the active set
    relaxed = solve_relaxed(problem)
    others = _ActiveSet.apply(scores, transition, problem.without(relaxed.is_solved), max_steps)
    return others + _Relaxed.apply(scores, transition, relaxed) if relaxed.is_solved.any() else others


class _Unchained(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, problem: Problem) -> Tensor:
        marginals, binds = unchained.project(problem)
        ctx.solution = (marginals > 0) & (marginals < 1), binds
        return to_tensor(marginals, scores)

    @staticmethod
    @first_order_only
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return jacobian.project_on_units(upstream, *ctx.solution), None


class _Relaxed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, transition: float | Tensor, relaxed: Relaxed) -> Tensor:
        ctx.relaxed, ctx.transition = relaxed, transition
        return to_tensor(relaxed.marginals, scores)

    @staticmethod
    @first_order_only
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        of_scores, of_edges = jacobian.project_on_groups(upstream, ctx.relaxed, ctx.needs_input_grad[1])
        return of_scores, None if of_edges is None else transition_gradient(of_edges, ctx.transition), None


class _ActiveSet(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, transition: float | Tensor, problem: Problem, max_steps: int) -> Tensor:
        mixtures = solve_mixtures(problem, max_steps)
        batch, unfinished = len(problem.lengths), mixtures.unfinished
        if unfinished:
            warnings.warn(
                f"sparsemap reached its limit of {max_steps} steps, or of {MOST_ATOMS} structures, in {unfinished} "
                f"of {batch} rows: their answers keep the budget but are not optimal. Raise max_steps.",
                StepLimitWarning,
                stacklevel=5,
            )
        ctx.mixtures, ctx.transition = mixtures, transition
        return to_tensor(mixtures.marginals, scores)

    @staticmethod
    @first_order_only
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        with_edges = ctx.needs_input_grad[1]
        of_scores, of_edges = jacobian.project_on_structures(upstream, ctx.mixtures, with_edges)
        return of_scores, None if of_edges is None else transition_gradient(of_edges, ctx.transition), None, None

"""The marginals of the Gibbs distribution over structures, by forward-backward."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.solvers.problem import Counts, Problem, read_problem
from lightning_rationales.solvers.threads import new_tickets, run_rows
from lightning_rationales.solvers.transfer import (
    Array,
    first_order_only,
    to_host,
    to_tensor,
    transition_gradient,
    upload,
)


def gibbs_marginals(
    scores: Tensor,
    budget: Counts,
    transition: float | Tensor = 0.0,
    *,
    lengths: Counts | None = None,
    exact_budget: bool = False,
) -> Tensor:
    """E[z] under `p(z) ∝ exp(Σ s_i z_i + Σ r_i z_i z_{i+1})`, over the 0/1 vectors that keep the budget.

    The arguments are those of `sparsemap`.

    Returns:
        [batch, length] in 0..1, with the type and device of `scores`; differentiable in the scores and in a
        tensor transition.
    """
    return solve_gibbs(read_problem(scores, budget, transition, lengths, exact_budget), scores, transition)


def solve_gibbs(problem: Problem, scores: Tensor, transition: float | Tensor) -> Tensor:
    return _GibbsMarginals.apply(scores, transition, problem)


class _GibbsMarginals(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, transition: float | Tensor, problem: Problem) -> Tensor:
        ctx.problem, ctx.transition = problem, transition
        marginals, _, _ = _moments(problem, np.zeros(scores.shape))
        return to_tensor(marginals, scores)

    @staticmethod
    @first_order_only
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # Running the trellis again costs less than keeping every row's tables until now. It needs `upstream` on the
        # host: the whole Jacobian, which the device could apply, would take one such run for each unit.
        _, of_scores, of_bonus = _moments(ctx.problem, *to_host(upstream))
        of_transition = None
        if ctx.needs_input_grad[1]:
            of_transition = transition_gradient(upload(of_bonus[:, 1:], ctx.transition), ctx.transition)
        return to_tensor(of_scores, upstream), of_transition, None


def gibbs_threads(problem: Problem) -> int:
    return problem.threads(bytes_each=24 * problem.cells)


def _moments(problem: Problem, direction: Array) -> Array:
    """[3, batch, length]: E[z_i], Cov(z_i, g·z) and Cov(z_{i-1} z_i, g·z), with g the `direction`.

    In an exponential family, these covariances are the gradients of g·E[z] in the scores and the bonus.
    """
    from lightning_rationales.solvers.kernels.forward_backward import moments_of_rows

    threads = gibbs_threads(problem)
    moments = np.zeros((3, *direction.shape))
    run_rows(moments_of_rows, threads, new_tickets(), *problem[:5], direction, moments)
    return moments

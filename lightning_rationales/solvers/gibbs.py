"""The marginals of the Gibbs distribution over structures, by forward-backward."""

import math

import numpy as np
from torch import Tensor

from lightning_rationales.solvers.compiler import allocating_kernel, inner_kernel, take_ticket
from lightning_rationales.solvers.problem import Counts, Problem, read_problem, run_rows
from lightning_rationales.solvers.transfer import Array, Gradients, differentiable, to_host, to_tensor, upload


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
    def gradients(upstream: Tensor, with_edges: bool) -> Gradients:
        # Running the trellis again costs less than keeping every row's tables until now. It needs `upstream` on the
        # host: the whole Jacobian, which the device could apply, would take one such run for each unit.
        _, of_scores, of_bonus = _moments(problem, *to_host(upstream))
        return to_tensor(of_scores, upstream), upload(of_bonus[:, 1:], upstream) if with_edges else None

    marginals, _, _ = _moments(problem, np.zeros(scores.shape))
    return differentiable(marginals, gradients, scores, transition)


def _moments(problem: Problem, direction: Array) -> Array:
    """[3, batch, length]: E[z_i], Cov(z_i, g·z) and Cov(z_{i-1} z_i, g·z), with g the `direction`.

    In an exponential family, these covariances are the gradients of g·E[z] in the scores and the bonus.
    """
    tickets, moments = np.zeros(1, np.int64), np.zeros((3, *direction.shape))
    run_rows(lambda: _moments_of_rows(tickets, problem, direction, moments), problem.gibbs_threads())
    return moments


@allocating_kernel
def _moments_of_rows(tickets: Array, problem: Problem, direction: Array, moments: Array) -> None:
    while True:
        row = take_ticket(tickets)
        if row >= len(direction):
            return
        length, budget = problem.lengths[row], problem.budgets[row]
        # State (kept, skipped, on or off): that many units kept and skipped so far, and what the last one is.
        width = length - budget + 1 if problem.exact else length + 1
        trellis, ends = np.empty((budget + 1, width, 3)), np.empty((budget + 1, 3))
        _forward(problem.scores[row], problem.bonus[row], direction[row], length, trellis, ends)
        of_row = moments[0, row], moments[1, row], moments[2, row]
        _backward(direction[row], length, problem.exact, trellis, ends, of_row)


@inner_kernel
def _merge(off: float, on: float) -> tuple[float, float]:
    """log(exp(off) + exp(on)), and the share of `on` in that sum. One of them may be -inf."""
    ratio = math.exp(-abs(on - off))
    return max(off, on) + math.log(1.0 + ratio), (1.0 if on > off else ratio) / (1.0 + ratio)


@allocating_kernel
def _forward(scores: Array, bonus: Array, direction: Array, length: int, trellis: Array, ends: Array) -> None:
    """Sum over prefixes in log space, and leave only probabilities, which cannot overflow, for the way back.

    A cell of `trellis` gets P(the unit before is on | on), P(on | this cell), and E[g·z so far | on].
    `ends[kept]` gets the log weight, E[g·z] and room for the probability of the structures of that size.
    """
    layers, width, _ = trellis.shape
    log_on, log_off = np.full(width, -np.inf), np.zeros(width)
    mean_on, mean_off = np.zeros(width), np.zeros(width)
    trellis[0] = 0.0
    ends[0] = 0.0
    for kept in range(1, layers):
        log_cell, mean_cell = -np.inf, 0.0
        for skipped in range(min(width, length - kept + 1)):
            unit = kept - 1 + skipped
            log_before, extends = _merge(log_off[skipped], log_on[skipped] + bonus[unit])
            log_on[skipped] = log_before + scores[unit]
            mean_before = extends * mean_on[skipped] + (1.0 - extends) * mean_off[skipped]
            mean_on[skipped] = mean_before + direction[unit]
            log_off[skipped], mean_off[skipped] = log_cell, mean_cell
            log_cell, is_on = _merge(log_cell, log_on[skipped])
            mean_cell += is_on * (mean_on[skipped] - mean_cell)
            trellis[kept, skipped, 0] = extends
            trellis[kept, skipped, 1] = is_on
            trellis[kept, skipped, 2] = mean_on[skipped]
        ends[kept, 0], ends[kept, 1] = log_cell, mean_cell


@allocating_kernel
def _backward(direction: Array, length: int, exact: bool, trellis: Array, ends: Array, moments: tuple) -> None:
    """Let a probability mass of 1 flow back from the ends of the structures to their start.

    Beside each `mass` flows its `rest`: the mass times E[g·z over the later units − g·E[z]].
    """
    layers, width, _ = trellis.shape
    marginals, unit_covariance, pair_covariance = moments
    smallest = layers - 1 if exact else 0
    peak, total, mean = -np.inf, 0.0, 0.0
    for kept in range(smallest, layers):
        peak = max(peak, ends[kept, 0])
    for kept in range(smallest, layers):
        ends[kept, 2] = math.exp(ends[kept, 0] - peak)
        total += ends[kept, 2]
        mean += ends[kept, 2] * ends[kept, 1]
    mean /= total

    mass_on, mass_off, rest_on, rest_off = np.zeros(width), np.zeros(width), np.zeros(width), np.zeros(width)
    for kept in range(layers - 1, 0, -1):
        mass_cell = ends[kept, 2] / total if kept >= smallest else 0.0
        rest_cell = -mean * mass_cell
        for skipped in range(min(width, length - kept + 1) - 1, -1, -1):
            unit = kept - 1 + skipped
            extends, is_on = trellis[kept, skipped, 0], trellis[kept, skipped, 1]
            mass, rest = mass_on[skipped] + is_on * mass_cell, rest_on[skipped] + is_on * rest_cell
            mass_cell = mass_off[skipped] + (1.0 - is_on) * mass_cell
            rest_cell = rest_off[skipped] + (1.0 - is_on) * rest_cell
            marginals[unit] = min(marginals[unit] + mass, 1.0)
            unit_covariance[unit] += mass * trellis[kept, skipped, 2] + rest
            rest += mass * direction[unit]
            pair_covariance[unit] += extends * (mass * trellis[kept - 1, skipped, 2] + rest)
            mass_on[skipped], mass_off[skipped] = extends * mass, (1.0 - extends) * mass
            rest_on[skipped], rest_off[skipped] = extends * rest, (1.0 - extends) * rest

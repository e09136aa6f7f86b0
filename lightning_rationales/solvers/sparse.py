"""SparseMAP as a differentiable torch operator.

Its Jacobian projects onto the differences between the optimal structures. For a gradient on a device, the host
describes that projection and the device applies it, so nothing is read back.
"""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.errors import InputError
from lightning_rationales.solvers import relaxation, transfer
from lightning_rationales.solvers.mixtures import (
    MOST_ATOMS,
    NO_LIMIT,
    Mixtures,
    mixture_scratch,
    solve_mixtures,
)
from lightning_rationales.solvers.problem import Counts, Problem, read_problem
from lightning_rationales.solvers.relaxation import Relaxed, solve_relaxed, solve_unchained
from lightning_rationales.solvers.threads import new_tickets, run_rows
from lightning_rationales.solvers.transfer import (
    Array,
    first_order_only,
    to_host,
    to_tensor,
    transition_gradient,
    upload,
    widest_float,
)

THREADED_WORK = 30_000  # Gram entries that are worth a second thread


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
    relaxed = solve_relaxed(problem)
    others = _ActiveSet.apply(scores, transition, problem.without(relaxed.is_solved), max_steps)
    return others + _Relaxed.apply(scores, transition, relaxed) if relaxed.is_solved.any() else others


class _Unchained(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, problem: Problem) -> Tensor:
        marginals, binds = solve_unchained(problem)
        ctx.solution = (marginals > 0) & (marginals < 1), binds
        return to_tensor(marginals, scores)

    @staticmethod
    @first_order_only
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return _project_on_units(upstream, *ctx.solution), None


class _Relaxed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, transition: float | Tensor, relaxed: Relaxed) -> Tensor:
        ctx.relaxed, ctx.transition = relaxed, transition
        return to_tensor(relaxed.marginals, scores)

    @staticmethod
    @first_order_only
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        of_scores, of_edges = _project_on_groups(upstream, ctx.relaxed, ctx.needs_input_grad[1])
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
        of_scores, of_edges = _project_on_structures(upstream, ctx.mixtures, with_edges)
        return of_scores, None if of_edges is None else transition_gradient(of_edges, ctx.transition), None, None


def _project_on_units(upstream: Tensor, free: Array, binds: Array) -> Tensor:
    """Only the `free` units move, and where the budget `binds` [batch, 1] they move against each other."""
    share = upload(binds / np.maximum(free.sum(1, keepdims=True), 1), upstream)
    is_free = upload(free, upstream)
    gradient = upstream.to(share.dtype).where(is_free, 0)
    return (gradient - share * gradient.sum(1, keepdim=True)).to(upstream.dtype).where(is_free, 0)


def _project_on_groups(upstream: Tensor, relaxed: Relaxed, with_edges: bool) -> tuple[Tensor, Tensor | None]:
    """The same, where the units of a group move as one. An edge follows the less likely of its two units."""
    _, marginals, groups, binds = relaxed
    width = groups.max() + 1
    sizes = np.stack([np.bincount(row, minlength=width) for row in groups])
    share = upload(binds / np.maximum(sizes[:, 1:].sum(1, keepdims=True), 1), upstream)
    unit_groups = upload(groups, upstream)
    totals = _group_totals(upstream, unit_groups, width)
    of_groups = totals / upload(np.maximum(sizes, 1), upstream) - share * totals.sum(1, keepdim=True)
    of_groups[:, 0].zero_()
    of_edges = None
    if with_edges:
        lower = np.where(marginals[:, :-1] < marginals[:, 1:], groups[:, :-1], groups[:, 1:])
        of_edges = of_groups.gather(1, upload(lower, upstream))
    return of_groups.to(upstream.dtype).gather(1, unit_groups), of_edges


def _group_totals(upstream: Tensor, groups: Tensor, width: int) -> Tensor:
    """[batch, width]. Group 0 never varies, and gets nothing: what reaches padding may be NaN."""
    totals = upstream.new_zeros((len(upstream), width), dtype=widest_float(upstream))
    totals.scatter_add_(1, groups, upstream.to(totals.dtype))
    totals[:, 0].zero_()
    return totals


def _project_on_structures(upstream: Tensor, mixtures: Mixtures, with_edges: bool) -> tuple[Tensor, Tensor | None]:
    """The gradients in the scores and, if asked for, in the edges' bonuses [batch, length - 1]."""
    return (_on_host if transfer.is_on_host(upstream) else _on_device)(upstream, mixtures, with_edges)


def _on_host(upstream: Tensor, mixtures: Mixtures, with_edges: bool) -> tuple[Tensor, Tensor | None]:
    from lightning_rationales.solvers.kernels.active_set import backward_rows

    sizes = mixtures.sizes
    of_scores = np.zeros(upstream.shape)
    of_bonus = np.zeros(upstream.shape if with_edges else (0, 0))
    (of_marginals,) = to_host(upstream)
    arguments = new_tickets(), of_marginals, mixtures.atoms, sizes, of_scores, of_bonus
    largest = max(sizes.tolist(), default=1)
    threads = mixtures.threads if mixtures.threads > 1 and sizes @ sizes > THREADED_WORK else 1
    run_rows(lambda: backward_rows(*arguments, *mixture_scratch(largest)), threads)
    return to_tensor(of_scores, upstream), torch.from_numpy(of_bonus[:, 1:]) if with_edges else None


def _on_device(upstream: Tensor, mixtures: Mixtures, with_edges: bool) -> tuple[Tensor, Tensor | None]:
    length = upstream.shape[1]
    groups, basis = (upload(array, upstream) for array in _basis(mixtures, with_edges))
    totals = _group_totals(upstream, groups[:, :length], basis.shape[1])
    of_groups = basis @ (basis.mT @ totals[..., None])
    gradient = of_groups[..., 0].gather(1, groups)
    return gradient[:, :length].to(upstream.dtype), gradient[:, length:] if with_edges else None


def _basis(mixtures: Mixtures, with_edges: bool) -> tuple[Array, Array]:
    """An orthonormal basis [batch, groups, size - 1] of the differences between a row's structures, and the groups.

    Neighbours that every structure keeps or drops together form a *group*, so the basis is small however long the
    row. Group 0 never varies. Edges come after the units: they follow them, and have no say in what is orthonormal.
    """
    kept = _structures(mixtures)
    batch, size, length = kept.shape
    if with_edges:
        kept = np.concatenate([kept, kept[..., 1:] & kept[..., :-1]], axis=2)
    varies = (kept != kept[:, :1]).any(1)
    starts = varies.copy()
    starts[:, 1:] &= (kept[..., 1:] != kept[..., :-1]).any(1)
    groups = starts.cumsum(1) * varies

    rows, firsts = starts.nonzero()
    differences = np.zeros((batch, groups.max(initial=0) + 1, size - 1))
    differences[rows, groups[rows, firsts]] = kept[rows, 1:, firsts] - kept[rows, :1, firsts]
    weights = np.zeros(differences.shape[:2])
    np.add.at(weights, (np.arange(batch)[:, None], groups[:, :length]), 1.0)
    across = differences.transpose(0, 2, 1)
    gram = across @ (weights[..., None] * differences)
    gram += np.eye(size - 1) * ~across.any(2, keepdims=True)  # for the places that a row leaves unused
    return groups, np.linalg.solve(np.linalg.cholesky(gram), across).transpose(0, 2, 1)


def _structures(mixtures: Mixtures) -> Array:
    """[batch, size, length] of 0 and 1. A row with fewer structures repeats its first."""
    atoms, sizes = mixtures.atoms, mixtures.sizes
    size = sizes.max(initial=1)
    is_used = np.arange(size) < sizes[:, None]
    bit_sets = np.where(is_used[..., None], atoms[:, :size], atoms[:, :1]) ^ atoms[:, -1:]
    octets = bit_sets.astype("<i8", order="C").view(np.uint8)
    return np.unpackbits(octets, axis=2, count=mixtures.marginals.shape[1], bitorder="little").view(np.int8)

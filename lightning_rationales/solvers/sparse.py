"""SparseMAP as a differentiable torch operator.

Its Jacobian projects onto the differences between the optimal structures. For a gradient on a device, the host
describes that projection and the device applies it, so nothing is read back.
"""

import warnings
from functools import partial

import numpy as np
from torch import Tensor

from lightning_rationales.errors import InputError
from lightning_rationales.solvers import relaxation, transfer
from lightning_rationales.solvers.problem import MOST_ATOMS, NO_LIMIT, Counts, Problem, read_problem
from lightning_rationales.solvers.relaxation import Relaxed, solve_relaxed, solve_unchained
from lightning_rationales.solvers.transfer import Array, Gradients, differentiable, upload, widest_float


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
        marginals, binds = solve_unchained(problem)
        backward = partial(_project_on_units, (marginals > 0) & (marginals < 1), binds)
        return differentiable(marginals, backward, scores, transition)
    max_steps = min(max_steps, NO_LIMIT)
    if problem.cells <= relaxation.LONG_ROW:
        return _by_active_set(problem, scores, transition, max_steps)
    relaxed = solve_relaxed(problem)
    others = _by_active_set(problem.without(relaxed.is_solved), scores, transition, max_steps)
    return others + differentiable(relaxed.marginals, partial(_project_on_groups, relaxed), scores, transition)


def _by_active_set(problem: Problem, scores: Tensor, transition: float | Tensor, max_steps: int) -> Tensor:
    from lightning_rationales.solvers import active_set  # imports numba, which is slow

    found, unfinished = active_set.solve_mixtures(problem, max_steps)
    if unfinished:
        warnings.warn(
            f"sparsemap reached its limit of {max_steps} steps, or of {MOST_ATOMS} structures, in {unfinished} "
            f"of {len(scores)} rows: their answers keep the budget but are not optimal. Raise max_steps.",
            StepLimitWarning,
            stacklevel=4,
        )
    if transfer.is_on_host(scores):
        return differentiable(found.marginals, partial(active_set.gradients, found), scores, transition)
    return differentiable(
        found.marginals, partial(_project_on_structures, found.atoms, found.sizes), scores, transition
    )


def _project_on_units(free: Array, binds: Array, upstream: Tensor, _with_edges: bool) -> Gradients:
    """Only the `free` units move, and where the budget `binds` [batch, 1] they move against each other."""
    share = upload(binds / np.maximum(free.sum(1, keepdims=True), 1), upstream)
    is_free = upload(free, upstream)
    gradient = upstream.to(share.dtype).where(is_free, 0)
    return (gradient - share * gradient.sum(1, keepdim=True)).to(upstream.dtype).where(is_free, 0), None


def _project_on_groups(relaxed: Relaxed, upstream: Tensor, with_edges: bool) -> Gradients:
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


def _project_on_structures(atoms: Array, sizes: Array, upstream: Tensor, with_edges: bool) -> Gradients:
    """What `active_set.gradients` gives, for a gradient that is on a device."""
    length = upstream.shape[1]
    groups, basis = (upload(array, upstream) for array in _basis(_structures(atoms, sizes, length), with_edges))
    totals = _group_totals(upstream, groups[:, :length], basis.shape[1])
    of_groups = basis @ (basis.mT @ totals[..., None])
    gradient = of_groups[..., 0].gather(1, groups)
    return gradient[:, :length].to(upstream.dtype), gradient[:, length:] if with_edges else None


def _basis(kept: Array, with_edges: bool) -> tuple[Array, Array]:
    """An orthonormal basis [batch, groups, size - 1] of the differences between a row's structures, and the groups.

    Neighbours that every structure keeps or drops together form a *group*, so the basis is small however long the
    row. Group 0 never varies. Edges come after the units: they follow them, and have no say in what is orthonormal.
    """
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


def _structures(atoms: Array, sizes: Array, length: int) -> Array:
    """[batch, size, length] of 0 and 1. A row with fewer structures repeats its first."""
    size = sizes.max(initial=1)
    is_used = np.arange(size) < sizes[:, None]
    bit_sets = np.where(is_used[..., None], atoms[:, :size], atoms[:, :1]) ^ atoms[:, -1:]
    octets = bit_sets.astype("<i8", order="C").view(np.uint8)
    return np.unpackbits(octets, axis=2, count=length, bitorder="little").view(np.int8)

"""SparseMAP's Jacobian, which projects onto the differences between the optimal structures.

For a gradient on a device, the host describes that projection and the device applies it. So nothing is read back.
"""

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.solvers import transfer
from lightning_rationales.solvers.mixtures import Mixtures, mixture_scratch
from lightning_rationales.solvers.relaxation import Relaxed
from lightning_rationales.solvers.threads import new_tickets, run_rows
from lightning_rationales.solvers.transfer import Array, to_host, to_tensor, upload, widest_float

THREADED_WORK = 30_000  # Gram entries that are worth a second thread


def project_on_units(upstream: Tensor, free: Array, binds: Array) -> Tensor:
    """Only the `free` units move, and where the budget `binds` [batch, 1] they move against each other."""
    share = upload(binds / np.maximum(free.sum(1, keepdims=True), 1), upstream)
    is_free = upload(free, upstream)
    gradient = upstream.to(share.dtype).where(is_free, 0)
    return (gradient - share * gradient.sum(1, keepdim=True)).to(upstream.dtype).where(is_free, 0)


def project_on_groups(upstream: Tensor, relaxed: Relaxed, with_edges: bool) -> tuple[Tensor, Tensor | None]:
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


def project_on_structures(upstream: Tensor, mixtures: Mixtures, with_edges: bool) -> tuple[Tensor, Tensor | None]:
    """The gradients in the scores and, if asked for, in the edges' bonuses [batch, length - 1]."""
    return (_on_host if transfer.is_on_host(upstream) else _on_device)(upstream, mixtures, with_edges)


def _on_host(upstream: Tensor, mixtures: Mixtures, with_edges: bool) -> tuple[Tensor, Tensor | None]:
    from lightning_rationales.solvers.kernels.backward import backward_rows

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

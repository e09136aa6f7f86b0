"""Between a caller's tensors, on any device, and the arrays that the kernels read and write."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rationales import host

Array = np.ndarray
Gradients = tuple[Tensor, Tensor | None]  # in the scores and, if asked for, in the edges' bonuses [batch, length - 1]
Backward = Callable[[Tensor, bool], Gradients]  # from the marginals' gradient, and whether the edges' is asked for


def is_on_host(tensor: Tensor) -> bool:
    """Whether a kernel can read the tensor without waiting for a device."""
    return tensor.is_cpu


def widest_float(tensor: Tensor) -> torch.dtype:
    return torch.float32 if tensor.is_mps else torch.float64


def to_host(*values: Any) -> list[Any]:
    """The values, with a float64 copy for each tensor. They travel together, as each transfer waits for a device."""
    away = [value for value in values if isinstance(value, Tensor) and not is_on_host(value)]
    arrived = {}
    if away:
        flat = [tensor.detach().flatten().to(away[0].device, widest_float(away[0])) for tensor in away]
        parts = np.split(_as_array(torch.cat(flat)), np.cumsum(list(map(len, flat)))[:-1])
        arrived = {id(tensor): part.reshape(tensor.shape) for tensor, part in zip(away, parts, strict=True)}
    return [arrived[id(value)] if id(value) in arrived else _as_array(value) for value in values]


def _as_array(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    readable = value.float() if value.dtype is torch.bfloat16 else value  # which numpy lacks
    return readable.numpy(force=True).astype(np.float64, order="C")


def upload(array: Array, beside: Tensor) -> Tensor:
    """`array` on the device of `beside`, without waiting for that device. Floats take its widest type."""
    tensor = torch.from_numpy(array)
    if beside.is_cpu:
        return tensor
    return host.upload(tensor.to(widest_float(beside)) if tensor.is_floating_point() else tensor, beside.device)


def to_tensor(array: Array, like: Tensor) -> Tensor:
    """A result, with the type and device of `like`. The cast comes first: some devices have no float64."""
    if like.dtype is torch.float32:
        tensor = torch.from_numpy(array.astype(np.float32))
    else:
        tensor = torch.from_numpy(array).to(like.dtype)
    return tensor if like.is_cpu else host.upload(tensor, like.device)


def differentiable(marginals: Array, backward: Backward, scores: Tensor, transition: float | Tensor) -> Tensor:
    """A solver's answer, as a tensor that passes a gradient to the scores and the transition."""
    return _Solved.apply(scores, transition, marginals, backward)


def _first_order_only(backward: Callable[[Any, Tensor], Any]) -> Callable[[Any, Tensor], Any]:
    """torch's `once_differentiable`, less its cost in an ordinary backward pass."""
    guarded = torch.autograd.function.once_differentiable(backward)
    return lambda ctx, upstream: (guarded if torch.is_grad_enabled() else backward)(ctx, upstream)


class _Solved(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, transition: float | Tensor, marginals: Array, backward: Backward) -> Tensor:
        ctx.transition, ctx.gradients = transition, backward
        return to_tensor(marginals, scores)

    @staticmethod
    @_first_order_only
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        of_scores, of_edges = ctx.gradients(upstream, ctx.needs_input_grad[1])
        if of_edges is None:
            return of_scores, None, None, None
        if ctx.transition.ndim < 2:  # edges share its entries
            of_edges = of_edges.sum(1) if ctx.transition.ndim else of_edges.sum()
        return of_scores, of_edges.to(ctx.transition), None, None

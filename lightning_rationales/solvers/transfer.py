"""Between a caller's tensors, on any device, and the arrays that the kernels read and write."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rationales import host

Array = np.ndarray


def is_on_host(tensor: Tensor) -> bool:
    """Whether a kernel can read the tensor without waiting for a device."""
    return tensor.is_cpu


def widest_float(tensor: Tensor) -> torch.dtype:
    return torch.float32 if tensor.is_mps else torch.float64


def to_host(*tensors: Tensor) -> list[Array]:
    """Float64 copies of tensors of one device. They travel together, as each transfer waits for the device."""
    if is_on_host(tensors[0]):
        readable = (tensor.float() if tensor.dtype is torch.bfloat16 else tensor for tensor in tensors)  # not in numpy
        return [tensor.numpy(force=True).astype(np.float64, order="C") for tensor in readable]
    dtype = widest_float(tensors[0])
    joined = torch.cat([tensor.detach().flatten().to(dtype) for tensor in tensors])
    rest = joined.numpy(force=True).astype(np.float64, copy=False)
    arrays = []
    for tensor in tensors:
        arrays.append(rest[: tensor.numel()].reshape(tensor.shape))
        rest = rest[tensor.numel() :]
    return arrays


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


def first_order_only(backward: Callable[[Any, Tensor], Any]) -> Callable[[Any, Tensor], Any]:
    """torch's `once_differentiable`, less its cost in an ordinary backward pass."""
    guarded = torch.autograd.function.once_differentiable(backward)
    return lambda ctx, upstream: (guarded if torch.is_grad_enabled() else backward)(ctx, upstream)


def transition_gradient(of_edges: Tensor, transition: Tensor) -> Tensor:
    """Sum a gradient [batch, length - 1] over the edges that share an entry of `transition`."""
    if transition.ndim < 2:
        of_edges = of_edges.sum(1) if transition.ndim else of_edges.sum()
    return of_edges.to(transition)

"""What the host knows of a device's tensors, so that a training step never waits for the device.

Reading a tensor back stalls a GPU until its queue is empty. So a tensor that came from the host carries
its copy, as each of a batch's does, and shapes and indices are worked out from that, in numpy.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

_is_in_step = ContextVar("is_in_step", default=False)


@contextmanager
def without_waiting() -> Iterator[None]:
    token = _is_in_step.set(True)
    try:
        yield
    finally:
        _is_in_step.reset(token)


def may_read(tensor: Tensor) -> bool:
    """On a CPU it costs nothing, and evaluation reads its answers back anyway."""
    return tensor.is_cpu or not _is_in_step.get()


def upload(values: np.ndarray | Tensor, device: torch.device | str) -> Tensor:
    """The host's values on the device, without waiting for the copy. Do not change them afterwards."""
    on_host = torch.as_tensor(values)
    if torch.device(device).type == "cpu":
        return on_host
    is_cuda = torch.device(device).type == "cuda"
    tensor = (on_host.pin_memory() if is_cuda else on_host).to(device, non_blocking=is_cuda)
    return with_copy(tensor, _read(on_host))


def upload_rows(rows: Sequence[np.ndarray], beside: Tensor, padding: float = 0.0) -> Tensor:
    """Each example's values for its units, in float32, padded to the `[batch, units]` of `beside` and on its device."""
    table = np.full((*beside.shape, *rows[0].shape[1:]), padding, np.float32)
    for row, values in zip(table, rows, strict=True):
        row[: len(values)] = values
    return upload(table, beside.device)


def with_copy(tensor: Tensor, values: np.ndarray | None) -> Tensor:
    """Note that the tensor holds these values, if they are known."""
    could_change_unnoticed = tensor.is_inference()
    if values is not None and not (tensor.is_cpu or could_change_unnoticed):
        vars(tensor)["_host_copy"] = (values, _state(tensor))
    return tensor


def peek(tensor: Tensor) -> np.ndarray | None:
    """The tensor's values, or None if a training step would have to wait for them."""
    values = _copy_of(tensor)
    return _read(tensor) if values is None and may_read(tensor) else values


def fetch(tensor: Tensor) -> np.ndarray:
    """The tensor's values, waiting for them if it must."""
    values = peek(tensor)
    return _read(tensor) if values is None else values


def detached(tensor: Tensor) -> Tensor:
    return with_copy(tensor.detach(), _copy_of(tensor))


def repeat_rows(tensor: Tensor, times: int) -> Tensor:
    """Each row `times` times over, the copies next to each other."""
    values = _copy_of(tensor)
    return with_copy(tensor.repeat_interleave(times, dim=0), None if values is None else values.repeat(times, axis=0))


def _copy_of(tensor: Tensor) -> np.ndarray | None:
    values, state = vars(tensor).get("_host_copy", (None, None))
    return values if values is not None and state == _state(tensor) else None


def _state(tensor: Tensor) -> tuple[int, int]:
    """It changes when the tensor does, and differs for a deep copy, which takes the attributes along."""
    return id(tensor), tensor._version


def _read(tensor: Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().cpu().numpy()

"""A stand-in for a GPU. Its tensors compute on the CPU, but say that they are elsewhere, and every wait is noted.

So the code takes the paths that it takes on a GPU, and mixing its tensors with the host's is an error.
"""

import traceback
from contextlib import contextmanager
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
DEVICE = torch.device("meta")
_HOST = torch.device("cpu")
# Their result's value or size goes to the host.
_WAITING = {aten._local_scalar_dense, aten.is_nonzero, aten.equal, aten.allclose, aten.nonzero, aten.masked_select}
_WAITING |= {aten._unique2, aten.unique_dim, aten.unique_consecutive, aten.bincount, aten.masked_scatter}
_WAITING |= {aten.repeat_interleave.Tensor, aten._coalesce, aten._sparse_addmm}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        strides = None if values.is_sparse else values.stride()
        self = cls._make_wrapper_subclass(
            cls, values.shape, strides, dtype=values.dtype, layout=values.layout, device=DEVICE
        )
        self.on_host = values
        return self

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return Device().__torch_dispatch__(operation, types, args, kwargs)

    def __repr__(self):
        return f"Remote({self.on_host})"

    def numpy(self, force=False):
        assert force, "a device's tensor must be copied first"
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.cpu().tolist()


class Device(TorchDispatchMode):
    """While it is entered, `DEVICE` works, and `waits` gets the place of each read-back."""

    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        given = [item for item in tree_leaves((args, kwargs)) if isinstance(item, torch.Tensor)]
        remote = {id(item.on_host): item for item in given if isinstance(item, Remote)}
        stays = kwargs["device"] == DEVICE if kwargs.get("device") else bool(remote)
        if not (remote or stays):
            return operation(*args, **kwargs)
        self._inspect(operation, args, given, stays)
        if kwargs.get("device"):
            kwargs["device"] = _HOST
        args, kwargs = tree_map(lambda item: item.on_host if isinstance(item, Remote) else item, (args, kwargs))
        result = operation(*args, **kwargs)

        def wrapped(item):
            if not (stays and isinstance(item, torch.Tensor)):
                return item
            return remote[id(item)] if operation._schema.is_mutable and id(item) in remote else Remote(item)

        return tree_map(wrapped, result)

    def _inspect(self, operation, args, given, stays):
        kind = operation.overloadpacket
        of_host = [item for item in given if item.is_cpu and item.ndim]
        is_copy = kind in (aten._to_copy, aten.copy_)
        assert is_copy or kind in _INDEXING or not of_host, f"{operation} mixes two devices"
        by_mask_or_host = kind in _INDEXING and any(
            i is not None and (i.dtype == torch.bool or i.is_cpu) for i in args[1]
        )
        blocks = is_copy and bool(of_host) and all(frame.f_code.co_name != "upload" for frame, _ in _stack())
        if not stays or blocks or by_mask_or_host or kind in _WAITING or operation in _WAITING:
            places = (f"{frame.f_code.co_filename}:{line}" for frame, line in _stack())
            self.waits.append(f"{operation} at {next((p for p in places if 'lightning_rationales' in p), '?')}")


def _stack():
    return traceback.walk_stack(None)


@contextmanager
def device():
    autocast, tensor, is_enabled = torch.autocast, torch.tensor, torch.is_autocast_enabled

    def on_the_host(device_type, *args, **kwargs):
        return autocast("cpu", *args, **kwargs)

    def made_on_the_host(values, device=None, **kwargs):  # otherwise it goes round the dispatcher
        return tensor(values, **kwargs).to(device)

    def enabled_on_the_host(*_):  # older transformers ask about the stand-in, which autocast does not know
        return is_enabled("cpu")

    stand_ins = {"autocast": on_the_host, "tensor": made_on_the_host, "is_autocast_enabled": enabled_on_the_host}
    with Device() as entered, mock.patch.multiple(torch, **stand_ins):
        yield entered

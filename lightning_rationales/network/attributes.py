"""Saving the attributes of parts that a `state_dict` leaves out, such as an annealed temperature."""

import copy
import io
import json
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rationales import parts
from lightning_rationales.backbones import Backbone
from lightning_rationales.base_part import Part
from lightning_rationales.errors import InputError, require

State = dict[str, dict[str, Any]]  # plain data, by each part's place in the model

_AS_BUILT, _PROGRESS = "_as_built", "_progress"
_NOT_STATE = {*vars(nn.Module()), "stored", _AS_BUILT, _PROGRESS, parts.FIRST_ARGUMENTS}
_MOST_NUMBERS = 1000  # a larger tensor belongs in a buffer
_TRIAL = ((0, 0), (1, 0), (2, 1), (1000, 2), (100_000, 100))  # steps and epochs
_COLLECTIONS = {"list": list, "tuple": tuple, "set": set}


def note_as_built(model: nn.Module) -> None:
    """From here on, a change to an attribute is saved."""
    for _, part in _parts_in(model):
        vars(part)[_AS_BUILT] = _attributes(part)
        for name in (_PROGRESS, parts.FIRST_ARGUMENTS):
            vars(part).pop(name, None)


def announce_progress(model: nn.Module, step: int, epoch: int) -> None:
    for _, part in _parts_in(model):
        _tell(part, step, epoch)


def state_of(model: nn.Module) -> State:
    """What has changed since the model was built."""
    state = {}
    for place, part in _parts_in(model):
        changed = _changed(part)
        progress = vars(part).get(_PROGRESS) if _follows_progress(part) else None
        if changed or progress:
            first = vars(part).get(parts.FIRST_ARGUMENTS) or _arguments(part)
            kind = parts.class_path_of(type(part))
            state[place] = {"class_path": kind, "arguments": first, "progress": progress, "attributes": changed}
    return state


def restore_state(model: nn.Module, state: State) -> None:
    """Call it before the weights are loaded. An argument that has been given another value keeps that."""
    for place, part in _parts_in(model):
        saved = state.get(place)
        if saved is None or saved["class_path"] != parts.class_path_of(type(part)):
            if _PROGRESS in vars(part):
                _undo_changes(part)
            continue
        first = vars(part).setdefault(parts.FIRST_ARGUMENTS, _arguments(part))
        given = {name: getattr(part, name) for name in first if first[name] != saved["arguments"].get(name)}
        if saved["progress"]:  # for whatever it works out from that, and is no plain data
            _tell(part, *saved["progress"])
        _undo_changes(part)
        _set(part, saved["attributes"])
        vars(part).update(given)


def require_rebuildable(part: nn.Module) -> None:
    """Refuse a part that is not what its constructor makes of the arguments that are saved."""
    kind = type(part)
    arguments = parts.arguments_of(part)
    if parts.is_ours(part):
        return
    if _AS_BUILT in vars(part):
        for name in sorted(_changed(part).keys() - {"step", "epoch"}):  # a method is told those again
            raise InputError(f"An earlier model has changed `{name}` of this {kind.__name__}. Make a new one.")
        return
    try:
        twin = kind(**arguments)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{kind.__name__} cannot be saved: it cannot be made again from {arguments} ({error})."
        ) from None
    for name in sorted(name for name in vars(part) if _is_saved(part, name)):
        if name not in vars(twin) or not _same(_comparable(part, name), _comparable(twin, name)):
            raise InputError(
                f"{kind.__name__} cannot be saved: made again from {arguments}, it has another `{name}`. Let the "
                "constructor take it as an argument, and store each argument unchanged under its own name."
            )


def require_resumable(part: nn.Module) -> None:
    """Refuse a part that has been set up, if a trial of its `on_progress` changes something that is not saved."""
    if not _follows_progress(part):
        return
    trained, restored = copy.deepcopy(part), copy.deepcopy(part)
    note_as_built(nn.ModuleList([trained, restored]))
    try:
        for step, epoch in _TRIAL:
            _tell(trained, step, epoch)
    except (AttributeError, ArithmeticError, LookupError, TypeError):  # it may need a real run around it
        return
    restore_state(restored, state_of(trained))
    restored.load_state_dict(trained.state_dict())
    for name, _ in sorted(_inner_snapshots(trained).items() ^ _inner_snapshots(restored).items()):
        raise InputError(
            f"{type(part).__name__} cannot be saved: on_progress changes `{name}`, which would start again on "
            "resuming. Keep a number in an attribute of the part itself, or work it out from `step` and `epoch`."
        )


@contextmanager
def refusing_unsaved_changes(model: nn.Module) -> Iterator[None]:
    """Around a training step: refuse a user's part in which it changes an object that is not saved."""
    own = [part for _, part in _parts_in(model) if not parts.is_ours(part)]
    snapshots = list(map(_public_snapshots, own))
    yield
    for part, before in zip(own, snapshots, strict=True):
        for name, after in _public_snapshots(part).items():
            require(
                before.get(name, after) == after,
                f"{type(part).__name__} cannot be saved: training changes `self.{name}`, which would start again on "
                "resuming or loading. Keep it as plain data or in a buffer. If it is only a cache, begin its name "
                "with an underscore.",
            )


class _Snapshot(pickle.Pickler):
    """It gives equal objects equal bytes, which are never loaded. Weights are left out, as they are saved."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, nn.Module | nn.Parameter | type | FunctionType):
            return getattr(value, "__qualname__", type(value).__name__)
        return value.detach().to_dense().cpu().double().numpy() if isinstance(value, Tensor) else None


def _unsaved(module: nn.Module) -> dict[str, Any]:
    """The attributes that no checkpoint holds."""
    saved = _NOT_STATE.union(_attributes(module) if isinstance(module, Part) else ())
    return {name: value for name, value in vars(module).items() if name not in saved}


def _snapshots(values: dict[str, Any]) -> dict[str, bytes]:
    snapshots = {}
    for name, value in values.items():
        with suppress(TypeError, AttributeError, pickle.PicklingError):
            _Snapshot(stream := io.BytesIO()).dump(value)
            snapshots[name] = stream.getvalue()
    return snapshots


def _public_snapshots(part: nn.Module) -> dict[str, bytes]:
    return _snapshots({name: value for name, value in _unsaved(part).items() if not name.startswith("_")})


def _inner_snapshots(part: nn.Module) -> dict[str, bytes]:
    """Also of its buffers, and of its modules' attributes."""
    values = dict(part.named_buffers(prefix="self"))
    for place, module in part.named_modules(prefix="self"):
        values |= {f"{place}.{name}": value for name, value in _unsaved(module).items()}
    return _snapshots(values)


def _parts_in(model: nn.Module) -> Iterator[tuple[str, Part]]:
    return ((place, module) for place, module in model.named_modules() if isinstance(module, Part))


def _follows_progress(part: nn.Module) -> bool:
    """Whether `on_progress` is a user's own."""
    return not type(part).on_progress.__module__.startswith(f"{parts.PACKAGE}.")  # type: ignore[attr-defined]


def _tell(part: Any, step: int, epoch: int) -> None:
    if parts.FIRST_ARGUMENTS not in vars(part):
        vars(part)[parts.FIRST_ARGUMENTS] = _arguments(part)
    vars(part)[_PROGRESS] = [step, epoch]
    part.on_progress(step, epoch)


def _arguments(part: nn.Module) -> dict[str, Any]:
    """Nothing for a part that the model itself makes from other parts."""
    try:
        return parts.arguments_of(part)
    except InputError:
        return {}


def _is_saved(part: nn.Module, name: str) -> bool:
    """A built-in part keeps its own state in buffers, and a backbone's private attributes are its caches."""
    if parts.is_ours(part):
        return name in parts.argument_names(part)
    return name not in _NOT_STATE and not (isinstance(part, Backbone) and name.startswith("_"))


def _attributes(part: nn.Module) -> dict[str, Any]:
    packed = {}
    for name in vars(part).keys() - _NOT_STATE:
        if _is_saved(part, name):
            with suppress(TypeError):
                packed[name] = _packed(vars(part)[name])
    return packed


def _comparable(part: nn.Module, name: str) -> Any:
    """None for what is no plain data."""
    with suppress(TypeError):
        return _packed(_as_loaded(vars(part)[name]))
    return None


def _as_loaded(value: Any) -> Any:
    """A stored tuple comes back as a list, and a path as text."""
    if type(value) in (list, tuple):
        return list(map(_as_loaded, value))
    if type(value) is dict:
        return {key: _as_loaded(item) for key, item in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _changed(part: nn.Module) -> dict[str, Any]:
    built = vars(part).get(_AS_BUILT, {})
    present = sorted(_attributes(part).items())
    return {name: value for name, value in present if name not in built or not _same(value, built[name])}


def _undo_changes(part: nn.Module) -> None:
    built = vars(part).get(_AS_BUILT, {})
    for name in _changed(part):
        if name in built:
            _set(part, {name: built[name]})
        else:
            delattr(part, name)


def _set(part: nn.Module, packed: dict[str, Any]) -> None:
    vars(part).update({name: _unpacked(value) for name, value in packed.items() if _is_saved(part, name)})


def _packed(value: Any) -> Any:
    """As JSON's data, with the types that JSON would lose. Anything else raises a `TypeError`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in _COLLECTIONS.values():
        return {type(value).__name__: [_packed(item) for item in value]}
    if type(value) is dict:
        return {"dict": [[_packed(key), _packed(item)] for key, item in value.items()]}
    if isinstance(value, Tensor) and not value.is_sparse and value.numel() <= _MOST_NUMBERS:
        return {"tensor": [value.tolist(), str(value.dtype).removeprefix("torch.")]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size <= _MOST_NUMBERS:
        return {"array": [value.tolist(), value.dtype.name]}
    raise TypeError


def _unpacked(packed: Any) -> Any:
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    if kind == "tensor":
        return torch.tensor(content[0], dtype=getattr(torch, content[1]))
    if kind == "array":
        return np.array(*content)
    if kind == "dict":
        return {_unpacked(key): _unpacked(item) for key, item in content}
    return _COLLECTIONS[kind](map(_unpacked, content))


def _same(one: Any, other: Any) -> bool:
    return json.dumps(one) == json.dumps(other)  # as text, NaN equals itself

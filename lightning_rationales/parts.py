"""Swappable parts as plain data: `{class_path, init_args}`."""

import importlib
import inspect
import json
import os
import sys
from collections.abc import Collection, Iterator
from typing import Any, TypeVar

from lightning_rationales.errors import InputError, require

PACKAGE = "lightning_rationales"
FIRST_ARGUMENTS = "_first_arguments"  # where a part keeps them once training may change its attributes
_Number = TypeVar("_Number", bound=float)
_SET_BY_CLASS: dict[type, set[str]] = {}


def at_least(part: object, name: str, value: _Number, least: int = 0) -> _Number:
    """A constructor's argument, unless it is too small."""
    require(value >= least, f"{type(part).__name__}'s {name} must be {least} or more, got {value}.")
    return value


def positive(part: object, name: str, value: float) -> float:
    """A constructor's argument, if it is above 0."""
    require(value > 0, f"{type(part).__name__}'s {name} must be above 0, got {value}.")
    return value


def is_built_in(class_path: str) -> bool:
    return class_path.rpartition(".")[0] == PACKAGE


def is_ours(part: object) -> bool:
    return is_built_in(class_path_of(type(part)))


def require_importable(kind: type) -> None:
    """Refuse a class that a saved model could not find again."""
    require(
        getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind,
        f"{kind.__name__} cannot be saved: `{class_path_of(kind)}` does not name this class. Define it at the top "
        "level of a module. If it has been defined again, as in a notebook, make the part again too.",
    )


def require_trusted(class_path: str, need: str) -> None:
    """Refuse a class that a stored file names, unless using it imports nothing."""
    module = class_path.rpartition(".")[0]
    require(
        is_built_in(class_path) or module in sys.modules,
        f"{need} {class_path}, which is not built in. Loading it imports and runs the module `{module}`. "
        "If you trust that, pass --trust_code, or trust_code=True.",
    )


def class_path_of(kind: type) -> str:
    """Built-ins go by their public name, which outlives any move between modules."""
    module = PACKAGE if kind.__module__.startswith(f"{PACKAGE}.") else kind.__module__
    return f"{module}.{kind.__name__}"


def describe(part: object) -> dict[str, Any]:
    """The data that `build` needs to make this part again."""
    return {"class_path": class_path_of(type(part)), "init_args": arguments_of(part)}


def arguments_of(part: object, skip: Collection[str] = ()) -> dict[str, Any]:
    """The arguments of its constructor, as they were before training changed any, and as plain data."""
    stored = vars(part).get(FIRST_ARGUMENTS, {})
    arguments = {}
    for name in argument_names(part, skip):
        try:
            arguments[name] = stored[name] if name in stored else _plain(getattr(part, name))
        except (AttributeError, TypeError):
            raise InputError(
                f"{type(part).__name__} cannot be saved: it must store its constructor's argument "
                f"`{name}` as `self.{name}`, and as plain data (numbers, strings, lists). "
                "Give a parameter that starts from it another name."
            ) from None
    return arguments


def argument_names(part: object, skip: Collection[str] = ()) -> list[str]:
    """Those of its constructor, and those that it passes on through `*args` and `**kwargs`."""
    kind = type(part)
    own, *of_bases = [[name for name in names if name not in skip] for names in _constructors(kind)]
    inherited = [name for names in of_bases for name in names if name not in own]
    if inherited and kind not in _SET_BY_CLASS:
        _SET_BY_CLASS[kind] = _set_by_class(part, own, inherited)
    return list(dict.fromkeys(own + [name for name in inherited if name not in _SET_BY_CLASS[kind]]))


def _constructors(kind: type) -> Iterator[list[str]]:
    """The names that each takes, up to the first that passes none on."""
    for base in kind.__mro__:
        if "__init__" in vars(base):
            _, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
            named = [one.name for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
            yield named
            if len(named) == len(parameters):
                return


def _set_by_class(part: object, own: list[str], inherited: list[str]) -> set[str]:
    """The arguments of its bases that the class gives them itself. Python names them when they come twice."""
    fixed: set[str] = set()
    while True:
        try:
            type(part)(**{name: getattr(part, name, None) for name in own + inherited if name not in fixed})
        except (TypeError, ValueError) as error:
            if twice := {name for name in inherited if f"argument '{name}'" in str(error)} - fixed:
                fixed |= twice
                continue
        return fixed


def _plain(value: Any) -> Any:
    return json.loads(json.dumps(value, default=os.fspath))


def build(description: dict[str, Any], base: type) -> Any:
    return class_of(description["class_path"], base)(**description.get("init_args", {}))


def class_of(class_path: str, base: type) -> Any:
    """Import a part's class, which must be a subclass of `base`."""
    module, _, name = class_path.rpartition(".")
    try:
        kind = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"This model needs the class {class_path}, which cannot be imported ({error}). "
            + ("Define it before loading." if module == "__main__" else f"Install `{module}`, or work in its folder.")
        ) from None
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise InputError(f"{class_path} is not a {base.__name__}.")
    return kind

"""Swappable parts as plain data: `{class_path, init_args}`."""

import importlib
import inspect
import json
import os
import sys
from typing import Any

from lightning_rationales.errors import InputError, require

PACKAGE = "lightning_rationales"


def is_built_in(class_path: str) -> bool:
    return class_path.rpartition(".")[0] == PACKAGE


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
    kind = type(part)
    arguments = {}
    for name, parameter in inspect.signature(kind).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        try:
            arguments[name] = json.loads(json.dumps(getattr(part, name), default=os.fspath))
        except (AttributeError, TypeError):
            raise InputError(
                f"{kind.__name__} cannot be saved: it must store its constructor's argument "
                f"`{name}` as `self.{name}`, and as plain data (numbers, strings, lists)."
            ) from None
    return {"class_path": class_path_of(kind), "init_args": arguments}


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
            f"Install `{module}`, or work in the folder that holds it."
        ) from None
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise InputError(f"{class_path} is not a {base.__name__}.")
    return kind

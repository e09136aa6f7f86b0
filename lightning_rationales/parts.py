"""Samplers, objectives and terms as plain data: `{class_path, init_args}`."""

import importlib
import inspect
import json
from typing import Any

import lightning_rationales
from lightning_rationales.errors import InputError

PACKAGE = lightning_rationales.__name__


def is_built_in(class_path: str) -> bool:
    module, _, name = class_path.rpartition(".")
    return module == PACKAGE and name in lightning_rationales.__all__


def describe(part: object) -> dict[str, Any]:
    """The data that `build` needs to make this part again."""
    kind = type(part)
    # Built-ins go by their public name, which outlives any move between modules.
    public = kind.__module__.startswith(f"{PACKAGE}.") and kind.__name__ in lightning_rationales.__all__
    arguments = {}
    for name, parameter in inspect.signature(kind).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        try:
            arguments[name] = json.loads(json.dumps(getattr(part, name)))
        except (AttributeError, TypeError):
            raise InputError(
                f"{kind.__name__} cannot be saved: it must store its constructor's argument "
                f"`{name}` as `self.{name}`, and as plain data (numbers, strings, lists)."
            ) from None
    return {"class_path": f"{PACKAGE if public else kind.__module__}.{kind.__name__}", "init_args": arguments}


def build(description: dict[str, Any], base: type) -> Any:
    """Import and construct a described part, which must be a subclass of `base`."""
    class_path = description["class_path"]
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
    return kind(**description.get("init_args", {}))

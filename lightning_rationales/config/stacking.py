"""Laying settings over one another. A config file is one layer, and so is each flag.

The stacking is ours, not jsonargparse's, which lets the arguments of a replaced class live on. jsonargparse then
checks the result, and gives each flag's text its type.
"""

import copy
import difflib
import importlib.util
import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, pairwise
from pathlib import Path
from typing import Any

import lightning_rationales
from lightning_rationales import parts
from lightning_rationales.config.files import Config, parse_yaml, read, shipped
from lightning_rationales.errors import InputError, require
from lightning_rationales.parts import PACKAGE

log = logging.getLogger(__name__)

OPTIMISATION_KEYS = ("optimizer", "lr_scheduler")  # their classes are torch's, which jsonargparse finds by name
BACKBONE_KEYS = ("model.backbone", "model.predictor_backbone")  # each a part, or a list of them
_MODEL_KEYS = ("model.sampler", "model.objective", "model.method", "model.length", *BACKBONE_KEYS)
PART_KEYS = ("data", *_MODEL_KEYS, *OPTIMISATION_KEYS)
_MEMBER_KEY = re.compile(
    r"(?P<list>model\.(?:terms|backbone|predictor_backbone))\.(?P<name>[A-Z]\w*|\d+)(?:\.(?P<argument>.+))?"
)
_DOTTED_NAME = re.compile(r"(?<![\w./])\w+(?:\.\w+)+(?![\w./])")
_KEYS_OF_A_CLASS = ("class_path", "init_args", "dict_kwargs")
# These answer one question, how much is selected. Each would lose to those that it lists, so giving it unsets them.
_OUTRANKED_BY = {"sparsity": ("budget", "length"), "budget": ("length",)}

TRAINER_DEFAULTS: Config = {
    "max_epochs": 10,
    "devices": 1,
    "gradient_clip_val": 1.0,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 10,
    "enable_model_summary": False,
}
# What every run starts from: Sparse IB on one device.
DEFAULTS: Config = {"model": {"sampler": "GumbelBernoulli", "objective": "KLPrior"}, "trainer": TRAINER_DEFAULTS}


def read_in_order(paths: Sequence[Path]) -> list[Config]:
    return in_order([(path, read(path)) for path in paths])


def in_order(files: Sequence[tuple[Path, Config]]) -> list[Config]:
    """The configs, with each shipped recipe before the overlays, which it would otherwise undo."""
    ours = {path.resolve() for path in shipped().values()}
    is_shipped_recipe = [path.resolve() in ours and is_recipe(config) for path, config in files]
    reordered = max((index + 1 for index, is_one in enumerate(is_shipped_recipe) if is_one), default=0)
    files = [*sorted(files[:reordered], key=lambda file: not is_recipe(file[1])), *files[reordered:]]
    for (overlay_path, overlay), (path, config) in combinations(files, 2):
        if overlay_path.resolve() in ours and not is_recipe(overlay) and is_recipe(config):
            old = dict(_settings(overlay))
            if undone := [key for key, value in _settings(config) if key in old and old[key] != value]:
                log.warning("%s comes after %s, and undoes its %s.", path, overlay_path.stem, ", ".join(undone))
    return [config for _, config in files]


def is_recipe(config: Config) -> bool:
    data = config.get("data")
    return isinstance(data, str) or (isinstance(data, dict) and "class_path" in data)


def stack(layers: Iterable[Mapping[str, Any]]) -> Config:
    """Later settings over earlier ones, and all over the defaults."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # where a layer's my_module.MyClass may be
    stacked: Config = {}
    for layer in (DEFAULTS, *layers):
        settings = list(_settings(copy.deepcopy(layer)))
        for key, value in settings:
            if key.startswith("model.") and value is not None:
                for rival in _OUTRANKED_BY.get(key.removeprefix("model."), ()):
                    stacked["model"].pop(rival, None)
        for key, value in settings:
            _assign(stacked, key, value)
    return stacked


def _settings(layer: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A layer's settings by their dotted keys. A section's are given one by one, so that they merge."""
    for key, value in layer.items():
        if key in ("model", "trainer", "wandb"):
            value = _structured(value, key) or {}
            if key == "model" and isinstance(value, str):
                value = {"class_path": value}
            require(isinstance(value, dict), f"{key} must be a mapping of settings.")
            value = dict(value)
            value |= value.pop("init_args", None) or {}  # as Lightning writes a model that has a class_path
        is_section = isinstance(value, dict) and "." not in key and key not in PART_KEYS
        if is_section and (key == "model" or "class_path" not in value):
            yield from ((f"{key}.{inner}", setting) for inner, setting in value.items())
        else:
            yield key.replace("model.init_args.", "model.", 1), value


def _assign(config: Config, key: str, value: Any) -> None:
    """Set a dotted key, such as `model.sampler.temperature` or `model.terms.Continuity.weight`.

    A list replaces (or, as `key+`, extends), and a part whose class changes starts afresh.
    """
    whole = key.removesuffix("+")
    part = next((name for name in PART_KEYS if whole == name or key.startswith(f"{name}.")), None)
    if whole in (*PART_KEYS, "model.terms") or whole != key:
        value = _structured(value, key)
    if member := _MEMBER_KEY.fullmatch(key):
        _assign_to_member(config, member["list"], member["name"], member["argument"], value)
    elif whole == "model.terms" or (whole in BACKBONE_KEYS and (isinstance(value, list) or whole != key)):
        _assign_plainly(config, key, None if value is None else _parts(value, whole))
    elif part is not None:
        parent, name = _parent(config, part)
        argument = key.removeprefix(part).removeprefix(".")
        old = parent.get(name)
        if isinstance(old, list):
            require(
                argument in ("", "class_path"), f"{key}: {part} is a list. Name the member, as in {part}.0.{argument}."
            )
            old = None
        parent[name] = _merged_part(old, {argument: value} if argument else value, part)
    else:
        _assign_plainly(config, key, value)


def _assign_plainly(config: Config, key: str, value: Any) -> None:
    parent, name = _parent(config, key.removesuffix("+"))
    if key.endswith("+"):
        value = [*_listed(_structured(parent.get(name), key) or []), *_listed(value)]
    parent[name] = value


def _assign_to_member(config: Config, key: str, name: str, argument: str | None, value: Any) -> None:
    """A part that stands alone counts as a list of one. Null removes a member."""
    parent, last = _parent(config, key)
    members = _listed(parent.get(last) or [])
    matching = [i for i, part in enumerate(members) if name in (str(i), part.get("class_path", "").rpartition(".")[2])]
    require(len(matching) == 1, f"{key} must hold exactly one part called {name}.")
    change = {argument: value} if argument else _structured(value, key)
    members[matching[0]] = _merged_part(members[matching[0]], change, key)
    kept = [member for member in members if member is not None]
    parent[last] = (kept or None) if isinstance(parent[last], list) else members[0]


def _parent(config: Config, key: str) -> tuple[Config, str]:
    """The mapping that holds a key, and its name there. As in jsonargparse, a key reaches into a class's arguments,
    and into the last member of a list."""
    steps = key.split(".")
    holder: Any
    for step, following in pairwise(steps):
        inner = config[step] = _structured(config.get(step), key)
        holder, place = (inner, -1) if isinstance(inner, list) and inner else (config, step)
        holder[place] = _as_mapping(holder[place])
        config = holder[place]
        if "class_path" in config and step != "model" and following not in _KEYS_OF_A_CLASS:
            config = config.setdefault("init_args", {})
    return config, steps[-1]


def _as_mapping(value: Any) -> Config:
    if isinstance(value, str):
        return {"class_path": value}
    return value if isinstance(value, dict) else {}


def _structured(value: Any, key: str) -> Any:
    """A flag's value is text, which here may be a list or a mapping."""
    is_yaml = isinstance(value, str) and value.lstrip().startswith(("[", "{"))
    return parse_yaml(value, key) if is_yaml else value


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _parts(value: Any, key: str) -> list[Config | None]:
    members = [_merged_part(None, member, key) for member in _listed(value)]
    require(all(part and "class_path" in part for part in members), f"Every one of {key} needs a class_path.")
    return members


def _merged_part(old: Config | None, new: Any, key: str) -> Config | None:
    if new is None:
        return None
    new = {"class_path": new} if isinstance(new, str) else new
    require(isinstance(new, dict), f"{key} must be a class name or a mapping, got {new!r}.")
    part = old or {"init_args": {}}
    if class_path := new.pop("class_path", None):
        class_path = str(class_path) if key in OPTIMISATION_KEYS else full_name(str(class_path), key)
        if not _is_same_class(part.setdefault("class_path", class_path), class_path):
            part = {"class_path": class_path, "init_args": {}}
    arguments = _structured(new.pop("init_args", None), key) or {}
    require(isinstance(arguments, dict), f"{key}.init_args must be a mapping.")
    for name, value in (arguments | new).items():
        _assign_plainly(part["init_args"], name.removeprefix("init_args."), value)
    return part


def _is_same_class(one: str, other: str) -> bool:
    return one == other or one.rpartition(".")[2] == other or other.rpartition(".")[2] == one


def full_name(name: str, key: str) -> str:
    if "." in name:
        return name
    if name not in lightning_rationales.__all__:
        close = difflib.get_close_matches(name, lightning_rationales.__all__, n=1, cutoff=0.5)
        hint = f"Did you mean {close[0]}?" if close else "See docs/configuration.md."
        raise InputError(f"{key}: no built-in class is called {name}. {hint} Name your own as my_module.{name}.")
    return f"{PACKAGE}.{name}"


def require_trusted(config: Config, path: Path) -> None:
    """Refuse a stored run's config if parsing it would import a module that is not Lightning's, torch's or ours."""
    stacked = stack([config])
    named = [name for key in ("model", "data") for name in _class_paths(stacked.pop(key, None))]
    # Elsewhere jsonargparse takes a bare name for a class or a function in many places.
    named += [name for name in _DOTTED_NAME.findall(json.dumps(stacked, default=str)) if _is_importable(name)]
    for name in named:
        if not name.startswith(("torch.", "pytorch_lightning.")):
            parts.require_trusted(name, f"{path} names")


def _class_paths(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if value.get("class_path"):
            yield str(value["class_path"])
        value = list(value.values())
    for inner in value if isinstance(value, list) else ():
        yield from _class_paths(inner)


def _is_importable(name: str) -> bool:
    package, *_, attribute = name.split(".")
    if attribute.isdigit():  # a number such as 1.0, even beside a folder called 1
        return False
    return package in sys.modules or importlib.util.find_spec(package) is not None

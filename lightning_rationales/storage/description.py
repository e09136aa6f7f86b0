"""A model as plain data, and back. Checkpoints and exported models both hold such a description."""

import inspect
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from torch import nn

from lightning_rationales import parts
from lightning_rationales.backbones import Backbone
from lightning_rationales.backbones.joined import Joined
from lightning_rationales.lengths import Length
from lightning_rationales.methods import Method
from lightning_rationales.network.attributes import restore_state, state_of
from lightning_rationales.network.network import Network
from lightning_rationales.objectives import LossTerm, SparsityObjective
from lightning_rationales.players.explainer import Explainer, LinearExplainer
from lightning_rationales.players.targets import Target
from lightning_rationales.records import Task
from lightning_rationales.samplers import MaskSampler
from lightning_rationales.storage.migrations import FORMAT_VERSION, ROLES, Description

_Model = TypeVar("_Model", bound=Network)
_BACKBONES = ("backbone", "predictor_backbone")
_BASES = dict(zip(ROLES, (MaskSampler, Length, SparsityObjective, LossTerm, Method, Backbone, Backbone), strict=True))
# The keys of a backbone's `stored` that say what its features mean. Weights that were trained under others do not fit.
_CONVENTIONS = ("pooling", "modules", "prompt", "irrelevant")


def describe(model: Network) -> Description:
    """Everything but the weights."""
    follows_from_rest = model.method.replaces_players or type(model.explainer) in (LinearExplainer, type(None))
    described = {
        "format_version": FORMAT_VERSION,
        "task": asdict(model.task),
        "settings": vars(model.settings),
        **describe_parts(model),
        "explainer": None if follows_from_rest else parts.describe(model.explainer),
        "subclass": _describe_subclass(model),
        "state": state_of(model),
        "temperature": model.target.temperature,
        "contest_level": model.target.contest_level,
        "method_replaces_players": model.method.replaces_players,
    }
    return json.loads(json.dumps(described))


def _describe_subclass(model: Network) -> Description | None:
    """A user's own subclass, with the arguments that it adds, and whether it changes what the model predicts."""
    kind = type(model)
    ours = next(base for base in kind.__mro__ if base.__module__.startswith(f"{parts.PACKAGE}."))
    if kind is ours:
        return None
    steps = [name for name, member in vars(Network).items() if callable(member) and not name.startswith("_")]
    return {
        "class_path": parts.class_path_of(kind),
        "init_args": parts.arguments_of(model, skip=inspect.signature(ours).parameters),
        "predicts": any(getattr(kind, name) is not getattr(Network, name) for name in steps),
    }


def describe_parts(model: Network, with_stored: bool = True) -> Description:
    """The model's arguments that are parts."""

    def described(part: Any) -> Any:
        if isinstance(part, Joined):
            part = part.members
        if isinstance(part, nn.ModuleList):
            return list(map(described, part))
        stored = {"stored": part.stored} if with_stored and isinstance(part, Backbone) else {}
        return None if part is None else parts.describe(part) | stored

    backbones = {"backbone": model.backbones.main, "predictor_backbone": model.backbones.of_predictor}
    return {role: described(backbones[role] if role in backbones else getattr(model, role)) for role in ROLES}


def for_prediction(description: Description) -> Description:
    """Less the parts that only training needs."""
    method = description["method"] if description["method_replaces_players"] else None
    subclass = description["subclass"] if (description["subclass"] or {}).get("predicts") else None
    return description | {"objective": None, "terms": [], "method": method, "subclass": subclass}


def without_folders(description: Description) -> Description:
    """With each local encoder by its name alone: a path tells of the machine, and its weights are in the model."""
    backbones = [part for role in _BACKBONES for part in _listed(description[role])]
    if any(not (parts.is_built_in(part["class_path"]) or part.get("stored")) for part in backbones):
        return description  # a user's own backbone may open the folder whenever it is set up
    return description | {key: _by_name(description[key]) for key in ("settings", *_BACKBONES) if key in description}


def _by_name(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        if "class_path" in value and not parts.is_built_in(value["class_path"]):
            return value
        return {name: _by_name(inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_by_name(inner) for inner in value]
    if key in ("encoder", "model", "_name_or_path") and value and (Path(value).is_absolute() or Path(value).is_dir()):
        return Path(value).resolve().name
    return value


def build_model(description: Description, kind: type[_Model], **overrides: Any) -> _Model:
    """A `kind`, or the stored subclass of it, with untrained weights. It imports the modules that are named."""
    arguments = description["settings"] | {"task": Task.from_dict(description["task"])}
    arguments |= {role: _built(description[role], base) for role, base in _BASES.items()}
    if description["method"] is None:
        arguments["method"] = _Trained(description["explainer"])
    if subclass := description["subclass"]:
        stored_kind = parts.class_of(subclass["class_path"], Network)
        kind = stored_kind if issubclass(stored_kind, kind) else kind
        arguments |= subclass["init_args"] if issubclass(kind, stored_kind) else {}
    model = kind(**arguments | overrides)
    restore_state(model, description["state"])
    calibrate_as_stored(model.target, description)
    return model


def reads_otherwise(model: Network, earlier: Description) -> bool:
    """Whether an encoder's features meant something else to the earlier model, as when it pooled another way."""
    return any(
        ours["stored"].get(key) != theirs["stored"].get(key)
        for ours, theirs in _counterparts(json.loads(json.dumps(describe_parts(model))), earlier)
        for key in _CONVENTIONS
    )


def reading_as(model: _Model, earlier: Description) -> _Model:
    """The model, made again if need be, with its encoders' features as the earlier weights expect them."""
    if not reads_otherwise(model, earlier):
        return model
    description = describe(model)
    for ours, theirs in _counterparts(description, earlier):
        ours["stored"] = theirs["stored"]
    return build_model(description, type(model))


def _counterparts(ours: Description, theirs: Description) -> list[tuple[Description, Description]]:
    """The built-in backbones that have the same class and place in two models."""
    places = (pair for role in _BACKBONES for pair in zip(_listed(ours[role]), _listed(theirs[role]), strict=False))
    return [(a, b) for a, b in places if a["class_path"] == b["class_path"] and parts.is_built_in(a["class_path"])]


class _Trained(Method):
    """The method of a model that only predicts. It supplies the explainer that was saved."""

    needs_explainer = False

    def __init__(self, described: Description | None) -> None:
        super().__init__()
        self.described = described

    def new_explainer(self, task: Task, backbone: Backbone) -> Explainer | None:
        return _built(self.described, Explainer)


def _built(described: Any, base: type) -> Any:
    if isinstance(described, list):
        return [_built(member, base) for member in described]
    if described is None:
        return None
    part = parts.build(described, base)
    if isinstance(part, Backbone):
        part.stored = dict(described["stored"])
    return part


def calibrate_as_stored(target: Target, description: Description) -> None:
    """A model that was stored without a temperature keeps its scores, and one without a level gets the fixed one."""
    target.temperature = float(description.get("temperature", 1.0))
    target.contest_level = description.get("contest_level")


def require_trusted(description: Description, what: str) -> None:
    """Refuse a description whose building would import a module."""
    for role, class_path in named_parts(description):
        parts.require_trusted(class_path, f"{what} needs the {role}")


def named_parts(description: Description) -> Iterator[tuple[str, str]]:
    """The role and the class path of every part that building the model would import."""
    for role in (*ROLES, "explainer", "subclass"):
        for part in _listed(description[role]):
            yield role, part["class_path"]


def _listed(described: Any) -> list[Description]:
    if isinstance(described, list):
        return [part for member in described for part in _listed(member)]
    return [] if described is None else [described]

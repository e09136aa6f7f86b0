"""A model as plain data, and back. Checkpoints and exported models both hold such a description."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, TypeVar

from lightning_rationales import parts
from lightning_rationales.backbones.base import Backbone
from lightning_rationales.backbones.joined import Joined
from lightning_rationales.methods.base import Method
from lightning_rationales.network.network import Network
from lightning_rationales.objectives import LossTerm, SparsityObjective
from lightning_rationales.players.explainer import Explainer, LinearExplainer
from lightning_rationales.records import Task
from lightning_rationales.samplers import MaskSampler
from lightning_rationales.storage.migrations import FORMAT_VERSION, ROLES, Description

_Model = TypeVar("_Model", bound=Network)


def describe(model: Network) -> Description:
    """Everything but the weights."""
    follows_from_rest = model.method.replaces_players or type(model.explainer) in (LinearExplainer, type(None))
    described = {
        "format_version": FORMAT_VERSION,
        "task": asdict(model.task),
        "settings": vars(model.settings),
        **describe_parts(model),
        "explainer": None if follows_from_rest else parts.describe(model.explainer),
        "temperature": model.target.temperature,
        "method_replaces_players": model.method.replaces_players,
    }
    return json.loads(json.dumps(described))


def describe_parts(model: Network, with_stored: bool = True) -> Description:
    """The model's arguments that are parts."""

    def of_backbone(backbone: Backbone | None) -> Any:
        if isinstance(backbone, Joined):
            return [of_backbone(member) for member in backbone.members]
        if backbone is None:
            return None
        return parts.describe(backbone) | ({"stored": backbone.stored} if with_stored else {})

    return {
        "sampler": parts.describe(model.sampler),
        "objective": None if model.objective is None else parts.describe(model.objective),
        "terms": [parts.describe(term) for term in model.terms],
        "method": parts.describe(model.method),
        "backbone": of_backbone(model.backbones.main),
        "predictor_backbone": of_backbone(model.backbones.of_predictor),
    }


def for_prediction(description: Description) -> Description:
    """Less the parts that only training needs."""
    method = description["method"] if description["method_replaces_players"] else None
    return description | {"objective": None, "terms": [], "method": method}


def build_model(description: Description, kind: type[_Model], **overrides: Any) -> _Model:
    """A model with untrained weights. It imports the modules that the description names."""
    arguments = description["settings"] | {
        "task": Task.from_dict(description["task"]),
        "sampler": parts.build(description["sampler"], MaskSampler),
        "objective": description["objective"] and parts.build(description["objective"], SparsityObjective),
        "terms": [parts.build(term, LossTerm) for term in description["terms"]],
        "method": _method(description),
        "backbone": _backbone(description["backbone"]),
        "predictor_backbone": _backbone(description["predictor_backbone"]),
    }
    model = kind(**arguments | overrides)
    model.target.temperature = temperature_in(description)
    return model


class _Trained(Method):
    """The method of a model that only predicts. It supplies the explainer that was saved."""

    needs_explainer = False

    def __init__(self, described: Description | None) -> None:
        super().__init__()
        self.described = described

    def new_explainer(self, task: Task, backbone: Backbone) -> Explainer | None:
        return None if self.described is None else parts.build(self.described, Explainer)


def _method(description: Description) -> Method:
    if description["method"] is None:
        return _Trained(description["explainer"])
    return parts.build(description["method"], Method)


def _backbone(described: Any) -> Any:
    if isinstance(described, list):
        return [_backbone(member) for member in described]
    if described is None:
        return None
    backbone = parts.build(described, Backbone)
    backbone.stored = dict(described["stored"])
    return backbone


def temperature_in(description: Description) -> float:
    """A model that was stored without one keeps its scores."""
    return float(description.get("temperature", 1.0))


def require_trusted(description: Description, what: str) -> None:
    """Refuse a description whose building would import a module."""
    for role, class_path in named_parts(description):
        parts.require_trusted(class_path, f"{what} needs the {role}")


def named_parts(description: Description) -> Iterator[tuple[str, str]]:
    """The role and the class path of every part that building the model would import."""
    for role in (*ROLES, "explainer"):
        for class_path in _class_paths(description[role]):
            yield role, class_path


def _class_paths(described: Any) -> Iterator[str]:
    if isinstance(described, list):
        for member in described:
            yield from _class_paths(member)
    elif described is not None:
        yield described["class_path"]

"""A model as plain data, and the migrations from earlier formats. Checkpoints and exported models both hold one."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from lightning_rationales import parts
from lightning_rationales.backbones.base import Backbone
from lightning_rationales.backbones.joined import Joined
from lightning_rationales.errors import check_format
from lightning_rationales.methods.base import Method
from lightning_rationales.objectives import LossTerm, SparsityObjective
from lightning_rationales.records import Task
from lightning_rationales.samplers import MaskSampler

if TYPE_CHECKING:
    from lightning_rationales.network.network import Network

FORMAT_VERSION = 2
ROLES = ("sampler", "objective", "terms", "method", "backbone", "predictor_backbone")  # the arguments that are parts
Description = dict[str, Any]


def describe(model: "Network") -> Description:
    described = {
        "format_version": FORMAT_VERSION,
        "task": asdict(model.task),
        "settings": dict(model.settings),
        **describe_parts(model),
        "temperature": model.target.temperature,
        "method_replaces_players": model.method.replaces_players,
        "encoder_config": model.backbones.main.stored.get("config"),  # what `saved_encoder` takes
    }
    return json.loads(json.dumps(described))


def describe_parts(model: "Network", with_stored: bool = True) -> Description:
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


def migrated(description: Description, what: str) -> Description:
    """The description in today's format. The weights' names are the same in every format."""
    check_format(description.get("format_version"), FORMAT_VERSION, what)
    if description["format_version"] == 1:
        stored = {"config": description["encoder_config"]}
        description = description | {
            "format_version": 2,
            "method": {"class_path": f"{parts.PACKAGE}.Joint", "init_args": {}},
            "method_replaces_players": False,
            "backbone": {"class_path": f"{parts.PACKAGE}.Transformer", "init_args": {}, "stored": stored},
            "predictor_backbone": None,
        }
    return description


def arguments_from(description: Description) -> dict[str, Any]:
    """`Rationalizer`'s arguments. It imports the modules that the description names."""
    description = migrated(description, "The description")
    return description["settings"] | {
        "task": Task.from_dict(description["task"]),
        "sampler": parts.build(description["sampler"], MaskSampler),
        "objective": description["objective"] and parts.build(description["objective"], SparsityObjective),
        "terms": [parts.build(term, LossTerm) for term in description["terms"]],
        "method": description["method"] and parts.build(description["method"], Method),
        "backbone": _backbone(description["backbone"]),
        "predictor_backbone": _backbone(description["predictor_backbone"]),
    }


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


def for_prediction(description: Description) -> Description:
    """Less the parts that only training needs."""
    method = description["method"] if description["method_replaces_players"] else None
    return description | {"objective": None, "terms": [], "method": method}


def named_parts(description: Description) -> Iterator[tuple[str, str]]:
    """The role and the class path of every part that building the model would import."""
    for role in ROLES:
        for class_path in _class_paths(description[role]):
            yield role, class_path


def _class_paths(described: Any) -> Iterator[str]:
    if isinstance(described, list):
        for member in described:
            yield from _class_paths(member)
    elif described is not None:
        yield described["class_path"]

"""Bringing what earlier releases stored up to today's format. The weights' names are the same in every format."""

from typing import Any

from lightning_rationales.errors import check_format
from lightning_rationales.parts import PACKAGE

FORMAT_VERSION = 3
# The arguments that are parts.
ROLES = ("sampler", "length", "objective", "terms", "method", "backbone", "predictor_backbone")
Description = dict[str, Any]


def migrated(description: Description, what: str) -> Description:
    """The description in today's format. `what` names it, should that be refused."""
    check_format(description.get("format_version"), FORMAT_VERSION, what)
    for step in (_from_1, _from_2)[description["format_version"] - 1 :]:
        description = step(description)
    return description | {"format_version": FORMAT_VERSION}


def arguments_from_2(arguments: dict[str, Any]) -> dict[str, Any]:
    """The model's arguments that do today what these did up to format 2, in a description or in a run's config."""
    return _backing_the_answer(_without_ignored_settings(arguments))


def _from_1(description: Description) -> Description:
    task = {"balance_classes" if name == "lopsided" else name: value for name, value in description["task"].items()}
    stored = {"config": description["encoder_config"]}
    return description | {
        "task": task,
        "method": {"class_path": f"{PACKAGE}.Joint", "init_args": {}},
        "method_replaces_players": False,
        "backbone": {"class_path": f"{PACKAGE}.Transformer", "init_args": {}, "stored": stored},
        "predictor_backbone": None,
    }


def _from_2(description: Description) -> Description:
    """It names no explainer. Its `method_replaces_players` is set where the method supplies one."""
    arguments = arguments_from_2(description["settings"] | {role: description.get(role) for role in ROLES})
    parts = {role: arguments.pop(role) for role in ROLES}
    kept = {key: value for key, value in description.items() if key != "encoder_config"}
    return kept | parts | {"settings": arguments, "explainer": None, "subclass": None, "state": {}}


def _backing_the_answer(arguments: dict[str, Any]) -> dict[str, Any]:
    """`Convex` chose the units that support the whole text's answer."""
    method = arguments.get("method") or {}
    if method.get("class_path") != f"{PACKAGE}.Convex":
        return arguments
    return arguments | {"method": method | {"init_args": {"backs_answer": True} | (method.get("init_args") or {})}}


def _without_ignored_settings(arguments: dict[str, Any]) -> dict[str, Any]:
    """Two methods ignored the usual explainer's settings, which are now refused, or act."""
    method = (arguments.get("method") or {}).get("class_path")
    if method not in (f"{PACKAGE}.FRESH", f"{PACKAGE}.BestSentence"):
        return arguments
    changed: dict[str, Any] = {"position_bias": False, "priors": None, "sentence_weight": 0.0}
    changed |= {"shared_encoder": False, "frozen_explainer_layers": None}
    if arguments.get("shared_encoder"):  # through which this one reached the predictor
        layers = [arguments.get(f"frozen_{player}_layers") for player in ("explainer", "predictor")]
        changed["frozen_predictor_layers"] = max((count for count in layers if count is not None), default=None)
    if arguments.get("predictor_backbone"):
        changed |= {"backbone": arguments["predictor_backbone"], "predictor_backbone": None}
    return arguments | changed

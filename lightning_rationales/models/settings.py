"""Refusing settings that cannot work, before any encoder is loaded."""

from collections.abc import Iterable, Mapping
from typing import Any

from lightning_rationales.errors import require
from lightning_rationales.objectives import LossTerm
from lightning_rationales.records import Task
from lightning_rationales.samplers import MaskSampler

_CHOICES = {
    "pooling": ("first_last", "mean"),
    "predictor_pooling": ("cls", "mean"),
    "lr_schedule": ("constant", "linear"),
}
_SPLITS_OF_STAGE = {"fit": ("train", "val"), "validate": ("val",), "test": ("test",), "predict": ("test",)}


def check_sparsity(sparsity: float) -> None:
    require(
        0 < sparsity <= 1, f"sparsity is a share of the units, above 0 and at most 1 (0.2 for 20%), got {sparsity}."
    )


def check_settings(settings: Mapping[str, Any], task: Task) -> None:
    check_sparsity(settings["sparsity"])
    budget = settings["budget"]
    require(budget is None or budget >= 1, f"budget is a number of units, 1 or more, got {budget}.")
    for name in ("explainer_lr", "predictor_lr", "head_lr", "embedding_lr", "weight_decay"):
        require((settings[name] or 0) >= 0, f"{name} must be 0 or more, got {settings[name]}.")
    require(0 <= settings["sentence_weight"] <= 1, "sentence_weight must be in 0..1.")
    require(settings["predictor_slowdown"] > 0, "predictor_slowdown must be above 0.")
    require(
        settings["predictor_slowdown"] == 1 or not settings["shared_encoder"],
        "A shared encoder has one learning rate, so predictor_slowdown cannot be used with it.",
    )
    for name, choices in _CHOICES.items():
        require(settings[name] in choices, f"{name} must be one of {choices}, got {settings[name]!r}.")
    require(all(0 < t <= 1 for t in settings["aopc_thresholds"]), "aopc_thresholds must be shares in 0..1.")
    require(
        settings["close_gaps"] is not False or task.reading.window != "whole",
        "The whole window needs close_gaps: a long document's positions pass the encoder's limit.",
    )


def check_gold(sampler: MaskSampler, terms: Iterable[LossTerm], task: Task, stage: str) -> None:
    """Refuse a method that needs rationales on data that has none."""
    for split in _SPLITS_OF_STAGE[stage]:
        readers: list[object] = [term for term in terms if term.needs_gold and split == "train"]
        if sampler.reads_gold == "always" or (sampler.reads_gold == "training" and split == "train"):
            readers.append(sampler)
        for reader in readers:
            require(
                split in task.gold_splits,
                f"{type(reader).__name__} needs gold rationales in the {split} split, and this data has none.",
            )

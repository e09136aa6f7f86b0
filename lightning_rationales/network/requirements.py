"""Refusing parts and data that cannot work together, before any encoder is loaded."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch

from lightning_rationales import parts
from lightning_rationales.errors import require
from lightning_rationales.host import fetch
from lightning_rationales.masks import Amount
from lightning_rationales.methods.base import Method
from lightning_rationales.objectives import LossTerm
from lightning_rationales.pretrained import have_one_vocabulary
from lightning_rationales.records import Task
from lightning_rationales.samplers import MaskSampler

if TYPE_CHECKING:
    from lightning_rationales.training.rationalizer import Rationalizer

log = logging.getLogger(__name__)

_SPLITS_OF_STAGE = {"fit": ("train", "val"), "validate": ("val",), "test": ("test",), "predict": ("test",)}


def check_gold(sampler: MaskSampler, terms: Iterable[LossTerm], task: Task, stage: str) -> None:
    """Refuse a method that needs rationales on data that has none."""
    for split in _SPLITS_OF_STAGE[stage]:
        readers: list[object] = [term for term in terms if term.needs_gold and split == "train"]
        if sampler.may_read_gold(training=split == "train"):
            readers.append(sampler)
        for reader in readers:
            require(
                split in task.gold_splits,
                f"{type(reader).__name__} needs gold rationales in the {split} split, and this data has none.",
            )


def check_explainer(method: Method, sampler: MaskSampler) -> None:
    require(
        sampler.needs_explainer or not method.needs_explainer,
        f"{type(method).__name__} trains an explainer, and {type(sampler).__name__} has none. Use the Joint method.",
    )


def check_saving(given: Iterable[object | None]) -> None:
    """A part that cannot be saved should fail now, not after an epoch."""
    for part in given:
        if part is not None:
            parts.describe(part)


def warn_if_unteachable(model: "Rationalizer") -> None:
    sampler, reader = model.sampler, model.predictor.encoder
    has_own_signal = sampler.reads_gold != "never" or type(sampler).surrogate_loss is not MaskSampler.surrogate_loss
    if sampler.needs_explainer and not (reader.has_mask_gradient or has_own_signal):
        log.warning(
            "%s passes no gradient to the mask, so under %s the explainer does not learn from the task. "
            "Under Reinforce it does.",
            type(reader).__name__,
            type(sampler).__name__,
        )


def check_size(sampler: MaskSampler, amount: Amount, units: int, sampling: bool) -> None:
    _, budget = amount.share_and_budget(torch.tensor([units]))
    sampler.check_size(units, int(fetch(budget)[0]), sampling)


def check_trainer(model: "Rationalizer", stage: str) -> None:
    """Refuse a trainer whose data the model cannot read, or that would stop before the predictor's stage."""
    trainer: Any = model._trainer
    if trainer is None:
        return
    theirs = getattr(trainer.datamodule, "encoder", None)
    ours = model.settings.encoder
    if ours and theirs and not model.backbones.were_stored:  # a loaded model's encoder may be gone
        require(have_one_vocabulary(ours, str(theirs)), other_encoders(model, theirs))
    preliminary = model.method.preliminary_epochs
    require(
        stage != "fit" or not 0 < (trainer.max_epochs or 0) <= preliminary or trainer.fast_dev_run,
        f"{type(model.method).__name__} spends {preliminary} epochs on earlier stages, so max_epochs must be higher.",
    )


def other_encoders(model: "Rationalizer", of_data: object) -> str:
    return (
        f"The model and the DataModule name different encoders: {model.settings.encoder} and {of_data}. "
        "The model reads the pieces that the DataModule makes, so give both the same `encoder`."
    )

"""What comes before the steps: refusing a trainer that cannot work, and showing the data to the parts that need it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch
from pytorch_lightning import Trainer
from torch import nn
from tqdm.auto import tqdm

from lightning_rationales.backbones.base import Backbone
from lightning_rationales.errors import require
from lightning_rationales.methods.base import Splits, evaluating
from lightning_rationales.network import requirements
from lightning_rationales.network.network import Network
from lightning_rationales.pretrained import have_one_vocabulary
from lightning_rationales.records import Batch
from lightning_rationales.samplers import MaskSampler

log = logging.getLogger(__name__)


def check(model: Network, trainer: Any, stage: str) -> None:
    """Refuse data that the model cannot read, and a trainer that would stop before the predictor's stage."""
    requirements.check_gold(model.sampler, model.terms, model.task, stage)
    if trainer is None:
        return
    theirs = getattr(trainer.datamodule, "encoder", None)
    ours = model.settings.encoder
    if ours and theirs and not model.backbones.were_stored:  # a loaded model's encoder may be gone
        require(have_one_vocabulary(ours, str(theirs)), requirements.other_encoders(model, theirs))
    preliminary = model.method.preliminary_epochs
    require(
        stage != "fit" or not 0 < (trainer.max_epochs or 0) <= preliminary or trainer.fast_dev_run,
        f"{type(model.method).__name__} spends {preliminary} epochs on earlier stages, so max_epochs must be higher.",
    )


def before_training(model: Network, trainer: Trainer) -> None:
    _warn_if_unteachable(model.sampler, model.predictor.encoder)
    with _looking_at_data(model, trainer) as splits:
        for backbone in (module for module in model.modules() if isinstance(module, Backbone)):
            backbone.prepare(splits("train", "Preparing"))
        model.method.before_training(model, splits)


def before_validation(model: Network, trainer: Trainer) -> None:
    with _looking_at_data(model, trainer) as splits:
        model.method.before_validation(model, splits)


def _warn_if_unteachable(sampler: MaskSampler, reader: Backbone) -> None:
    has_own_signal = sampler.reads_gold != "never" or type(sampler).surrogate_loss is not MaskSampler.surrogate_loss
    if sampler.needs_explainer and not (reader.has_mask_gradient or has_own_signal):
        log.warning(
            "%s passes no gradient to the mask, so under %s the explainer does not learn from the task. "
            "Under Reinforce it does.",
            type(reader).__name__,
            type(sampler).__name__,
        )


@contextmanager
def _looking_at_data(model: nn.Module, trainer: Any) -> Iterator[Splits]:
    """The batches that this process trains and validates on, with the model in evaluation mode and no gradients."""

    def batches(split: str, title: str) -> Iterator[Batch]:
        loader, count = trainer.train_dataloader, trainer.num_training_batches
        if split == "val":
            loader, count = trainer.val_dataloaders or (), sum(trainer.num_val_batches)
        is_shown = trainer.progress_bar_callback is not None and trainer.is_global_zero
        bar = tqdm(islice(loader, count), f"{title} ({split})", count, leave=False, disable=not is_shown)
        yield from (batch.to(trainer.strategy.root_device) for batch in bar if not batch.is_filler)

    with evaluating(model), torch.inference_mode(False), torch.no_grad():
        yield batches

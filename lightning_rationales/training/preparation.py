"""Showing the data to the parts that look at it outside the steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch
from pytorch_lightning import Trainer
from torch import nn

from lightning_rationales.backbones.base import Backbone
from lightning_rationales.errors import require
from lightning_rationales.methods.base import Splits, evaluating
from lightning_rationales.network.network import Network
from lightning_rationales.records import Batch
from lightning_rationales.stages import tracked


def before_training(model: Network, trainer: Trainer) -> None:
    with _looking_at_data(model, trainer) as splits:
        for backbone in (module for module in model.modules() if isinstance(module, Backbone)):
            backbone.prepare(splits("train", "Preparing"))
        model.method.before_training(model, _featurised(model, splits))


def before_validation(model: Network, trainer: Trainer) -> None:
    with _looking_at_data(model, trainer) as splits:
        model.method.before_validation(model, _featurised(model, splits))
        model.fit_length(_featurised(model, splits)("val", "Setting the length"))


def before_evaluation(model: Network, trainer: Any) -> None:
    """Fit a length that the model was not trained with."""
    if model.length is None or model.length.is_fitted:
        return
    require(
        trainer.datamodule is not None,
        f"{type(model.length).__name__} is set on the validation rows: give the trainer a DataModule that has some.",
    )
    batches = (batch for batch in trainer.datamodule.val_dataloader() if not batch.is_filler)
    with evaluating(model), torch.no_grad():
        model.fit_length(model.featurise(batch.to(trainer.strategy.root_device)) for batch in batches)


def _featurised(model: Network, splits: Splits) -> Splits:
    return lambda split, title: map(model.featurise, splits(split, title))


@contextmanager
def _looking_at_data(model: nn.Module, trainer: Any) -> Iterator[Splits]:
    """The batches that this process trains and validates on, with the model in evaluation mode and no gradients."""

    def batches(split: str, title: str) -> Iterator[Batch]:
        loader, count = trainer.train_dataloader, trainer.num_training_batches
        if split == "val":
            loader, count = trainer.val_dataloaders or (), sum(trainer.num_val_batches)
        shown: Iterator[Batch] = islice(loader, count)
        if trainer.is_global_zero:
            shown = tracked(shown, f"{title} ({split})", "batches", count, trainer.progress_bar_callback is not None)
        yield from (batch.to(trainer.strategy.root_device) for batch in shown if not batch.is_filler)

    with evaluating(model), torch.inference_mode(False), torch.no_grad():
        yield batches

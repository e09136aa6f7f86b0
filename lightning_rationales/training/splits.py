"""A trainer's batches, for the parts that look at the data outside the training steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any

import torch
from tqdm.auto import tqdm

from lightning_rationales.backbones.base import Backbone
from lightning_rationales.methods.base import Splits, evaluating
from lightning_rationales.records import Batch

if TYPE_CHECKING:
    from lightning_rationales.training.rationalizer import Rationalizer


@contextmanager
def _looking_at_data(model: "Rationalizer") -> Iterator[Splits]:
    """The batches that this process trains and validates on, with the model in evaluation mode and no gradients."""
    trainer: Any = model.trainer

    def batches(split: str, title: str) -> Iterator[Batch]:
        loader, count = trainer.train_dataloader, trainer.num_training_batches
        if split == "val":
            loader, count = trainer.val_dataloaders or (), sum(trainer.num_val_batches)
        is_shown = trainer.progress_bar_callback is not None and trainer.is_global_zero
        bar = tqdm(islice(loader, count), f"{title} ({split})", count, leave=False, disable=not is_shown)
        yield from (batch.to(model.device) for batch in bar if not batch.is_filler)

    with evaluating(model), torch.inference_mode(False), torch.no_grad():
        yield batches


def start_training(model: "Rationalizer") -> None:
    with _looking_at_data(model) as splits:
        for backbone in (module for module in model.modules() if isinstance(module, Backbone)):
            backbone.prepare(splits("train", "Preparing"))
        model.method.before_training(model, splits)


def start_validation(model: "Rationalizer") -> None:
    if model.trainer.state.fn == "fit" and not model.trainer.sanity_checking:
        with _looking_at_data(model) as splits:
            model.method.before_validation(model, splits)

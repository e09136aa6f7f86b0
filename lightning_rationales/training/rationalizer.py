"""The LightningModule: the network, with the hooks that train it, evaluate it and store it."""

import copy
import inspect
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from lightning_rationales.backbones import Backbone
from lightning_rationales.data.vocabulary import Vocabulary
from lightning_rationales.errors import require
from lightning_rationales.methods import evaluating
from lightning_rationales.metrics.rationale_scores import RationaleScores
from lightning_rationales.network.network import Network
from lightning_rationales.records import Batch, Prediction
from lightning_rationales.stages import tracked
from lightning_rationales.storage import checkpoints
from lightning_rationales.storage.description import describe, describe_parts
from lightning_rationales.storage.export import describe_with_data, predicting_copy, write_export
from lightning_rationales.training import refusals
from lightning_rationales.training.evaluation import Evaluation
from lightning_rationales.training.optimisation import Interval, Maker, Optimisation, step_on_plateau
from lightning_rationales.training.step import TrainingStep

log = logging.getLogger(__name__)


def _spelled_out(constructor: Any) -> inspect.Signature:
    """`Network`'s parameters, and then the constructor's own, for `help` and `--help`."""
    inherited = inspect.signature(Network.__init__)
    own = [entry for entry in inspect.signature(constructor).parameters.values() if entry.kind == entry.KEYWORD_ONLY]
    return inherited.replace(parameters=[*inherited.parameters.values(), *own])


class Rationalizer(Network, LightningModule):
    __doc__ = f"""{Network.__doc__}
    optimizer: A `torch.optim` class, or a `partial` of one. None means AdamW. Each player keeps its own rate.
    lr_scheduler: The same for a scheduler, such as `WarmUp`. It takes the place of `lr_schedule`.
    lr_scheduler_interval: When it steps. None means `step` for WarmUp, OneCycleLR and CyclicLR, or else `epoch`.
"""

    def __init__(
        self,
        *arguments: Any,
        optimizer: Maker | None = None,
        lr_scheduler: Maker | None = None,
        lr_scheduler_interval: Interval | None = None,
        **keywords: Any,
    ) -> None:
        optimization = Optimisation(optimizer, lr_scheduler, lr_scheduler_interval)
        super().__init__(*arguments, **keywords)
        self.optimization = optimization
        self.scores = RationaleScores()
        self.evaluation = Evaluation(self.scores)
        self._step = TrainingStep(self.evaluation.collapse)
        self._seed = torch.initial_seed()  # training's noise follows from it
        self._note_hyperparameters()

    __init__.__signature__ = _spelled_out(__init__)  # type: ignore[attr-defined]

    def _note_hyperparameters(self) -> None:
        """As plain data: `save_hyperparameters` would pickle the parts into every checkpoint."""
        settings = vars(self.settings) | {"aopc_thresholds": list(self.settings.aopc_thresholds)}
        self.hparams.update(settings | describe_parts(self, with_stored=False) | self.optimization.described())
        self._hparams_initial = copy.deepcopy(self.hparams)
        self._log_hyperparams = True

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`lightning.Trainer` calls no hook of ours: it asks `isinstance`, and says that this is no LightningModule."""
        if sys._getframe(1).f_globals.get("__name__") == "lightning.pytorch.utilities.compile":
            raise TypeError(f"{refusals.OTHER_LIGHTNING} Use `from pytorch_lightning import Trainer`.")
        return type(self)

    @property
    def in_preliminary_stage(self) -> bool:
        return self.current_epoch < self.method.preliminary_epochs

    @property
    def learning_rate(self) -> float:
        """The explainer's. `Tuner.lr_find` tries one rate for all the players, so setting it sets them all."""
        return self.settings.explainer_lr

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        rates: dict[str, Any] = dict.fromkeys(("explainer_lr", "predictor_lr", "head_lr"), rate)
        self.settings = replace(self.settings, **rates, embedding_lr=None, predictor_slowdown=1.0)
        self.optimization.optimizer_arguments.pop("lr", None)
        self._note_hyperparameters()

    # Before training

    def configure_callbacks(self) -> list[Any]:
        if not self.method.is_one_update:  # until `setup`, or Lightning would refuse to clip and to accumulate
            self.automatic_optimization = True
        return []

    def setup(self, stage: str) -> None:
        refusals.check(self, self._trainer, stage)
        describe(self)  # a subclass that a checkpoint could not hold fails now
        self.evaluation.forget()
        self.optimization.expect({})
        if not self.method.is_one_update:
            self.automatic_optimization = False

    def configure_optimizers(self) -> Any:
        return self.optimization.configure(self, self._trainer)

    def on_train_start(self) -> None:
        with self._only_looking():
            for backbone in (module for module in self.modules() if isinstance(module, Backbone)):
                backbone.prepare(self._batches("train", "Preparing"))
            self.method.before_training(self, self._featurised)

    @contextmanager
    def _only_looking(self) -> Iterator[None]:
        """For the parts that look at the data outside the steps."""
        with evaluating(self), torch.inference_mode(False), torch.no_grad():
            yield

    def _batches(self, split: str, title: str) -> Iterator[Batch]:
        """Those that this process trains or validates on."""
        trainer: Any = self.trainer
        loader, count = trainer.train_dataloader, trainer.num_training_batches
        if split == "val":
            loader, count = trainer.val_dataloaders or (), sum(trainer.num_val_batches)
        shown: Iterator[Batch] = islice(loader, count)
        if trainer.is_global_zero:
            shown = tracked(shown, f"{title} ({split})", "batches", count, trainer.progress_bar_callback is not None)
        yield from (batch.to(trainer.strategy.root_device) for batch in shown if not batch.is_filler)

    def _featurised(self, split: str, title: str) -> Iterator[Batch]:
        return map(self.featurise, self._batches(split, title))

    # Training

    def on_train_epoch_start(self) -> None:
        # So that a checkpoint between epochs needs no random state. Every rank starts from the same seed.
        entropy = np.random.SeedSequence([self._seed, self.current_epoch, self.global_rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        loss, values = self._step(self, self.trainer, self.featurise(batch), batch_index)
        for name, value in values.items():
            self.log(f"train/{name}", value, batch_size=len(batch))
        if not self.method.takes_steps:
            self.trainer.should_stop = True  # after a validation, which Lightning gives no run without a step
        return loss

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if metric is not None or not isinstance(scheduler, ReduceLROnPlateau):  # ours steps after each validation
            super().lr_scheduler_step(scheduler, metric)

    def on_train_epoch_end(self) -> None:
        self.finite.check()

    # Evaluation

    def on_validation_start(self) -> None:
        if self._is_fitting:
            with self._only_looking():
                self.method.before_validation(self, self._featurised)
                self.fit_length(self._featurised("val", "Setting the length"))
        elif self.trainer.state.fn != "fit":
            self._fit_new_length()

    def on_test_start(self) -> None:
        self._fit_new_length()

    def on_predict_start(self) -> None:
        self._fit_new_length()

    def _fit_new_length(self) -> None:
        """One that the model was not trained with."""
        if self.length is None or self.length.is_fitted:
            return
        require(
            self._data is not None,
            f"{type(self.length).__name__} is set on the validation rows: give the trainer a DataModule that has some.",
        )
        batches = (batch for batch in self._data.val_dataloader() if not batch.is_filler)
        with evaluating(self), torch.no_grad():
            self.fit_length(self.featurise(batch.to(self.trainer.strategy.root_device)) for batch in batches)

    def validation_step(self, batch: Batch, batch_index: int) -> dict[str, list[Prediction]]:
        is_final = self.trainer.state.fn != "fit"
        return {"predictions": self.evaluation.step(self, self.featurise(batch), "val", is_final)}

    def on_validation_epoch_end(self) -> None:
        evaluated = self.evaluation.finish()
        values = self._log_scores("val", evaluated.scores)
        faults = self.evaluation.collapse.faults(self.task, evaluated.answered, self.sampler.needs_explainer)
        if self._is_fitting and not self.in_preliminary_stage:
            step_on_plateau(self.trainer, values, self.task.monitor)
            for fault in faults if self.trainer.is_global_zero else ():
                log.warning("Epoch %d: %s", self.current_epoch, fault)

    def test_step(self, batch: Batch, batch_index: int) -> dict[str, list[Prediction]]:
        return {"predictions": self.evaluation.step(self, self.featurise(batch), "test", is_final=True)}

    def on_test_epoch_end(self) -> None:
        self._log_scores("test", self.evaluation.finish().scores)

    def predict_step(self, batch: Batch, batch_index: int) -> list[Prediction]:
        return [] if batch.is_filler else self.predict(self.featurise(batch))

    @property
    def _is_fitting(self) -> bool:
        return self.trainer.state.fn == "fit" and not self.trainer.sanity_checking

    def _log_scores(self, split: str, scores: dict[str, float]) -> dict[str, float]:
        values = {f"{split}/{name}": value for name, value in scores.items()}
        for key, value in values.items():  # every rank has the same, which `max` leaves as it is
            self.log(key, value, prog_bar=key == self.task.monitor, reduce_fx="max", sync_dist=True)
        return values

    # Exports, and checkpoints, which hold a description and weights in place of Lightning's pickles

    @property
    def _data(self) -> Any:
        return getattr(self._trainer, "datamodule", None)

    def export(self, folder: str | Path) -> None:
        """Write the model as it is now, for `load`, into a folder that is new or empty. `fit` does this itself."""
        folder = Path(folder).expanduser()
        if self.global_rank != 0:
            return
        require(not folder.is_file() and not any(folder.glob("*")), f"{folder} is not empty. Export to a new folder.")
        vocabulary = getattr(self._data, "vocabulary", None) or Vocabulary.of_encoder(self.settings.encoder)
        write_export(predicting_copy(self), vocabulary.tokenizer, describe_with_data(self, self._data), folder)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.add_description(self, checkpoint, self._data)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.restore(self, checkpoint)
        self.optimization.expect(checkpoint)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: str | torch.device | None = None,
        strict: bool = True,
        weights_only: bool = True,
        trust_code: bool = False,
        **overrides: Any,
    ) -> Self:
        """The model in a checkpoint, unless `overrides` change it. Only with `trust_code` does it import a module."""
        model = checkpoints.load_checkpoint(cls, checkpoint_path, strict, weights_only, trust_code, **overrides)
        return model.to(map_location or "cpu")

"""Checkpoints, early stopping, and what a run does at its validations."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from lightning_rationales.errors import require
from lightning_rationales.files import atomic
from lightning_rationales.records import Batch
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.training.updates import ends_epoch


class WholeCheckpoints(TorchCheckpointIO):
    """Renames a checkpoint into place. Lightning's copies it, if the temporary folder is on another disk."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic(Path(path)) as scratch, scratch.open("wb") as stream:  # given a path, torch hides a full disk
            torch.save(checkpoint, stream)


class _Checkpoint(ModelCheckpoint):
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # Lightning forgets the best score if the run's folder has moved. What counts is that the file is here.
        path = Path(str(self.dirpath)) / f"{self.filename}.ckpt"
        if self.monitor and path.is_file() and state_dict["best_model_score"] is not None:
            self.best_model_score = self.kth_value = state_dict["best_model_score"]
            self.best_model_path = self.kth_best_model_path = str(path)
            self.best_k_models = {str(path): state_dict["best_model_score"]}


class BestCheckpoint(_Checkpoint):
    def __init__(self, folder: RunFolder, monitor: str, mode: str) -> None:
        super().__init__(folder.best.parent, folder.best.stem, monitor, mode=mode, enable_version_counter=False)

    def _should_skip_saving_checkpoint(self, trainer: Any) -> bool:
        has_score = self.monitor in trainer.callback_metrics  # the trainer may be told not to validate
        counts = has_score and not trainer.lightning_module.in_preliminary_stage
        return not counts or super()._should_skip_saving_checkpoint(trainer)


class LastCheckpoint(_Checkpoint):
    """Apart from the best one, because `save_last` goes stale under a monitor."""

    def __init__(self, folder: RunFolder) -> None:
        super().__init__(
            folder.last.parent, folder.last.stem, save_on_train_epoch_end=True, enable_version_counter=False
        )


def put_beside_ours(checkpoints: Iterable[Any], folder: RunFolder) -> None:
    """Have a user's `ModelCheckpoint` write into the run's `checkpoints/`, under names that are not ours."""
    place = os.path.realpath(folder.last.parent)
    for theirs in checkpoints:
        if isinstance(theirs, ModelCheckpoint) and not isinstance(theirs, _Checkpoint):
            theirs.dirpath = theirs.dirpath or place
            if theirs.dirpath == place:
                theirs.CHECKPOINT_NAME_LAST = "latest"
                require(
                    theirs.filename not in (folder.best.stem, folder.last.stem),
                    f"The run writes {theirs.filename}.ckpt itself. Give your ModelCheckpoint another filename.",
                )


class StopEarly(EarlyStopping):
    """Also stops a resumed run that had already run out of patience, as the unbroken run did."""

    def __init__(self, monitor: str, patience: int, mode: str) -> None:
        super().__init__(monitor, patience=patience, mode=mode, strict=False)  # there may be no validation

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"patience": self.patience})

    def _should_skip_check(self, trainer: Any) -> bool:
        return trainer.lightning_module.in_preliminary_stage or super()._should_skip_check(trainer)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.should_stop = self.wait_count >= self.patience


class ValidateLastStep(Callback):
    """Whatever the trainer's intervals are. Steps that were never validated could never be the best."""

    def on_train_batch_end(self, trainer: Any, module: LightningModule, _: Any, batch: Any, index: int) -> None:
        ends_last_epoch = trainer.current_epoch + 1 == trainer.max_epochs and ends_epoch(trainer, index)
        if ends_last_epoch or trainer.global_step == trainer.max_steps:
            trainer.val_check_batch = 1
            trainer._last_val_time = -math.inf  # if the interval is a time
            if trainer.check_val_every_n_epoch != 1:
                trainer.check_val_every_n_epoch = None


class Calibrate(Callback):
    """Fits the temperature at each validation in training, so that every checkpoint carries its own."""

    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            module.target.forget_calibration()  # an earlier epoch's could round probabilities to 0

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking and module.evaluation.latest.answered:
            module.target.calibrate(module.evaluation.latest.answered)


class KeepPredictions(Callback):
    """Scores the predictions of `Trainer.predict`, which the model only hands back."""

    def on_predict_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Batch, *_: Any) -> None:
        if not batch.is_filler:
            module.evaluation.keep(module.task, batch, outputs)

    def on_predict_end(self, trainer: Trainer, module: Any) -> None:
        module.evaluation.finish()

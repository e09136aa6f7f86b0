"""Lightning's Trainer as a run needs it, and the callbacks with which it validates, stops and keeps checkpoints."""

import logging
import math
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint, ProgressBar, StochasticWeightAveraging
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins import CheckpointIO
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.utilities import rank_zero_only
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lightning_rationales.errors import InputError, require
from lightning_rationales.files import atomic
from lightning_rationales.records import Batch
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.training.refusals import OTHER_LIGHTNING, check_hardware
from lightning_rationales.training.updates import ends_epoch

_LIGHTNING = ("pytorch_lightning", "lightning_fabric")
_LOG_LEVELS = {f"{name}{child}": logging.WARNING for name in _LIGHTNING for child in ("", ".utilities")}
_LOG_LEVELS["pytorch_lightning.profilers"] = logging.INFO  # their reports
# Lightning's advice that does not apply here.
_IRRELEVANT_WARNINGS = (
    ".*does not have many workers",
    ".*is smaller than the logging interval",
    ".*exists and is not empty",
    ".*LeafSpec",
    ".*it is recommended to use `Trainer.devices=1",
    ".*but have no logger configured",
    ".*callbacks used to create the checkpoint need to be provided",
    ".*There is a wandb run already in progress",
    ".*resuming from a checkpoint that ended before the epoch ended",
)


def build_trainer(
    settings: Mapping[str, Any],
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
    root: Path | None = None,
    make: Callable[..., Trainer] = Trainer,
) -> Trainer:
    """The configured trainer, with these callbacks before the user's own and these loggers after theirs."""
    require(
        settings.get("enable_checkpointing") is not False,
        "A run tests and exports its best checkpoint, so trainer.enable_checkpointing cannot be false.",
    )
    theirs = {name: _as_list(settings.get(name)) for name in ("callbacks", "logger", "plugins")}
    for given in (given for kind in theirs.values() for given in kind):
        is_foreign = any(base.__module__.startswith("lightning.") for base in type(given).__mro__)
        require(not is_foreign, f"{type(given).__name__} comes from `lightning`. {OTHER_LIGHTNING}")
    if not any(isinstance(plugin, CheckpointIO) for plugin in theirs["plugins"]):
        theirs["plugins"].append(WholeCheckpoints())
    ours = {
        "callbacks": [*callbacks, *theirs["callbacks"]],
        "logger": [*theirs["logger"], *loggers] or False,
        "plugins": theirs["plugins"],
        "default_root_dir": root,
    }
    try:
        trainer: Any = make(**on_this_machine(settings) | ours)
        if cluster := getattr(trainer.strategy, "cluster_environment", None):  # Lightning would ask only at the launch
            cluster.validate_settings(trainer.num_devices, trainer.num_nodes)
    except (MisconfigurationException, ValueError, ImportError, RuntimeError, TypeError) as error:
        raise _refusal(error) from None
    check_hardware(trainer)
    require(
        not any(isinstance(callback, StochasticWeightAveraging) for callback in trainer.callbacks),
        "StochasticWeightAveraging makes its average after the last validation, so no checkpoint would hold it. "
        "Use Lightning's WeightAveraging, whose average is validated, tested and exported.",
    )
    vars(trainer).setdefault("val_check_interval", None)  # unset if it is a time, though Lightning's callbacks read it
    return trainer


def on_this_machine(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with those that were left open decided."""
    decided = dict(settings)
    if decided.get("accelerator", "auto") == "auto":
        decided["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    if decided.get("enable_progress_bar") is None:
        has_own_bar = any(isinstance(callback, ProgressBar) for callback in _as_list(decided.get("callbacks")))
        decided["enable_progress_bar"] = has_own_bar or sys.stdout.isatty() or "ipykernel" in sys.modules
    return decided


@contextmanager
def refusing_rejected_settings() -> Iterator[None]:
    """Lightning can judge some settings only once it has the data, such as a `val_check_interval` past the epoch."""
    try:
        yield
    except (MisconfigurationException, ValueError, RuntimeError) as error:
        *_, (origin, _) = traceback.walk_tb(error.__traceback__)
        judges = EarlyStopping.__module__ if isinstance(error, RuntimeError) else _LIGHTNING
        if not origin.f_globals.get("__name__", "").startswith(judges):
            raise
        raise _refusal(error) from None


def _refusal(error: Exception) -> InputError:
    message = f"The trainer's settings do not work here: {' '.join(str(error).split())}"
    if "ntasks" in message:
        message += " Under SLURM, --trainer.devices must equal --ntasks-per-node."
    return InputError(message)


def is_first_process() -> bool:
    """Known from the environment, before there is a trainer."""
    return getattr(rank_zero_only, "rank", 0) == 0


def _as_list(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


@contextmanager
def tensor_cores(trainer: Trainer) -> Iterator[None]:
    """Let a GPU multiply float32 matrices in TF32, unless the user has chosen a lower precision."""
    is_ours_to_set = trainer.strategy.root_device.type == "cuda" and torch.get_float32_matmul_precision() == "highest"
    if is_ours_to_set:
        torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        if is_ours_to_set:
            torch.set_float32_matmul_precision("highest")


@contextmanager
def quiet_lightning() -> Iterator[None]:
    with warnings.catch_warnings(), ExitStack() as afterwards:
        for pattern in _IRRELEVANT_WARNINGS:
            warnings.filterwarnings("ignore", pattern)
        for name, level in _LOG_LEVELS.items():
            logger = logging.getLogger(name)
            afterwards.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        yield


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

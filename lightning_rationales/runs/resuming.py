"""Resuming: from which checkpoint and in which folder, and then at the very batch and rates where the run stopped."""

import logging
import os
import signal
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch.optim.lr_scheduler import LambdaLR

from lightning_rationales.config.files import Config
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.errors import InputError, require
from lightning_rationales.ranks import gather_objects
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.logs import CurveLogger
from lightning_rationales.storage.checkpoints import CHECKPOINT_KEY, read_checkpoint

log = logging.getLogger(__name__)

_INIT_FROM = "To go on from a run's weights with a fresh optimiser, use --init_from RUN in place of --ckpt_path."
SECONDS_BETWEEN_SAVES = 600
_PLACE = "StopOnSigterm"  # its key among a checkpoint's callbacks, in every format
_STAGES = ("ready", "started", "processed", "completed")  # what Lightning counts, of epochs and of batches


def find_checkpoint(
    command: str, given: Path | None, run: Path | None, run_dir: Path | None
) -> tuple[Path | None, Path | None]:
    """The checkpoint and the folder to write to. `best` and `last` are those in `run_dir`, or else those of `run`."""
    if given is None or str(given) not in ("best", "last") or given.is_file():
        return given, run_dir
    for folder in map(RunFolder, filter(None, (run_dir, run))):
        checkpoint = folder.best if str(given) == "best" else folder.last
        if checkpoint.is_file():
            only_reads_it = folder.path == run_dir and command != "fit"
            return checkpoint, None if only_reads_it else run_dir
    require(
        command == "fit" and str(given) == "last" and run_dir and not run,  # a job's first sitting
        f"--ckpt_path {given} needs a run that has {given}.ckpt. Name it with --config RUN/config.yaml or --run_dir.",
    )
    return None, run_dir


def choose_folder(
    command: str, run_dir: Path | None, checkpoint: Path | None, siblings: Path, config: Config
) -> RunFolder | None:
    """The folder that was asked for, or that of the run to resume. None means a new one, among `siblings`."""
    if run_dir is not None:
        return RunFolder(run_dir)
    if command != "fit":
        return None
    if checkpoint is not None:
        earlier = RunFolder.of_checkpoint(checkpoint)
        return earlier if _continues(earlier, checkpoint, config) else None
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)):
        latest_first = sorted(siblings.glob("*"), reverse=True)
        return next((folder for folder in map(RunFolder, latest_first) if folder.is_broken_off(config)), None)
    return None


def _continues(folder: RunFolder, checkpoint: Path, config: Config) -> bool:
    return checkpoint.resolve() == folder.last.resolve() and folder.was_made_by(config)


@dataclass
class Start:
    checkpoint: Path | None = None
    resumes_in_place: bool = False  # whether the run continues the one in its folder
    step: int = 0
    epochs: int = 0  # those that the checkpoint has finished
    description: dict[str, Any] | None = None  # of its model


def find_start(folder: RunFolder | None, checkpoint: Path | None, config: Config, data: RationaleDataModule) -> Start:
    """`folder` is the one that training would write to. Nothing is written, so a refusal leaves every run as it was."""
    if checkpoint is None and folder and folder.is_broken_off(config):
        checkpoint = folder.last
    if checkpoint is None:
        return Start()
    in_place = folder is not None and _continues(folder, checkpoint, config)
    run = folder if folder and in_place else RunFolder.of_checkpoint(checkpoint)
    require(
        not (in_place and run.had_other_data(data)),
        f"The data has changed since the run in {run.path} began, so it cannot be resumed. "
        "Put the data back as it was, or start another run.",
    )
    if in_place and run.best.exists():
        read_checkpoint(run.best)  # a damaged one would otherwise show only after training
    stored = read_checkpoint(checkpoint)
    run.impose_split(data)
    ignored = stored[CHECKPOINT_KEY]["task"]["reading"].get("ignore", [])
    require(
        set(ignored) <= set(data.reading.ignore),
        f"The model in {checkpoint} ignores phrases that this data does not. Pass --data.ignore with {list(ignored)}.",
    )
    progress = stored.get("loops", {}).get("fit_loop", {}).get("epoch_progress")  # a file of weights alone has none
    epochs = progress["current"]["processed"] if progress else 0
    return Start(checkpoint, in_place, stored["global_step"], epochs, stored[CHECKPOINT_KEY])


class WatchRates(Callback):
    """For a fit from a checkpoint: refuses to start at a rate of 0, or at rates that are not those asked for."""

    def __init__(self, start: Start) -> None:
        self._start = start
        self._asked: list[float] = []
        self._has_learned = self._has_warned = False

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        self._asked = [group["lr"] for group in module.optimization.groups(module)]

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        groups, peaks = trainer.optimizers[0].param_groups, _rates(trainer)
        for config in trainer.lr_scheduler_configs:  # the stored rates are those of a schedule that may have ended
            schedule: Any = config.scheduler
            if not isinstance(schedule, LambdaLR):  # which alone works its rates out anew
                return
            peaks = schedule.base_lrs
            for group, peak, factor in zip(groups, peaks, schedule.lr_lambdas, strict=True):
                group["lr"] = peak * factor(schedule.last_epoch)
        require(
            self._start.resumes_in_place or not any(peaks) or peaks == self._asked,
            f"{self._start.checkpoint} brings its own learning rates, not those that were given. {_INIT_FROM}",
        )

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if any(_rates(trainer)) or not any(self._asked):
            self._has_learned = True
        elif not self._has_learned:
            raise InputError(
                f"{self._start.checkpoint} is at the end of its learning-rate schedule, so under these settings it "
                f"would train at a rate of 0. {_INIT_FROM}"
            )
        elif not self._has_warned and trainer.is_global_zero:
            self._has_warned = True
            log.warning("The checkpoint's schedule has reached a learning rate of 0, before the end. %s", _INIT_FROM)


def _rates(trainer: Trainer) -> list[Any]:
    return [group["lr"] for group in trainer.optimizers[0].param_groups]


class KeepPlace(Callback):
    """Notes in each checkpoint how far the epoch had come, and resumes from that very batch.

    Left to itself, Lightning would read the epoch's first batches again, with other noise.
    """

    def __init__(self, curves: CurveLogger) -> None:
        self._curves = curves
        self._has_loaded = False
        self._place: dict[str, Any] = {}  # within an epoch: the batches done, and each rank's random state

    def on_save_checkpoint(self, trainer: Any, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._curves.finalize("running")  # a run that resumes from it needs every row so far
        done = trainer.fit_loop.epoch_loop.batch_progress.current.processed
        if trainer.state.fn == "fit" and 0 < done < trainer.num_training_batches:
            of_gpu = torch.cuda.get_rng_state() if module.device.type == "cuda" else None
            states = gather_objects({"cpu": torch.get_rng_state(), "gpu": of_gpu})
            checkpoint["callbacks"][_PLACE] = {"batches": done, "random_states": states}

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit" or not checkpoint.get("global_step") or "callbacks" not in checkpoint:
            return
        self._has_loaded, self._place = True, checkpoint["callbacks"].get(_PLACE) or {}
        _count_as_between_batches(checkpoint["loops"]["fit_loop"], self._place.get("batches", 0))

    def on_train_start(self, trainer: Any, module: LightningModule) -> None:
        if self._has_loaded:
            planner = trainer.train_dataloader.sampler
            planner.set_epoch(trainer.current_epoch)
            planner.already_done = self._place.get("batches", 0)
            iter(trainer.fit_loop._data_fetcher)  # its workers may already be on other batches
            planner.already_done = 0

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        if not self._has_loaded:
            return
        trainer.fit_loop.epoch_loop._batches_that_stepped = trainer.global_step  # the loggers' step, which it miscounts
        states = self._place.get("random_states", [])
        if len(states) == trainer.world_size:
            torch.set_rng_state(states[trainer.global_rank]["cpu"])
            if (of_gpu := states[trainer.global_rank]["gpu"]) is not None and module.device.type == "cuda":
                torch.cuda.set_rng_state(of_gpu)
        self._has_loaded = False


def _count_as_between_batches(loop: dict[str, Any], batches_done: int) -> None:
    """Lightning's counters depend on the hook that saved, and it restarts rightly from only some of them."""
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    begun = epochs["current"]["started"]
    finished = begun - 1 if batches_done else begun
    for span in ("current", "total"):
        epochs[span] = {"ready": begun, "started": begun, "processed": finished, "completed": finished}
    batches["current"] = dict.fromkeys(_STAGES, batches_done)
    batches["total"] = dict.fromkeys(_STAGES, batches["total"]["processed"])
    batches["is_last_batch"] = False


class SaveInTime(Callback):
    """Saves `last.ckpt` within a long epoch, and on SIGTERM, after which it exits with 143.

    It does so just before a step, when the step before has been logged and, if that was due, validated.
    """

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._received = False
        self._saved_at = time.monotonic()

    def on_train_start(self, trainer: Any, module: LightningModule) -> None:
        self._received = trainer.received_sigterm
        trainer._signal_connector.received_sigterm = False  # or Lightning would save nothing, and exit with 0
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._receive)  # Lightning puts the earlier handler back after `fit`

    def _receive(self, *_: Any) -> None:
        self._received = True

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._saved_at = time.monotonic()  # by `LastCheckpoint`, at the end of the epoch before
        if trainer.current_epoch and _on_any_rank(trainer, self._received):
            self._exit(trainer)

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, index: int) -> None:
        follows_a_step = index > 0 and index % trainer.accumulate_grad_batches == 0
        is_due = time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES
        if not (follows_a_step and _on_any_rank(trainer, is_due or self._received)):
            return
        trainer.save_checkpoint(self.folder.last)
        self._saved_at = time.monotonic()
        if _on_any_rank(trainer, self._received):
            self._exit(trainer)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if _on_any_rank(trainer, self._received):
            self._exit(trainer)

    def on_validation_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.state.fn != "fit" and trainer.received_sigterm:
            self._exit(trainer)

    on_test_batch_end = on_predict_batch_end = on_validation_batch_end  # type: ignore[assignment]

    def _exit(self, trainer: Trainer) -> NoReturn:
        if trainer.is_global_zero:
            log.warning("Stopped by SIGTERM. To go on, give the same command with --run_dir %s", self.folder.path)
        raise SystemExit(128 + signal.SIGTERM)


def _on_any_rank(trainer: Trainer, condition: bool) -> bool:
    return trainer.strategy.reduce_boolean_decision(condition, all=False)

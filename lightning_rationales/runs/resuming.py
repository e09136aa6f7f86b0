"""Where a run starts: in which folder, from which checkpoint, and at that checkpoint's rates."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from torch.optim.lr_scheduler import LambdaLR

from lightning_rationales.config.files import Config
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.errors import InputError, require
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.splits import keep_split_of
from lightning_rationales.storage.checkpoints import CHECKPOINT_KEY, read_checkpoint

log = logging.getLogger(__name__)

_INIT_FROM = "To go on from a run's weights with a fresh optimiser, use --init_from RUN in place of --ckpt_path."


@dataclass
class Start:
    checkpoint: Path | None = None
    resumes_in_place: bool = False  # whether the run continues the one in its folder
    step: int = 0
    epochs: int = 0  # those that the checkpoint has finished
    description: dict[str, Any] | None = None  # of its model


def find_checkpoint(
    command: str, given: Path | None, run: RunFolder | None, run_dir: Path | None
) -> tuple[Path | None, Path | None]:
    """The checkpoint and the folder to write to. `best` and `last` are those in `run_dir`, or else those of `run`."""
    if given is None or str(given) not in ("best", "last") or given.is_file():
        return given, run_dir
    for folder in filter(None, (RunFolder(run_dir) if run_dir else None, run)):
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
        return earlier if _is_last_of(earlier, checkpoint) and earlier.was_made_by(config) else None
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)):
        latest_first = sorted(siblings.glob("*"), reverse=True)
        return next((folder for folder in map(RunFolder, latest_first) if folder.is_unfinished(config)), None)
    return None


def find_start(
    command: str, folder: RunFolder | None, checkpoint: Path | None, config: Config, data: RationaleDataModule
) -> Start:
    """Nothing is written, so a refusal leaves every run as it was."""
    in_place = False
    if command == "fit" and folder is not None:
        if checkpoint is None and folder.is_unfinished(config):
            checkpoint = folder.last
        in_place = checkpoint is not None and _is_last_of(folder, checkpoint) and folder.was_made_by(config)
    if folder is not None and in_place:
        require(
            folder.data_hash in (None, data.data_hash),
            f"The data has changed since the run in {folder.path} began, so it cannot be resumed. "
            "Put the data back as it was, or start another run.",
        )
        if folder.best.exists():
            read_checkpoint(folder.best)  # a damaged one would otherwise show only after training
    if checkpoint is None:
        return Start()
    stored = read_checkpoint(checkpoint)
    keep_split_of(RunFolder.of_checkpoint(checkpoint), data)
    ignored = stored[CHECKPOINT_KEY]["task"]["reading"].get("ignore", [])
    require(
        set(ignored) <= set(data.reading.ignore),
        f"The model in {checkpoint} ignores phrases that this data does not. Pass --data.ignore with {list(ignored)}.",
    )
    progress = stored.get("loops", {}).get("fit_loop", {}).get("epoch_progress")  # a file of weights alone has none
    epochs = progress["current"]["processed"] if progress else 0
    return Start(checkpoint, in_place, stored["global_step"], epochs, stored[CHECKPOINT_KEY])


def _is_last_of(folder: RunFolder, checkpoint: Path) -> bool:
    return checkpoint.resolve() == folder.last.resolve()


class WatchRates(Callback):
    """For a fit from a checkpoint: refuses to start at a rate of 0, or at rates that are not those asked for."""

    def __init__(self, start: Start) -> None:
        self._checkpoint, self._is_same_run = start.checkpoint, start.resumes_in_place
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
            self._is_same_run or not any(peaks) or peaks == self._asked,
            f"{self._checkpoint} brings its own learning rates, which are not those that were given. {_INIT_FROM}",
        )

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if any(_rates(trainer)) or not any(self._asked):
            self._has_learned = True
        elif not self._has_learned:
            raise InputError(
                f"{self._checkpoint} is at the end of its learning-rate schedule, so under these settings it would "
                f"train at a rate of 0. {_INIT_FROM}"
            )
        elif not self._has_warned and trainer.is_global_zero:
            self._has_warned = True
            log.warning("The checkpoint's schedule has reached a learning rate of 0, before the end. %s", _INIT_FROM)


def _rates(trainer: Trainer) -> list[Any]:
    return [group["lr"] for group in trainer.optimizers[0].param_groups]

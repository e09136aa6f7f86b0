"""One run: train or evaluate, and fill its folder."""

import logging
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import WandbLogger

from lightning_rationales.config.stacking import Config
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.errors import require
from lightning_rationales.files import write_json
from lightning_rationales.inference import TrainedModel
from lightning_rationales.metrics.scoring import lower_is_better, monitorable_scores
from lightning_rationales.records import Task
from lightning_rationales.reports.data import data_in_brief
from lightning_rationales.runs import callbacks, tracking
from lightning_rationales.runs.curves import CurveLogger
from lightning_rationales.runs.environment import describe_environment
from lightning_rationales.runs.finishing import Finished, finish, trained_model
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.init_from import Earlier
from lightning_rationales.runs.rates import WatchRates
from lightning_rationales.runs.resuming import Start, find_start
from lightning_rationales.runs.splits import say_what_is_scored
from lightning_rationales.runs.termination import StopOnSigterm
from lightning_rationales.runs.trainers import build_trainer, quiet_lightning, tensor_cores
from lightning_rationales.training.evaluation import Evaluated
from lightning_rationales.training.rationalizer import Rationalizer

log = logging.getLogger(__name__)


@dataclass
class RunOptions:
    """A run's own settings, apart from those of its model, data and trainer. `fit` describes them."""

    monitor: str | None = None
    patience: int = 3
    wandb: tracking.WandbSettings = field(default_factory=tracking.WandbSettings)
    ckpt_path: Path | None = None
    init_from: str | Path | TrainedModel | None = None

    def __post_init__(self) -> None:
        require(self.patience >= 1, f"patience must be 1 or more, got {self.patience}.")


def monitor_for(task: Task, chosen: str | None) -> str:
    monitor = chosen or task.monitor
    choices = [f"val/{name}" for name in monitorable_scores(task)]
    require(monitor in choices, f"Cannot monitor {monitor} on this data. Choose from {', '.join(choices)}.")
    return monitor


@dataclass
class Run:
    """`fit`, `validate`, `test` or `predict`. It can be checked before it has a model, or a folder."""

    command: str
    data: RationaleDataModule
    folder: RunFolder | None
    config: Config
    options: RunOptions
    trainer_settings: dict[str, Any]

    @cached_property
    def _earlier(self) -> Earlier | None:
        source = self.options.init_from
        return Earlier.of(source, self.data) if source is not None and self.command == "fit" else None

    @quiet_lightning()
    def check(self) -> Start:
        if self._earlier is not None:
            self._earlier.prepare(self.data)
        start = find_start(self.command, self.folder, self.options.ckpt_path, self.config, self.data)
        for split in {"fit": ("train", "val"), "validate": ("val",)}.get(self.command, ("test",)):
            self.data.split(split)
        monitor_for(self.data.task, self.options.monitor)
        trainer = build_trainer(self.trainer_settings)
        if self.folder is not None and trainer.is_global_zero and not start.resumes_in_place:
            self.folder.require_free(self.config)
        return start

    @quiet_lightning()
    def execute(self, model: Rationalizer) -> TrainedModel:
        """The model with the weights that were evaluated. Only the first process writes anything."""
        start, folder = self.check(), self.folder
        assert folder is not None
        epochs = callbacks.EpochLog(monitor_for(self.data.task, self.options.monitor))
        trainer = self._trainer(model, folder, start, epochs)
        with ExitStack() as stack:
            tracker = self._open(stack, model, folder, start) if trainer.is_global_zero else None
            if self.options.wandb.project:  # on every rank, since Lightning expects the same loggers
                trainer.loggers.append(WandbLogger(experiment=tracker))
            checkpoint = start.checkpoint
            if self.command == "fit":
                if self._earlier is not None:  # also under a checkpoint, which then replaces the weights
                    model = self._earlier.start(model, self.data)
                with tensor_cores(trainer):
                    trainer.fit(model, self.data, ckpt_path=checkpoint, weights_only=True)
                checkpoint = _best_checkpoint(trainer) or checkpoint
                _warn_if_unfinished(model)
            trainer.loggers = []  # the best checkpoint's scores are no part of the curves
            facts = {  # now, before loading the best checkpoint turns the clock back
                "command": self.command,
                "checkpoint": checkpoint and str(checkpoint),
                "monitor": epochs.monitor if self.command == "fit" and folder.best.is_file() else None,
                "epochs": trainer.current_epoch if self.command == "fit" else None,
                "training_seconds": epochs.seconds,
            }
            started = time.monotonic()
            evaluated = self._evaluate(trainer, model, checkpoint)
            facts["evaluation_seconds"] = time.monotonic() - started
            if not trainer.is_global_zero:
                return trained_model(model, self.data)
            return finish(Finished(folder, self.config, self.data, model, evaluated, facts), tracker)

    def _trainer(self, model: Rationalizer, folder: RunFolder, start: Start, epochs: callbacks.EpochLog) -> Trainer:
        ours: list[Callback] = [callbacks.KeepPredictions()]
        settings = dict(self.trainer_settings)
        if self.command == "fit":
            mode = "min" if lower_is_better(epochs.monitor) else "max"
            stop = callbacks.StopEarly(epochs.monitor, self.options.patience, mode)
            ours += [callbacks.ValidateAtMaxSteps(), callbacks.Calibrate(), epochs, stop]
            ours += [callbacks.BestCheckpoint(folder, epochs.monitor, mode), callbacks.LastCheckpoint(folder)]
            if start.checkpoint is not None:
                ours.append(WatchRates(start.checkpoint))
            if (settings.get("max_epochs") or 0) > 0:
                settings["max_epochs"] += model.method.preliminary_epochs
            limit = settings.get("max_epochs")
            require(
                limit is None or not 0 <= limit < start.epochs,
                f"{start.checkpoint} has already trained for {start.epochs - model.method.preliminary_epochs} epochs. "
                "To go on from it, raise --trainer.max_epochs.",
            )
        curves = CurveLogger(folder.curves, start.step if start.resumes_in_place else 0)
        return build_trainer(settings, [*ours, StopOnSigterm(folder)], [curves], folder.path)

    def _open(self, stack: ExitStack, model: Rationalizer, folder: RunFolder, start: Start) -> Any:
        """Claim the folder and begin its records. Returns the W&B run, if there is one."""
        for level, line in data_in_brief(self.data.summary):
            log.log(level, "%s", line)
        stack.enter_context(folder.claim(self.config, start.resumes_in_place))
        log.info("%s %s", "Resuming the run in" if start.resumes_in_place else "Run folder:", folder.path)
        if not (start.resumes_in_place and folder.environment.exists()):
            write_json(folder.environment, describe_environment(self.data, model))
        if self.command == "fit":
            write_json(folder.split, self.data.split_record())
        elif start.checkpoint is not None:
            say_what_is_scored(start.checkpoint, self.data, "val" if self.command == "validate" else "test")
        else:
            log.warning("No --ckpt_path: the model is untrained, so only a rule's rationale scores mean anything.")
        if not self.options.wandb.project:
            return None
        return stack.enter_context(
            tracking.wandb_run(asdict(self.options.wandb), folder.path, self.command, self.config)
        )

    def _evaluate(self, trainer: Trainer, model: Rationalizer, checkpoint: Path | None) -> dict[str, Evaluated]:
        options: dict[str, Any] = {"datamodule": self.data, "ckpt_path": checkpoint, "weights_only": True}
        splits = {"fit": ("val", "test"), "validate": ("val",)}.get(self.command, ("test",))
        evaluated = {}
        for split in (split for split in splits if split in self.data.summary.splits):
            if self.command == "predict":
                trainer.predict(model, return_predictions=False, **options)
            else:
                (trainer.validate if split == "val" else trainer.test)(model, verbose=False, **options)
            if model.evaluation.latest is not None:  # the trainer may be told to evaluate no batches
                evaluated[split] = model.evaluation.latest
        return evaluated


def _best_checkpoint(trainer: Trainer) -> Path | None:
    """The best checkpoint or, if no validation was reached, the last. Every rank gets the first one's path."""
    ours = (
        c for c in trainer.checkpoint_callbacks if isinstance(c, callbacks.BestCheckpoint | callbacks.LastCheckpoint)
    )
    return next((Path(saved.best_model_path) for saved in ours if saved.best_model_path), None)


def _warn_if_unfinished(model: Rationalizer) -> None:
    if model.method.preliminary_epochs >= model.current_epoch > 0 and model.trainer.is_global_zero:
        log.warning("Training stopped in a preliminary stage of %s, before its last.", type(model.method).__name__)

"""One run: train or evaluate, and fill its folder."""

import logging
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import WeightAveraging
from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.profilers import PassThroughProfiler

from lightning_rationales.config.files import Config
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.errors import require
from lightning_rationales.files import write_json
from lightning_rationales.inference import TrainedModel
from lightning_rationales.metrics.scoring import lower_is_better, monitorable_scores
from lightning_rationales.records import Task
from lightning_rationales.runs import callbacks, progress, tracking, trainers
from lightning_rationales.runs.curves import CurveLogger
from lightning_rationales.runs.environment import describe_environment
from lightning_rationales.runs.finishing import Finished, finish, trained_model
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.init_from import Earlier
from lightning_rationales.runs.interruptions import KeepPlace, SaveInTime
from lightning_rationales.runs.origins import origins_of
from lightning_rationales.runs.resuming import WatchRates, find_start
from lightning_rationales.runs.splits import say_what_is_scored
from lightning_rationales.runs.trainers import quiet_lightning
from lightning_rationales.storage.description import reading_as
from lightning_rationales.storage.export import check_export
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
    only_new_rows: bool = False

    def __post_init__(self) -> None:
        require(self.patience >= 1, f"patience must be 1 or more, got {self.patience}.")
        require(self.init_from is not None or not self.only_new_rows, "only_new_rows goes with init_from.")

    @property
    def starts_afresh(self) -> bool:
        return self.ckpt_path is None and self.init_from is None


def monitor_for(task: Task, chosen: str | None) -> str:
    monitor = chosen or task.monitor
    choices = [f"val/{name}" for name in monitorable_scores(task)]
    require(monitor in choices, f"Cannot monitor {monitor} on this data. Choose from {', '.join(choices)}.")
    return monitor


@dataclass
class Run:
    """`fit`, `validate`, `test` or `predict`: `check` it, `build_trainer`, and `execute` it."""

    command: str
    data: RationaleDataModule
    folder: RunFolder | None  # None keeps nothing
    config: Config
    options: RunOptions
    trainer_settings: dict[str, Any]

    def __post_init__(self) -> None:
        if self.is_trial:
            self.folder = None

    @property
    def is_trial(self) -> bool:
        return bool(self.trainer_settings.get("fast_dev_run"))

    @cached_property
    def _place(self) -> RunFolder:
        if self.folder is not None:
            return self.folder
        self._scratch = tempfile.TemporaryDirectory()
        return RunFolder(Path(self._scratch.name) / "run")

    @cached_property
    def _earlier(self) -> Earlier | None:
        source = self.options.init_from
        return Earlier.of(source, self.data) if source is not None and self.command == "fit" else None

    @quiet_lightning()
    def check(self) -> None:
        """It needs no model, and writes nothing."""
        self._origins = origins_of(self.config)  # now, while the files are as they were imported
        if self._earlier is not None:
            self._earlier.prepare(self.data, self.options.only_new_rows, resumes=self.options.ckpt_path is not None)
        if corrections := getattr(self.data, "corrections", None):  # with those that `prepare` added
            self.config["data"]["init_args"] |= {"source": str(self.data.source), "corrections": corrections}
        self._start = find_start(self.command, self.folder, self.options.ckpt_path, self.config, self.data)
        for split in {"fit": ("train", "val"), "validate": ("val",)}.get(self.command, ("test",)):
            self.data.split(split)
        self._epochs = progress.EpochLog(monitor_for(self.data.task, self.options.monitor))
        trainer = trainers.build_trainer(self.trainer_settings)
        if self.folder is not None and trainer.is_global_zero and not self._start.resumes_in_place:
            self.folder.require_free(self.config)

    @quiet_lightning()
    def build_trainer(self, model: Rationalizer, make: Callable[..., Trainer] = Trainer) -> Trainer:
        folder, start, monitor = self._place, self._start, self._epochs.monitor
        ours: list[Callback] = [callbacks.KeepPredictions(), progress.Pace()]
        settings = dict(self.trainer_settings)
        if self.command == "fit":
            check_export(model)
            mode = "min" if lower_is_better(monitor) else "max"
            stop = callbacks.StopEarly(monitor, self.options.patience, mode)
            ours += [callbacks.ValidateLastStep(), callbacks.Calibrate(), self._epochs, stop]
            ours += [callbacks.BestCheckpoint(folder, monitor, mode), callbacks.LastCheckpoint(folder)]
            if start.checkpoint is not None:
                ours.append(WatchRates(start))
            if (settings.get("max_epochs") or 0) > 0:
                settings["max_epochs"] += model.method.preliminary_epochs
            limit = settings.get("max_epochs")
            require(
                limit is None or not 0 <= limit < start.epochs,
                f"{start.checkpoint} has already trained for {start.epochs - model.method.preliminary_epochs} epochs. "
                "To go on from it, raise --trainer.max_epochs.",
            )
        ours += [KeepPlace(), SaveInTime(folder)]
        curves = CurveLogger(folder.curves, start.step if start.resumes_in_place else 0)
        trainer = trainers.build_trainer(settings, ours, [curves], folder.path, make)
        callbacks.put_beside_ours(trainer.checkpoint_callbacks, folder)
        return trainer

    @quiet_lightning()
    def execute(self, model: Rationalizer, trainer: Trainer) -> TrainedModel:
        """The model with the weights that were evaluated. Only the first process writes anything."""
        with ExitStack() as stack:
            if self.folder is None:
                stack.enter_context(self._scratch)
            their_loggers = [logger for logger in trainer.loggers if not isinstance(logger, CurveLogger)]
            uses_wandb = self._uses_wandb(their_loggers)
            if trainer.is_global_zero:
                self._open(stack, model, trainer)
            tracker = self._track(stack) if uses_wandb and trainer.is_global_zero else None
            for logger in their_loggers:
                logger.log_hyperparams(self.config)
            if uses_wandb:  # on every rank, since Lightning expects the same loggers
                trainer.loggers.append(WandbLogger(experiment=tracker.run if tracker else None))
            model = self._as_the_weights_expect(model)
            if self._earlier is not None:  # also under a checkpoint, which then replaces the weights
                model = self._earlier.start(model, self.data)
            checkpoint = self._train(model, trainer) if self.command == "fit" else self._start.checkpoint
            facts = {  # now, before loading the best checkpoint turns the clock back
                "command": self.command,
                "checkpoint": checkpoint and str(checkpoint),
                "monitor": self._epochs.monitor if self.command == "fit" and self._place.best.is_file() else None,
                "epochs": trainer.current_epoch if self.command == "fit" else None,
                "training_seconds": self._epochs.seconds,
            }
            last_step, started = trainer.global_step, time.monotonic()
            evaluated = self._evaluate(trainer, model, checkpoint)
            facts["evaluation_seconds"] = time.monotonic() - started
            if self.is_trial:
                log.info("The trial ran through. Under fast_dev_run nothing is kept.")
            if self.is_trial or not trainer.is_global_zero:
                return trained_model(model, self.data)
            trained = finish(Finished(self._place, self.config, self.data, model, evaluated, facts), tracker)
            self._log_scores(their_loggers, last_step)
            return trained

    def _uses_wandb(self, their_loggers: Sequence[Logger]) -> bool:
        """A run that is active is logged to, unless the user's own logger does that."""
        has_logger = any(isinstance(logger, WandbLogger) for logger in their_loggers)
        joins_a_run = tracking.active_run() is not None and not has_logger
        return (bool(self.options.wandb.project) or joins_a_run) and not self.is_trial

    def _track(self, stack: ExitStack) -> tracking.Tracker:
        run = stack.enter_context(tracking.wandb_run(self.options.wandb, self._place.path, self.command, self.config))
        tracker = tracking.Tracker.of(run, self.options.wandb, self.data)
        if tracker.gets_documents:
            log.info("W&B will get some of the documents. --wandb.documents false keeps them here.")
        return tracker

    def _open(self, stack: ExitStack, model: Rationalizer, trainer: Trainer) -> None:
        """Claim the folder and begin its records."""
        folder, start = self._place, self._start
        for level, line in self.data.summary.in_brief():
            log.log(level, "%s", line)
        environment = describe_environment(self.data, model) | {"origins": self._origins}
        stack.enter_context(folder.claim(self.config, environment, start.resumes_in_place))
        if self.folder is not None:
            log.info("%s %s", "Resuming the run in" if start.resumes_in_place else "Run folder:", folder.path)
        progress.say_device(trainer, model, is_training=self.command == "fit")
        if self.command == "fit":
            write_json(folder.split, self.data.split_record())
        elif start.checkpoint is not None:
            say_what_is_scored(start.checkpoint, self.data, "val" if self.command == "validate" else "test")
        else:
            log.info("With no --ckpt_path, the rule's rationales are scored, and there are no answers.")

    def _as_the_weights_expect(self, model: Rationalizer) -> Rationalizer:
        """Heads that were trained before go on with the encoder's features that they learned from."""
        earlier = self._start.description or (self._earlier and self._earlier.description)
        if not earlier:
            return model
        remade = reading_as(model, earlier)
        remade.optimization = model.optimization
        return remade

    def _train(self, model: Rationalizer, trainer: Trainer) -> Path | None:
        """Returns the checkpoint to evaluate."""
        with trainers.tensor_cores(trainer), trainers.refusing_rejected_settings():
            trainer.fit(model, self.data, ckpt_path=self._start.checkpoint, weights_only=True)
        trainer.profiler = PassThroughProfiler()  # type: ignore[attr-defined]  # its report is on training alone
        _warn_if_unfinished(model)
        return _best_checkpoint(trainer) or self._start.checkpoint

    def _evaluate(self, trainer: Any, model: Rationalizer, checkpoint: Path | None) -> dict[str, Evaluated]:
        options: dict[str, Any] = {"datamodule": self.data, "ckpt_path": checkpoint, "weights_only": True}
        splits = {"fit": ("val", "test"), "validate": ("val",)}.get(self.command, ("test",))
        loggers, trainer.loggers = trainer.loggers, []  # the best checkpoint's scores are no part of the curves
        # A checkpoint holds the average already, and this callback would put the last step's weights in its place.
        trainer.callbacks = [one for one in trainer.callbacks if not isinstance(one, WeightAveraging)]
        evaluated = {}
        for split in (split for split in splits if split in self.data.summary.splits):
            if trainer.is_global_zero:
                log.info("Scoring the %s split.", split)
            with trainers.refusing_rejected_settings():
                if self.command == "predict":
                    trainer.predict(model, return_predictions=False, **options)
                else:
                    (trainer.validate if split == "val" else trainer.test)(model, verbose=False, **options)
            if model.evaluation.latest is not None:  # the trainer may be told to evaluate no batches
                evaluated[split] = model.evaluation.latest
        trainer.loggers = loggers
        return evaluated

    def _log_scores(self, loggers: Sequence[Logger], step: int) -> None:
        split = "val/" if self.command == "validate" else "test/"
        scores = {name: value for name, value in self._place.scores().items() if name.startswith(split)}
        for logger in loggers:
            logger.log_metrics(scores, step)
            logger.finalize("success")


def _best_checkpoint(trainer: Trainer) -> Path | None:
    """The best checkpoint or, if no validation was reached, the last. Every rank gets the first one's path."""
    ours = (
        c for c in trainer.checkpoint_callbacks if isinstance(c, callbacks.BestCheckpoint | callbacks.LastCheckpoint)
    )
    return next((Path(saved.best_model_path) for saved in ours if saved.best_model_path), None)


def _warn_if_unfinished(model: Rationalizer) -> None:
    if model.method.preliminary_epochs >= model.current_epoch > 0 and model.trainer.is_global_zero:
        log.warning("Training stopped in a preliminary stage of %s, before its last.", type(model.method).__name__)

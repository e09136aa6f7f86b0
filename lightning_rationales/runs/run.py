"""One run, from the command line or from `fit`: check it, train, evaluate, and fill its folder."""

import logging
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint, WeightAveraging
from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.profilers import PassThroughProfiler

from lightning_rationales.config.files import Config
from lightning_rationales.config.recorded import config_of
from lightning_rationales.config.stacking import TRAINER_DEFAULTS
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.data.modules.table import TableDataModule
from lightning_rationales.data.results import write_results
from lightning_rationales.data.split_record import remember
from lightning_rationales.data.tables.table import Layout
from lightning_rationales.errors import require
from lightning_rationales.files import write_json
from lightning_rationales.inference import TrainedModel
from lightning_rationales.metrics.scoring import lower_is_better, monitorable_scores
from lightning_rationales.network.requirements import check_size, other_encoders
from lightning_rationales.records import Prediction, Task
from lightning_rationales.reports.markup import without_controls
from lightning_rationales.runs import logs, resuming, tracking, trainers
from lightning_rationales.runs.environment import describe_environment, origins_of, peak_memory_gb
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.init_from import Earlier
from lightning_rationales.runs.review import review_of, titled
from lightning_rationales.runs.tracking import WandbSettings
from lightning_rationales.storage.description import describe, reading_as
from lightning_rationales.storage.export import WEIGHTS, check_export, predicting_copy, write_export
from lightning_rationales.training.evaluation import Evaluated
from lightning_rationales.training.rationalizer import Rationalizer

log = logging.getLogger(__name__)

_GIVE_TASK = "Give it this data's `task`."


def fit(
    model: Rationalizer,
    data: RationaleDataModule,
    run_dir: str | Path | None = None,
    *,
    monitor: str | None = None,
    patience: int = 3,
    wandb: WandbSettings | Mapping[str, Any] | None = None,
    ckpt_path: str | Path | None = None,
    init_from: str | Path | TrainedModel | None = None,
    only_new_rows: bool = False,
    **trainer_settings: Any,
) -> TrainedModel:
    """Train, evaluate the best epoch, and return that model, as `load` would give it.

    Args:
        model: Made for `data.task`, with the same encoder as `data`.
        data: The examples.
        run_dir: Where to write the run's folder. None leaves nothing on disk.
        monitor: The validation score that picks the best epoch. None means the task's.
        patience: Stop after so many validations without a better score.
        wandb: Settings for Weights & Biases, such as `{"project": "rationales"}`.
        ckpt_path: A checkpoint to resume from, or `last` for that in `run_dir`.
        init_from: An earlier model, or its run's or its own folder, to go on from: its weights, its classes
            and its split, with a fresh optimiser. Use the model that is returned: `model` may be left as it was.
        only_new_rows: The earlier model has seen none of this data, and is to be trained on it alone.
        trainer_settings: Arguments of Lightning's `Trainer`, such as `max_epochs`.
    """
    ours, theirs = (Path(str(name)).expanduser().resolve() for name in (model.settings.encoder, data.encoder))
    require(ours == theirs, other_encoders(model, data.encoder))
    require(model.task.labels == data.task.labels, f"The model was made for other labels. {_GIVE_TASK}")
    for name, ours in asdict(model.task.reading).items():
        theirs = getattr(data.reading, name)
        require(ours == theirs, f"The model was made for the {name} {ours}, and the data has {theirs}. {_GIVE_TASK}")
    check_size(model.sampler, model.settings, data.most_units, sampling=True)
    run_dir = as_path(run_dir)
    checkpoint, _ = resuming.find_checkpoint("fit", as_path(ckpt_path), None, run_dir)
    wandb = wandb if isinstance(wandb, WandbSettings) else WandbSettings(**wandb or {})
    options = RunOptions(monitor, patience, wandb, checkpoint, init_from, only_new_rows)
    if model.sampler.needs_explainer and options.starts_afresh:
        data.require_choice_of_units()
    trainer_settings = TRAINER_DEFAULTS | trainer_settings
    others: dict[str, Any] = {"monitor": monitor, "patience": patience, "wandb": asdict(wandb)}
    if isinstance(init_from, str | Path):
        others["init_from"] = str(Path(init_from).resolve()) if Path(init_from).exists() else init_from
        others |= {"only_new_rows": True} if only_new_rows else {}
    config = config_of(model, data, others, trainer_settings, is_kept=run_dir is not None)
    run = Run("fit", data, RunFolder(run_dir) if run_dir else None, config, options, trainer_settings)
    return run.execute(model, run.build_trainer(model))


def as_path(given: str | Path | None) -> Path | None:
    return Path(given).expanduser() if given else None


@dataclass
class RunOptions:
    """A run's own settings, apart from those of its model, data and trainer. `fit` describes them."""

    monitor: str | None
    patience: int
    wandb: WandbSettings
    ckpt_path: Path | None
    init_from: str | Path | TrainedModel | None
    only_new_rows: bool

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
    """`fit`, `validate`, `test` or `predict`. Make it, `build_trainer`, and `execute` it."""

    command: str
    data: RationaleDataModule
    folder: RunFolder | None  # None keeps nothing
    config: Config
    options: RunOptions
    trainer_settings: dict[str, Any]

    @trainers.quiet_lightning()
    def __post_init__(self) -> None:
        """Refuse what can be refused without a model. Nothing is written."""
        data, options = self.data, self.options
        self.is_trial = bool(self.trainer_settings.get("fast_dev_run"))
        if self.is_trial:
            self.folder = None
        self._trains = self.command == "fit"
        self._split = "val" if self.command == "validate" else "test"  # the one that is reported
        self.origins = origins_of(self.config)  # now, while the files are as they were imported
        self._earlier = None
        if self._trains and options.init_from is not None:
            self._earlier = Earlier.of(options.init_from, data)
            self._earlier.prepare(data, options.only_new_rows, resumes=options.ckpt_path is not None)
        if corrections := getattr(data, "corrections", None):  # with those that `prepare` added
            self.config["data"]["init_args"] |= {"source": str(data.source), "corrections": corrections}
        self._start = resuming.find_start(self.folder if self._trains else None, options.ckpt_path, self.config, data)
        for split in ("train", "val") if self._trains else (self._split,):
            data.split(split)
        self.monitor = monitor_for(data.task, options.monitor)
        self._epochs = logs.EpochLog(self.monitor)
        self._checkpoints: list[ModelCheckpoint] = []  # the best, and the last
        trainer = trainers.build_trainer(self.trainer_settings)
        if self.folder is not None and trainer.is_global_zero and not self._start.resumes_in_place:
            self.folder.require_free(self.config)

    @cached_property
    def _place(self) -> RunFolder:
        if self.folder is not None:
            return self.folder
        self._scratch = tempfile.TemporaryDirectory()
        return RunFolder(Path(self._scratch.name) / "run")

    @trainers.quiet_lightning()
    def build_trainer(self, model: Rationalizer, make: Callable[..., Trainer] = Trainer) -> Trainer:
        folder, start, settings = self._place, self._start, dict(self.trainer_settings)
        ours: list[Callback] = [trainers.KeepPredictions(), logs.Pace()]
        if self._trains:
            check_export(model)
            mode = "min" if lower_is_better(self.monitor) else "max"
            stop = trainers.StopEarly(self.monitor, self.options.patience, mode)
            self._checkpoints = [trainers.BestCheckpoint(folder, self.monitor, mode), trainers.LastCheckpoint(folder)]
            ours += [trainers.ValidateLastStep(), trainers.Calibrate(), self._epochs, stop, *self._checkpoints]
            if start.checkpoint is not None:
                ours.append(resuming.WatchRates(start))
            if (settings.get("max_epochs") or 0) > 0:
                settings["max_epochs"] += model.method.preliminary_epochs
            limit = settings.get("max_epochs")
            require(
                limit is None or not 0 <= limit < start.epochs,
                f"{start.checkpoint} has already trained for {start.epochs - model.method.preliminary_epochs} epochs. "
                "To go on from it, raise --trainer.max_epochs.",
            )
        curves = logs.CurveLogger(folder.curves, start.step if start.resumes_in_place else 0)
        ours += [resuming.KeepPlace(curves), resuming.SaveInTime(folder)]
        trainer = trainers.build_trainer(settings, ours, [curves], folder.path, make)
        trainers.put_beside_ours(trainer.checkpoint_callbacks, folder)
        return trainer

    @trainers.quiet_lightning()
    def execute(self, model: Rationalizer, trainer: Trainer) -> TrainedModel:
        """The model with the weights that were evaluated. Only the first process writes anything."""
        data = self.data
        with ExitStack() as stack:
            if self.folder is None:
                stack.enter_context(self._scratch)
            if trainer.is_global_zero:
                self._open(stack, model, trainer)
            their_loggers = [logger for logger in trainer.loggers if not isinstance(logger, logs.CurveLogger)]
            self._wandb = self._track(stack, trainer)
            for logger in their_loggers:
                logger.log_hyperparams(self.config)
            model = self._with_earlier_weights(model)
            checkpoint = self._train(model, trainer) if self._trains else self._start.checkpoint
            facts = {  # now, before loading the best checkpoint turns the clock back
                "command": self.command,
                "checkpoint": checkpoint and str(checkpoint),
                "monitor": self.monitor if self._trains and self._place.best.is_file() else None,
                "epochs": trainer.current_epoch if self._trains else None,
                "training_seconds": self._epochs.seconds,
            }
            last_step, started = trainer.global_step, time.monotonic()
            evaluated = self._evaluate(trainer, model, checkpoint)
            facts["evaluation_seconds"] = time.monotonic() - started
            if self.is_trial:
                log.info("The trial ran through. Under fast_dev_run nothing is kept.")
            if self.is_trial or not trainer.is_global_zero:
                return TrainedModel(predicting_copy(model), data.vocabulary, describe(model), data.split_record())
            trained = self._finish(model, evaluated, facts)
            scores = {name: value for name, value in trained.scores.items() if name.startswith(f"{self._split}/")}
            for logger in their_loggers:
                logger.log_metrics(scores, last_step)
                logger.finalize("success")
            return trained

    def _open(self, stack: ExitStack, model: Rationalizer, trainer: Trainer) -> None:
        """Claim the folder and begin its records."""
        folder, start = self._place, self._start
        for level, line in self.data.summary.in_brief():
            log.log(level, "%s", line)
        environment = describe_environment(self.data, model) | {"origins": self.origins}
        stack.enter_context(folder.claim(self.config, environment, start.resumes_in_place))
        if self.folder is not None:
            log.info("%s %s", "Resuming the run in" if start.resumes_in_place else "Run folder:", folder.path)
        logs.say_device(trainer, model, self._trains)
        if self._trains:
            write_json(folder.split, self.data.split_record())
        elif start.checkpoint is None:
            log.info("With no --ckpt_path, the rule's rationales are scored, and there are no answers.")
        elif (run := RunFolder.of_checkpoint(start.checkpoint)).had_other_data(self.data):
            sizes = {name: summary.counts["examples"] for name, summary in self.data.summary.splits.items()}
            message = f"Only the {self._split} split is scored: {sizes[self._split]:,} of {sum(sizes.values()):,} rows."
            if isinstance(self.data, TableDataModule):
                message += f" To score every unseen row, use: lr-cli evaluate {run.path} {self.data.source}"
            log.warning("This is not the data that the run was trained on. %s", message)

    def _track(self, stack: ExitStack, trainer: Trainer) -> Any:
        """The W&B run, if any. One that is active is logged to, unless the user's own logger does that."""
        settings, run = self.options.wandb, None
        has_logger = any(isinstance(logger, WandbLogger) for logger in trainer.loggers)
        if self.is_trial or not (settings.project or (tracking.active_run() and not has_logger)):
            return None
        if trainer.is_global_zero:
            run = stack.enter_context(tracking.wandb_run(settings, self._place.path, self.command, self.config))
            if settings.allow_text_of(self.data):
                log.info("W&B will get some of the documents. --wandb.documents false keeps them here.")
        trainer.loggers.append(WandbLogger(experiment=run))  # on every rank, since Lightning expects the same loggers
        return run

    def _with_earlier_weights(self, model: Rationalizer) -> Rationalizer:
        """Heads that were trained before go on with the encoder's features that they learned from."""
        if description := self._start.description or (self._earlier and self._earlier.description):
            given, model = model, reading_as(model, description)
            model.optimization = given.optimization
        # Also under a checkpoint, which then replaces the weights.
        return model if self._earlier is None else self._earlier.start(model, self.data)

    def _train(self, model: Rationalizer, trainer: Trainer) -> Path | None:
        """Returns the best checkpoint or, if no validation was reached, the last. Every rank gets the same path."""
        with trainers.tensor_cores(trainer), trainers.refusing_rejected_settings():
            trainer.fit(model, self.data, ckpt_path=self._start.checkpoint, weights_only=True)
        trainer.profiler = PassThroughProfiler()  # type: ignore[attr-defined]  # its report is on training alone
        if model.method.preliminary_epochs >= trainer.current_epoch > 0 and trainer.is_global_zero:
            log.warning("Training stopped in a preliminary stage of %s, before its last.", type(model.method).__name__)
        saved = (Path(one.best_model_path) for one in self._checkpoints if one.best_model_path)
        return next(saved, self._start.checkpoint)

    def _evaluate(self, trainer: Any, model: Rationalizer, checkpoint: Path | None) -> dict[str, Evaluated]:
        options: dict[str, Any] = {"datamodule": self.data, "ckpt_path": checkpoint, "weights_only": True}
        splits = ("val", "test") if self._trains else (self._split,)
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

    def _finish(self, model: Rationalizer, evaluated: dict[str, Evaluated], facts: dict[str, Any]) -> TrainedModel:
        """Write the results files, the model, the findings, the report and, last of all, the scores."""
        folder, data, is_trained = self._place, self.data, self._trains or bool(facts["checkpoint"])
        for split, one in evaluated.items():
            if not is_trained:  # a rule that is scored with no checkpoint has its rationales, and no answers
                one.answered = [(example, Prediction(given.id, given.rationales)) for example, given in one.answered]
            write_results(folder.results(split), (prediction for _, prediction in one.answered))
        network, started = predicting_copy(model), time.monotonic()
        review = review_of(data, network, evaluated, is_trained)
        facts["checks_seconds"] = time.monotonic() - started
        description = describe(model) | review.for_export() | {"table": vars(Layout.of(vars(data)))}
        split_record = data.split_record()
        if self._trains and facts["checkpoint"]:
            write_export(network, data.vocabulary.tokenizer, description, folder.model)
            if data.encoded_folder is None:  # or else the run is to leave nothing in the cache
                remember(split_record, folder.model / WEIGHTS)
        review.write(folder, self.config, data, facts)
        if self._wandb is not None:
            if with_text := self.options.wandb.allow_text_of(data):
                tracking.log_documents(self._wandb, review)
            tracking.log_review(self._wandb, review, with_text)
        write_json(folder.facts, facts | {"peak_memory_gb": peak_memory_gb()})
        write_json(folder.metrics, review.scores)
        for title, message in titled(review.findings or []):  # the command line prints them itself, after the scores
            log.warning("%s: %s", title, without_controls(message), extra={"only_in_python": True})
        return TrainedModel(network, data.vocabulary, description, split_record)

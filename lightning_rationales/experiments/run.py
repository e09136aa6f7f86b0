"""One run: train or evaluate, and fill its folder."""

import logging
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import WandbLogger

from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.experiments import callbacks, tracking
from lightning_rationales.experiments.curves import CurveLogger, read_curves
from lightning_rationales.experiments.environment import describe_environment, peak_memory_gb
from lightning_rationales.experiments.folder import RunFolder
from lightning_rationales.experiments.results import read_answered
from lightning_rationales.experiments.setup import Setup
from lightning_rationales.files import write_json
from lightning_rationales.metrics.counts import total
from lightning_rationales.metrics.scoring import count, lower_is_better, run_scores
from lightning_rationales.models.checkpoints import read_checkpoint
from lightning_rationales.models.export import export
from lightning_rationales.models.rationalizer import Rationalizer
from lightning_rationales.reports.data import data_in_brief
from lightning_rationales.reports.pages import write_run_report
from lightning_rationales.reports.passages import Case

log = logging.getLogger(__name__)


@dataclass
class Outcome:
    folder: RunFolder
    scores: dict[str, float] = field(default_factory=dict)
    cases: list[Case] = field(default_factory=list)  # of the last split evaluated


def splits_for(command: str, data: RationaleDataModule) -> list[str]:
    """The splits that a command evaluates, once it is known that the data has all it needs."""
    for split in {"fit": ("train", "val"), "validate": ("val",)}.get(command, ("test",)):
        data.split(split)
    if command == "fit":
        return [split for split in ("val", "test") if split in data.summary.splits]
    return ["val" if command == "validate" else "test"]


def execute(command: str, setup: Setup) -> Outcome | None:
    """Run `fit`, `validate`, `test` or `predict`. Only the first process returns the outcome."""
    folder, resuming = _choose_folder(command, setup)
    step = 0 if setup.ckpt_path is None else read_checkpoint(setup.ckpt_path)["global_step"]
    data = setup.data()
    splits, monitor = splits_for(command, data), setup.monitor(data.task)
    arguments = setup.model_arguments(data.task, command)
    epochs = callbacks.EpochLog(monitor)
    trainer = _trainer(command, setup, folder, monitor, epochs, step if resuming else 0)
    if trainer.is_global_zero:
        if not resuming:
            folder.require_free()
        for level, line in data_in_brief(data.summary):
            log.log(level, "%s", line)
    model = Rationalizer(**arguments)

    with ExitStack() as stack:
        tracker = None
        if trainer.is_global_zero:
            stack.enter_context(folder.claim(setup.config, resuming))
            log.info("%s %s", "Resuming the run in" if resuming else "Run folder:", folder.path)
            write_json(folder.path / "environment.json", describe_environment(data, model))
            if command != "fit" and setup.ckpt_path is None:
                log.warning("No --ckpt_path: the model is untrained, so only a rule's rationale scores mean anything.")
            if setup.config["wandb"]["project"]:
                tracker = stack.enter_context(
                    tracking.wandb_run(setup.config["wandb"], folder.path, command, setup.config)
                )
        if setup.config["wandb"]["project"]:  # on every rank, since Lightning expects the same loggers
            trainer.loggers.append(WandbLogger(experiment=tracker))

        checkpoint = setup.ckpt_path
        if command == "fit":
            trainer.fit(model, data, ckpt_path=checkpoint, weights_only=True)
            checkpoint = _best_checkpoint(trainer) or checkpoint
        trainer.loggers = []  # the best checkpoint's scores are no part of the curves
        facts = {  # now, before loading the best checkpoint turns the clock back
            "command": command,
            "checkpoint": checkpoint and str(checkpoint),
            "monitor": monitor if command == "fit" and folder.best.is_file() else None,
            "epochs": trainer.current_epoch if command == "fit" else None,
            "training_seconds": epochs.seconds,
        }
        started = time.monotonic()
        _evaluate(trainer, model, data, command, splits, checkpoint)
        if not trainer.is_global_zero:
            return None

        facts["evaluation_seconds"] = time.monotonic() - started
        if command == "fit" and checkpoint is not None:
            export(Rationalizer.load_from_checkpoint(checkpoint), data.vocabulary.tokenizer, folder.path / "model")
        return _finish(setup, folder, data, splits, model, facts, tracker)


def _choose_folder(command: str, setup: Setup) -> tuple[RunFolder, bool]:
    """The run's folder, and whether it is that of an earlier run which this one continues."""
    if command == "fit" and setup.ckpt_path is not None:
        earlier = RunFolder(setup.ckpt_path.resolve().parent.parent)
        is_meant = setup.run_dir is None or setup.run_dir.resolve() == earlier.path
        if is_meant and setup.ckpt_path.name == earlier.last.name and earlier.was_made_by(setup.config):
            return earlier, True
    return (RunFolder.new(setup.name) if setup.run_dir is None else RunFolder(setup.run_dir)), False


def _trainer(command: str, setup: Setup, folder: RunFolder, monitor: str, epochs: Callback, step: int) -> Trainer:
    ours: list[Callback] = [callbacks.ResultsWriter(folder)]
    if command == "fit":
        mode = "min" if lower_is_better(monitor) else "max"
        stop = callbacks.StopEarly(monitor, patience=setup.config["patience"], mode=mode)
        ours += [callbacks.ValidateAtMaxSteps(), epochs, stop]
        ours += [callbacks.BestCheckpoint(folder, monitor, mode), callbacks.LastCheckpoint(folder)]
    return setup.build_trainer(ours, [CurveLogger(folder.curves, step)], folder.path)


def _best_checkpoint(trainer: Trainer) -> Path | None:
    """The best checkpoint or, if no validation was reached, the last. Every rank gets the first one's path."""
    ours = (
        c for c in trainer.checkpoint_callbacks if isinstance(c, callbacks.BestCheckpoint | callbacks.LastCheckpoint)
    )
    return next((Path(saved.best_model_path) for saved in ours if saved.best_model_path), None)


def _evaluate(
    trainer: Trainer,
    model: Rationalizer,
    data: RationaleDataModule,
    command: str,
    splits: list[str],
    checkpoint: Path | None,
) -> None:
    options: dict[str, Any] = {"datamodule": data, "ckpt_path": checkpoint, "weights_only": True}
    if command == "predict":
        trainer.predict(model, return_predictions=False, **options)
        return
    for split in splits:
        (trainer.validate if split == "val" else trainer.test)(model, verbose=False, **options)


def _finish(
    setup: Setup,
    folder: RunFolder,
    data: RationaleDataModule,
    splits: list[str],
    model: Rationalizer,
    facts: dict[str, Any],
    tracker: Any,
) -> Outcome:
    """Score the results files, as `lr-cli score` would, and write everything that follows from them."""
    outcome, shown = Outcome(folder), ""
    for split in splits:
        if not folder.results(split).is_file():  # the trainer was told to evaluate no batches
            continue
        answered = read_answered(folder.results(split), data.examples(split))
        totals = total(count(example.annotation(), prediction) for example, prediction in answered)
        outcome.scores |= {f"{split}/{k}": v for k, v in run_scores(totals, model.task.constant).items()}
        outcome.cases, shown = [Case.of(example, prediction) for example, prediction in answered], split
    notes = [line for _, line in data_in_brief(data.summary)]
    write_run_report(
        folder.path / "report.html",
        setup.name,
        setup.config,
        model.task,
        notes + ([f"The checkpoint was chosen on {facts['monitor']}."] if facts["monitor"] else []),
        outcome.scores,
        read_curves(folder.curves),
        shown,
        outcome.cases,
    )
    if tracker is not None:
        tracking.log_rationales(tracker, shown, outcome.cases)
        tracker.summary.update(outcome.scores)
    write_json(folder.facts, facts | {"peak_memory_gb": peak_memory_gb()})
    write_json(folder.metrics, outcome.scores)
    return outcome

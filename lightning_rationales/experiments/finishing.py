"""The end of a run: everything that follows from its predictions."""

from dataclasses import dataclass
from typing import Any

from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.data.results import write_results
from lightning_rationales.experiments import tracking
from lightning_rationales.experiments.configs import Config
from lightning_rationales.experiments.curves import read_curves
from lightning_rationales.experiments.environment import peak_memory_gb
from lightning_rationales.experiments.folder import RunFolder
from lightning_rationales.files import write_json
from lightning_rationales.inference import TrainedModel
from lightning_rationales.models.evaluation import Evaluated
from lightning_rationales.models.export import predicting_copy, write_export
from lightning_rationales.models.rationalizer import Rationalizer
from lightning_rationales.reports.data import data_in_brief
from lightning_rationales.reports.pages import write_run_report
from lightning_rationales.reports.passages import Case


@dataclass
class Finished:
    """A run that has trained and evaluated."""

    folder: RunFolder
    config: Config
    data: RationaleDataModule
    model: Rationalizer  # with the weights that were evaluated
    evaluated: dict[str, Evaluated]  # by split
    facts: dict[str, Any]  # for run.json


def trained_model(model: Rationalizer, data: RationaleDataModule) -> TrainedModel:
    return TrainedModel(predicting_copy(model), data.vocabulary, model.description())


def finish(run: Finished, tracker: Any) -> TrainedModel:
    """Write the results files, the model, the report and, last of all, the scores."""
    folder = run.folder
    scores: dict[str, float] = {}
    for split, evaluated in run.evaluated.items():
        write_results(folder.results(split), (prediction for _, prediction in evaluated.answered))
        scores |= {f"{split}/{name}": value for name, value in evaluated.scores.items()}
    trained = trained_model(run.model, run.data)
    if run.facts["command"] == "fit" and run.facts["checkpoint"]:
        write_export(trained._model, run.data.vocabulary.tokenizer, trained._description, folder.model)

    shown = next(reversed(run.evaluated), "")
    cases = [Case.of(*pair) for pair in run.evaluated[shown].answered] if shown else []
    notes = [line for _, line in data_in_brief(run.data.summary)]
    if run.facts["monitor"]:
        notes.append(f"The checkpoint was chosen on {run.facts['monitor']}.")
    title = folder.path.resolve().name
    curves = read_curves(folder.curves)
    write_run_report(
        folder.path / "report.html", title, run.config, run.model.task, notes, scores, curves, shown, cases
    )
    if tracker is not None:
        tracking.log_rationales(tracker, shown, cases)
        tracker.summary.update(scores)
    write_json(folder.facts, run.facts | {"peak_memory_gb": peak_memory_gb()})
    write_json(folder.metrics, scores)
    return trained

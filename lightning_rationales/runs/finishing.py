"""The end of a run: everything that follows from its predictions."""

import logging
import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lightning_rationales.audit.checks import quick_checks
from lightning_rationales.audit.evidence import Answered, Sample
from lightning_rationales.config.files import Config
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.data.results import write_results
from lightning_rationales.data.split_record import remember
from lightning_rationales.data.tables.table import Layout
from lightning_rationales.files import write_json
from lightning_rationales.inference import TrainedModel
from lightning_rationales.network.network import Network
from lightning_rationales.records import Prediction
from lightning_rationales.reports.markup import without_controls
from lightning_rationales.runs import tracking
from lightning_rationales.runs.environment import peak_memory_gb
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.review import Review, gather_evidence, titled
from lightning_rationales.storage.description import describe
from lightning_rationales.storage.export import WEIGHTS, predicting_copy, write_export
from lightning_rationales.training.evaluation import Evaluated
from lightning_rationales.training.rationalizer import Rationalizer

log = logging.getLogger(__name__)


@dataclass
class Finished:
    """A run that has trained and evaluated."""

    folder: RunFolder
    config: Config
    data: RationaleDataModule
    model: Rationalizer  # with the weights that were evaluated
    evaluated: dict[str, Evaluated]  # by split
    facts: dict[str, Any]  # for run.json

    @property
    def is_trained(self) -> bool:
        return self.facts["command"] == "fit" or bool(self.facts["checkpoint"])

    @cached_property
    def answered(self) -> dict[str, Answered]:
        """By split. A rule that is scored with no checkpoint has its rationales, and no answers."""
        return {
            split: [
                (example, given if self.is_trained else Prediction(given.id, given.rationales))
                for example, given in evaluated.answered
            ]
            for split, evaluated in self.evaluated.items()
        }


def trained_model(model: Rationalizer, data: RationaleDataModule) -> TrainedModel:
    return TrainedModel(predicting_copy(model), data.vocabulary, describe(model), data.split_record())


def finish(run: Finished, tracker: tracking.Tracker | None) -> TrainedModel:
    """Write the results files, the model, the findings, the report and, last of all, the scores."""
    folder = run.folder
    for split, answered in run.answered.items():
        write_results(folder.results(split), (prediction for _, prediction in answered))
    model = predicting_copy(run.model)
    started = time.monotonic()
    review = _review(run, model)
    facts = run.facts | {"checks_seconds": time.monotonic() - started}
    description = describe(run.model) | review.for_export() | {"table": vars(Layout.of(vars(run.data)))}
    if facts["command"] == "fit" and facts["checkpoint"]:
        write_export(model, run.data.vocabulary.tokenizer, description, folder.model)
        if run.data.encoded_folder is None:  # or else the run is to leave nothing in the cache
            remember(run.data.split_record(), folder.model / WEIGHTS)
    review.write(folder, run.config, run.data, facts)
    if tracker is not None:
        tracker.log_documents(review)
        tracker.log_review(review)
    write_json(folder.facts, facts | {"peak_memory_gb": peak_memory_gb()})
    write_json(folder.metrics, review.scores)
    for title, message in titled(review.findings or []):  # the command line prints them itself, after the scores
        log.warning("%s: %s", title, without_controls(message), extra={"only_in_python": True})
    return TrainedModel(model, run.data.vocabulary, description, run.data.split_record())


def _review(run: Finished, model: Network) -> Review:
    evidence = gather_evidence(run.data, run.answered, model.sampler, model)
    if not run.is_trained:
        evidence = replace(evidence, task=replace(evidence.task, constant=None), train=Sample([], 0))  # no baselines
        return Review(evidence, evidence.scores, None)
    evidence.totals = {split: evaluated.totals for split, evaluated in run.evaluated.items()}  # counted already
    return Review(evidence, evidence.scores, quick_checks(evidence))

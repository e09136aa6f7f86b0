"""Evaluating a split: each batch's predictions, and then the scores of them all."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

from lightning_rationales.metrics.counts import Counts, total
from lightning_rationales.metrics.scoring import count, run_scores
from lightning_rationales.network.health import CollapseWatch
from lightning_rationales.network.predictions import to_predictions
from lightning_rationales.players.targets import Answer
from lightning_rationales.ranks import gather_objects
from lightning_rationales.records import Batch, Example, Prediction
from lightning_rationales.training import probes

if TYPE_CHECKING:
    from lightning_rationales.training.rationalizer import Rationalizer

log = logging.getLogger(__name__)


@dataclass
class Evaluated:
    """A split's answers from all processes, once each and in the data's order, with their scores."""

    answered: list[tuple[Example, Prediction]]
    totals: Counts
    scores: dict[str, float]


class Evaluation:
    """Collects a model's predictions until the end of a split. `latest` then holds the result."""

    def __init__(self, watch: CollapseWatch) -> None:
        self.latest: Evaluated | None = None
        self._watch = watch
        self._answered: list[tuple[int, Example, Prediction]] = []

    def step(self, model: "Rationalizer", batch: Batch, aopc_thresholds: Sequence[float] = ()) -> list[Prediction]:
        """Predict, and outside training also probe."""
        if batch.is_filler:
            return []
        scores, selection, output = model(batch)
        model.finite.require({"the predictor's output": output}, model)
        predictions = to_predictions(batch, selection, model.target.answers(output), model.task.reading.unit)

        def answer_under(mask: Tensor) -> list[Answer]:
            return model.target.answers(model.predict_from(batch, mask, selection.probs))

        if model.trainer.state.fn == "fit":
            self._watch.see_validation(scores, output)
        elif not model.task.multilabel:  # the probes ask about one rationale
            if model.settings.faithfulness and not model.task.is_regression:
                probes.add_faithfulness(predictions, selection, scores.valid, answer_under, aopc_thresholds)
            if model.sampler.needs_explainer and model.sampler.reads_gold == "never":
                probes.add_sampled_shares(predictions, model.sampler, scores)
        return self.keep(batch, predictions)

    def keep(self, batch: Batch, predictions: list[Prediction]) -> list[Prediction]:
        self._answered += zip(batch.indices, batch.examples, predictions, strict=True)
        return predictions

    def forget(self) -> None:
        self._answered = []
        self.latest = None

    def finish(self, model: "Rationalizer") -> Evaluated:
        """Score what was kept. Every process must call it."""
        of_all_ranks = [entry for share in gather_objects(self._answered) for entry in share]
        self._answered = []
        in_order = sorted(of_all_ranks, key=lambda entry: entry[0])
        answered = [(example, prediction) for _, example, prediction in in_order]
        totals = total(count(example.annotation(), prediction) for example, prediction in answered)
        self.latest = Evaluated(answered, totals, run_scores(totals, model.task.constant))
        return self.latest

    def finish_and_log(self, model: "Rationalizer", split: str) -> None:
        evaluated = self.finish(model)
        for name, value in evaluated.scores.items():
            key = f"{split}/{name}"
            model.log(key, value, prog_bar=key == model.task.monitor, reduce_fx="max", sync_dist=True)
        if model.trainer.state.fn != "fit":
            return
        faults = self._watch.report(evaluated.totals, model.sampler.needs_explainer)
        if model.trainer.is_global_zero and not (model.trainer.sanity_checking or model.in_preliminary_stage):
            for fault in faults:
                log.warning("Epoch %d: %s", model.current_epoch, fault)

"""Evaluating a split: each batch's predictions and probes, then the scores of them all, and any sign of collapse."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from lightning_rationales.base_part import Logbook, beside
from lightning_rationales.masks import budget_for, top_units
from lightning_rationales.metrics import Counts, collapse
from lightning_rationales.metrics.rationale_scores import RationaleScores
from lightning_rationales.metrics.selections import Choice
from lightning_rationales.network.network import Network
from lightning_rationales.players.targets import Answer, Target
from lightning_rationales.ranks import gather_items
from lightning_rationales.records import Batch, Erasure, Example, Prediction, Selection, Task, UnitScores
from lightning_rationales.samplers import MaskSampler

SPARSITY_DRAWS = 20
_LEAST_SPREAD = 1e-3  # of a document's logits
_ROWS = "validation rows"


@dataclass
class Evaluated:
    """A split's answers from all processes, once each and in the data's order, with their scores."""

    answered: list[tuple[Example, Prediction]]
    totals: Counts
    scores: dict[str, float]  # with what the parts logged


class Evaluation:
    """Collects a model's predictions until the end of a split. `latest` then holds the result."""

    def __init__(self, metric: RationaleScores) -> None:
        self._metric = metric
        self.collapse = CollapseWatch()
        self.forget()

    def forget(self) -> None:
        self.latest: Evaluated | None = None
        self._kept: list[tuple[int, Example, Prediction]] = []
        self._logbook = Logbook()
        self._metric.reset()
        self._metric.update([], [])  # a process may get nothing but filler, which is no mistake to warn of

    def step(self, model: Network, batch: Batch, split: str, is_final: bool) -> list[Prediction]:
        """Predict. An evaluation that is final, and so outside training, also probes."""
        if batch.is_filler:
            self._metric.constant = model.task.constant  # every process must log the same scores
            return []
        with self._logbook.opened(weight=len(batch)):
            scores, selection, output = model(batch)
        model.finite.require({"the predictor's output": output})
        predictions = model.predictions(batch, selection, output)

        def answer_under(mask: Tensor) -> list[Answer]:
            return model.target.answers(model.predict_from(batch, mask, selection.probs))

        if not is_final:
            self.collapse.see_validation(scores)
        elif not model.task.multilabel:  # the probes ask about one rationale
            if model.settings.faithfulness and not model.task.is_regression:
                thresholds = model.settings.aopc_thresholds if split == "test" else ()
                add_faithfulness(predictions, selection, scores.valid, answer_under, thresholds)
            if model.sampler.needs_explainer and model.sampler.reads_gold == "never":
                add_sampled_shares(predictions, model.sampler, scores)
        self.keep(model.task, batch, predictions, _task_losses(model.target, output, batch) if split == "val" else None)
        return predictions

    def keep(self, task: Task, batch: Batch, predictions: list[Prediction], losses: list[float] | None = None) -> None:
        self._metric.constant = task.constant  # which a checkpoint may have changed
        self._metric.update(batch.examples, predictions, losses=losses, places=batch.indices)
        self._kept += zip(batch.indices, (example.whole for example in batch.examples), predictions, strict=True)

    def finish(self) -> Evaluated:
        """Score what was kept. Every process must call it."""
        in_order = sorted(gather_items(self._kept), key=lambda entry: entry[0])
        answered = [(example, prediction) for _, example, prediction in in_order]
        scores = {name: value.item() for name, value in self._metric.compute().items()}
        evaluated = Evaluated(answered, self._metric.totals(), beside(scores, self._logbook.means_over_ranks()))
        self.forget()
        self.latest = evaluated
        return evaluated


def _task_losses(target: Target, output: Tensor, batch: Batch) -> list[float]:
    losses = target.loss(output.float(), target.of_each_rationale(batch.targets))
    return losses.view(len(batch), -1).mean(1).tolist()


def add_faithfulness(
    predictions: Sequence[Prediction],
    selection: Selection,
    valid: Tensor,
    answer: Callable[[Tensor], list[Answer]],
    aopc_thresholds: Sequence[float],
) -> None:
    """Record the predictor's probabilities on the rest of the window, and on the top-ranked units."""

    def probabilities(mask: Tensor) -> list[dict[str, float] | None]:
        return [scores for _, scores in answer(mask)]

    for prediction, without in zip(predictions, probabilities(valid * (1 - selection.mask)), strict=True):
        prediction.erasure = Erasure(without, prediction.scores)  # it was made from the rationale alone
    previous = None
    for threshold in sorted(aopc_thresholds):
        top = top_units(selection.probs, valid, budget_for(threshold, valid.sum(-1)))
        if previous is None or not torch.equal(top, previous):  # small shares often mean the same sentence
            erasures = list(map(Erasure, probabilities(valid * (1 - top)), probabilities(top)))
        previous = top
        for prediction, erasure in zip(predictions, erasures, strict=True):
            prediction.erasure_at[threshold] = erasure


def add_sampled_shares(predictions: Sequence[Prediction], sampler: MaskSampler, scores: UnitScores) -> None:
    """Record the share of units that training-time masks keep, when rounded to 0 or 1.

    Each example seeds its own draws, so the result depends on no batch and no process.
    """
    device = scores.logits.device
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        for row, prediction in enumerate(predictions):
            copies = scores.row(row).repeat(SPARSITY_DRAWS)
            if device.type == "cpu":
                torch.default_generator.manual_seed(int(copies.seeds[0]))
            else:
                torch.manual_seed(int(copies.seeds[0]))
            prediction.sampled_shares = copies.mean(sampler.sample(copies).mask > 0.5).tolist()


class CollapseWatch:
    """Gathers the evidence, since the last validation, that the explainer or the predictor has stopped reading."""

    def __init__(self) -> None:
        self._shares: list[Tensor] = []  # left on the device until the report
        self._spreads: list[float] = []

    def see_training(self, kept: Tensor, target: Tensor) -> None:
        self._shares.append(torch.stack([kept, target]))

    def see_validation(self, scores: UnitScores) -> None:
        spread = scores.mean((scores.logits - scores.mean(scores.logits)[:, None]).abs())
        self._spreads += spread[scores.valid.sum(-1) > 1].tolist()

    def faults(self, task: Task, answered: Sequence[tuple[Example, Prediction]], has_explainer: bool) -> list[str]:
        """What has gone wrong, in words. Every process must call it."""
        shares = gather_items(torch.stack(self._shares).tolist() if self._shares else [])
        spreads = gather_items(self._spreads)
        self._shares, self._spreads = [], []
        found: list[tuple[str, str | None]] = []
        can_be_judged = answered and not task.multilabel  # until its thresholds are chosen, it may well give no label
        if can_be_judged:
            found.append(("predictor", collapse.one_answer(task, answered, _ROWS)))
        if has_explainer:
            found += [("explainer", f"{fault} {collapse.REMEDIES}") for fault in _training_faults(shares, spreads)]
        if has_explainer and can_be_judged:
            choices = [Choice.of(*pair, task.reading.unit) for pair in answered]
            found.append(("explainer", collapse.all_or_nothing(choices, task.reading.unit, _ROWS)))
        return [f"The {player} has collapsed. {fault}" for player, fault in found if fault]


def _training_faults(shares: Sequence[list[float]], spreads: Sequence[float]) -> Iterator[str]:
    if shares:
        kept, target = map(fmean, zip(*shares, strict=True))
        if kept < target / 10:
            yield f"It keeps almost nothing in training ({kept:.1%} of the units)."
        if 1 - kept < (1 - target) / 10:
            yield f"It keeps almost everything in training ({kept:.1%} of the units)."
    if spreads and fmean(spreads) < _LEAST_SPREAD:
        yield "It gives every unit of a document the same score."

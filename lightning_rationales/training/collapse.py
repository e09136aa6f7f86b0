"""Warning of a collapse after each validation, with the signs that only training shows."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import torch
from torch import Tensor

from lightning_rationales.metrics import collapse
from lightning_rationales.metrics.selections import Choice
from lightning_rationales.ranks import gather_items
from lightning_rationales.records import Example, Prediction, Task, UnitScores

_LEAST_SPREAD = 1e-3  # of a document's logits
_ROWS = "validation rows"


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
        of_predictor = None
        of_explainer: list[str | None] = [*_training_faults(shares, spreads)] if has_explainer else []
        if answered and not task.multilabel:  # until its thresholds are chosen, it may well give no label
            of_predictor = collapse.one_answer(task, answered, _ROWS)
            if has_explainer:
                choices = [Choice.of(*pair, task.reading.unit) for pair in answered]
                of_explainer.append(collapse.all_or_nothing(choices, task.reading.unit, _ROWS))
        found = [("predictor", of_predictor), *(("explainer", fault) for fault in of_explainer)]
        return [f"The {player} has collapsed. {fault}" for player, fault in found if fault]


def _training_faults(shares: Sequence[list[float]], spreads: Sequence[float]) -> Iterator[str]:
    if shares:
        kept, target = map(fmean, zip(*shares, strict=True))
        if kept < target / 10:
            yield f"It keeps almost nothing in training ({kept:.1%} of the units). {collapse.REMEDIES}"
        if 1 - kept < (1 - target) / 10:
            yield f"It keeps almost everything in training ({kept:.1%} of the units). {collapse.REMEDIES}"
    if spreads and fmean(spreads) < _LEAST_SPREAD:
        yield f"It gives every unit of a document the same score. {collapse.REMEDIES}"

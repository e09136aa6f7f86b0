"""The model, as a method sees it."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from torch import nn

from lightning_rationales.lengths import Length, Offer
from lightning_rationales.objectives import SparsityObjective
from lightning_rationales.players.explainer import Explainer
from lightning_rationales.players.predictor import Predictor
from lightning_rationales.players.targets import Target
from lightning_rationales.records import Batch, Task, UnitScores
from lightning_rationales.samplers import MaskSampler


class Players(Protocol):
    """What a `Method` may use of the model. There is no explainer under a sampler that is a rule."""

    task: Task
    explainer: Explainer | None
    sampler: MaskSampler
    length: Length | None
    objective: SparsityObjective | None
    predictor: Predictor
    target: Target

    @property
    def terms(self) -> Iterable[nn.Module]: ...

    def new_predictor(self) -> Predictor:
        """One more reader of masked text: a copy of the predictor's backbone, under a head of its own."""

    def score_units(self, batch: Batch) -> UnitScores:
        """The explainer's scores, with the budget that the settings allow."""

    def offer(self, batch: Batch, scores: UnitScores) -> Offer:
        """What a `Length` chooses among."""

    def fit_length(self, batches: Iterator[Batch]) -> None:
        """Show the length the validation batches. The model does it itself before each validation."""

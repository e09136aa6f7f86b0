"""The model: a shell that joins the parts, and never asks which ones it holds. It needs no Lightning to predict."""

import copy
from typing import Any, Self

import torch
from torch import Tensor, nn

from lightning_rationales.backbones.base import Backbone
from lightning_rationales.masks import Amount
from lightning_rationales.methods.base import Method
from lightning_rationales.methods.joint import Joint
from lightning_rationales.network import requirements
from lightning_rationales.network.assembly import Backbones
from lightning_rationales.network.health import FiniteWatch
from lightning_rationales.network.predictions import to_predictions
from lightning_rationales.network.scores import unit_scores
from lightning_rationales.network.settings import Settings, takes_settings
from lightning_rationales.objectives import LossTerm, SparsityObjective
from lightning_rationales.players.predictor import Predictor
from lightning_rationales.players.targets import target_for
from lightning_rationales.pretrained import DEFAULT_ENCODER
from lightning_rationales.records import Batch, Prediction, Selection, Task, UnitScores
from lightning_rationales.samplers import GumbelBernoulli, MaskSampler
from lightning_rationales.storage.description import (
    Description,
    arguments_from,
    describe,
    describe_parts,
    temperature_in,
)


@takes_settings
class Network(nn.Module):
    """An explainer scores the units, a sampler selects some, and a predictor reads only those.

    Args:
        task: The DataModule's `task`.
        sampler: How units are selected. None means `GumbelBernoulli`.
        objective: The penalty on how much is selected. None means none: Task Only.
        terms: Further losses, such as `Continuity`, `Supervision` and `Agreement`.
        method: Who learns what, and when. None means `Joint`.
        backbone: How text becomes vectors. A list joins several. None means `Transformer`.
        predictor_backbone: The same for the predictor, where it differs from the explainer's.
        saved_encoder: A stored encoder configuration, to build it without its pretrained weights.
    """

    def __init__(
        self,
        task: Task,
        encoder: str | None = DEFAULT_ENCODER,
        sampler: MaskSampler | None = None,
        objective: SparsityObjective | None = None,
        terms: list[LossTerm] | None = None,
        *,
        method: Method | None = None,
        backbone: Backbone | list[Backbone] | None = None,
        predictor_backbone: Backbone | list[Backbone] | None = None,
        saved_encoder: dict[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self.task = task
        self.settings = Settings(encoder=encoder, **settings)
        self.sampler = GumbelBernoulli() if sampler is None else sampler
        self.objective = objective
        self.terms: Any = nn.ModuleList(terms)
        self.method = Joint() if method is None else method
        self.target = target_for(task, self.settings)
        self.backbones = Backbones.of(backbone, predictor_backbone, self.sampler.needs_explainer, saved_encoder)
        requirements.check_explainer(self.method, self.sampler)
        describe_parts(self)  # a part that cannot be saved should fail now, not after an epoch
        self.backbones.check(task, self.settings)

        players = self.backbones.build(task, self.settings, self.target, self.sampler.needs_explainer)
        self.explainer: Any = players[0]
        self.predictor: Any = players[1]
        self.method.setup(self)
        self.sampler.setup(self.explainer.feature_size if self.explainer else 0)
        self.finite = FiniteWatch()
        self._seed = torch.initial_seed()  # training's noise follows from it

    def description(self) -> Description:
        """Everything but the weights, as plain data."""
        return describe(self)

    @classmethod
    def from_description(cls, description: Description, **overrides: Any) -> Self:
        """A model with untrained weights. It imports the modules that the description names."""
        model = cls(**arguments_from(description) | overrides)
        model.target.temperature = temperature_in(description)
        return model

    def new_predictor(self) -> Predictor:
        return Predictor(copy.deepcopy(self.predictor.encoder), self.target.size, self.target.rationales)

    def score_units(self, batch: Batch, sparsity: float | None = None) -> UnitScores:
        """The explainer's scores, with the budget that the settings, or else `sparsity`, allow."""
        return unit_scores(self, self.explainer, batch, Amount(sparsity=sparsity) if sparsity else self.settings)

    def predict_from(
        self, batch: Batch, mask: Tensor, ranking: Tensor | None = None, player: nn.Module | None = None
    ) -> Tensor:
        """The output of the predictor, or of `player`, under a mask `[batch, units]`: logits, or values in 0..1."""
        ranking = mask.detach() if ranking is None else ranking
        return self.target((player or self.predictor)(batch, mask, ranking, self.sampler.needs_gradient_at_zero))

    def forward(self, batch: Batch, sparsity: float | None = None) -> tuple[UnitScores, Selection, Tensor]:
        """The scores, the decoded selection as the predictor read it, and the predictor's output."""
        scores = self.score_units(batch, sparsity)
        selection = self.sampler.decode(scores)
        readable = self.predictor.encoder.readable(
            batch.repeat(self.target.rationales), selection.mask, selection.probs
        )
        mask = selection.mask.float() * readable
        return scores, Selection(mask, selection.probs), self.predict_from(batch, mask, selection.probs)

    def predict(self, batch: Batch, sparsity: float | None = None) -> list[Prediction]:
        """A prediction for each example, in the coordinates of its original text."""
        _, selection, output = self(batch, sparsity)
        return to_predictions(batch, selection, self.target.answers(output), self.task.reading.unit)

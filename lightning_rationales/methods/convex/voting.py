"""An explainer that also asks how each unit votes, under a linear model of the whole text."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_rationales.backbones.base import Backbone
from lightning_rationales.masks import as_rows, standardised, weigh
from lightning_rationales.players.base import ClassChange, ClassHead, Weights
from lightning_rationales.players.explainer import Explainer, LinearExplainer
from lightning_rationales.players.predictor import Predictor
from lightning_rationales.players.targets import Target
from lightning_rationales.records import Batch


class VotingExplainer(Explainer):
    """Adds to another explainer's logits each unit's support for the answer that the whole text gets.

    A unit's votes are the whole-text model's weights, applied to that unit's features. With a rationale for each
    label, a unit's support is its vote for that label.
    """

    keeps_scorer = True
    usual: Tensor  # [outputs]: the mean of the training texts' expected targets

    def __init__(self, vote_weight: float) -> None:
        super().__init__()
        self.vote_weight = vote_weight

    def setup(self, scorer: LinearExplainer, predictor: Predictor, target: Target) -> None:
        self.scorer = scorer
        self.expected = target.expected
        self.feature_size = scorer.feature_size
        self.weight = nn.Parameter(torch.tensor(float(self.vote_weight)))
        self.voter = ClassHead(scorer.encoder.reading_size, target.size).requires_grad_(False)
        self.register_buffer("usual", torch.zeros(target.size))

    def carried_over(self, weights: Weights, classes: ClassChange) -> Weights:
        if "usual" in weights:
            weights = weights | {"usual": classes.rows(weights["usual"])}
        return super().carried_over(weights, classes)

    @property
    def encoder(self) -> Backbone:
        return self.scorer.encoder

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        blocks = self.encoder.unit_blocks(batch)
        logits, features = self.scorer(batch, blocks)
        return logits + self.weight * as_rows(self.support(batch, blocks)), features

    @torch.no_grad()
    def scale(self, factor: float) -> None:
        self.scorer.scale(factor)
        self.weight.mul_(factor)

    @torch.no_grad()
    def support(self, batch: Batch, blocks: Sequence[Tensor]) -> Tensor:
        """`[batch, units, rationales]`, standardised within each text."""
        valid = batch.valid[..., None]
        with torch.autocast(valid.device.type, enabled=False):
            votes = weigh(blocks, self.voter.weight)
            if self.scorer.rationales == 1:
                reading = self.encoder.read(batch, batch.valid.float(), batch.valid)
                leaning = self.expected(self.voter(reading.to(self.voter.weight.dtype))) - self.usual
                votes = (votes * leaning[:, None]).sum(-1, keepdim=True)
        return standardised(votes, valid)

"""An explainer that also asks how each unit votes, under a linear model of the whole text."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_rationales.backbones import Backbone
from lightning_rationales.masks import as_rows, standardised, weigh
from lightning_rationales.players import ClassChange, ClassHead, Weights
from lightning_rationales.players.explainer import Explainer, LinearExplainer
from lightning_rationales.players.predictor import Predictor
from lightning_rationales.players.targets import Regression, Target
from lightning_rationales.records import Batch

_LEAST_SHARE = 1e-6


class VotingExplainer(Explainer):
    """Adds to another explainer's logits how strongly each unit speaks for any answer.

    A unit's votes are what a linear model of the whole text gives for that unit alone. With a rationale for each
    label, what counts is the vote for that label.

    Args:
        vote_weight: The starting weight of the votes in a logit.
        backs_answer: Add the unit's support for the whole text's answer instead.
    """

    keeps_scorer = True
    usual: Tensor  # [outputs]: the mean of the training texts' expected targets

    def __init__(self, vote_weight: float, backs_answer: bool) -> None:
        super().__init__()
        self.vote_weight = vote_weight
        self.backs_answer = backs_answer

    def setup(self, scorer: LinearExplainer, predictor: Predictor, target: Target) -> None:
        self.scorer = scorer
        self.expected = target.expected
        self.is_number = isinstance(target, Regression)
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
        votes = self.support(batch, blocks) if self.backs_answer else self.strength(batch, blocks)
        return logits + self.weight * as_rows(votes), features

    @torch.no_grad()
    def scale(self, factor: float) -> None:
        self.scorer.scale(factor)
        self.weight.mul_(factor)

    @torch.no_grad()
    def strength(self, batch: Batch, blocks: Sequence[Tensor]) -> Tensor:
        """`[batch, units, rationales]`. No unit's depends on the other units, and so none on the text's answer."""
        with torch.autocast(batch.valid.device.type, enabled=False):
            votes = (weigh(blocks, self.voter.weight) + self.voter.bias).float()
        if self.is_number:
            votes = (votes - self.usual.float().logit(_LEAST_SHARE)).abs()
        elif self.voter.out_features > self.scorer.rationales:  # classes that exclude each other
            # From the usual answer, or a dull unit would speak more strongly against a rare class than its cue for it.
            votes = votes - self.usual.float().clamp(min=_LEAST_SHARE).log()
            votes = votes.amax(-1, keepdim=True) - votes.mean(-1, keepdim=True)
        return votes * batch.valid[..., None]

    @torch.no_grad()
    def support(self, batch: Batch, blocks: Sequence[Tensor]) -> Tensor:
        """`[batch, units, rationales]`: the lean towards the whole text's answer, standardised within the text."""
        valid = batch.valid[..., None]
        with torch.autocast(valid.device.type, enabled=False):
            votes = weigh(blocks, self.voter.weight)
            if self.scorer.rationales == 1:
                reading = self.encoder.read_blocks(batch, batch.valid.float(), batch.valid)
                leaning = self.expected(weigh(reading, self.voter.weight) + self.voter.bias) - self.usual
                votes = (votes * leaning[:, None]).sum(-1, keepdim=True)
        return standardised(votes, valid)

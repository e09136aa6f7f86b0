"""Ways to turn the explainer's scores into a mask. Each has a file, and this is their interface."""

from typing import Literal

import torch
from torch import Tensor

from lightning_rationales.base_part import Part
from lightning_rationales.masks import top_units
from lightning_rationales.records import Selection, UnitScores

_MARGIN = 1e-6


class MaskSampler(Part):
    """Chooses which units the predictor reads. A subclass must write `sample`.

    Store each constructor argument under its own name, so that the sampler can be saved.
    """

    #: Masks drawn for each training example. `sample` gets each row that many times in a run.
    num_samples: int = 1
    #: False for a rule that ignores the scores. No explainer is built then.
    needs_explainer: bool = True
    #: Whether a gate of exactly 0 passes a gradient to the explainer, as under straight-through.
    #: False lets the predictor drop those units in training, which is faster.
    needs_gradient_at_zero: bool = True
    #: For a rule: what `scores.logits` hold in place of zeros. Each unit's overlap with the query, or its log length.
    reads_prior: Literal["overlap", "length"] | None = None
    #: When `scores.gold` and `scores.has_gold` are filled in.
    reads_gold: Literal["never", "training", "always"] = "never"

    def setup(self, feature_size: int) -> None:
        """Build any layers over `scores.features`. Called once, before optimisers and state loading."""

    def may_read_gold(self, training: bool) -> bool:
        return self.reads_gold == "always" or (self.reads_gold == "training" and training)

    def check_size(self, units: int, budget: int, sampling: bool) -> None:
        """Refuse to decode, or also to sample, a document of so many units, before any work is spent on it."""

    def sample(self, scores: UnitScores) -> Selection:
        """Draw a training mask, with zeros on padding."""
        raise NotImplementedError(f"{type(self).__name__} must define sample(scores).")

    def decode(self, scores: UnitScores) -> Selection:
        """The hard, deterministic mask for evaluation: by default the `budget` highest logits."""
        return Selection(top_units(scores.logits, scores.valid, scores.budget), keep_probabilities(scores))

    def decode_gains(self, scores: UnitScores) -> Tensor:
        """The best mask of any size, where each logit is what its unit gains: under `Threshold`, less the price."""
        return ((scores.logits > 0) & scores.valid).float()

    def surrogate_loss(self, selection: Selection, cost: Tensor) -> Tensor:
        """An extra loss `[batch]`, given each mask's detached task loss `cost`. By default, `selection.loss`."""
        return torch.zeros_like(cost) if selection.loss is None else selection.loss


def keep_probabilities(scores: UnitScores) -> Tensor:
    return torch.sigmoid(scores.logits.float()) * scores.valid


def straight_through(hard: Tensor, soft: Tensor) -> Tensor:
    """Exactly the values of `hard`, with the gradient of `soft`."""
    return hard + (soft - soft.detach())


def uniform_like(tensor: Tensor) -> Tensor:
    """In float32, and clamped: in half precision, or at 0, its logarithms are not finite."""
    return torch.rand_like(tensor, dtype=torch.float32).clamp(_MARGIN, 1 - _MARGIN)


def gumbel_like(tensor: Tensor) -> Tensor:
    return -torch.log(-torch.log(uniform_like(tensor)))

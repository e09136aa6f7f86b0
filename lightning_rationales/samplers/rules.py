"""Baselines that select without reading. A learned explainer has to beat them."""

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.masks import top_units
from lightning_rationales.records import Selection, UnitScores
from lightning_rationales.samplers import MaskSampler


class _Rule(MaskSampler):
    needs_explainer = False
    needs_gradient_at_zero = False

    def sample(self, scores: UnitScores) -> Selection:
        mask = self.decode(scores).mask
        return Selection(mask, mask)


def _best_of(ranking: Tensor, scores: UnitScores) -> Selection:
    return Selection(top_units(ranking, scores.valid, scores.budget), ranking * scores.valid)


def _progress(scores: UnitScores) -> Tensor:
    """How far through its document each unit lies, strictly between 0 and 1."""
    return scores.valid.cumsum(-1) / (scores.valid.sum(-1, keepdim=True) + 1)


class FullText(_Rule):
    """Every unit of the window: a plain classifier."""

    def decode(self, scores: UnitScores) -> Selection:
        return Selection(scores.valid.float(), scores.valid.float())


class FirstUnits(_Rule):
    """The first `budget` units."""

    def decode(self, scores: UnitScores) -> Selection:
        return _best_of(1 - _progress(scores), scores)


class LastUnits(_Rule):
    """The last `budget` units."""

    def decode(self, scores: UnitScores) -> Selection:
        return _best_of(_progress(scores), scores)


class OverlapUnits(_Rule):
    """The `budget` units that have the highest TF-IDF cosine with the query."""

    reads_prior = "overlap"


class LongestUnits(_Rule):
    """The `budget` units that have the most words."""

    reads_prior = "length"


class RandomUnits(_Rule):
    """`budget` units at random: new ones at each training step, fixed ones for each example after."""

    salt: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("salt", torch.randint(2**31, ()))  # so that each run's seed has its own draw

    def sample(self, scores: UnitScores) -> Selection:
        mask = _best_of(torch.rand_like(scores.logits, dtype=torch.float32), scores).mask
        return Selection(mask, mask)

    def decode(self, scores: UnitScores) -> Selection:
        salt, units = int(self.salt), scores.valid.shape[1]
        draws = np.stack([np.random.default_rng([salt, s]).random(units) for s in scores.seeds.tolist()])
        return _best_of(torch.from_numpy(draws).float().to(scores.valid.device), scores)

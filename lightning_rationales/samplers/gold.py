"""Baselines that read human rationales."""

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from lightning_rationales.records import Selection, UnitScores
from lightning_rationales.samplers import MaskSampler, keep_probabilities
from lightning_rationales.samplers.rules import _Rule


class GoldRationale(_Rule):
    """The gold units, in training and in testing: a ceiling for the predictor.

    Where the window holds no gold, all of it is read: an empty input would say only that.
    """

    reads_gold = "always"

    def decode(self, scores: UnitScores) -> Selection:
        assert scores.gold is not None
        mask = torch.where(scores.gold.any(-1, keepdim=True), scores.gold, scores.valid).float()
        return Selection(mask, mask)


class Pipeline(MaskSampler):
    """The explainer learns from gold alone and the predictor from gold rationales; testing chains them.

    Where the window holds no gold, the predictor learns from the explainer's best units.
    """

    needs_gradient_at_zero = False
    reads_gold = "training"

    def sample(self, scores: UnitScores) -> Selection:
        assert scores.gold is not None
        assert scores.has_gold is not None
        gold = scores.gold.float()
        surprise = binary_cross_entropy_with_logits(scores.logits.float(), gold, reduction="none")
        mask = torch.where(scores.gold.any(-1, keepdim=True), gold, self.decode(scores).mask)
        return Selection(mask, keep_probabilities(scores), loss=scores.mean(surprise) * scores.has_gold)

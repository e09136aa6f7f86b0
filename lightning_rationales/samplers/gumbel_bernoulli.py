"""The relaxed Bernoulli mask of Sparse IB (Paranjape et al. 2020)."""

import torch

from lightning_rationales import parts
from lightning_rationales.records import Selection, UnitScores
from lightning_rationales.samplers import MaskSampler, keep_probabilities, straight_through, uniform_like


class GumbelBernoulli(MaskSampler):
    """Independent relaxed Bernoulli gates: `sigmoid((logit + logistic noise) / temperature)`.

    Args:
        temperature: Lower values push the gates towards 0 and 1.
        straight_through: Round the gates to 0 or 1, and keep the relaxed gradient.
    """

    def __init__(self, temperature: float = 0.7, straight_through: bool = False) -> None:
        super().__init__()
        self.temperature = parts.positive(self, "temperature", temperature)
        self.straight_through = straight_through
        self.needs_gradient_at_zero = straight_through

    def sample(self, scores: UnitScores) -> Selection:
        gates = torch.sigmoid((scores.logits.float() + uniform_like(scores.logits).logit()) / self.temperature)
        if self.straight_through:
            gates = straight_through((gates > 0.5).float(), gates)
        return Selection(gates * scores.valid, keep_probabilities(scores))

"""Stretched and rectified Kumaraswamy gates (Bastings et al. 2019)."""

import math

import torch
from torch import Tensor

from lightning_rationales.errors import require
from lightning_rationales.records import Selection, UnitScores
from lightning_rationales.samplers import MaskSampler, uniform_like

_LOG_SHAPE_LIMIT = 4.0


class HardKuma(MaskSampler):
    """Kumaraswamy(a, b) gates, stretched past 0 and 1 and clipped, so that both ends have mass.

    The unit's logit sets both shapes, `a = c · exp(logit / 2)` and `b = c · exp(-logit / 2)`, so
    that a higher logit always means a more open gate. `probs` is the chance of a non-zero gate.

    Args:
        stretch: How far the support reaches beyond 0 and beyond 1 before clipping.
        concentration: The c above. Below 1, the mass gathers at the two ends.
    """

    needs_gradient_at_zero = False

    def __init__(self, stretch: float = 0.1, concentration: float = 0.5) -> None:
        super().__init__()
        require(stretch > 0 and concentration > 0, "HardKuma's stretch and concentration must be above 0.")
        self.stretch = stretch
        self.concentration = concentration

    def sample(self, scores: UnitScores) -> Selection:
        tilt = (scores.logits.float() / 2).clamp(-_LOG_SHAPE_LIMIT, _LOG_SHAPE_LIMIT).exp()
        a, b = self.concentration * tilt, self.concentration / tilt
        width = 1 + 2 * self.stretch
        draw = torch.exp(_log_one_minus_exp(uniform_like(a).log() / b) / a)
        gates = (draw * width - self.stretch).clamp(0, 1)
        log_threshold = math.log(self.stretch / width)
        is_open = torch.exp(b * _log_one_minus_exp(a * log_threshold))
        return Selection(gates * scores.valid, is_open * scores.valid)


def _log_one_minus_exp(negative: Tensor) -> Tensor:
    return torch.log(-torch.expm1(negative))

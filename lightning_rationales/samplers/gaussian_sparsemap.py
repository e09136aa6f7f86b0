"""Gaussian-SparseMAP masks (Sklaviadis 2024)."""

import math

import torch
from torch import Tensor, nn

from lightning_rationales import parts
from lightning_rationales.errors import require
from lightning_rationales.records import UnitScores
from lightning_rationales.samplers.structured import _StructuredSampler

_LOG_SIGMA_LIMIT = 6.0


class GaussianSparseMAP(_StructuredSampler):
    """SparseMAP of logits perturbed by Gaussian noise.

    Args:
        sigma: The noise's standard deviation, or where a learned one starts.
        learn_sigma: Predict each unit's `log σ` from its features.
        correlation_length: If set, units i and j have correlation `exp(-|i - j| / length)`.
        temperature: Divides the noisy logits and the transition. Lower values give harder masks.
        transition: The bonus for selecting two neighbours.
        exact_budget: Select exactly `budget` units, rather than at most that many.
    """

    def __init__(
        self,
        sigma: float = 1.0,
        learn_sigma: bool = False,
        correlation_length: float | None = None,
        temperature: float = 0.5,
        transition: float = 1.0,
        exact_budget: bool = True,
    ) -> None:
        super().__init__(temperature, transition, exact_budget)
        self.sigma = parts.at_least(self, "sigma", sigma)
        require(sigma > 0 or not learn_sigma, "A learned sigma must start above 0.")
        self.learn_sigma = learn_sigma
        self.correlation_length = correlation_length
        if correlation_length is not None:
            parts.positive(self, "correlation_length", correlation_length)

    def setup(self, feature_size: int) -> None:
        if self.learn_sigma:
            self.log_sigma = nn.Linear(feature_size, 1)
            nn.init.zeros_(self.log_sigma.weight)
            nn.init.zeros_(self.log_sigma.bias)

    def _noise(self, scores: UnitScores) -> Tensor:
        noise = torch.randn_like(scores.logits, dtype=torch.float32)
        if self.correlation_length is not None:
            noise = correlate(noise, self.correlation_length)
        if self.learn_sigma:
            change = self.log_sigma(scores.features.to(self.log_sigma.weight.dtype)).squeeze(-1).float()
            noise = noise * change.clamp(-_LOG_SIGMA_LIMIT, _LOG_SIGMA_LIMIT).exp()
        return self.sigma * noise


def correlate(white: Tensor, length_scale: float) -> Tensor:
    """Give unit normals `[batch, length]` the correlation `exp(-|i - j| / length_scale)`.

    That is the recursion `x[i] = ρ · x[i-1] + sqrt(1 - ρ²) · ε[i]`, with its reach doubled at each step.
    """
    shrink = math.sqrt(-math.expm1(-2 / length_scale))
    noise = torch.cat([white[:, :1], shrink * white[:, 1:]], dim=1).float()
    reach = 1
    while reach < noise.shape[1]:
        noise[:, reach:] += math.exp(-reach / length_scale) * noise[:, :-reach]
        reach *= 2
    return noise

"""Gaussian-SparseMAP masks (Sklaviadis 2024)."""

import torch
from torch import Tensor, nn

from lightning_rationales.errors import require
from lightning_rationales.records import Selection, UnitScores
from lightning_rationales.samplers.noise import correlate
from lightning_rationales.samplers.structured import _StructuredSampler
from lightning_rationales.solvers.sparse import solve_sparsemap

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
        require(sigma >= 0, f"GaussianSparseMAP's sigma must be 0 or more, got {sigma}.")
        require(sigma > 0 or not learn_sigma, "A learned sigma must start above 0.")
        require(
            correlation_length is None or correlation_length > 0,
            f"GaussianSparseMAP's correlation_length must be above 0, got {correlation_length}.",
        )
        self.sigma = sigma
        self.learn_sigma = learn_sigma
        self.correlation_length = correlation_length

    def setup(self, feature_size: int) -> None:
        if self.learn_sigma:
            self.log_sigma = nn.Linear(feature_size, 1)
            nn.init.zeros_(self.log_sigma.weight)
            nn.init.zeros_(self.log_sigma.bias)

    def sample(self, scores: UnitScores) -> Selection:
        marginals = solve_sparsemap(*self._read(scores, self._noise(scores)))
        return Selection(marginals, marginals)

    def _noise(self, scores: UnitScores) -> Tensor:
        noise = torch.randn_like(scores.logits, dtype=torch.float32)
        if self.correlation_length is not None:
            noise = correlate(noise, self.correlation_length)
        if self.learn_sigma:
            change = self.log_sigma(scores.features.to(self.log_sigma.weight.dtype)).squeeze(-1).float()
            noise = noise * change.clamp(-_LOG_SIGMA_LIMIT, _LOG_SIGMA_LIMIT).exp()
        return self.sigma * noise

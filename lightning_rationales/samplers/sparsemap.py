"""SparseMAP masks: SPECTRA (Guerreiro and Martins 2021), plain or with Gumbel noise."""

from torch import Tensor

from lightning_rationales import parts
from lightning_rationales.records import UnitScores
from lightning_rationales.samplers import gumbel_like
from lightning_rationales.samplers.structured import _StructuredSampler


class SparseMAP(_StructuredSampler):
    """The SparseMAP marginals under the budget, without noise.

    Args:
        temperature: Divides the logits and the transition. Lower values give harder masks.
        transition: The bonus for selecting two neighbours.
        exact_budget: Select exactly `budget` units, rather than at most that many.
    """

    def __init__(self, temperature: float = 0.5, transition: float = 1.0, exact_budget: bool = True) -> None:
        super().__init__(temperature, transition, exact_budget)


class GumbelSparseMAP(_StructuredSampler):
    """SparseMAP of logits perturbed by `scale · Gumbel(0, 1)`.

    Args:
        scale: The size of the noise.
        temperature: Divides the noisy logits and the transition. Lower values give harder masks.
        transition: The bonus for selecting two neighbours.
        exact_budget: Select exactly `budget` units, rather than at most that many.
    """

    def __init__(
        self, scale: float = 0.01, temperature: float = 0.5, transition: float = 1.0, exact_budget: bool = True
    ) -> None:
        super().__init__(temperature, transition, exact_budget)
        self.scale = parts.at_least(self, "scale", scale)

    def _noise(self, scores: UnitScores) -> Tensor:
        return self.scale * gumbel_like(scores.logits)

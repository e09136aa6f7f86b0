"""The Gibbs marginals over budgeted masks (Paulus et al. 2020)."""

from torch import Tensor

from lightning_rationales import parts
from lightning_rationales.records import UnitScores
from lightning_rationales.samplers import gumbel_like
from lightning_rationales.samplers.structured import _StructuredSampler


class StructuredSoftmax(_StructuredSampler):
    """Each unit's probability under a softmax over all masks within the budget.

    Args:
        scale: The size of the Gumbel noise on the logits; 0 for none.
        temperature: Divides the noisy logits and the transition. Lower values give harder masks.
        transition: The bonus for selecting two neighbours.
        exact_budget: Select exactly `budget` units, rather than at most that many.
    """

    _marginals = "gibbs"

    def __init__(
        self, scale: float = 0.0, temperature: float = 0.5, transition: float = 1.0, exact_budget: bool = True
    ) -> None:
        super().__init__(temperature, transition, exact_budget)
        self.scale = parts.at_least(self, "scale", scale)

    def _noise(self, scores: UnitScores) -> Tensor:
        return self.scale * gumbel_like(scores.logits)

"""The Gibbs marginals over budgeted masks (Paulus et al. 2020)."""

from lightning_rationales.errors import require
from lightning_rationales.records import Selection, UnitScores
from lightning_rationales.samplers.noise import gumbel_like
from lightning_rationales.samplers.structured import _StructuredSampler
from lightning_rationales.solvers.gibbs import solve_gibbs


class StructuredSoftmax(_StructuredSampler):
    """Each unit's probability under a softmax over all masks within the budget.

    Args:
        scale: The size of the Gumbel noise on the logits; 0 for none.
        temperature: Divides the noisy logits and the transition. Lower values give harder masks.
        transition: The bonus for selecting two neighbours.
        exact_budget: Select exactly `budget` units, rather than at most that many.
    """

    def __init__(
        self, scale: float = 0.0, temperature: float = 0.5, transition: float = 1.0, exact_budget: bool = True
    ) -> None:
        super().__init__(temperature, transition, exact_budget)
        require(scale >= 0, f"StructuredSoftmax's scale must be 0 or more, got {scale}.")
        self.scale = scale

    @property
    def _marginals(self) -> str:
        return "gibbs"

    def sample(self, scores: UnitScores) -> Selection:
        marginals = solve_gibbs(*self._read(scores, self.scale * gumbel_like(scores.logits))).clamp(0, 1)
        return Selection(marginals, marginals)

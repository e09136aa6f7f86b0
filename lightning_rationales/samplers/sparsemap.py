"""SparseMAP masks: SPECTRA (Guerreiro and Martins 2021), plain or with Gumbel noise."""

from lightning_rationales.errors import require
from lightning_rationales.records import Selection, UnitScores
from lightning_rationales.samplers.noise import gumbel_like
from lightning_rationales.samplers.structured import _StructuredSampler
from lightning_rationales.solvers.sparse import solve_sparsemap


class SparseMAP(_StructuredSampler):
    """The SparseMAP marginals under the budget, without noise.

    Args:
        temperature: Divides the logits and the transition. Lower values give harder masks.
        transition: The bonus for selecting two neighbours.
        exact_budget: Select exactly `budget` units, rather than at most that many.
    """

    def __init__(self, temperature: float = 0.5, transition: float = 1.0, exact_budget: bool = True) -> None:
        super().__init__(temperature, transition, exact_budget)

    def sample(self, scores: UnitScores) -> Selection:
        marginals = solve_sparsemap(*self._read(scores))
        return Selection(marginals, marginals)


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
        require(scale >= 0, f"GumbelSparseMAP's scale must be 0 or more, got {scale}.")
        self.scale = scale

    def sample(self, scores: UnitScores) -> Selection:
        marginals = solve_sparsemap(*self._read(scores, self.scale * gumbel_like(scores.logits)))
        return Selection(marginals, marginals)

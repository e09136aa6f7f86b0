"""The best budgeted mask, with a surrogate gradient (Mihaylova et al. 2020)."""

from typing import Literal

from lightning_rationales.errors import require
from lightning_rationales.records import Selection, UnitScores
from lightning_rationales.samplers import keep_probabilities, straight_through
from lightning_rationales.samplers.structured import _StructuredSampler
from lightning_rationales.solvers.decoding import solve_map


class StraightThroughMAP(_StructuredSampler):
    """The hard MAP mask forward, and the gradient of a softer one backward.

    Args:
        surrogate: Whose gradient is used: each logit's sigmoid, or the Gibbs or SparseMAP marginals.
        temperature: Divides the logits and the transition of the two kinds of marginals.
        transition: The bonus for selecting two neighbours.
        exact_budget: Select exactly `budget` units, rather than at most that many.
    """

    needs_gradient_at_zero = True

    def __init__(
        self,
        surrogate: Literal["sigmoid", "gibbs", "sparsemap"] = "gibbs",
        temperature: float = 1.0,
        transition: float = 1.0,
        exact_budget: bool = True,
    ) -> None:
        super().__init__(temperature, transition, exact_budget)
        require(surrogate in ("sigmoid", "gibbs", "sparsemap"), f"Unknown surrogate {surrogate!r}.")
        self.surrogate = surrogate

    @property
    def _marginals(self) -> str:  # type: ignore[override]
        return self.surrogate

    def sample(self, scores: UnitScores) -> Selection:
        problem, logits, transition = self._read(scores)
        if self.surrogate == "sigmoid":
            soft = keep_probabilities(scores)
        else:
            soft = self._solve(problem, logits, transition).clamp(0, 1)
        return Selection(straight_through(solve_map(problem, logits), soft), soft)

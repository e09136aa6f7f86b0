"""What the samplers under a budget and a contiguity bonus share."""

from torch import Tensor

from lightning_rationales.errors import require
from lightning_rationales.records import Selection, UnitScores
from lightning_rationales.samplers.base import MaskSampler, keep_probabilities
from lightning_rationales.solvers.decoding import budget_map, map_threads, solve_map
from lightning_rationales.solvers.gibbs import gibbs_threads
from lightning_rationales.solvers.mixtures import sparsemap_threads
from lightning_rationales.solvers.problem import Problem, read_problem


class _StructuredSampler(MaskSampler):
    """Scores a mask z by `logits · z + transition · Σ z[i] z[i+1]`, and decodes the best one."""

    needs_gradient_at_zero = False

    def __init__(self, temperature: float, transition: float, exact_budget: bool) -> None:
        super().__init__()
        name = type(self).__name__
        require(temperature > 0, f"{name}'s temperature must be above 0, got {temperature}.")
        require(transition >= 0, f"{name}'s transition must be 0 or more, got {transition}.")
        self.temperature = temperature
        self.transition = transition
        self.exact_budget = exact_budget

    @property
    def _marginals(self) -> str:
        """Which solver `sample` calls."""
        return "sparsemap"

    def check_size(self, units: int, budget: int, sampling: bool) -> None:
        problem = Problem.of_size(units, budget)
        map_threads(problem)
        if sampling and self._marginals == "gibbs":
            gibbs_threads(problem)
        if sampling and self._marginals == "sparsemap" and self.transition:
            sparsemap_threads(problem)

    def decode(self, scores: UnitScores) -> Selection:
        problem, logits, _ = self._read(scores)
        return Selection(solve_map(problem, logits), keep_probabilities(scores))

    def decode_gains(self, scores: UnitScores) -> Tensor:
        sizes = scores.valid.sum(-1)
        return budget_map(scores.logits.float(), sizes, self.transition, lengths=sizes)

    def _read(self, scores: UnitScores, noise: Tensor | float = 0) -> tuple[Problem, Tensor, float]:
        """The batch on the host, and the logits and transition that it was read from."""
        logits = (scores.logits.float() + noise) / self.temperature
        transition = self.transition / self.temperature
        problem = read_problem(logits, scores.budget, transition, scores.valid.sum(-1), self.exact_budget)
        return problem, logits, transition

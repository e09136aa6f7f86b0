"""What the samplers under a budget and a contiguity bonus share."""

from torch import Tensor

from lightning_rationales import parts
from lightning_rationales.records import Selection, UnitScores
from lightning_rationales.samplers import MaskSampler, keep_probabilities
from lightning_rationales.solvers.decoding import budget_map, solve_map
from lightning_rationales.solvers.problem import Problem, read_problem
from lightning_rationales.solvers.sparse import solve_sparsemap


class _StructuredSampler(MaskSampler):
    """Scores a mask z by `logits · z + transition · Σ z[i] z[i+1]`, and decodes the best one."""

    needs_gradient_at_zero = False
    _marginals = "sparsemap"  # which solver `sample` calls

    def __init__(self, temperature: float, transition: float, exact_budget: bool) -> None:
        super().__init__()
        self.temperature = parts.positive(self, "temperature", temperature)
        self.transition = parts.at_least(self, "transition", transition)
        self.exact_budget = exact_budget

    def check_size(self, units: int, budget: int, sampling: bool) -> None:
        problem = Problem.of_size(units, budget)
        problem.map_threads()
        if sampling and self._marginals == "gibbs":
            problem.gibbs_threads()
        if sampling and self._marginals == "sparsemap" and self.transition:
            problem.sparsemap_threads()

    def sample(self, scores: UnitScores) -> Selection:
        marginals = self._solve(*self._read(scores, self._noise(scores)))
        return Selection(marginals, marginals)

    def _noise(self, scores: UnitScores) -> Tensor | float:
        return 0

    def _solve(self, problem: Problem, logits: Tensor, transition: float) -> Tensor:
        if self._marginals == "sparsemap":
            return solve_sparsemap(problem, logits, transition)
        from lightning_rationales.solvers.gibbs import solve_gibbs  # imports numba, which is slow

        return solve_gibbs(problem, logits, transition).clamp(0, 1)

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

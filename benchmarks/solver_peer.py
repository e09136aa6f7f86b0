"""lp-sparsemap's `SequenceBudget` factor behind the signature of our `sparsemap`, for the benchmark.

It takes the peer's fastest route: the single factor's own active-set solver, with no ADMM loop around it,
and one set of graph variables for the whole batch. Importing this module fails without the peer.
"""

from typing import Any

import numpy as np
import torch
from lpsmap.ad3ext.sequencebudget import PFactorSequenceBudget
from lpsmap.ad3qp.factor_graph import PFactorGraph
from torch import Tensor

STEPS_PER_UNIT = 4  # only a row that cycles gets this far; the others stop by themselves
CONVERGED = 1e-8  # an optimality gap


def peer_sparsemap(scores: Tensor, budget: int, transition: float) -> Tensor:
    """[batch, length] in and out, under an at-most budget."""
    return _Peer.apply(scores, budget, transition)


def converging_rows(scores: Tensor, budget: int, transition: float, wanted: int) -> list[int]:
    """The first `wanted` rows that the peer solves, going by the optimality gap under its own MAP."""
    chain, rows = _Chain(scores.shape[1], budget, transition), []
    for number, row in enumerate(_on_states(2 * scores.double() - 1)):
        factor, states, edges = chain.solve(row)
        residual = np.subtract(row, states)
        best = factor.solve_map(residual, chain.edges)[0]
        if best - residual @ states - np.dot(chain.edges, edges) < CONVERGED:
            rows.append(number)
        if len(rows) == wanted:
            return rows
    raise RuntimeError(f"the peer converged on only {len(rows)} of {len(scores)} rows")


class _Chain:
    """The peer has an on and an off variable a unit and squares both, so it needs 2s − 1 and 2r."""

    def __init__(self, length: int, budget: int, transition: float) -> None:
        self.length, self.budget = length, budget
        self.edges = [0.0] * (4 * length)
        self.edges[2 : 4 * length - 2 : 4] = [2 * transition] * (length - 1)
        self.graph = PFactorGraph()
        self.variables = [self.graph.create_binary_variable() for _ in range(2 * length)]

    def solve(self, row: list[float]) -> tuple[Any, list[float], list[float]]:
        """A factor keeps its active set for the backward pass, so each row gets its own."""
        factor = PFactorSequenceBudget()
        factor.initialize([2] * self.length, self.budget)
        self.graph.declare_factor(factor, self.variables, owned_by_graph=True)
        factor.set_additional_log_potentials(self.edges)
        return factor, *factor.solve_qp(row, self.edges, max_iter=STEPS_PER_UNIT * self.length)


class _Peer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, budget: int, transition: float) -> Tensor:
        ctx.chain = _Chain(scores.shape[1], budget, transition)  # its graph owns the factors
        solved = [ctx.chain.solve(row) for row in _on_states(2 * scores.detach().double() - 1)]
        ctx.factors = [factor for factor, _, _ in solved]
        return torch.from_numpy(np.array([states[::2] for _, states, _ in solved])).to(scores.dtype)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        rows = zip(ctx.factors, _on_states(upstream), strict=True)
        gradient = 2 * np.array([factor.jacobian_vec(row)[0][::2] for factor, row in rows])
        return torch.from_numpy(gradient).to(upstream.dtype), None, None


def _on_states(values: Tensor) -> list[list[float]]:
    """Each row's values on the on variables, and 0 on the off ones. Lists cross into C++ fastest."""
    both = np.zeros((len(values), 2 * values.shape[1]))
    both[:, ::2] = values.numpy()
    return both.tolist()

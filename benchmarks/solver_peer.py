"""Two ways to call lp-sparsemap, behind the signature of our `sparsemap`. Importing this fails without the peer.

Both take [batch, length] and an at-most budget, and run one active-set solve a row, with no ADMM loop around it.
"""

from typing import Any

import numpy as np
import torch
from lpsmap.ad3ext.sequencebudget import PFactorSequenceBudget
from lpsmap.ad3qp.factor_graph import PFactorGraph
from lpsmap.api.autograd import TorchFactorGraph
from lpsmap.api.factors_extension import SequenceBudget
from torch import Tensor

STEPS_PER_UNIT = 2  # only a row that cycles gets this far; the others stop by themselves
CONVERGED = 1e-6  # an optimality gap; at length 512 the peer stops by itself near 1e-7


def sequence_budget(scores: Tensor, budget: int, transition: float) -> Tensor:
    """The peer's public interface: a `TorchFactorGraph` for each row."""
    length, marginals = scores.shape[1], []
    edges = torch.tensor(_edges(length, transition), dtype=torch.float64)
    on = 2 * scores.double() - 1
    for row in torch.stack([on, torch.zeros_like(on)], -1):
        graph = TorchFactorGraph()
        states = graph.variable_from(row)
        graph.add(SequenceBudget(states, edges, budget))
        graph.solve(max_iter=1, max_inner_iter=STEPS_PER_UNIT * length, step_size=0.0, adapt=False)
        marginals.append(states.value[:, 0])
    return torch.stack(marginals).to(scores.dtype)


def bare_factor(scores: Tensor, budget: int, transition: float) -> Tensor:
    """The C++ factor beneath it, with one graph and one autograd node for the whole batch."""
    return _Peer.apply(scores, budget, transition)


def converging_rows(scores: Tensor, budget: int, transition: float, wanted: int) -> list[int]:
    """The first `wanted` rows on which the peer stops by itself, with no optimality gap under its own MAP."""
    chain, rows = _Chain(scores.shape[1], budget, transition), []
    for number, row in enumerate(_on_states(2 * scores.double() - 1)):
        factor, states, edges = chain.solve(row)
        residual = np.subtract(row, states)
        best = factor.solve_map(residual, chain.edges)[0]
        gap = best - residual @ states - np.dot(chain.edges, edges)
        if abs(gap) < CONVERGED and chain.solve(row, extra_steps=1)[1] == states:
            rows.append(number)
        if len(rows) == wanted:
            return rows
    raise RuntimeError(f"the peer converged on only {len(rows)} of {len(scores)} rows")


def _edges(length: int, transition: float) -> list[float]:
    """The peer has an on and an off variable a unit and squares both, so it needs 2s − 1 and 2r."""
    edges = [0.0] * (4 * length)
    edges[2 : 4 * length - 2 : 4] = [2 * transition] * (length - 1)
    return edges


class _Chain:
    def __init__(self, length: int, budget: int, transition: float) -> None:
        self.length, self.budget, self.edges = length, budget, _edges(length, transition)
        self.graph = PFactorGraph()
        self.variables = [self.graph.create_binary_variable() for _ in range(2 * length)]

    def solve(self, row: list[float], extra_steps: int = 0) -> tuple[Any, list[float], list[float]]:
        """A factor keeps its active set for the backward pass, so each row gets its own."""
        factor = PFactorSequenceBudget()
        factor.initialize([2] * self.length, self.budget)
        self.graph.declare_factor(factor, self.variables, owned_by_graph=True)
        factor.set_additional_log_potentials(self.edges)
        return factor, *factor.solve_qp(row, self.edges, max_iter=STEPS_PER_UNIT * self.length + extra_steps)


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

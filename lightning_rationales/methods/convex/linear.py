"""Linear models with an L2 penalty, over blocks of features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

Matrix = Any  # a float32 array, or a scipy CSR matrix
Loss = Callable[[Tensor, np.ndarray], Tensor]  # from the outputs of these rows, each one's loss

_MOST_STEPS = 100
_TOLERANCE = 1e-6


@dataclass
class Linear:
    weight: Tensor  # [features, outputs]
    bias: Tensor  # [outputs]

    @classmethod
    def of(cls, layer: torch.nn.Linear) -> "Linear":
        return cls(layer.weight.detach().float().cpu().T.clone(), layer.bias.detach().float().cpu().clone())

    def __add__(self, other: "Linear") -> "Linear":
        return Linear(self.weight + other.weight, self.bias + other.bias)

    def __call__(self, blocks: Sequence[Matrix]) -> Tensor:
        parts = self.weight.split([block.shape[1] for block in blocks])
        products = (block @ part.numpy() for block, part in zip(blocks, parts, strict=True))
        return torch.from_numpy(sum(products)) + self.bias

    @classmethod
    def side_by_side(cls, heads: Sequence["Linear"]) -> "Linear":
        return cls(torch.cat([head.weight for head in heads], dim=1), torch.cat([head.bias for head in heads]))

    def split(self, heads: int) -> list["Linear"]:
        """The reverse of `side_by_side`."""
        return list(map(Linear, self.weight.chunk(heads, dim=1), self.bias.chunk(heads)))

    def copy_to(self, layer: torch.nn.Linear) -> None:
        layer.load_state_dict({"weight": self.weight.T, "bias": self.bias})


def solve(blocks: Sequence[Matrix], loss: Callable[[Tensor], Tensor], penalty: float, start: Linear) -> Linear:
    """Minimise `Σ loss(x·weight + bias) + penalty · ‖weight‖² / 2` over the rows x, by L-BFGS."""
    model = Linear(start.weight.clone(), start.bias.clone())
    rows = blocks[0].shape[0]
    transposed = [block.T for block in blocks]

    def mean_objective() -> Tensor:
        outputs = model(blocks).requires_grad_()
        with torch.enable_grad():
            total = loss(outputs).sum()
        (slopes,) = torch.autograd.grad(total, outputs)
        gradient = torch.from_numpy(np.concatenate([block @ slopes.numpy() for block in transposed]))
        model.weight.grad = (gradient + penalty * model.weight) / rows
        model.bias.grad = slopes.sum(0) / rows
        return (total.detach() + penalty * model.weight.square().sum() / 2) / rows

    torch.optim.LBFGS(
        [model.weight, model.bias],
        max_iter=_MOST_STEPS,
        history_size=8,
        tolerance_grad=_TOLERANCE,
        tolerance_change=_TOLERANCE / 10,
        line_search_fn="strong_wolfe",
    ).step(mean_objective)
    return Linear(model.weight.detach(), model.bias.detach())


def zeros(blocks: Sequence[Matrix], outputs: int) -> Linear:
    return Linear(torch.zeros(sum(block.shape[1] for block in blocks), outputs), torch.zeros(outputs))


def spread(block: Matrix) -> float:
    """The root mean square distance of the rows from their mean; 1 if they are all the same."""
    squares = block.multiply(block) if sparse.issparse(block) else np.square(block)
    mean = np.asarray(block.mean(0, dtype=np.float64))
    variance = squares.sum(dtype=np.float64) / block.shape[0] - np.square(mean).sum()
    return float(np.sqrt(variance)) if variance > _TOLERANCE else 1.0


def matrix(rows: Tensor) -> Matrix:
    """A 2-D tensor for the solver: sparse if it is mostly zeros, as n-grams are."""
    rows = rows.detach().float().cpu()
    if not rows.is_sparse and 4 * rows.count_nonzero() > rows.numel():
        return rows.numpy()
    rows = rows.to_sparse().coalesce()
    return sparse.csr_matrix((rows.values().numpy(), tuple(rows.indices().numpy())), rows.shape)


def stacked(parts: Sequence[Matrix]) -> Matrix:
    if any(map(sparse.issparse, parts)):
        return sparse.vstack([sparse.csr_matrix(part) for part in parts], format="csr")
    return np.concatenate(parts)

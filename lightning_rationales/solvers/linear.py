"""Linear models with an L2 penalty, over blocks of features."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lightning_rationales.solvers.rows import Matrix, Rows, Shards

log = logging.getLogger(__name__)

Loss = Callable[[Tensor, Tensor], Tensor]  # from the outputs and the targets of some rows, each one's loss

_MOST_STEPS = 2000
_HISTORY = 6
_TOLERANCE = 0.003
_PRECISION, _TINY = 1e-7, 1e-9
_SUFFICIENT_GAIN = 1e-4  # of what the slope promises
_LEAST_VARIANCE = 1e-6
_FEW_COLUMNS = 3


@dataclass
class Linear:
    weight: Tensor  # [features, outputs]
    bias: Tensor  # [outputs]

    @classmethod
    def zeros(cls, features: int, outputs: int) -> "Linear":
        return cls(torch.zeros(features, outputs), torch.zeros(outputs))

    @classmethod
    def of(cls, layer: torch.nn.Linear) -> "Linear":
        return cls(layer.weight.detach().float().cpu().T.clone(), layer.bias.detach().float().cpu().clone())

    def copy_to(self, layer: torch.nn.Linear) -> None:
        layer.load_state_dict({"weight": self.weight.T, "bias": self.bias})

    def __add__(self, other: "Linear") -> "Linear":
        return Linear(self.weight + other.weight, self.bias + other.bias)

    def __call__(self, blocks: Sequence[Matrix]) -> Tensor:
        parts = self.weight.split([block.shape[1] for block in blocks])
        products = (_product(block, part) for block, part in zip(blocks, parts, strict=True))
        return torch.from_numpy(sum(products)) + self.bias

    def outputs(self, rows: Rows) -> Tensor:
        return self(rows.blocks) if rows.offsets is None else self(rows.blocks) + rows.offsets

    @classmethod
    def side_by_side(cls, heads: Sequence["Linear"]) -> "Linear":
        return cls(torch.cat([head.weight for head in heads], dim=1), torch.cat([head.bias for head in heads]))

    def split(self, heads: int) -> list["Linear"]:
        """The reverse of `side_by_side`."""
        return list(map(Linear, self.weight.chunk(heads, dim=1), self.bias.chunk(heads)))


@dataclass
class Scaling:
    """The solver is to see `(features - mean) · scale`. The weights are scaled instead, so that no block is copied."""

    mean: Tensor  # [features]
    scale: Tensor  # [features]
    of_bias: float = 1.0  # the bias has no penalty, so this changes only the way to the solution

    @classmethod
    def of(cls, rows: Rows, scales: Sequence[float], of_bias: float = 1.0) -> "Scaling":
        """Centred on these rows, with a scale for each block."""
        means = [np.asarray(block.mean(0), np.float32).ravel() for block in rows.blocks]
        of_columns = np.repeat(np.array(scales, np.float32), list(map(len, means)))
        return cls(torch.from_numpy(np.concatenate(means)), torch.from_numpy(of_columns), of_bias)

    def undone(self, head: Linear) -> Linear:
        """The head that gives on the features as they are what `head` gives on the scaled ones."""
        weight = head.weight * self.scale[:, None]
        return Linear(weight, self.of_bias * head.bias - self.mean @ weight)


def _product(block: Matrix, columns: Tensor) -> np.ndarray:
    """scipy's loop for one column is much tighter than that for several."""
    if sparse.issparse(block) and columns.shape[1] <= _FEW_COLUMNS:
        return np.column_stack([block @ column for column in columns.numpy().T])
    return block @ columns.numpy()


def solve(
    shards: Shards,
    loss: Loss,
    penalty: float,
    start: Linear,
    scaling: Scaling | None = None,
    tolerance: float = _TOLERANCE,
) -> Linear:
    """Minimise `Σ loss(x·weight + bias) + penalty · ‖weight‖² / 2` over the scaled rows x, by L-BFGS.

    The weights are no further from the best than the gradient over the penalty. It ends when that is `tolerance`
    of their own length, or when float32 can tell no further gain.
    """
    outputs = len(start.bias)

    def as_head(point: Tensor) -> Linear:
        return Linear(point[outputs:].view(-1, outputs), point[:outputs])

    def objective(point: Tensor) -> tuple[float, Tensor]:
        head = as_head(point)
        own = _loss_and_gradient(shards, loss, scaling.undone(head) if scaling else head)
        total, of_weight, of_bias = (sum(rest, first) for first, *rest in zip(*shards.gather(own), strict=True))
        if scaling:
            of_weight.addr_(scaling.mean, of_bias, alpha=-1).mul_(scaling.scale[:, None])
            of_bias *= scaling.of_bias
        of_weight.add_(head.weight, alpha=penalty)
        return float(total + penalty * head.weight.square().sum() / 2), torch.cat([of_bias, of_weight.flatten()])

    for step, (point, gradient) in enumerate(_descent(objective, torch.cat([start.bias, start.weight.flatten()]))):
        if gradient.norm() <= tolerance * penalty * point[outputs:].norm():
            break
        if step == _MOST_STEPS:
            log.warning("A linear model had not converged after %d steps, so it may be less accurate.", step)
            break
    return as_head(point)


def _descent(objective: Callable[[Tensor], tuple[float, Tensor]], point: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The points of L-BFGS, with their gradients. Torch's cannot stop by a rule of ours, and scipy's is float64."""
    value, gradient = objective(point)
    history: deque[tuple[Tensor, Tensor, float]] = deque(maxlen=_HISTORY)
    while True:
        yield point, gradient
        step = _newton_step(gradient, history)
        while True:
            hoped_for = -float(gradient @ step)
            if not hoped_for > _PRECISION * value + _TINY:
                return
            new_value, new_gradient = objective(point + step)
            if value - new_value >= _SUFFICIENT_GAIN * hoped_for:
                break
            step /= 3
        change = new_gradient - gradient
        if (curvature := float(step @ change)) > 0:
            history.append((step, change, curvature))
        point, value, gradient = point + step, new_value, new_gradient


def _newton_step(gradient: Tensor, history: Sequence[tuple[Tensor, Tensor, float]]) -> Tensor:
    """By the two-loop recursion, from the latest steps, the changes in the gradient, and their inner products."""
    if not history:
        return -gradient / gradient.norm().clamp(min=1)
    direction, shares = -gradient, []
    for step, change, curvature in reversed(history):
        shares.append(float(step @ direction) / curvature)
        direction.sub_(change, alpha=shares[-1])
    _, change, curvature = history[-1]
    direction *= curvature / float(change @ change)
    for (step, change, curvature), share in zip(history, reversed(shares), strict=True):
        direction.add_(step, alpha=share - float(change @ direction) / curvature)
    return direction


def _loss_and_gradient(shards: Shards, loss: Loss, head: Linear) -> tuple[Tensor, Tensor, Tensor]:
    """Summed over this process's rows: the loss, and its gradients for the weight and the bias."""
    total, of_weight, of_bias = torch.zeros(()), torch.zeros_like(head.weight), torch.zeros_like(head.bias)
    for rows in shards:
        outputs = head.outputs(rows).requires_grad_()
        with torch.enable_grad():
            summed = loss(outputs, rows.targets).sum()
        (slopes,) = torch.autograd.grad(summed, outputs)
        for block, part in zip(rows.blocks, of_weight.split([block.shape[1] for block in rows.blocks]), strict=True):
            part += torch.from_numpy(_product(block.T, slopes))
        of_bias += slopes.sum(0)
        total += summed.detach()
    return total, of_weight, of_bias


def spread(block: Matrix) -> float:
    """The root mean square distance of the rows from their mean; 1 if they are all the same."""
    squares = np.square(block.data if sparse.issparse(block) else block)
    mean = np.asarray(block.mean(0, dtype=np.float64))
    variance = squares.sum(dtype=np.float64) / block.shape[0] - np.square(mean).sum()
    return float(np.sqrt(variance)) if variance > _LEAST_VARIANCE else 1.0

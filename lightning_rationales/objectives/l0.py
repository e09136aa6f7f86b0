"""Penalties on the expected share of selected units."""

import torch
from torch import Tensor

from lightning_rationales import parts
from lightning_rationales.objectives import SparsityObjective
from lightning_rationales.records import Selection, UnitScores


class L0(SparsityObjective):
    """`weight · mean(p)`: Sparse Norm.

    Args:
        weight: The λ of the paper.
    """

    def __init__(self, weight: float = 0.05) -> None:
        super().__init__()
        self.weight = parts.at_least(self, "weight", weight)

    def forward(self, selection: Selection, scores: UnitScores) -> Tensor:
        return self.weight * scores.mean(selection.probs)


class ControlledL0(SparsityObjective):
    """`weight · max(0, mean(p) - π)`: Sparse Norm-C.

    Args:
        weight: The λ of the paper, or where a learned multiplier starts.
        multiplier_lr: Above 0, the penalty is the Lagrangian `λ · (mean(p) - π)`, and λ ≥ 0 follows
            the batch's excess at this rate.
    """

    multiplier: Tensor

    def __init__(self, weight: float = 0.5, multiplier_lr: float = 0.0) -> None:
        super().__init__()
        self.weight = parts.at_least(self, "weight", weight)
        self.multiplier_lr = parts.at_least(self, "multiplier_lr", multiplier_lr)
        self.register_buffer("multiplier", torch.tensor(float(weight)))

    def forward(self, selection: Selection, scores: UnitScores) -> Tensor:
        excess = scores.mean(selection.probs) - scores.sparsity.float()
        if not self.multiplier_lr:
            return self.weight * excess.clamp(min=0)
        penalty = self.multiplier.clone() * excess
        if self.training:
            self.multiplier.add_(self.multiplier_lr * excess.detach().mean()).clamp_(min=0)
        return penalty

"""The information-bottleneck penalty of Sparse IB (Paranjape et al. 2020)."""

from typing import Literal

import torch
from torch import Tensor

from lightning_rationales import parts
from lightning_rationales.errors import require
from lightning_rationales.objectives import SparsityObjective
from lightning_rationales.records import Selection, UnitScores

_MARGIN = 1e-6  # SparseMAP's marginals are often exactly 0 or 1, where the gradient is infinite


class KLPrior(SparsityObjective):
    """`beta · KL(Bernoulli(p) ‖ Bernoulli(π))` over the units.

    Args:
        beta: The weight. It is relative to the task loss, so regression needs a smaller one.
        reduction: Average or add over an example's units.
    """

    def __init__(self, beta: float = 1.0, reduction: Literal["mean", "sum"] = "mean") -> None:
        super().__init__()
        require(reduction in ("mean", "sum"), f"KLPrior's reduction must be mean or sum, got {reduction!r}.")
        self.beta = parts.at_least(self, "beta", beta)
        self.reduction = reduction

    def forward(self, selection: Selection, scores: UnitScores) -> Tensor:
        p = selection.probs.float().clamp(_MARGIN, 1 - _MARGIN)
        prior = scores.sparsity.float().clamp(_MARGIN, 1 - _MARGIN)[:, None]
        divergence = scores.mean(p * torch.log(p / prior) + (1 - p) * torch.log((1 - p) / (1 - prior)))
        return self.beta * divergence * (scores.valid.sum(-1) if self.reduction == "sum" else 1)

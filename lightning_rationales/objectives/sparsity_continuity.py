"""The penalty Ω that FR, DR, MCD, MRD, DAR, MGR and G-RAT share."""

from torch import Tensor

from lightning_rationales import parts
from lightning_rationales.objectives import SparsityObjective
from lightning_rationales.records import Selection, UnitScores


class SparsityContinuity(SparsityObjective):
    """`sparsity_weight · |mean(m) − π| + continuity_weight · mean |m[t] − m[t−1]|`, on the sampled mask m.

    Args:
        sparsity_weight: The λ₁ of the papers.
        continuity_weight: Their λ₂.
        pooled: Take both means over all the units of a batch, as their code does, and not over a document's.
    """

    def __init__(self, sparsity_weight: float = 1.0, continuity_weight: float = 1.0, pooled: bool = False) -> None:
        super().__init__()
        self.sparsity_weight = parts.at_least(self, "sparsity_weight", sparsity_weight)
        self.continuity_weight = parts.at_least(self, "continuity_weight", continuity_weight)
        self.pooled = pooled

    def forward(self, selection: Selection, scores: UnitScores) -> Tensor:
        has_gradient = selection.mask.requires_grad  # REINFORCE's has none
        mask = (selection.mask if has_gradient else selection.probs).float()
        excess = self._mean(mask - scores.sparsity[:, None], scores.valid)
        switches = self._mean(mask.diff(dim=-1).abs(), scores.valid[:, 1:])
        return self.sparsity_weight * excess.abs() + self.continuity_weight * switches

    def _mean(self, values: Tensor, valid: Tensor) -> Tensor:
        over = (0, 1) if self.pooled else (1,)
        return ((values * valid).sum(over) / valid.sum(over).clamp(min=1)).expand(len(values))

"""A preference for rationales in few pieces (Lei et al. 2016)."""

from torch import Tensor

from lightning_rationales import parts
from lightning_rationales.objectives import LossTerm
from lightning_rationales.records import Step


class Continuity(LossTerm):
    """`weight` times the mean absolute change in keep probability between neighbouring units.

    Args:
        weight: Relative to the task loss.
    """

    def __init__(self, weight: float = 0.1) -> None:
        super().__init__()
        self.weight = parts.at_least(self, "weight", weight)

    def forward(self, step: Step) -> Tensor:
        pairs = step.scores.valid[:, 1:]
        changes = step.selection.probs.float().diff(dim=-1).abs() * pairs
        return self.weight * changes.sum(-1) / pairs.sum(-1).clamp(min=1)

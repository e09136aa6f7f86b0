"""Sparsity objectives, and the other terms that can be added to the task loss. These are their interfaces."""

from torch import Tensor

from lightning_rationales.base_part import Part
from lightning_rationales.records import Selection, Step, UnitScores


class SparsityObjective(Part):
    """A penalty on how much is selected. Store each constructor argument under its own name."""

    def forward(self, selection: Selection, scores: UnitScores) -> Tensor:
        """Each example's penalty `[batch]`, already weighted."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(selection, scores).")


class LossTerm(Part):
    """Any other addition to the loss. Store each constructor argument under its own name."""

    #: Whether to refuse data that has no training rationales.
    needs_gold: bool = False
    #: Whether examples with gold get this term instead of the sparsity objective.
    replaces_objective: bool = False

    def forward(self, step: Step) -> Tensor:
        """Each example's loss `[batch]`, already weighted."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(step).")

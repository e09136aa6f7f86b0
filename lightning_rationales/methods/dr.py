"""Decoupled rationalization (Liu et al. 2023)."""

from torch import nn

from lightning_rationales.errors import require
from lightning_rationales.methods.base import Losses, Method, Phase, Players, require_separate_players, task_loss
from lightning_rationales.ranks import gather_objects
from lightning_rationales.records import Step


class DR(Method):
    """`Joint`, with the predictor's learning rates times the share of the units that the step's masks keep.

    A slow predictor cannot fit the explainer's early, uninformed selections.

    Args:
        least_factor: The floor under that share.
    """

    def __init__(self, least_factor: float = 0.05) -> None:
        super().__init__()
        require(0 < least_factor <= 1, f"DR's least_factor must be above 0 and at most 1, got {least_factor}.")
        self.least_factor = least_factor
        self._kept = self._units = 0.0

    def setup(self, model: Players) -> None:
        require_separate_players(self, model)

    def on_progress(self, step: int, epoch: int) -> None:
        if step != self.step:  # a step may gather several batches
            self._kept = self._units = 0.0
        super().on_progress(step, epoch)

    def phases(self, model: Players) -> list[Phase]:
        return [Phase([model.explainer, model.predictor], self.losses)]

    def losses(self, step: Step) -> Losses:
        self._kept += step.selection.mask.sum().item()
        self._units += step.scores.valid.sum().item()
        return task_loss(step)

    def rate_factors(self, model: Players) -> dict[nn.Module, float]:
        kept, units = zip(*gather_objects((self._kept, self._units)), strict=True)
        return {model.predictor: max(sum(kept) / max(sum(units), 1), self.least_factor)}

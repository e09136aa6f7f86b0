"""Decoupled rationalization (Liu et al. 2023)."""

import torch
from torch import Tensor, nn

from lightning_rationales.errors import require
from lightning_rationales.host import peek
from lightning_rationales.methods import Losses, Method, Phase, Players, require_separate_players, task_loss
from lightning_rationales.ranks import sum_over_ranks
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
        self._seen: Tensor | None = None  # the units that were kept, and all of them

    def setup(self, model: Players) -> None:
        require_separate_players(self, model)

    def on_progress(self, step: int, epoch: int) -> None:
        if step != self.step:  # a step may gather several batches
            self._seen = None
        super().on_progress(step, epoch)

    def phases(self, model: Players) -> list[Phase]:
        return [Phase([model.explainer, model.predictor], self.losses)]

    def losses(self, step: Step) -> Losses:
        seen = torch.stack([step.selection.mask.detach().float().sum(), step.scores.valid.float().sum()])
        self._seen = seen if self._seen is None else self._seen + seen
        return task_loss(step)

    def rate_factors(self, model: Players) -> dict[nn.Module, float | Tensor]:
        if self._seen is None:
            return {model.predictor: self.least_factor}
        seen = sum_over_ranks(self._seen)
        if (known := peek(seen)) is None:  # AdamW also takes a rate that is on the device
            return {model.predictor: (seen[0] / seen[1]).clamp(min=self.least_factor)}
        kept, units = known.tolist()
        return {model.predictor: max(kept / units, self.least_factor)}

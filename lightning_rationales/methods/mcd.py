"""Minimum conditional dependence (Liu et al. 2023)."""

import torch

from lightning_rationales.methods import Losses, Method, Phase, Players, require_separate_players
from lightning_rationales.records import Step


class MCD(Method):
    """The explainer looks for a selection that the predictor reads as it reads the full text.

    No label's loss reaches the explainer, so the two cannot agree on a private code for the label.
    """

    def setup(self, model: Players) -> None:
        require_separate_players(self, model)

    def phases(self, model: Players) -> list[Phase]:
        return [
            Phase([model.predictor, model.explainer], self.predictor_losses, mask="detached"),
            Phase([model.explainer], self.explainer_losses),
        ]

    def predictor_losses(self, step: Step) -> Losses:
        full = step.predict(step.scores.valid)
        return {"task": step.task_loss(step.output), "full_text": step.task_loss(full)}

    def explainer_losses(self, step: Step) -> Losses:
        with torch.no_grad():
            full = step.predict(step.scores.valid)
        return {"divergence": step.divergence(full, step.output)}

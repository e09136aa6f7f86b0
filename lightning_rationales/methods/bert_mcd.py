"""Minimum conditional dependence, as its authors run it on pretrained encoders (Liu et al. 2023)."""

import torch

from lightning_rationales.methods import Losses, Phase, Players, require_separate_players
from lightning_rationales.methods.taught import Taught
from lightning_rationales.records import Step


class BertMCD(Taught):
    """`MCD` with a frozen teacher T for the full text, which the predictor never learns from.

    The predictor learns from the selection, and then the explainer from `KL(T(1) ‖ P(m)) + Ω`.

    Args:
        teacher_epochs: How long the teacher learns first. Its best epoch on validation is kept.
    """

    def setup(self, model: Players) -> None:
        require_separate_players(self, model)
        super().setup(model)

    def taught_phases(self, model: Players) -> list[Phase]:
        return [Phase([model.predictor], mask="detached"), Phase([model.explainer], self.explainer_losses)]

    def explainer_losses(self, step: Step) -> Losses:
        with torch.no_grad():
            full = self.teachers_output(step, step.scores.valid)
        return {"divergence": step.divergence(full, step.output)}

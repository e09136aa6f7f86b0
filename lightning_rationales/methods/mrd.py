"""Maximising the remaining discrepancy (Liu et al. 2024)."""

import torch
from torch import Tensor

from lightning_rationales.methods import Losses
from lightning_rationales.methods.mcd import MCD
from lightning_rationales.records import Step


class MRD(MCD):
    """The explainer looks for the units whose removal changes the predictor's reading most.

    The predictor learns from what is left out and from the full text. It reads a selection only at test.
    """

    def predictor_losses(self, step: Step) -> Losses:
        full = step.predict(step.scores.valid)
        return {"complement": step.task_loss(_without_selection(step)), "full_text": step.task_loss(full)}

    def explainer_losses(self, step: Step) -> Losses:
        with torch.no_grad():
            full = step.predict(step.scores.valid)
        return {"discrepancy": -step.divergence(full, _without_selection(step))}


def _without_selection(step: Step) -> Tensor:
    return step.predict((1 - step.selection.mask) * step.scores.valid)

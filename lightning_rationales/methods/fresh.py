"""Faithful rationale extraction from saliency thresholding (Jain et al. 2020)."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_rationales.errors import require
from lightning_rationales.methods.base import Method, Phase, Players
from lightning_rationales.records import Batch

_LEAST_ATTENTION = 1e-12


class FRESH(Method):
    """Three stages, with no gradient between them.

    A teacher learns from the full text. Its attention then scores the units, and the sampler decodes
    those scores. A new predictor learns from that selection.

    Args:
        teacher_epochs: The length of the first stage.
    """

    replaces_players = True

    def __init__(self, teacher_epochs: int = 2) -> None:
        super().__init__()
        require(teacher_epochs >= 1, f"FRESH's teacher_epochs must be 1 or more, got {teacher_epochs}.")
        self.teacher_epochs = self.preliminary_epochs = teacher_epochs

    def setup(self, model: Players) -> None:
        teacher = model.new_predictor()
        backbone = type(teacher.encoder).__name__
        require(teacher.encoder.has_attention, f"FRESH scores units by attention, which {backbone} does not have.")
        model.explainer = AttentionExplainer(teacher)

    def phases(self, model: Players) -> list[Phase]:
        teacher = model.explainer.teacher
        if self.epoch < self.teacher_epochs:
            return [Phase([teacher], mask="full", reader=teacher)]
        return [Phase([model.predictor], mask="decoded")]


class AttentionExplainer(nn.Module):
    """A unit's keep probability is the share of the teacher's attention that it gets."""

    feature_size = 1

    def __init__(self, teacher: Any) -> None:
        super().__init__()
        self.teacher = teacher

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        attention = self.teacher.encoder.attention(batch)
        logits = torch.logit(attention.double(), eps=_LEAST_ATTENTION).float()
        return logits * batch.valid, attention[..., None]

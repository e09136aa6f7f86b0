"""Faithful rationale extraction from saliency thresholding (Jain et al. 2020)."""

from typing import cast

import torch
from torch import Tensor

from lightning_rationales import parts
from lightning_rationales.backbones import Attending, Backbone
from lightning_rationales.errors import require
from lightning_rationales.methods import Method, Phase, Players, explainer_of
from lightning_rationales.players.explainer import Explainer, LinearExplainer
from lightning_rationales.players.predictor import Predictor
from lightning_rationales.players.targets import Target
from lightning_rationales.records import Batch, Task

_LEAST_ATTENTION = 1e-12


class FRESH(Method):
    """Three stages, with no gradient between them.

    A teacher learns from the full text. Its attention then scores the units, and the sampler decodes
    those scores. A new predictor learns from that selection.

    Args:
        teacher_epochs: The length of the first stage.
    """

    def __init__(self, teacher_epochs: int = 2) -> None:
        super().__init__()
        self.teacher_epochs = self.preliminary_epochs = parts.at_least(self, "teacher_epochs", teacher_epochs, 1)

    def new_explainer(self, task: Task, backbone: Backbone) -> Explainer:
        return AttentionExplainer()

    def phases(self, model: Players) -> list[Phase]:
        teacher = explainer_of(model, AttentionExplainer).teacher
        if self.epoch < self.teacher_epochs:
            return [Phase([teacher], mask="full", reader=teacher)]
        return [Phase([model.predictor], mask="decoded")]


class AttentionExplainer(Explainer):
    """A unit's keep probability is the share of the teacher's attention that it gets."""

    def setup(self, scorer: LinearExplainer, predictor: Predictor, target: Target) -> None:
        backbone = type(predictor.encoder).__name__
        require(
            isinstance(predictor.encoder, Attending),
            f"FRESH scores units by attention, which {backbone} does not have.",
        )
        self.teacher = predictor.another()

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        attention = cast(Attending, self.teacher.encoder).attention(batch)
        logits = torch.logit(attention.double(), eps=_LEAST_ATTENTION).float()
        return logits * batch.valid, attention[..., None]

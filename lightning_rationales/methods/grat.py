"""Guidance-based rationalization (Hu and Yu 2024)."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from lightning_rationales import parts
from lightning_rationales.backbones import Backbone
from lightning_rationales.masks import softmax_over, weigh
from lightning_rationales.methods import Losses, Method, Phase, Players, evaluating, require_one_rationale
from lightning_rationales.records import Batch, Step


class GRAT(Method):
    """A guider G reads the full text through attention. The explainer follows that attention, and later G's answer.

    The loss is `loss(P(m)) + Ω + f · guide_weight · BCE(logits, g) + (1 − f) · match_weight · JS(P(m), G)`, where g is
    G's attention, scaled to 0..1.

    Args:
        guider_epochs: How long the guider learns alone first.
        guide_weight: The weight of following its attention.
        match_weight: The weight of matching its answer.
        decay: By how much f falls from 1 at each step after those epochs.
    """

    steps_alone: Tensor

    def __init__(
        self, guider_epochs: int = 2, guide_weight: float = 10.0, match_weight: float = 1.5, decay: float = 1e-5
    ) -> None:
        super().__init__()
        self.guider_epochs = self.preliminary_epochs = parts.at_least(self, "guider_epochs", guider_epochs)
        self.guide_weight = parts.at_least(self, "guide_weight", guide_weight)
        self.match_weight = parts.at_least(self, "match_weight", match_weight)
        self.decay = parts.at_least(self, "decay", decay)

    def setup(self, model: Players) -> None:
        require_one_rationale(self, model)
        self.guider = Guider(model.new_predictor().encoder, model.target.size)
        self.register_buffer("steps_alone", torch.tensor(0))

    def on_progress(self, step: int, epoch: int) -> None:
        super().on_progress(step, epoch)
        if epoch < self.guider_epochs:
            self.steps_alone.fill_(step + 1)

    def phases(self, model: Players) -> list[Phase]:
        guiding = Phase([self.guider], lambda step: {"guider": step.task_loss(step.output)}, "full", self.guider)
        if self.epoch < self.guider_epochs:
            return [guiding]
        return [guiding, Phase([model.explainer, model.predictor], partial(self.losses, model))]

    def losses(self, model: Players, step: Step) -> Losses:
        with torch.no_grad(), evaluating(self.guider):
            attention, answer = self.guider.attend(step.batch)
        units = step.scores.valid.sum(-1, keepdim=True)
        guide = (attention / (1 / units + 1 / (1 + units))).clamp(max=1)
        mismatch = binary_cross_entropy_with_logits(step.scores.logits, guide, reduction="none")
        f = (1 - self.decay * (self.step - self.steps_alone)).clamp(0, 1)
        return {
            "task": step.task_loss(step.output),
            "guide": f * self.guide_weight * step.scores.mean(mismatch),
            "match": (1 - f) * self.match_weight * model.target.jensen_shannon(step.output, model.target(answer)),
        }


class Guider(nn.Module):
    """A linear head on the attention-weighted sum of the units. In training the attention is noisy."""

    def __init__(self, encoder: Backbone, outputs: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.heads = nn.Linear(encoder.unit_size, 1 + outputs)  # a unit's score, and its answer

    def attend(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The attention `[batch, units]`, and the head's output."""
        of_units = (weigh(self.encoder.unit_blocks(batch), self.heads.weight) + self.heads.bias).float()
        scores, answers = of_units[..., 0], of_units[..., 1:]
        if self.training:
            scores = scores + torch.randn_like(scores).abs()
        attention = softmax_over(scores, batch.valid)
        return attention, (attention[..., None] * answers).sum(1)

    def forward(self, batch: Batch, *_: object) -> Tensor:
        return self.attend(batch)[1]

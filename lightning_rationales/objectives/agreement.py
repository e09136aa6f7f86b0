"""Agreement with a full-text prediction."""

from torch import Tensor

from lightning_rationales import parts
from lightning_rationales.objectives import LossTerm
from lightning_rationales.records import Step


class Agreement(LossTerm):
    """Trains the predictor on the full text too, and pulls the rationale's prediction towards that one.

    Every loss reaches both halves. Under `MCD`, the label's loss never reaches the explainer.

    Args:
        weight: The weight of the distance.
        full_text_weight: The weight of the task loss on the full text.
    """

    def __init__(self, weight: float = 1.0, full_text_weight: float = 1.0) -> None:
        super().__init__()
        self.weight = parts.at_least(self, "weight", weight)
        self.full_text_weight = parts.at_least(self, "full_text_weight", full_text_weight)

    def forward(self, step: Step) -> Tensor:
        full = step.predict(step.scores.valid.float())
        distance = step.divergence(full.detach(), step.output)
        return self.weight * distance + self.full_text_weight * step.task_loss(full)

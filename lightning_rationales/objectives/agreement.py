"""Agreement with a full-text prediction, after MCD (Liu et al. 2023)."""

from torch import Tensor
from torch.nn.functional import kl_div

from lightning_rationales.objectives.base import LossTerm, checked_weight
from lightning_rationales.records import Step


class Agreement(LossTerm):
    """Trains the predictor on the full text too, and pulls the rationale's prediction towards that one.

    The distance is `KL(full ‖ rationale)`, or the squared difference for regression.

    Args:
        weight: The weight of the distance.
        full_text_weight: The weight of the task loss on the full text.
    """

    def __init__(self, weight: float = 1.0, full_text_weight: float = 1.0) -> None:
        super().__init__()
        self.weight = checked_weight(self, "weight", weight)
        self.full_text_weight = checked_weight(self, "full_text_weight", full_text_weight)

    def forward(self, step: Step) -> Tensor:
        full = step.predict(step.scores.valid.float())
        if full.ndim == 1:
            distance = (step.output - full.detach()) ** 2
        else:
            target = full.detach().softmax(-1)
            distance = kl_div(step.output.log_softmax(-1), target, reduction="none").sum(-1)
        return self.weight * distance + self.full_text_weight * step.task_loss(full)

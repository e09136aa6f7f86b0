"""Agreement with a full-text prediction."""

from torch import Tensor
from torch.nn.functional import kl_div

from lightning_rationales.objectives.base import LossTerm, checked_weight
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
        self.weight = checked_weight(self, "weight", weight)
        self.full_text_weight = checked_weight(self, "full_text_weight", full_text_weight)

    def forward(self, step: Step) -> Tensor:
        full = step.predict(step.scores.valid.float())
        return self.weight * divergence(full.detach(), step.output) + self.full_text_weight * step.task_loss(full)


def divergence(reference: Tensor, output: Tensor) -> Tensor:
    """`KL(reference ‖ output)` between class logits, or the squared difference for regression: `[batch]`."""
    if output.ndim == 1:
        return (output - reference) ** 2
    return kl_div(output.log_softmax(-1), reference.softmax(-1), reduction="none").sum(-1)

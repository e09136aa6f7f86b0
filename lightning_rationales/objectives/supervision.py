"""Learning from human rationales, on the examples that have them."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lightning_rationales import parts
from lightning_rationales.objectives import LossTerm
from lightning_rationales.records import Step


class Supervision(LossTerm):
    """Cross-entropy between the unit logits and the gold units, in place of the sparsity objective.

    Examples without gold keep the objective. The DataModule's `gold_share` sets how many keep theirs.

    Args:
        weight: The γ of the paper.
    """

    needs_gold = True
    replaces_objective = True

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
        self.weight = parts.at_least(self, "weight", weight)

    def forward(self, step: Step) -> Tensor:
        losses = binary_cross_entropy_with_logits(step.scores.logits, step.gold.float(), reduction="none")
        return self.weight * step.scores.mean(losses) * step.has_gold

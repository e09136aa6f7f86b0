"""The three-player game with a reader of the complement (Yu et al. 2019)."""

from torch import Tensor

from lightning_rationales import parts
from lightning_rationales.methods import Losses, Method, Phase, Players, require_separate_players
from lightning_rationales.records import Step


class ThreePlayer(Method):
    """A third player C predicts from what was left out, and the explainer tries to leave it nothing.

    With `L_P` and `L_C` their task losses, the explainer minimises `L_P + weight · max(0, L_P − L_C + margin)`.

    Args:
        weight: The λ of the paper.
        margin: By how much C's loss should exceed the predictor's: h. It is on the task loss's scale.
    """

    def __init__(self, weight: float = 1.0, margin: float = 0.3) -> None:
        super().__init__()
        self.weight = parts.at_least(self, "weight", weight)
        self.margin = parts.at_least(self, "margin", margin)

    def setup(self, model: Players) -> None:
        require_separate_players(self, model)
        self.complement = model.new_predictor()

    def phases(self, model: Players) -> list[Phase]:
        return [
            Phase([model.predictor, self.complement], self.reader_losses, mask="detached"),
            Phase([model.explainer], self.explainer_losses),
        ]

    def reader_losses(self, step: Step) -> Losses:
        return {"task": step.task_loss(step.output), "complement": self._complement_loss(step)}

    def explainer_losses(self, step: Step) -> Losses:
        of_predictor = step.task_loss(step.output)
        shortfall = of_predictor - self._complement_loss(step) + self.margin
        return {"task": of_predictor, "gap": self.weight * shortfall.clamp(min=0)}

    def _complement_loss(self, step: Step) -> Tensor:
        left_out = (1 - step.selection.mask) * step.scores.valid
        return step.task_loss(step.predict(left_out, self.complement))

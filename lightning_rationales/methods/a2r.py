"""From attention to rationale (Yu et al. 2021)."""

from functools import partial

from torch import Tensor

from lightning_rationales import parts
from lightning_rationales.masks import softmax_over, weigh
from lightning_rationales.methods import Losses, Method, Phase, Players, explainer_of, require_one_rationale
from lightning_rationales.players import ClassHead
from lightning_rationales.players.explainer import LinearExplainer
from lightning_rationales.records import Step


class A2R(Method):
    """The explainer learns as the attention of a soft head, which sees every unit. The predictor reads the top ones.

    The loss is `loss(soft) + loss(P(m)) + weight · JS(soft, P(m))`. Nothing is sampled, and m passes no gradient.

    Args:
        weight: The λ of the paper.
    """

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
        self.weight = parts.at_least(self, "weight", weight)

    def setup(self, model: Players) -> None:
        require_one_rationale(self, model)
        self.soft_head = ClassHead(model.predictor.encoder.unit_size, model.target.size)

    def phases(self, model: Players) -> list[Phase]:
        return [Phase([model.explainer, model.predictor, self.soft_head], partial(self.losses, model), "decoded")]

    def losses(self, model: Players, step: Step) -> Losses:
        attention = softmax_over(step.scores.logits, step.scores.valid)
        answers = weigh(self.states(model, step), self.soft_head.weight) + self.soft_head.bias
        soft = model.target((attention[..., None] * answers).sum(1))
        return {
            "task": step.task_loss(step.output),
            "soft": step.task_loss(soft),
            "divergence": self.weight * model.target.jensen_shannon(soft, step.output),
        }

    def states(self, model: Players, step: Step) -> list[Tensor]:
        """What the soft head averages: the predictor's features of each unit, in the full text."""
        encoder = model.predictor.encoder
        if encoder is explainer_of(model, LinearExplainer).encoder and encoder.dense_size == encoder.unit_size:
            return [step.scores.features]
        return encoder.unit_blocks(step.batch)

"""The interface of a target."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import kl_div

from lightning_rationales.errors import require
from lightning_rationales.players.base import ClassChange, Player, Weights
from lightning_rationales.records import Example, Label, Prediction

ClassWeights = Literal["auto", "balanced", "equal"] | dict[str, float]
Answer = tuple[Label, dict[str, float] | None]


@dataclass(kw_only=True)
class TargetSettings:
    """How the classes count in the loss.

    Args:
        class_weights: `balanced`, `equal`, or a weight for each label. `auto` is `balanced` for tables.
        label_smoothing: The share of each training label that is spread evenly over the classes.
    """

    class_weights: ClassWeights = "auto"
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        smoothing = self.label_smoothing
        require(0 <= smoothing < 1, f"label_smoothing must be in 0..1, below 1, got {smoothing}.")


class Target(Player):
    """Turns the predictor's head into an output, a loss and an answer. The data's task chooses it."""

    #: How many numbers the head gives.
    size: int
    #: How many selections an example gets. Each is a row of the scores, the masks and the output, and has
    #: its share of the head's numbers.
    rationales: int = 1
    #: Divides the logits in `answers`, so that a probability is the chance of being right. Training never sees it.
    temperature: float = 1.0
    #: The strength above which a case against an answer contests it. None means a fixed level.
    contest_level: float | None = None

    def forward(self, raw: Tensor) -> Tensor:
        """The output, from the head's `[batch, size]`."""
        return raw

    def expected(self, raw: Tensor) -> Tensor:
        """What the head expects of each of its `size` targets, in 0..1."""
        return raw.sigmoid()

    def of_each_rationale(self, targets: Tensor) -> Tensor:
        """A batch's targets, with a row for each selection."""
        return targets

    def loss(self, output: Tensor, targets: Tensor) -> Tensor:
        """Each example's task loss `[batch]`."""
        raise NotImplementedError

    def divergence(self, reference: Tensor, output: Tensor) -> Tensor:
        """How far an output is from a reference `[batch]`: between classes, `KL(reference ‖ output)`."""
        return kl_div(output.log_softmax(-1), reference.softmax(-1), reduction="none").sum(-1)

    def jensen_shannon(self, one: Tensor, other: Tensor) -> Tensor:
        """A symmetric `divergence`: between classes, the mean KL from two outputs to their mixture."""
        logs = torch.stack([one, other]).log_softmax(-1)
        mixture = logs.logsumexp(0) - math.log(2)
        return (logs.exp() * (logs - mixture)).sum(-1).mean(0)

    def answers(self, output: Tensor) -> list[Answer]:
        """Each example's label, with the probability of each class if there are classes."""
        raise NotImplementedError

    def rows_behind(self, label: Any) -> dict[str, int] | None:
        """With several rationales an example, the place among them of each label in this answer."""
        return None

    def carried_over(self, weights: Weights, classes: ClassChange) -> Weights:
        """Nothing: its weights are its calibration, which is fitted again."""
        return {}

    def opposition(self, output: Tensor, reading: Tensor) -> Tensor:
        """How strongly a reading of other units speaks for another answer `[batch]`: above 0 if it does."""
        answer = output.argmax(-1, keepdim=True)
        return reading.scatter(1, answer, -torch.inf).amax(-1) - reading.gather(1, answer)[:, 0]

    def case_strength(self, output: Tensor, passage: Tensor, rest: Tensor) -> Tensor:
        """The lead of the `passage`'s answer in the reading of all the `rest`, less the answer's lead in its own."""
        rival, answer = passage.argmax(-1, keepdim=True), output.argmax(-1, keepdim=True)
        return (rest.gather(1, rival) - rest.gather(1, answer))[:, 0] + self.opposition(output, output)

    def contests(self, strength: float) -> bool:
        return strength > (self.contest_level or 0.0)

    def forget_calibration(self) -> None:
        self.temperature = 1.0
        self.contest_level = None

    def calibrate(self, answered: Sequence[tuple[Example, Prediction]]) -> None:
        """Fit the temperature, and the level of a contest, to held-out answers that were given at the present one."""

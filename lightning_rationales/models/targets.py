"""What is predicted, with which loss and which answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from lightning_rationales.errors import require
from lightning_rationales.metrics.calibration import fit_temperature
from lightning_rationales.records import Example, Label, Prediction, Task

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


class Target(nn.Module):
    """Turns the predictor's head into an output, a loss and an answer. The data's task chooses it."""

    #: How many numbers the head gives.
    size: int
    #: Divides the logits in `answers`, so that a probability is the chance of being right. Training never sees it.
    temperature: float = 1.0

    def forward(self, raw: Tensor) -> Tensor:
        """The output, from the head's `[batch, size]`."""
        return raw

    def expected(self, raw: Tensor) -> Tensor:
        """What the head expects of each of its `size` targets, in 0..1."""
        return raw.sigmoid()

    def loss(self, output: Tensor, targets: Tensor) -> Tensor:
        """Each example's task loss `[batch]`."""
        raise NotImplementedError

    def answers(self, output: Tensor) -> list[Answer]:
        """Each example's label, with the probability of each class if there are classes."""
        raise NotImplementedError

    def calibrate(self, answered: Sequence[tuple[Example, Prediction]]) -> None:
        """Fit the temperature to held-out answers that were given at the present one."""


class Classification(Target):
    """Logits over the labels, with a weighted cross-entropy."""

    weights: Tensor

    def __init__(self, task: Task, class_weights: ClassWeights, smoothing: float) -> None:
        super().__init__()
        self.smoothing = smoothing
        self.labels = task.labels
        self.size = len(task.labels)
        self.register_buffer("weights", torch.tensor(_weights(task, class_weights)), persistent=False)

    def expected(self, raw: Tensor) -> Tensor:
        return raw.softmax(-1)

    def loss(self, output: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(output, targets, reduction="none", label_smoothing=self.smoothing) * self.weights[targets]

    def answers(self, output: Tensor) -> list[Answer]:
        rows = (output.cpu().double() / self.temperature).softmax(-1).tolist()
        return [(self.labels[row.index(max(row))], dict(zip(self.labels, row, strict=True))) for row in rows]

    def calibrate(self, answered: Sequence[tuple[Example, Prediction]]) -> None:
        probabilities = np.array([list((prediction.scores or {}).values()) for _, prediction in answered])
        true = [self.labels.index(str(example.label)) for example, _ in answered]
        self.temperature *= fit_temperature(probabilities, true)


def _weights(task: Task, choice: ClassWeights) -> list[float]:
    if isinstance(choice, dict):
        unknown = sorted(set(choice) - set(task.labels))
        require(not unknown, f"class_weights names {unknown}, but the labels are {list(task.labels)}.")
        require(all(weight > 0 for weight in choice.values()), "Every class weight must be above 0.")
        return [float(choice.get(label, 1)) for label in task.labels]
    require(choice in ("auto", "balanced", "equal"), f"Unknown class_weights {choice!r}.")
    if (choice == "balanced" or (choice == "auto" and task.balance_classes)) and any(task.label_counts):
        return [sum(task.label_counts) / (len(task.labels) * max(count, 1)) for count in task.label_counts]
    return [1.0] * len(task.labels)


class Regression(Target):
    """A sigmoid over the range of the training targets, with the squared error on that 0..1 scale."""

    size = 1

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.low, high = task.target_range
        self.width = high - self.low
        # Start at the mean, or the first steps would reward any mask that shifts the output.
        middle = 0.5 if task.constant is None else (float(task.constant) - self.low) / self.width
        self.offset = torch.logit(torch.tensor(middle), eps=1e-3).item()

    def forward(self, raw: Tensor) -> Tensor:
        return torch.sigmoid(raw.squeeze(-1) + self.offset)

    def loss(self, output: Tensor, targets: Tensor) -> Tensor:
        return (output - (targets - self.low) / self.width) ** 2

    def answers(self, output: Tensor) -> list[Answer]:
        return [(self.low + self.width * value, None) for value in output.tolist()]


def target_for(task: Task, settings: TargetSettings) -> Target:
    if task.is_regression:
        require(settings.class_weights in ("auto", "equal"), "class_weights cannot be used for regression.")
        require(not settings.label_smoothing, "label_smoothing cannot be used for regression.")
        return Regression(task)
    return Classification(task, settings.class_weights, settings.label_smoothing)

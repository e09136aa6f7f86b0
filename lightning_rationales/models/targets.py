"""What differs between classification and regression."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from lightning_rationales.errors import require
from lightning_rationales.records import Label, Task

ClassWeights = Literal["auto", "balanced", "equal"] | dict[str, float]
Answer = tuple[Label, dict[str, float] | None]


class Classification(nn.Module):
    """Logits over the labels, with a weighted cross-entropy."""

    weights: Tensor

    def __init__(self, task: Task, class_weights: ClassWeights, smoothing: float) -> None:
        super().__init__()
        self.smoothing = smoothing
        self.labels = task.labels
        self.size = len(task.labels)
        self.register_buffer("weights", torch.tensor(_weights(task, class_weights)), persistent=False)

    def forward(self, raw: Tensor) -> Tensor:
        return raw

    def loss(self, output: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(output, targets, reduction="none", label_smoothing=self.smoothing) * self.weights[targets]

    def answers(self, output: Tensor) -> list[Answer]:
        rows = output.cpu().double().softmax(-1).tolist()
        return [(self.labels[row.index(max(row))], dict(zip(self.labels, row, strict=True))) for row in rows]


def _weights(task: Task, choice: ClassWeights) -> list[float]:
    if isinstance(choice, dict):
        unknown = sorted(set(choice) - set(task.labels))
        require(not unknown, f"class_weights names {unknown}, but the labels are {list(task.labels)}.")
        require(all(weight > 0 for weight in choice.values()), "Every class weight must be above 0.")
        return [float(choice.get(label, 1)) for label in task.labels]
    require(choice in ("auto", "balanced", "equal"), f"Unknown class_weights {choice!r}.")
    if (choice == "balanced" or (choice == "auto" and task.lopsided)) and any(task.label_counts):
        return [sum(task.label_counts) / (len(task.labels) * max(count, 1)) for count in task.label_counts]
    return [1.0] * len(task.labels)


class Regression(nn.Module):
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


def target_for(task: Task, class_weights: ClassWeights, smoothing: float) -> Classification | Regression:
    if task.is_regression:
        require(class_weights in ("auto", "equal"), "class_weights cannot be used for regression.")
        require(not smoothing, "label_smoothing cannot be used for regression.")
        return Regression(task)
    require(0 <= smoothing < 1, f"label_smoothing must be in 0..1, below 1, got {smoothing}.")
    return Classification(task, class_weights, smoothing)

"""One class for each example."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lightning_rationales.errors import require
from lightning_rationales.metrics.calibration import fit_contest_level, fit_temperature
from lightning_rationales.players.targets.base import Answer, ClassWeights, Target
from lightning_rationales.records import Example, Prediction, Task

_FIXED_LEVEL = -1.0  # in calibrated log-odds


class Classification(Target):
    """Logits over the labels, with a weighted cross-entropy."""

    weights: Tensor

    def __init__(self, task: Task, class_weights: ClassWeights, smoothing: float) -> None:
        super().__init__()
        self.smoothing = smoothing
        self.labels = task.labels
        self.size = len(task.labels)
        self.register_buffer("weights", torch.tensor(class_weights_for(task, class_weights)), persistent=False)

    def expected(self, raw: Tensor) -> Tensor:
        return raw.softmax(-1)

    def loss(self, output: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(output, targets, reduction="none", label_smoothing=self.smoothing) * self.weights[targets]

    def answers(self, output: Tensor) -> list[Answer]:
        rows = (output.cpu().double() / self.temperature).softmax(-1).tolist()
        return [(self.labels[row.index(max(row))], dict(zip(self.labels, row, strict=True))) for row in rows]

    def contests(self, strength: float) -> bool:
        return strength > (_FIXED_LEVEL * self.temperature if self.contest_level is None else self.contest_level)

    def calibrate(self, answered: Sequence[tuple[Example, Prediction]]) -> None:
        probabilities = np.array([list((prediction.scores or {}).values()) for _, prediction in answered])
        true = [self.labels.index(str(example.label)) for example, _ in answered]
        self.temperature *= fit_temperature(probabilities, true)
        strengths = np.array([one.against.strength if one.against else -np.inf for _, one in answered])
        self.contest_level = fit_contest_level(strengths, is_wrong=probabilities.argmax(1) != true)


def class_weights_for(task: Task, choice: ClassWeights) -> list[float]:
    if isinstance(choice, dict):
        unknown = sorted(set(choice) - set(task.labels))
        require(not unknown, f"class_weights names {unknown}, but the labels are {list(task.labels)}.")
        require(all(weight > 0 for weight in choice.values()), "Every class weight must be above 0.")
        return [float(choice.get(label, 1)) for label in task.labels]
    require(choice in ("auto", "balanced", "equal"), f"Unknown class_weights {choice!r}.")
    if (choice == "balanced" or (choice == "auto" and task.balance_classes)) and any(task.label_counts):
        return [sum(task.label_counts) / (len(task.labels) * max(count, 1)) for count in task.label_counts]
    return [1.0] * len(task.labels)

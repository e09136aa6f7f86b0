"""Any number of labels for each example."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from lightning_rationales.metrics.answers import as_matrix
from lightning_rationales.metrics.label_sets import Thresholds
from lightning_rationales.players.targets.base import Answer, ClassWeights, Target
from lightning_rationales.players.targets.classification import class_weights_for
from lightning_rationales.records import Example, Prediction, Task

_LEAST_PROBABILITY = 1e-15


class MultiLabel(Target):
    """A question of yes or no for each label, answered from a selection of its own.

    A row of the output is the logits of no and of yes, so that whatever works on classes works on it.
    """

    weights: Tensor  # [labels]: how much a yes counts, where a no counts 1
    offsets: Tensor
    least_probability: Tensor

    def __init__(self, task: Task, class_weights: ClassWeights, smoothing: float) -> None:
        super().__init__()
        self.task = task
        self.smoothing = smoothing
        self.size = self.rationales = len(task.labels)
        self.register_buffer("weights", torch.tensor(class_weights_for(task, class_weights)), persistent=False)
        self.register_buffer("offsets", torch.zeros(self.size))
        self.register_buffer("least_probability", torch.tensor(0.5))

    def forward(self, raw: Tensor) -> Tensor:
        return pad(raw, (1, 0))

    def of_each_rationale(self, targets: Tensor) -> Tensor:
        """From 0 and 1 `[batch, labels]`, each question's answer and its weight: `[batch · labels, 2]`."""
        weights = torch.where(targets > 0, self.weights.to(targets.device), 1.0)
        return torch.stack([targets.float(), weights], dim=-1).flatten(0, 1)

    def loss(self, output: Tensor, targets: Tensor) -> Tensor:
        holds, weights = targets.unbind(-1)
        return weights * cross_entropy(output, holds.long(), reduction="none", label_smoothing=self.smoothing)

    def answers(self, output: Tensor) -> list[Answer]:
        thresholds = Thresholds(self.temperature, self.offsets.cpu().double().numpy(), self.least_probability.item())
        logits = output[:, 1].detach().cpu().double().view(-1, self.size).numpy()
        labels = self.task.labels
        return [
            (tuple(compress(labels, row >= thresholds.least)), dict(zip(labels, row.tolist(), strict=True)))
            for row in thresholds.probabilities(logits)
        ]

    def rows_behind(self, label: tuple[str, ...]) -> dict[str, int]:
        return {name: self.task.labels.index(name) for name in label}

    def forget_calibration(self) -> None:
        self._keep(Thresholds(1.0, np.zeros(self.size), 0.5))

    def calibrate(self, answered: Sequence[tuple[Example, Prediction]]) -> None:
        probabilities = [list((prediction.scores or {}).values()) for _, prediction in answered]
        scaled = torch.tensor(probabilities, dtype=torch.float64).logit(_LEAST_PROBABILITY) - self.offsets.cpu()
        true = as_matrix(self.task, [example.label for example, _ in answered])
        self._keep(Thresholds.fit(self.temperature * scaled.numpy(), true))

    def _keep(self, thresholds: Thresholds) -> None:
        self.temperature = thresholds.temperature
        self.offsets.copy_(torch.from_numpy(thresholds.offsets))
        self.least_probability.fill_(thresholds.least)

"""A number for each example."""

import torch
from torch import Tensor

from lightning_rationales.players.targets.base import Answer, Target
from lightning_rationales.records import Task


class Regression(Target):
    """A sigmoid over the range of the training targets, with the squared error on that 0..1 scale."""

    size = 1

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.low, high = task.target_range
        self.width = high - self.low
        # Start at the mean, or the first steps would reward any mask that shifts the output.
        middle = (task.constant - self.low) / self.width if isinstance(task.constant, int | float) else 0.5
        self.offset = torch.logit(torch.tensor(middle), eps=1e-3).item()

    def forward(self, raw: Tensor) -> Tensor:
        return torch.sigmoid(raw.squeeze(-1) + self.offset)

    def loss(self, output: Tensor, targets: Tensor) -> Tensor:
        return (output - (targets - self.low) / self.width) ** 2

    def divergence(self, reference: Tensor, output: Tensor) -> Tensor:
        return (output - reference) ** 2

    def jensen_shannon(self, one: Tensor, other: Tensor) -> Tensor:
        return self.divergence(one, other)

    def opposition(self, output: Tensor, reading: Tensor) -> Tensor:
        """How far the reading lies on the other side of the usual value."""
        usual = self(output.new_zeros(1, 1))
        return (usual - reading) * (output - usual).sign()

    def case_strength(self, output: Tensor, passage: Tensor, rest: Tensor) -> Tensor:
        return self.opposition(output, rest) + self.opposition(output, output)

    def answers(self, output: Tensor) -> list[Answer]:
        return [(self.low + self.width * value, None) for value in output.tolist()]

"""What is predicted, with which loss and which answer: one class, several labels, or a number."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div, pad

from lightning_rationales.errors import require
from lightning_rationales.metrics.answers import as_matrix
from lightning_rationales.metrics.calibration import Thresholds, fit_contest_level, fit_temperature
from lightning_rationales.players import ClassChange, Player, Weights
from lightning_rationales.ranks import gather_items
from lightning_rationales.records import Example, Label, Prediction, Task

ClassWeights = Literal["auto", "balanced", "equal"] | dict[str, float]
Answer = tuple[Label, dict[str, float] | None]
_RARE = 20  # times the weight of the commonest class
_FALSE_ALARMS = 0.005  # of the rows
_FIXED_LEVEL = -1.0  # in calibrated log-odds
_LEAST_PROBABILITY = 1e-15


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

    def lean(self, output: Tensor, passage: Tensor, reading: Tensor) -> Tensor:
        """How far a `reading` prefers the `passage`'s answer to that of the `output` `[batch]`."""
        rival, answer = passage.argmax(-1, keepdim=True), output.argmax(-1, keepdim=True)
        return (reading.gather(1, rival) - reading.gather(1, answer))[:, 0]

    def contests(self, strength: float) -> bool:
        return strength > (self.contest_level or 0.0)

    @property
    def has_rare_class(self) -> bool:
        return False

    def leeway(self, seen: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
        """What rare classes add to a solved head's bias, given its outputs and targets. Every process must call it."""
        raise NotImplementedError

    def forget_calibration(self) -> None:
        self.temperature = 1.0
        self.contest_level = None

    def calibrate(self, answered: Sequence[tuple[Example, Prediction]]) -> None:
        """Fit the temperature, and the level of a contest, to held-out answers that were given at the present one."""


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

    def _is_rare(self) -> Tensor:
        return self.weights >= _RARE * self.weights.min()

    @property
    def has_rare_class(self) -> bool:
        return bool(self._is_rare().any())

    def leeway(self, seen: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
        """A head that fits a rare class's few rows by heart gives that class to little else.

        So such a class is favoured until a few rows of the other classes would get it.
        """
        gaps = []
        for logits, targets in seen:
            behind = logits.max(1, keepdim=True).values - logits
            gaps.append(behind.scatter(1, targets.view(-1, 1), torch.inf)[:, self._is_rare()])
        ascending = torch.cat(gather_items(gaps)).sort(0).values
        leeway = torch.zeros(self.size)
        leeway[self._is_rare()] = ascending[int(_FALSE_ALARMS * len(ascending))].nan_to_num(posinf=0)
        return leeway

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


class Regression(Target):
    """A sigmoid over the range of the training targets, with the squared error on that 0..1 scale.

    Targets with a long tail are first put on a logarithmic scale, so the answer is a typical value, not a mean.
    """

    size = 1

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.log_above = task.log_above
        self.low, high = self._stretched(torch.tensor(task.target_range, dtype=torch.float64)).tolist()
        self.width = high - self.low
        # Start at the mean, or the first steps would reward any mask that shifts the output.
        middle = 0.5
        if isinstance(task.constant, int | float) and not self.log_above:
            middle = (task.constant - self.low) / self.width
        self.offset = torch.logit(torch.tensor(middle), eps=1e-3).item()

    def _stretched(self, targets: Tensor) -> Tensor:
        return torch.asinh(targets / self.log_above) if self.log_above else targets

    def forward(self, raw: Tensor) -> Tensor:
        return torch.sigmoid(raw.squeeze(-1) + self.offset)

    def loss(self, output: Tensor, targets: Tensor) -> Tensor:
        scaled = ((self._stretched(targets) - self.low) / self.width).float()
        is_wild = (scaled - 0.5).abs() > 1.5  # further outside the range than that is wide
        return (output - scaled.clamp(0, 1)).masked_fill(is_wild, 0) ** 2

    def divergence(self, reference: Tensor, output: Tensor) -> Tensor:
        return (output - reference) ** 2

    def jensen_shannon(self, one: Tensor, other: Tensor) -> Tensor:
        return self.divergence(one, other)

    def opposition(self, output: Tensor, reading: Tensor) -> Tensor:
        """How far the reading lies on the other side of the usual value."""
        usual = self(output.new_zeros(1, 1))
        return (usual - reading) * (output - usual).sign()

    def lean(self, output: Tensor, passage: Tensor, reading: Tensor) -> Tensor:
        return self.opposition(output, reading)

    def answers(self, output: Tensor) -> list[Answer]:
        values = self.low + self.width * output.cpu().double()
        if self.log_above:
            values = self.log_above * values.sinh()
        return [(value, None) for value in values.tolist()]


def target_for(task: Task, settings: TargetSettings) -> Target:
    if task.is_regression:
        require(settings.class_weights in ("auto", "equal"), "class_weights cannot be used for regression.")
        require(not settings.label_smoothing, "label_smoothing cannot be used for regression.")
        return Regression(task)
    kind = MultiLabel if task.multilabel else Classification
    return kind(task, settings.class_weights, settings.label_smoothing)

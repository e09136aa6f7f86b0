"""What the checks look at. Whatever several of them need is worked out once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lightning_rationales.audit.linear import LinearModel, Text
from lightning_rationales.audit.rules import rule_scores
from lightning_rationales.metrics import Counts, total
from lightning_rationales.metrics.answers import by_class, task_score
from lightning_rationales.metrics.phrases import Phrase, typical_phrases
from lightning_rationales.metrics.scoring import SCORE_NAMES, count, run_scores
from lightning_rationales.metrics.selections import Choice
from lightning_rationales.records import Example, Prediction, Task

Answered = Sequence[tuple[Example, Prediction]]
Predict = Callable[[Sequence[Example]], list[Prediction]]
_MOST_WORDS = 1_500_000  # about what can be checked in the tenth of a minute that the checks may take
_MOST_CLASSES = 8  # the independent reader's time grows with the classes, so more than these get fewer words
_WORDS_A_ROW = 150  # what a row costs, however short it is


@dataclass
class Sample:
    """All of a split's examples or, if they are many, the same random part of them each time."""

    examples: list[Example]
    out_of: int
    example_at: Callable[[int], Example] | None = None

    @classmethod
    def draw(cls, task: Task, size: int, example_at: Callable[[int], Example], share_of_time: float = 1.0) -> "Sample":
        examples = []
        room = share_of_time * _MOST_WORDS
        cost_of_a_word = max(len(task.labels) / _MOST_CLASSES, 1)
        for index in np.random.default_rng(0).permutation(size).tolist():
            examples.append(example_at(index))
            room -= _WORDS_A_ROW + cost_of_a_word * len(examples[-1].words)
            if room < 0:
                break
        return cls(examples, size, example_at)

    @cached_property
    def texts(self) -> list[Text]:
        return [Text.of(example) for example in self.examples]

    def all_texts(self) -> list[Text]:
        """Of the whole split."""
        if self.example_at is None or not self.is_partial:
            return self.texts
        return [Text.of(self.example_at(index)) for index in range(self.out_of)]

    @property
    def is_partial(self) -> bool:
        return len(self.examples) < self.out_of


@dataclass
class Evidence:
    """A run's data and answers.

    Args:
        task: The model's task.
        train: The training examples. There may be none.
        val: The validation examples, on which the linear model's settings are chosen.
        answered: For each evaluated split, its examples with the model's predictions. None is empty.
        learns_selection: Whether an explainer selects, rather than a rule or the gold rationale.
        predict: The model, for the checks that put examples of their own to it.
    """

    task: Task
    train: Sample
    val: Sample
    answered: Mapping[str, Answered]
    learns_selection: bool = True
    predict: Predict | None = None

    @property
    def split(self) -> str:
        """The split by which the run is judged."""
        return "test" if "test" in self.answered else "val"

    @property
    def rows_name(self) -> str:
        return "test rows" if self.split == "test" else "validation rows"

    @property
    def judged(self) -> Answered:
        return self.answered[self.split]

    @property
    def labels(self) -> list[Any]:
        return [example.label for example, _ in self.judged]

    @property
    def answers(self) -> list[Any]:
        return [prediction.label for _, prediction in self.judged]

    @cached_property
    def texts(self) -> dict[str, list[Text]]:
        return {split: [Text.of(example) for example, _ in pairs] for split, pairs in self.answered.items()}

    @cached_property
    def choices(self) -> dict[str, list[Choice]]:
        unit = self.task.reading.unit
        return {split: [Choice.of(*pair, unit) for pair in pairs] for split, pairs in self.answered.items()}

    @cached_property
    def phrases(self) -> dict[str, dict[str, list[Phrase]]]:
        return {split: typical_phrases(self.task, pairs) for split, pairs in self.answered.items()}

    @cached_property
    def linear(self) -> LinearModel | None:
        return LinearModel(self.task, self.train.all_texts(), self.val.texts) if self.train.examples else None

    @cached_property
    def linear_answers(self) -> dict[str, list[Any]]:
        return {split: self.linear.answers(texts) for split, texts in self.texts.items()} if self.linear else {}

    @cached_property
    def totals(self) -> dict[str, Counts]:
        return {
            split: total(count(example.annotation(), given, constant=self.task.constant) for example, given in pairs)
            for split, pairs in self.answered.items()
        }

    @cached_property
    def by_class(self) -> dict[str, dict[str, float]]:
        """The scores of each class on the judged split. One that it lacks has only a support."""
        scores = by_class(self.totals[self.split])
        return {name: scores.get(name, {"support": 0}) for name in self.task.labels}

    @cached_property
    def scores(self) -> dict[str, float]:
        """The scores of `metrics.json`: the model's, the linear model's and the rules'."""
        scores: dict[str, float] = {}
        for split, pairs in self.answered.items():
            own = run_scores(self.totals[split], self.task.constant)
            if split in self.linear_answers:
                labels = [example.label for example, _ in pairs]
                own["linear_score"] = task_score(self.task, labels, self.linear_answers[split])
                own = {name: own[name] for name in SCORE_NAMES if name in own} | own  # beside the constant's
            if "token_f1" in own:
                own |= rule_scores(self.task, [example for example, _ in pairs], self.choices[split])
            scores |= {f"{split}/{name}": value for name, value in own.items()}
        return scores

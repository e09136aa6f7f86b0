"""The signs of a collapse in a model's answers: one answer for everything, or all or no units."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_rationales.metrics.selections import Choice
from lightning_rationales.records import Example, Prediction, Task, Unit

# The answers vary a twentieth as much as the labels, or less. It is relative to the labels so that a model of a
# rare class is not blamed, and above 0 so that one stray answer does not hide a collapse.
_LEAST_VARIETY = 0.05
_FEWEST_MISSED = 2  # one row of another class, answered wrongly, is just an error
_ALMOST_ALL = 0.98
_ALMOST_NONE = 0.05  # of the documents, since a few words can be a sound rationale of a long text
REMEDIES = "See docs/methods.md, under Collapse."


def one_answer(task: Task, answered: Sequence[tuple[Example, Prediction]], rows_name: str) -> str | None:
    labels: list[Any] = [example.label for example, _ in answered]
    answers: list[Any] = [prediction.label for _, prediction in answered]
    if task.is_regression:
        if np.std(answers) >= _LEAST_VARIETY * np.std(labels):
            return None
        return f"The model answers about {np.mean(answers):.3g} for all the {rows_name}. {REMEDIES}"
    rows = len(answered)
    answer, times = Counter(answers).most_common(1)[0]
    of_other_classes = rows - max(Counter(labels).values())
    if of_other_classes < _FEWEST_MISSED or rows - times > _LEAST_VARIETY * of_other_classes:
        return None
    return f"The model answers {answer!r} for {times:,} of the {rows:,} {rows_name}. {REMEDIES}"


def all_or_nothing(choices: Sequence[Choice], unit: Unit, rows_name: str) -> str | None:
    empty = sum(not choice.selected.any() for choice in choices)
    if len(choices) - empty <= _ALMOST_NONE * len(choices):
        return f"Nothing is selected in {empty:,} of the {len(choices):,} {rows_name}. {REMEDIES}"
    share = np.concatenate([choice.selected for choice in choices]).mean()
    if share < _ALMOST_ALL:
        return None
    are_single = unit == "sentence" and np.median([len(choice) for choice in choices]) == 1
    remedy = "Most texts are one sentence: use the recipe phrases_quick." if are_single else REMEDIES
    return f"{share:.0%} of the {unit}s are selected, so the rationales explain nothing. {remedy}"

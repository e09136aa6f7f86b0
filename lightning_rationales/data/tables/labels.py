"""Deciding what a column of single labels means: classes, or numbers."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Literal

from lightning_rationales.data.classes import PLAIN_FORMS, class_key, class_names
from lightning_rationales.errors import InputError, require
from lightning_rationales.records import Label, Task

TaskType = Literal["auto", "classification", "regression", "multilabel"]
_CHOOSE = "Set --data.task_type to classification or regression."


def task_type_of(task: Task) -> TaskType:
    if task.is_regression:
        return "regression"
    return "multilabel" if task.multilabel else "classification"


def _number(text: str, decimal: str) -> float | None:
    point, thousands = re.escape(decimal), "[, ']" if decimal == "." else "[. ']"
    whole = rf"(?:[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+|\d+)"
    text = text.translate(PLAIN_FORMS)
    if not re.fullmatch(rf"[+-]?(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d{{1,2}})?", text):
        return None
    return float(re.sub(thousands, "", text).replace(decimal, "."))


def is_number(text: str) -> bool:
    return any(_number(text, mark) is not None for mark in ".,")


def _numbers(places: Mapping[str, str], decimal: str | None) -> dict[str, float]:
    """The spellings that are numbers, all read with the one decimal mark that suits most of them."""
    readings = {
        mark: {text: number for text in places if (number := _number(text, mark)) is not None}
        for mark in ([decimal] if decimal else ".,")
    }
    if decimal is None and readings["."].keys() == readings[","].keys():
        for text in readings["."]:
            require(
                "," not in text,
                f"{places[text]}: is the label {text!r} {readings['.'][text]:g} or {readings[','][text]:g}? "
                "Set --data.decimal to . or ,",
            )
    return max(readings.values(), key=len)


def interpret(
    counts: Counter[str], places: Mapping[str, str], task_type: TaskType, decimal: str | None, notes: list[str]
) -> dict[str, Label]:
    """The class or the number that each spelling stands for. `places` says where each first appears."""
    numbers = _numbers(places, decimal)
    words, values = [text for text in counts if text not in numbers], set(numbers.values())
    if task_type == "auto":
        if words and len(values) > 2 and sum(counts[text] for text in numbers) > counts.total() / 2:
            raise InputError(f"{places[words[0]]}: most labels are numbers, but {words[0]!r} is not. {_CHOOSE}")
        if words or len(values) <= 2:
            task_type = "classification"
        elif all(value.is_integer() for value in values):
            raise InputError(
                f"{next(iter(places.values()))}: the labels are {len(values)} whole numbers from {min(values):g} "
                f"to {max(values):g}, which could be classes or a scale. {_CHOOSE}"
            )
        else:
            task_type = "regression"
    if task_type == "regression":
        for text in words:
            raise InputError(f"{places[text]}: the label {text!r} is not a number, or has another decimal mark.")
        return dict(numbers)

    classes = class_names(counts, notes, key=lambda text: numbers.get(text, class_key(text)))
    require(len(set(classes.values())) > 1, f"{next(iter(places.values()))}: every label is {next(iter(counts))!r}.")
    return dict(classes)

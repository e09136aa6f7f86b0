"""What a column of labels means: classes, numbers, or several labels a row."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from lightning_rationales.data.corpus import PLAIN_FORMS, class_key, class_names
from lightning_rationales.data.tables.columns import cell_text, structure
from lightning_rationales.data.text import tidy
from lightning_rationales.errors import InputError, require
from lightning_rationales.records import Label, Task

TaskType = Literal["auto", "classification", "regression", "multilabel"]
_PLAIN_WHOLE = r"[+-]?(0|[1-9]\d{0,14})([.,]0*)?"
_CHOOSE = "Set --data.task_type to classification or regression."
Names = tuple[str, ...]
_SEPARATORS = "|#;,"
_VECTORS = "For a 0/1 vector, give the names of the classes, or name a 0/1 column for each as label_column."
_YES = ("1", "1.0", "1,0", "true", "yes", "y", "x")
_NO = ("0", "0.0", "0,0", "false", "no", "n", "")
_SHARE = r"true|false|1(\.0*)?|0(\.\d*)?|[\d.]+e-\d+"
_LABEL_STUDIO_KEYS = ("choices", "rating", "number")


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


def class_of_each(counts: Counter[str], decimal: str | None, notes: list[str]) -> dict[str, str]:
    """Each spelling's class. 1 and 1.0 are one, unless other labels show that these are codes, as 3.1 and 3.10 are."""
    numbers = _numbers(dict.fromkeys(counts, "The labels"), decimal)
    if not all(re.fullmatch(_PLAIN_WHOLE, text.translate(PLAIN_FORMS)) for text in numbers):
        numbers = {}
    return class_names(counts, notes, key=lambda text: numbers.get(text, class_key(text)))


def as_known(name: str, known: Sequence[str], others: Container[str]) -> str:
    """A model's class that is the same number as `name`, if the table does not also have it as the model spells it."""
    value = _number(name.replace(",", "."), ".")
    same = [label for label in known if value is not None and _number(label.replace(",", "."), ".") == value]
    return same[0] if len(same) == 1 and same[0] not in others else name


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
        elif code := next((text for text in numbers if re.match(r"0\d", text)), None):
            raise InputError(f"{places[code]}: the label {code!r} could be a code or a number. {_CHOOSE}")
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

    classes = class_of_each(counts, decimal, notes)
    require(len(set(classes.values())) > 1, f"{next(iter(places.values()))}: every label is {next(iter(counts))!r}.")
    return dict(classes)


@dataclass(frozen=True)
class LabelCells:
    """How a table's label cells are read."""

    task_type: TaskType
    separator: str | None

    def __post_init__(self) -> None:
        require(
            self.separator is None or self.task_type in ("auto", "multilabel"),
            f"label_separator is for several labels a row, but task_type is {self.task_type}.",
        )

    def read(self, cell: Any, place: str) -> str | Names:
        """The names in a list or in 0/1 columns. Any other cell is given as text, which may yet be split."""
        found = _unwrapped(structure(cell))
        if not isinstance(found, list | dict):
            return tidy(cell_text(found))
        names = _flagged(found, place) if isinstance(found, dict) else _listed(found, place)
        if len(names) < 2 or self.task_type == "multilabel":
            return names
        quoted = tidy(cell_text(cell))
        if self.task_type == "auto":
            require(
                isinstance(found, dict) or not isinstance(cell, str) or not all(map(is_number, names)),
                f"{place}: is {quoted[:60]!r} one class or several labels? "
                f"Set --data.task_type to classification or multilabel. {_VECTORS}",
            )
            return names
        require(
            isinstance(cell, str),
            f"{place}: the row has several labels, {list(names)}. Set --data.task_type multilabel. {_VECTORS}",
        )
        return quoted

    def label_sets(self, cells: Sequence[str | Names], places: Sequence[str], notes: list[str]) -> list[Names] | None:
        """Each row's labels if a row may have several, and otherwise None."""
        if self.task_type in ("classification", "regression"):
            return None
        spellings = dict.fromkeys(cell for cell in cells if isinstance(cell, str))
        _refuse_vectors(cells, places)
        has_lists = any(isinstance(cell, tuple) and len(cell) > 1 for cell in cells)
        joined = _joined(spellings)
        if self.task_type == "auto" and self.separator is None and not has_lists:
            if joined:
                mark, text = joined
                raise InputError(
                    f"{places[cells.index(text)]}: is {text!r} one class or several labels? Set --data.task_type "
                    f"to classification, or to multilabel with --data.label_separator '{mark}'."
                )
            return None
        separator = self.separator or self._usual_separator(spellings, joined)
        notes.append("A row may have several labels, and one with an empty cell has none.")
        return [_distinct(cell.split(separator)) if isinstance(cell, str) else cell for cell in cells]

    @staticmethod
    def _usual_separator(spellings: Iterable[str], joined: tuple[str, str] | None) -> str:
        return joined[0] if joined and not any("|" in text for text in spellings) else "|"


def _refuse_vectors(cells: Sequence[str | Names], places: Sequence[str]) -> None:
    """Lists such as [1, 0] and [0, 1], or [0.2, 0.8], which would give every row the same labels or its own."""
    lists = [cell for cell in cells if isinstance(cell, tuple) and cell]
    values = {name.casefold() for names in lists for name in names}
    if lists and min(map(len, lists)) > 1 and all(re.fullmatch(_SHARE, value) for value in values):
        raise InputError(
            f"{places[cells.index(lists[0])]}: the label {list(lists[0])} has a value for each class. {_VECTORS}"
        )


def _distinct(names: Iterable[str]) -> Names:
    return tuple(dict.fromkeys(filter(None, map(tidy, names))))


def _joined(spellings: Iterable[str]) -> tuple[str, str] | None:
    """A separator and a label that it cuts into two or more labels which other rows have alone."""
    words = [text for text in spellings if not is_number(text)]
    alone = set(map(class_key, spellings)) - {""}
    for mark in _SEPARATORS:
        for text in words:
            if len(alone.intersection(map(class_key, text.split(mark)))) > 1:
                return mark, text
    return None


def _unwrapped(found: Any) -> Any:
    """Label Studio's short exports write {"choices": [...]} and [{"rating": 4}]."""
    inner = found[0] if isinstance(found, list) and len(found) == 1 else found
    if isinstance(inner, dict) and len(inner) == 1 and next(iter(inner)) in _LABEL_STUDIO_KEYS:
        return next(iter(inner.values()))
    return found


def _flagged(flags: dict[Any, Any], place: str) -> Names:
    marks = {str(name): tidy(cell_text(flag)).casefold() for name, flag in flags.items()}
    for name, mark in marks.items():
        require(
            mark in _YES or mark in _NO,
            f"{place}: the label {name!r} must be 0 or 1, not {mark[:40]!r}. Is label_column right?",
        )
    return _distinct(name for name, mark in marks.items() if mark in _YES)


def _listed(items: list[Any], place: str) -> Names:
    require(
        not any(isinstance(item, list | tuple | dict) for item in items),
        f"{place}: the label holds spans or objects, not classes. Name the column of classes as label_column, "
        "and that of the spans as rationale_column.",
    )
    names = [tidy(cell_text(item)) for item in items]
    repeated = [name for name, count in Counter(filter(None, names)).items() if count > 1]
    require(
        not repeated,
        f"{place}: the list {str(items)[:60]} repeats a label, so it may be votes or a 0/1 vector. "
        "Give each of the row's labels once, or name a 0/1 column for each as label_column.",
    )
    return _distinct(names)

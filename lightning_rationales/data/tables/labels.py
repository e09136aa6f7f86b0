"""What a column of labels means: classes, numbers, or several labels a row."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import chain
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


class LabelColumn:
    """`read` each cell, and then ask what all of them mean.

    The classes of a model's `earlier` task keep their spelling, and stay classes though no row has them.
    """

    def __init__(self, task_type: TaskType, separator: str | None, decimal: str | None, earlier: Task | None) -> None:
        if earlier:
            kept = "regression" if earlier.is_regression else "multilabel" if earlier.multilabel else "classification"
            require(task_type in ("auto", kept), f"The earlier model's task_type is {kept}: keep to it.")
        self.task_type: str = kept if earlier else task_type
        self.known = earlier.labels if earlier else ()
        self._separator, self._decimal = separator, decimal
        require(
            not separator or self.task_type in ("auto", "multilabel"),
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

    def names(self, cells: Sequence[str | Names], places: Sequence[str]) -> list[Names]:
        """The names in each cell. `task_type` then says whether a row may have several."""
        if self.task_type in ("auto", "multilabel"):
            spellings = dict.fromkeys(cell for cell in cells if isinstance(cell, str))
            lists = [cell for cell in cells if cell and not isinstance(cell, str)]
            if lists and _are_vectors(lists):
                place = places[cells.index(lists[0])]
                raise InputError(f"{place}: the label {list(lists[0])} has a value for each class. {_VECTORS}")
            mark, text = _joined(spellings)
            if self.task_type == "multilabel" or self._separator or any(len(names) > 1 for names in lists):
                self.task_type = "multilabel"
                separator = self._separator or ("|" if any("|" in text for text in spellings) else mark)
                return [_distinct(cell.split(separator)) if isinstance(cell, str) else cell for cell in cells]
            if text:
                raise InputError(
                    f"{places[cells.index(text)]}: is {text!r} one class or several labels? Set --data.task_type "
                    f"to classification, or to multilabel with --data.label_separator '{mark}'."
                )
        return [(cell,) if cell and isinstance(cell, str) else tuple(cell) for cell in cells]

    def labels(self, rows: Sequence[Names], places: Sequence[str], notes: list[str]) -> list[Label | None]:
        """What each row's names stand for: a class, a number, or several labels."""
        counts = Counter(chain.from_iterable(rows))
        respelt = {name: _as_known(name, self.known, counts) for name in counts}
        counts.update(dict.fromkeys(self.known, 0))
        first_places: dict[str, str] = {}
        for names, place in zip([*rows, self.known], [*places, "The model"], strict=True):
            for name in names:
                first_places.setdefault(name, place)
        if self.task_type == "multilabel":
            notes.append("A row may have several labels, and one with an empty cell has none.")
        meanings = self._meanings(counts, first_places, notes)
        known = {meanings[name]: name for name in self.known}
        meanings = {name: known.get(meanings[spelling], meanings[spelling]) for name, spelling in respelt.items()}
        if self.task_type == "multilabel":
            return [tuple(sorted({str(meanings[name]) for name in names})) for names in rows]
        return [meanings[names[0]] if names else None for names in rows]

    def _meanings(self, counts: Counter[str], places: Mapping[str, str], notes: list[str]) -> Mapping[str, Label]:
        """The class or the number that each spelling stands for. `places` says where each first appears."""
        numbers, first = _numbers(places, self._decimal), next(iter(counts))
        if self.task_type == "regression" or (self.task_type == "auto" and _are_a_scale(numbers, counts, places)):
            for text in (text for text in counts if text not in numbers):
                raise InputError(f"{places[text]}: the label {text!r} is not a number, or has another decimal mark.")
            return numbers
        classes = class_of_each(counts, self._decimal, notes)
        require(len(set(classes.values())) > 1, f"{places[first]}: every label is {first!r}.")
        return classes


def _as_known(name: str, known: Sequence[str], others: Container[str]) -> str:
    """A model's class that is the same number as `name`, if the table does not also have it as the model spells it."""
    value = _number(name.replace(",", "."), ".")
    same = [label for label in known if value is not None and _number(label.replace(",", "."), ".") == value]
    return same[0] if len(same) == 1 and same[0] not in others else name


def _are_a_scale(numbers: Mapping[str, float], counts: Counter[str], places: Mapping[str, str]) -> bool:
    """Words and two numbers are classes, fractions are a scale, and anything else is refused."""
    values = set(numbers.values())
    if len(values) <= 2:
        return False
    if word := next((text for text in counts if text not in numbers), None):
        is_rare = sum(counts[text] for text in numbers) > counts.total() / 2
        require(not is_rare, f"{places[word]}: most labels are numbers, but {word!r} is not. {_CHOOSE}")
        return False
    if code := next((text for text in numbers if re.match(r"0\d", text)), None):
        raise InputError(f"{places[code]}: the label {code!r} could be a code or a number. {_CHOOSE}")
    require(
        not all(value.is_integer() for value in values),
        f"{next(iter(places.values()))}: the labels are {len(values)} whole numbers from {min(values):g} "
        f"to {max(values):g}, which could be classes or a scale. {_CHOOSE}",
    )
    return True


def _are_vectors(lists: Sequence[Names]) -> bool:
    """As [1, 0] and [0, 1] are, or [0.2, 0.8]. They would give every row the same labels, or its own."""
    values = {name.casefold() for names in lists for name in names}
    return min(map(len, lists)) > 1 and all(re.fullmatch(_SHARE, value) for value in values)


def _distinct(names: Iterable[str]) -> Names:
    return tuple(dict.fromkeys(filter(None, map(tidy, names))))


def _joined(spellings: Iterable[str]) -> tuple[str, str]:
    """A separator and a label that it cuts into labels which other rows have alone; or else the usual one, and none."""
    words = [text for text in spellings if not is_number(text)]
    alone = set(map(class_key, spellings)) - {""}
    for mark in _SEPARATORS:
        for text in words:
            if len(alone.intersection(map(class_key, text.split(mark)))) > 1:
                return mark, text
    return "|", ""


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

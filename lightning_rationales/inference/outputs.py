"""Explanations as they are handed over: a list, a DataFrame, JSON Lines, CSV, or Label Studio's tasks."""

import heapq
import json
import math
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from xml.etree import ElementTree

from lightning_rationales.data.tables.columns import cell_text, column_key
from lightning_rationales.data.text import tidy
from lightning_rationales.errors import require
from lightning_rationales.files import is_unedited, signed, write_text
from lightning_rationales.inference.explanations import Explanation
from lightning_rationales.records import classes_in, is_multilabel
from lightning_rationales.reports.markup import controls_replaced, csv_line

if TYPE_CHECKING:
    import pandas

_SHOWN_IN_A_NOTEBOOK = 50
_NEGATIVE_NUMBER = re.compile(r"-(0|[1-9][0-9]*)(\.[0-9]{1,6})?")
_MARK = "rationale"
# Left as they are, the first two would pass for corrections, and the last could keep them all out of training.
_RENAMED = ("label", "rationale", "split")


class Explanations(list[Explanation]):
    """A list that shows itself in a notebook, and converts to a DataFrame or to Label Studio's tasks."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Explanations(found) if isinstance(index, slice) else found

    def least_certain(self, count: int | None = None) -> "Explanations":
        """All of them or `count`, with the contested first, and then from the lowest confidence up."""
        require(
            not self or any(item.scores or item.label is None for item in self),
            "A regression model gives no confidence to sort by.",
        )
        return Explanations(least_certain(self, count))

    def to_frame(self, units: bool = False) -> "pandas.DataFrame":
        """A row for each text, with the input's columns and index. With `units`, a row for each unit."""
        import pandas

        if units:
            made = [(item, vars(unit)) for item in self for unit in item.units]
        else:
            made = [(item, _frame_row(item, self._labels)) for item in self]
        index = pandas.Index([item.origin.index for item, _ in made])
        return pandas.DataFrame([row for _, row in made], index)

    def to_label_studio(self, path: str | Path) -> Path:
        """Write tasks with the label and the spans filled in. Returns the labelling config, written beside them."""
        require(any(item.units for item in self), "There is no explained text to make tasks of.")
        multilabel = any(is_multilabel(answer) for item in self for answer in (item.label, item.withheld))
        form = Form.of(self[0], self._labels, any(item.query for item in self), multilabel)
        tasks = Path(path).expanduser()
        config = config_beside(tasks)
        write_text(tasks, task_lines(self, form))
        write_text(config, form.config())
        return config

    @property
    def _labels(self) -> list[str]:
        return next((list(item.scores) for item in self if item.scores), [])

    def _repr_html_(self) -> str:
        more = f"<p>And {len(self) - _SHOWN_IN_A_NOTEBOOK:,} more.</p>" if len(self) > _SHOWN_IN_A_NOTEBOOK else ""
        return "".join(item._repr_html_() for item in self[:_SHOWN_IN_A_NOTEBOOK]) + more


def least_certain(items: Iterable[Explanation], count: int | None) -> list[Explanation]:
    """Ties keep their order, and empty texts come last. With a count, only so many are held in memory."""

    def certainty(item: Explanation) -> tuple[bool, float]:
        return not item.contested, float("inf") if item.confidence is None else item.confidence

    require(count is None or count >= 0, f"The count must be 0 or more, got {count}.")
    return sorted(items, key=certainty) if count is None else heapq.nsmallest(count, items, key=certainty)


def _with_columns(ours: Mapping[str, Any], columns: Mapping[Any, Any], reserved: Sequence[str] = ()) -> dict[str, Any]:
    """Ours, and then the input's. One that has a name of ours, or a reserved one, becomes `input_<name>`."""
    row = dict(ours)
    taken = set(map(column_key, [*ours, *reserved]))
    theirs = set(map(column_key, columns))
    for column, cell in columns.items():
        name = str(column)
        if _repeats(ours, column_key(name), cell):
            continue
        while column_key(name) in taken or (name != str(column) and column_key(name) in theirs):
            name = f"input_{name}"
        row[name] = cell
        taken.add(column_key(name))
    return row


def _repeats(ours: Mapping[str, Any], key: str, cell: Any) -> bool:
    """Whether an input's cell is the id, the text or the query that we give already."""
    return key in ours.keys() & {"id", "text", "query"} and tidy(cell_text(cell)) in ("", tidy(ours[key]))


def _as_json(value: Any) -> str:
    """A cell may hold a date, or NaN, which JSON does not have."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {str(key): finite(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return list(map(finite, item))
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), default=str)


def json_line(item: Explanation, with_units: bool) -> str:
    ours: dict[str, Any] = {"id": item.origin.id, "label": item.label, "scores": item.scores}
    ours |= {
        "spans": list(map(asdict, item.spans)),
        "confidence": item.confidence,
        "window": item.window,
        "note": item.note,
        "against": item.against and asdict(item.against),
        "contested": item.contested,
    }
    if item.holds is not None:
        ours["holds"] = item.holds
    if with_units:
        ours["units"] = list(map(vars, item.units))
    return _as_json(_with_columns(ours, item.origin.columns)) + "\n"


def _answer(item: Explanation, labels: Sequence[str]) -> dict[str, Any]:
    """With several labels, `rationale` joins theirs, and each also has a column."""
    joined = sorted({(span.start, span.end): span for span in item.spans}.values(), key=lambda span: span.start)
    of_labels = {}
    if is_multilabel(item.label):
        of_labels = {label: [s.text for s in item.spans if getattr(s, "label", None) == label] for label in labels}
    return {
        "label": item.label,
        **{f"score {label}": item.scores.get(label) for label in labels},
        "rationale": "\n".join(span.text for span in joined),
        "spans": [[span.start, span.end] for span in joined],
        **{f"rationale {label}": "\n".join(texts) for label, texts in of_labels.items()},
        "note": item.note,
        **({"confidence": item.confidence} if labels else {}),
        **({} if item.holds is None else {"holds": item.holds}),
        "contested": item.contested,
        "against": item.against and item.against.label,
        "against confidence": item.against and item.against.confidence,
        "against passage": item.against and item.against.text,
    }


def _frame_row(item: Explanation, labels: Sequence[str]) -> dict[str, Any]:
    columns = item.origin.columns or {"text": item.text} | ({"query": item.query} if item.query else {})
    return _with_columns(_answer(item, labels), columns)


def csv_lines(items: Iterable[Explanation], labels: Sequence[str]) -> Iterator[str]:
    """The rows wait on disk for the header, since any one of them may bring a new column."""
    names = ["id", "label", *(f"score {label}" for label in labels), "rationale", "spans", "note"]
    header = dict.fromkeys(names)
    with tempfile.TemporaryFile("w+", encoding="ascii") as waiting:
        for item in items:
            row = _with_columns({"id": item.origin.id} | _answer(item, labels), item.origin.columns)
            header.update(dict.fromkeys(row))
            waiting.write(_as_json(row) + "\n")
        yield csv_line(header)
        waiting.seek(0)
        for row in map(json.loads, waiting):
            yield csv_line(_csv_cell(row.get(name)) for name in header)


def _csv_cell(cell: Any) -> Any:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False)
    is_number = isinstance(cell, str) and _NEGATIVE_NUMBER.fullmatch(cell)
    return Decimal(cell) if is_number else cell  # as text, it would be guarded like a formula


@dataclass(frozen=True)
class Form:
    """What Label Studio shows for each task, and what it asks.

    The controls are named `label` and `rationale`, so that any of its exports is a table to train on.
    """

    labels: Sequence[str]  # none for regression
    has_queries: bool
    multilabel: bool
    text_key: str = "text"

    @classmethod
    def of(cls, first: Explanation | None, labels: Sequence[str], has_queries: bool, multilabel: bool) -> Self:
        parts = first.origin.text_columns if first else ()
        text_is_a_part = len(parts) > 1 and "text" in map(column_key, parts)
        return cls(labels, has_queries, multilabel, "joined_text" if text_is_a_part else "text")

    def config(self) -> str:
        view = ElementTree.Element("View")
        if self.has_queries:
            ElementTree.SubElement(view, "Text", name="query", value="$query")
        if self.labels:
            asked = {"choice": "multiple"} if self.multilabel else {"choice": "single", "required": "true"}
            choices = ElementTree.SubElement(view, "Choices", asked, name="label", toName="text", showInline="true")
            for label in self.labels:
                ElementTree.SubElement(choices, "Choice", value=controls_replaced(label))
        else:
            ElementTree.SubElement(view, "Number", name="label", toName="text", required="true")
        marks = ElementTree.SubElement(view, "Labels", name="rationale", toName="text")
        for mark in self.labels if self.multilabel else [_MARK]:
            colour = {} if self.multilabel else {"background": "#f5c400"}
            ElementTree.SubElement(marks, "Label", colour, value=controls_replaced(mark))
        ElementTree.SubElement(view, "Text", name="text", value=f"${self.text_key}", granularity="word")
        ElementTree.indent(view)
        return signed(ElementTree.tostring(view, encoding="unicode") + "\n")

    def task(self, item: Explanation) -> dict[str, Any]:
        shown = {self.text_key: item.text} | ({"query": item.query} if self.has_queries else {})
        results = []
        for span in item.spans:
            mark = controls_replaced(getattr(span, "label", _MARK))
            region = {"start": span.start, "end": span.end, "text": span.text, "labels": [mark]}
            results.append(_result("rationale", "labels", region))
        if classes := classes_in(item.label):
            results.insert(0, _result("label", "choices", {"choices": list(map(controls_replaced, classes))}))
        elif isinstance(item.label, float):
            results.insert(0, _result("label", "number", {"number": item.label}))
        prediction: dict[str, Any] = {
            "model_version": "lightning-rationales" if item.holds is None else "lightning-rationales, after the fact",
            "result": [{"id": f"result-{number}"} | result for number, result in enumerate(results)],
        }
        if item.confidence is not None:
            prediction["score"] = item.confidence
        return {"data": _with_columns(shown, item.origin.columns, _RENAMED), "predictions": [prediction]}


def _result(control: str, kind: str, value: dict[str, Any]) -> dict[str, Any]:
    return {"from_name": control, "to_name": "text", "type": kind, "value": value}


def task_lines(items: Iterable[Explanation], form: Form) -> Iterator[str]:
    """A JSON list, with a task on each line."""
    yield "["
    for number, item in enumerate(items):
        yield ("," if number else "") + "\n" + _as_json(form.task(item))
    yield "\n]\n"


def config_beside(tasks: Path) -> Path:
    require(tasks.suffix != ".xml", f"{tasks}: the tasks are JSON, and their labelling config takes the name .xml.")
    config = tasks.with_suffix(".xml")
    require(
        not config.exists() or is_unedited(config),
        f"The labelling config would replace {config}, which was edited or is not ours. "
        "Move that file, or give the tasks another name.",
    )
    return config

"""An explanation as a row of a table, with the input's own columns."""

import json
import math
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from lightning_rationales.data.tables.cells import cell_text
from lightning_rationales.data.tables.columns import column_key
from lightning_rationales.data.text import tidy
from lightning_rationales.reports.tables import csv_line

if TYPE_CHECKING:
    from lightning_rationales.inference.explanations import Explanation

_NEGATIVE_NUMBER = re.compile(r"-(0|[1-9][0-9]*)(\.[0-9]{1,6})?")


def with_columns(ours: Mapping[str, Any], columns: Mapping[Any, Any], reserved: Sequence[str] = ()) -> dict[str, Any]:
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


def as_json(value: Any) -> str:
    """A cell may hold a date, or NaN, which JSON does not have."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {str(key): finite(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return list(map(finite, item))
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), default=str)


def json_line(item: "Explanation", with_units: bool) -> str:
    ours: dict[str, Any] = {"id": item.origin.id, "label": item.label, "scores": item.scores}
    ours |= {
        "spans": list(map(asdict, item.spans)),
        "confidence": item.confidence,
        "window": item.window,
        "note": item.note,
    }
    if with_units:
        ours["units"] = list(map(vars, item.units))
    return as_json(with_columns(ours, item.origin.columns)) + "\n"


def _answer(item: "Explanation", labels: Sequence[str]) -> dict[str, Any]:
    """With several labels, `rationale` joins theirs, and each also has a column."""
    joined = sorted({(span.start, span.end): span for span in item.spans}.values(), key=lambda span: span.start)
    of_labels = {}
    if isinstance(item.label, tuple):
        of_labels = {label: [s.text for s in item.spans if getattr(s, "label", None) == label] for label in labels}
    return {
        "label": item.label,
        **{f"score {label}": item.scores.get(label) for label in labels},
        "rationale": "\n".join(span.text for span in joined),
        "spans": [[span.start, span.end] for span in joined],
        **{f"rationale {label}": "\n".join(texts) for label, texts in of_labels.items()},
        "note": item.note,
        **({"confidence": item.confidence} if labels else {}),
    }


def frame_row(item: "Explanation", labels: Sequence[str]) -> dict[str, Any]:
    columns = item.origin.columns or {"text": item.text} | ({"query": item.query} if item.query else {})
    return with_columns(_answer(item, labels), columns)


def csv_lines(items: Iterable["Explanation"], labels: Sequence[str]) -> Iterator[str]:
    """The rows wait on disk for the header, since any one of them may bring a new column."""
    names = ["id", "label", *(f"score {label}" for label in labels), "rationale", "spans", "note"]
    header = dict.fromkeys(names)
    with tempfile.TemporaryFile("w+", encoding="ascii") as waiting:
        for item in items:
            row = with_columns({"id": item.origin.id} | _answer(item, labels), item.origin.columns)
            header.update(dict.fromkeys(row))
            waiting.write(as_json(row) + "\n")
        yield csv_line(header)
        waiting.seek(0)
        for row in map(json.loads, waiting):
            yield csv_line(_csv_cell(row.get(name)) for name in header)


def _csv_cell(cell: Any) -> Any:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False)
    is_number = isinstance(cell, str) and _NEGATIVE_NUMBER.fullmatch(cell)
    return Decimal(cell) if is_number else cell  # as text, it would be guarded like a formula

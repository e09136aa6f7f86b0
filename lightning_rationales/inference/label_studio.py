"""Explanations as Label Studio's tasks, and the labelling config that shows them.

The controls are named `label` and `rationale`, so that any of its exports is a table to train on.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from xml.etree import ElementTree

from lightning_rationales.data.tables.columns import column_key
from lightning_rationales.errors import require
from lightning_rationales.files import write_text
from lightning_rationales.inference.rows import as_json, with_columns
from lightning_rationales.records import classes_in
from lightning_rationales.reports.controls import controls_replaced

if TYPE_CHECKING:
    from lightning_rationales.inference.explanations import Explanation

_MARK = "rationale"
# Left as they are, the first two would pass for corrections, and the last could keep them all out of training.
_RENAMED = ("label", "rationale", "split")


@dataclass(frozen=True)
class Form:
    """What is shown for each task, and what is asked."""

    labels: Sequence[str]  # none for regression
    has_queries: bool
    multilabel: bool
    text_key: str = "text"

    @classmethod
    def of(cls, first: "Explanation | None", labels: Sequence[str], has_queries: bool, multilabel: bool) -> Self:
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
        return ElementTree.tostring(view, encoding="unicode") + "\n"

    def task(self, item: "Explanation") -> dict[str, Any]:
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
            "model_version": "lightning-rationales",
            "result": [{"id": f"result-{number}"} | result for number, result in enumerate(results)],
        }
        if item.confidence is not None:
            prediction["score"] = item.confidence
        return {"data": with_columns(shown, item.origin.columns, _RENAMED), "predictions": [prediction]}


def _result(control: str, kind: str, value: dict[str, Any]) -> dict[str, Any]:
    return {"from_name": control, "to_name": "text", "type": kind, "value": value}


def task_lines(items: Iterable["Explanation"], form: Form) -> Iterator[str]:
    """A JSON list, with a task on each line."""
    yield "["
    for number, item in enumerate(items):
        yield ("," if number else "") + "\n" + as_json(form.task(item))
    yield "\n]\n"


def config_beside(tasks: Path) -> Path:
    require(tasks.suffix != ".xml", f"{tasks}: the tasks are JSON, and their labelling config takes the name .xml.")
    return tasks.with_suffix(".xml")


def write_tasks(items: Iterable["Explanation"], form: Form, path: Path) -> Path:
    """Write the tasks and their labelling config, and return the config's path."""
    config = config_beside(path)
    write_text(path, task_lines(items, form))
    write_text(config, form.config())
    return config

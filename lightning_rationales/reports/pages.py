"""What the self-contained pages share, and the page of a comparison."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from lightning_rationales.files import write_text
from lightning_rationales.metrics.answers import is_right, tolerance
from lightning_rationales.records import Task, classes_in
from lightning_rationales.reports import glossary
from lightning_rationales.reports.controls import controls_replaced, without_controls
from lightning_rationales.reports.figures import as_data_url
from lightning_rationales.reports.passages import Case, label_text
from lightning_rationales.reports.tables import Table


def write_comparison_report(
    path: Path,
    name: str,
    task: Task,
    notes: Sequence[str],
    tables: Mapping[str, Table],
    figures: Mapping[str, Figure],
    cases: Mapping[str, Sequence[Case]],
    about: str = "",
    findings: Sequence[tuple[str, str]] = (),
    meanings: Sequence[tuple[str, str]] = (),
) -> None:
    """`cases` holds each method's answers to the same examples, in the same order."""
    write_page(
        path,
        "comparison.html",
        title=name,
        about=about,
        findings=findings,
        notes=notes,
        tables=tables,
        meanings=meanings,
        figures={title: as_data_url(figure) for title, figure in figures.items()},
        split="test",
        documents=documents(task, cases),
    )


def documents(task: Task, cases: Mapping[str, Sequence[Case]]) -> str:
    """The examples as JSON, which the page draws a few at a time. A shared text is stored once."""

    def answer(case: Case) -> dict[str, Any]:
        return {
            "label": without_controls(label_text(case.answer, case.confidence)),
            "wrong": case.answer is not None and not is_right(task, case.label, case.answer),
            "selected": case.passage.selected,
            "window": case.passage.window,
            "against": case.passage.against,
            "objection": without_controls(case.objection),
            "contested": case.contested,
        }

    texts: dict[str, int] = {}
    examples = [
        {
            "id": without_controls(str(same[0].id)),
            "query": without_controls(same[0].query),
            "label": without_controls(label_text(same[0].label)),
            "classes": [task.labels.index(name) for name in classes_in(same[0].label)],
            "text": texts.setdefault(same[0].passage.text, len(texts)),
            "length": len(same[0].passage.text),
            "gold": same[0].passage.gold,
            "answers": [answer(case) for case in same],
        }
        for same in zip(*cases.values(), strict=True)
    ]
    data = {
        "methods": list(map(without_controls, cases)),
        "labels": list(map(without_controls, task.labels)),
        "texts": list(map(controls_replaced, texts)),
        "examples": examples,
        "wrong": f"off by more than {tolerance(task):.3g}" if task.is_regression else "wrong",
    }
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")  # nothing in it can end its element


@cache
def _templates() -> Environment:
    templates = Environment(loader=PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.globals["glossary"] = glossary
    return templates


def write_page(path: Path, template: str, **content: Any) -> None:
    write_text(path, map(without_controls, _templates().get_template(template).generate(**content)))

"""The self-contained page of a run, and of a comparison."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from lightning_rationales.files import write_text
from lightning_rationales.records import Task
from lightning_rationales.reports.figures import as_data_url, curves_figure
from lightning_rationales.reports.passages import Case, label_text
from lightning_rationales.reports.tables import score_table

_WRONG_BY = 0.1  # of the targets' range: what the filter takes for an error in regression


def write_run_report(
    path: Path,
    name: str,
    config: Mapping[str, Any],
    task: Task,
    notes: Sequence[str],
    scores: Mapping[str, float],
    curves: Sequence[Mapping[str, float]],
    split: str,
    cases: Sequence[Case],
) -> None:
    model = config["model"]
    method = [part["class_path"].rpartition(".")[2] for part in (model["sampler"], model["objective"]) if part]
    amount = f"a budget of {model['budget']}" if model["budget"] else f"sparsity {model['sparsity']}"
    reading = f"{task.reading.unit} units, the {task.reading.window} window"
    shown = ["train/task_loss", "train/sparsity_loss", "train/kept", task.monitor, "val/token_f1", "val/selected"]
    figure = curves_figure(curves, shown)
    pairs = Counter((case.label, case.answer) for case in cases)
    confusion = [[true, *(f"{pairs[true, answer]:,}" for answer in task.labels)] for true in task.labels]
    _write(
        path,
        title=name,
        notes=[f"{' with '.join(method)} on {model['encoder']}: {reading}, {amount}.", *notes],
        tables={"Scores": score_table(scores)}
        | ({f"Confusion matrix ({split})": (["true \\ predicted", *task.labels], confusion)} if confusion else {}),
        figures={"Training curves": as_data_url(figure)} if figure else {},
        config=yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True),
        split=split,
        documents=_documents(task, {"": cases}),
    )


def write_comparison_report(
    path: Path,
    name: str,
    task: Task,
    notes: Sequence[str],
    tables: Mapping[str, tuple[Sequence[str], Sequence[Sequence[str]]]],
    figures: Mapping[str, Figure],
    cases: Mapping[str, Sequence[Case]],
) -> None:
    """`cases` holds each method's answers to the same examples, in the same order."""
    images = {title: as_data_url(figure) for title, figure in figures.items()}
    _write(
        path, title=name, notes=notes, tables=tables, figures=images, split="test", documents=_documents(task, cases)
    )


def _documents(task: Task, cases: Mapping[str, Sequence[Case]]) -> str:
    """The examples as JSON, which the page draws a few at a time. A shared text is stored once."""
    tolerance = _WRONG_BY * (task.target_range[1] - task.target_range[0])

    def answer(case: Case) -> dict[str, Any]:
        if isinstance(case.label, float) and isinstance(case.answer, float):
            wrong = abs(case.label - case.answer) > tolerance
        else:
            wrong = case.answer is not None and case.label != case.answer
        label = label_text(case.answer, case.confidence)
        return {"label": label, "wrong": wrong, "selected": case.passage.selected, "window": case.passage.window}

    texts: dict[str, int] = {}
    examples = [
        {
            "id": str(same[0].id),
            "query": same[0].query,
            "label": label_text(same[0].label),
            "text": texts.setdefault(same[0].passage.text, len(texts)),
            "gold": same[0].passage.gold,
            "answers": [answer(case) for case in same],
        }
        for same in zip(*cases.values(), strict=True)
    ]
    data = {"methods": list(cases), "labels": task.labels, "texts": list(texts), "examples": examples}
    data["wrong"] = f"off by more than {tolerance:.3g}" if task.is_regression else "wrong"
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")  # nothing in it can end its element


def _write(path: Path, **content: Any) -> None:
    templates = Environment(loader=PackageLoader(__package__), autoescape=True, trim_blocks=True)
    write_text(path, templates.get_template("report.html").generate(**content))

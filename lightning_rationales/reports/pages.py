"""The self-contained pages of a comparison and of a run, for a reader who did not make them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from jinja2 import Environment, PackageLoader

from lightning_rationales.files import write_text
from lightning_rationales.metrics import Counts, calibration
from lightning_rationales.metrics.answers import by_class, confusion, is_right, score_name, task_score, tolerance
from lightning_rationales.metrics.bootstrap import interval, resampled_task_scores
from lightning_rationales.metrics.phrases import Phrase, holds
from lightning_rationales.metrics.selections import Choice, share_by_place
from lightning_rationales.records import Task, classes_in
from lightning_rationales.reports import glossary
from lightning_rationales.reports.figures import as_data_url, curves_figure
from lightning_rationales.reports.glossary import RULES, in_words
from lightning_rationales.reports.markup import Table, controls_replaced, score_table, without_controls
from lightning_rationales.reports.passages import Case, featured, label_text

_PHRASES_SHOWN = 8
_PARTS = 10
_THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_FEWEST_PLOTTED = 10  # answers; the accuracy of fewer is mostly noise


def documents(task: Task, cases: Mapping[str, Sequence[Case]]) -> str:
    """Each method's answers to the same examples, as JSON for the page to draw. A shared text is stored once."""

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


@dataclass
class RunPage:
    """What the page shows. `split` is the one that everything from `cases` on describes."""

    data: str
    reading: str  # what the model reads and selects
    parts: str
    task: Task
    config: Mapping[str, Any]
    notes: Sequence[str]
    findings: Sequence[tuple[str, str]] | None  # None: the model is untrained
    is_audited: bool
    scores: Mapping[str, float]
    curves: Sequence[Mapping[str, float]]
    checkpoint: str
    split: str
    cases: Sequence[Case]
    totals: Counts
    linear_answers: Sequence[Any]
    choices: Sequence[Choice]
    phrases: Mapping[str, Sequence[Phrase]]

    def write(self, path: Path) -> None:
        shown = ["train/task_loss", "train/sparsity_loss", "train/kept", self.task.monitor]
        figure = curves_figure(self.curves, [*shown, "val/token_f1", "val/selected"])
        write_page(
            path,
            "run.html",
            run=self,
            title=self.data,
            findings=self.findings,
            score=in_words(score_name(self.task)),
            curves=figure and as_data_url(figure),
            config=yaml.safe_dump(dict(self.config), sort_keys=False, allow_unicode=True),
            featured=featured(self.task, self.cases),
            split=self.split,
            documents=documents(self.task, {"": self.cases}),
        )

    def headline(self) -> list[tuple[str, float, float, float]]:
        """The model and its baselines, each with its score and the ends of its interval."""
        readers = {"This model, from its rationales": [case.answer for case in self.cases]}
        if self.linear_answers:
            readers["A linear model, from the whole text"] = list(self.linear_answers)
        if self.task.constant is not None:
            readers[f"Always answering {label_text(self.task.constant)}"] = [self.task.constant] * len(self.cases)
        labels, rows = [case.label for case in self.cases], []
        for name, answers in readers.items():
            low, high = interval(resampled_task_scores(self.task, labels, answers))
            rows.append((name, task_score(self.task, labels, answers), low, high))
        return rows

    def against_rules(self) -> Table | None:
        if f"{self.split}/rule_first_token_f1" not in self.scores:
            return None
        names = ("token_f1", "iou_f1_0.1")
        unit = self.task.reading.unit
        prefixes = {"This model": ""} | {f"Taking {RULES[rule].format(unit=unit)}": f"rule_{rule}_" for rule in RULES}
        rows = [
            [title, *(f"{self.scores[f'{self.split}/{prefix}{name}']:.3f}" for name in names)]
            for title, prefix in prefixes.items()
            if f"{self.split}/{prefix}token_f1" in self.scores
        ]
        return ["", *(in_words(name)[0] for name in names)], rows

    def by_class(self) -> Table | None:
        if not (report := by_class(self.totals)):
            return None
        rows = [
            [name, *(f"{row[key]:.3f}" for key in ("precision", "recall", "f1-score")), f"{row['support']:,.0f}"]
            for name, row in report.items()
        ]
        return ["Class", "Precision", "Recall", "F1", "Rows"], rows

    def confusion_matrix(self) -> dict[str, list[int]]:
        matrix, labels = confusion(self.totals), self.task.labels
        return {true: [int(matrix.get((true, given), 0)) for given in labels] for true in labels if matrix}

    def confidence(self) -> dict[str, Any] | None:
        """The points of the two plots, and a table of what each threshold gives."""
        if not (levels := calibration.reliability(self.totals)):
            return None
        confidences = np.array([case.confidence for case in self.cases])
        right = np.array([is_right(self.task, case.label, case.answer) for case in self.cases])
        steps = np.unique(np.quantile(confidences, np.linspace(0, 1, 51), method="lower"))
        curve = [calibration.coverage(confidences, right, least) for least in steps]
        rows = []
        for least in _THRESHOLDS:
            share, accuracy = calibration.coverage(confidences, right, least)
            answered = f"{share * len(right):,.0f} ({share:.0%})"
            rows.append([f"{least:g}", answered, "-" if accuracy is None else f"{accuracy:.3f}"])
        return {
            "ece": calibration.expected_error(self.totals),
            "reliability": levels,
            "coverage": [point for point in curve if point[0] == 1 or point[0] * len(right) >= _FEWEST_PLOTTED],
            "thresholds": (["Least confidence", "Answered", "Accuracy"], rows),
        }

    def places(self) -> list[float]:
        return share_by_place(self.choices, _PARTS).tolist()

    def top_phrases(self) -> dict[str, list[Phrase]]:
        """Less those that only add a word or two to a commoner one."""
        top: dict[str, list[Phrase]] = {}
        for name, phrases in self.phrases.items():
            top[name] = []
            for phrase in phrases:
                commoner = (other for other in top[name] if holds(phrase.words, other.words))
                if not any(len(phrase.words) <= len(other.words) + 2 for other in commoner):
                    top[name].append(phrase)
            del top[name][_PHRASES_SHOWN:]
        return top

    def all_scores(self) -> Table:
        header, rows = score_table(self.scores)
        worded = [[in_words(key)[0], *values, in_words(key)[1], key] for key, *values in rows]
        return [*header, "Meaning", "Key"], worded

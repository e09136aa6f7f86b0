"""A comparison's tables, plots, page and W&B summary."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from lightning_rationales.compare import wording
from lightning_rationales.compare.plan import Comparison
from lightning_rationales.compare.rows import Row
from lightning_rationales.compare.summary import Result
from lightning_rationales.files import atomic, write_text
from lightning_rationales.reports import figures, tables
from lightning_rationales.reports.glossary import in_words
from lightning_rationales.reports.pages import write_comparison_report
from lightning_rationales.reports.tables import Table
from lightning_rationales.runs import tracking

_AGREEMENT = "seed_agreement"


def write_outputs(folder: Path, comparison: Comparison, results: Sequence[Result], scores: Sequence[str]) -> Table:
    """Write everything, and return the main table in short."""
    notes, doubts = wording.notes(comparison, results), wording.doubts(results)
    shown = {"Scores": _score_table(results, scores, with_range=True)}
    if any(result.differences for result in results):
        shown[f"Difference from {comparison.baseline}"] = _difference_table(results, scores)
    sections = [f"## {tables.markdown_text(title)}\n\n{tables.markdown(*table)}\n" for title, table in shown.items()]
    lines = [*notes, *(f"{title}: {message}" for title, message in doubts)]
    write_text(folder / "table.md", [*sections, *(f"- {tables.markdown_text(line)}\n" for line in lines)])
    write_text(folder / "table.tex", "\n".join(tables.latex(*table) for table in shown.values()))
    records = [result.record(scores) for result in results]
    write_text(folder / "table.csv", map(tables.csv_line, [records[0], *(record.values() for record in records)]))
    costs = _cost_table(results)  # in a file of its own, as it differs from one sitting to the next
    write_text(folder / "costs.md", tables.markdown(*costs))

    plots = _plots(results, scores)
    for title, figure in plots.items():
        with atomic(folder / "plots" / f"{title.replace(' ', '_').replace('/', '_').lower()}.png") as scratch:
            figure.savefig(scratch, dpi=150)
    first = next((result for result in results if result.jobs), None)
    if first is not None:
        setup = first.jobs[0].setup
        data, encoders = wording.subject(results)
        write_comparison_report(
            folder / "report.html",
            f"Methods compared on {data}",
            setup.data().task,
            notes,
            {title: _worded(table) for title, table in shown.items()} | {"Cost of a run": costs},
            plots,
            {result.title: result.cases for result in results if result.examples == first.examples},
            about=f"The comparison {folder.resolve().name}, with {encoders}.",
            findings=doubts,
            meanings=[(f"{_heading(key)}, {key}", _in_words(key)[1]) for key in shown["Scores"][0][2:]],
        )
        if (wandb := setup.config["wandb"])["project"]:
            config = {"rows": [result.row.name for result in results], "baseline": comparison.baseline}
            with tracking.wandb_run(wandb | {"name": "summary"}, folder, "summary", config) as run:
                tracking.log_summary(run, records)
    return _score_table(results, scores, with_range=False)


def _in_words(key: str) -> tuple[str, str]:
    return in_words(key.rpartition("/")[2])


def _heading(key: str) -> str:
    return _in_words(key)[0] + " (validation)" * key.startswith("val/")


def _worded(table: Table) -> Table:
    header, rows = table
    return [_heading(key) for key in header], rows


def _score_table(results: Sequence[Result], scores: Sequence[str], with_range: bool) -> Table:
    def cell(values: Sequence[float], digits: int) -> str:
        if len(values) < 2:
            return f"{values[0]:.{digits}f}" if values else "-"
        spread = f" ({min(values):.{digits}f} to {max(values):.{digits}f})" * with_range
        return f"{statistics.fmean(values):.{digits}f} ± {statistics.stdev(values):.{digits}f}{spread}"

    def seeds(result: Result) -> str:
        return str(len(result.jobs)) + f" of {result.planned}" * (len(result.jobs) < result.planned)

    def agreement(result: Result) -> str:
        if result.agreement is None:
            return "-"
        found, by_chance = result.agreement
        return f"{found:.3f}" + f" (chance: {by_chance:.3f})" * with_range

    header = ["Method", "Seeds", *scores]
    rows = [[r.title, seeds(r), *(cell(r.values.get(name, []), _digits(name)) for name in scores)] for r in results]
    if any(result.agreement for result in results):
        header.append(_AGREEMENT)
        rows = [[*row, agreement(result)] for row, result in zip(rows, results, strict=True)]
    return header, rows + _full_text_rows(results, header[1:])


def _full_text_rows(results: Sequence[Result], columns: Sequence[str]) -> list[list[str]]:
    """The linear model that every run trains: one row, unless the methods differ in their data."""
    first_with: dict[float, Result] = {}
    for result in results:
        if "test/linear_score" in result.values:
            first_with.setdefault(result.values["test/linear_score"][0], result)

    def cell(result: Result, column: str) -> str:
        split, _, name = column.partition("/")
        f1 = "task_f1_micro" if f"{split}/task_f1_micro" in result.values else "task_f1"
        values = result.values.get(f"{split}/linear_score") if name in (f1, "mse") else None
        return f"{values[0]:.{_digits(name)}f}" if values and column in result.values else "-"

    rows = []
    for result in first_with.values():
        title = "Full text, linear model" + f" (data of {result.row.name})" * (len(first_with) > 1)
        rows.append([title, *(cell(result, column) for column in columns)])
    return rows


def _digits(score: str) -> int:
    return 4 if score.endswith(("mse", "_var")) else 3


def _difference_table(results: Sequence[Result], scores: Sequence[str]) -> Table:
    names = [name for name in scores if any(name in result.differences for result in results)]

    def cell(result: Result, name: str) -> str:
        if name not in result.differences:
            return "-"
        return "{:+.{d}f} ({:+.{d}f} to {:+.{d}f})".format(*result.differences[name], d=_digits(name))

    return ["Method", *names], [[r.title, *(cell(r, name) for name in names)] for r in results if r.differences]


def _cost_table(results: Sequence[Result]) -> Table:
    def cells(runs: list[dict[str, Any]]) -> list[str]:
        def mean(key: str) -> float:
            return statistics.fmean(run.get(key) or 0 for run in runs)

        minutes = [f"{mean(f'{part}_seconds') / 60:.1f}" for part in ("training", "evaluation")]
        return [f"{mean('epochs'):.3g}", *minutes, f"{max(run.get('peak_memory_gb') or 0 for run in runs):.1f}"]

    rows = [[r.title, *cells([job.folder.read_facts() for job in r.jobs])] for r in results if r.jobs]
    return ["Method", "Epochs", "Training minutes", "Evaluation minutes", "Peak GB"], rows


def _plots(results: Sequence[Result], scores: Sequence[str]) -> dict[str, Figure]:
    """Every row's scores, and the scores against each numeric setting of a grid."""

    def spread(values: Sequence[float]) -> figures.Spread:
        return statistics.fmean(values), min(values), max(values)

    scores = [name for name in scores if any(name in result.values for result in results)]
    if not scores:
        return {}
    by_row = {name: {r.title: spread(r.values[name]) for r in results if name in r.values} for name in scores}
    plots = {"Scores by method": figures.rows_figure(by_row, [result.title for result in results])}
    for key in dict.fromkeys(key for result in results for key in result.row.point):
        lines: dict[str, dict[str, dict[float, figures.Spread]]] = {}
        for result in (result for result in results if type(result.row.point.get(key)) in (int, float)):
            line = Row(result.row.variant, {k: v for k, v in result.row.point.items() if k != key}).name
            for name in (name for name in scores if name in result.values):
                lines.setdefault(name, {}).setdefault(line, {})[result.row.point[key]] = spread(result.values[name])
        if lines:
            plots[f"Scores by {key}"] = figures.grid_figure(key, lines)
    return plots

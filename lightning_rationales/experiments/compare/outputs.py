"""A comparison's tables, plots, page and W&B summary."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from lightning_rationales.experiments import tracking
from lightning_rationales.experiments.compare.plan import Comparison, Row, describe
from lightning_rationales.experiments.compare.summary import Result
from lightning_rationales.files import atomic, write_text
from lightning_rationales.reports import figures, tables
from lightning_rationales.reports.pages import write_comparison_report

Table = tuple[list[str], list[list[str]]]


def write_outputs(folder: Path, comparison: Comparison, results: Sequence[Result], scores: Sequence[str]) -> Table:
    """Write everything, and return the main table in short."""
    name, notes = folder.resolve().name, _notes(comparison, results)
    shown = {"Scores": _score_table(results, scores, with_range=True)}
    if any(result.differences for result in results):
        shown[f"Difference from {comparison.baseline}"] = _difference_table(results, scores)
    sections = [f"## {tables.markdown_text(title)}\n\n{tables.markdown(*table)}\n" for title, table in shown.items()]
    write_text(folder / "table.md", [*sections, *(f"- {tables.markdown_text(note)}\n" for note in notes)])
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
        cases = {result.row.name: result.cases for result in results if result.examples == first.examples}
        setup = first.jobs[0].setup
        write_comparison_report(
            folder / "report.html", name, setup.data().task, notes, shown | {"Cost of a run": costs}, plots, cases
        )
        if (wandb := setup.config["wandb"])["project"]:
            config = {"rows": [result.row.name for result in results], "baseline": comparison.baseline}
            with tracking.wandb_run(wandb | {"name": "summary"}, folder, "summary", config) as run:
                tracking.log_summary(run, records)
    return _score_table(results, scores, with_range=False)


def _notes(comparison: Comparison, results: Sequence[Result]) -> list[str]:
    monitors = sorted({result.row.monitor for result in results if result.row.is_trained})
    notes = [
        "A score is the mean ± the standard deviation (least to most) over the seeds.",
        f"Checkpoints were chosen on {' or '.join(monitors)}.",
    ]
    notes += [
        f"{result.row.name}: {describe(result.tuned)} was chosen from {len(result.row.candidates)} settings, "
        f"on {comparison.tune_on or result.row.monitor}."
        for result in results
        if result.tuned
    ]
    if any(result.differences for result in results):
        notes.append("A difference has its 95% interval, from a paired bootstrap over seeds and test examples.")
    if not all(result.row.is_trained for result in results):
        notes.append("No predictor was trained for the rules, so they have rationale scores only.")
    return notes


def _score_table(results: Sequence[Result], scores: Sequence[str], with_range: bool) -> Table:
    def cell(values: Sequence[float], digits: int) -> str:
        if len(values) < 2:
            return f"{values[0]:.{digits}f}" if values else "-"
        spread = f" ({min(values):.{digits}f} to {max(values):.{digits}f})" * with_range
        return f"{statistics.fmean(values):.{digits}f} ± {statistics.stdev(values):.{digits}f}{spread}"

    def seeds(result: Result) -> str:
        return str(len(result.jobs)) + f" of {result.planned}" * (len(result.jobs) < result.planned)

    rows = [[r.row.name, seeds(r), *(cell(r.values.get(name, []), _digits(name)) for name in scores)] for r in results]
    return ["Method", "Seeds", *scores], rows


def _digits(score: str) -> int:
    return 4 if score.endswith(("mse", "_var")) else 3


def _difference_table(results: Sequence[Result], scores: Sequence[str]) -> Table:
    names = [name for name in scores if any(name in result.differences for result in results)]

    def cell(result: Result, name: str) -> str:
        if name not in result.differences:
            return "-"
        return "{:+.{d}f} ({:+.{d}f} to {:+.{d}f})".format(*result.differences[name], d=_digits(name))

    return ["Method", *names], [[r.row.name, *(cell(r, name) for name in names)] for r in results if r.differences]


def _cost_table(results: Sequence[Result]) -> Table:
    def cells(runs: list[dict[str, Any]]) -> list[str]:
        def mean(key: str) -> float:
            return statistics.fmean(run.get(key) or 0 for run in runs)

        minutes = [f"{mean(f'{part}_seconds') / 60:.1f}" for part in ("training", "evaluation")]
        return [f"{mean('epochs'):.3g}", *minutes, f"{max(run.get('peak_memory_gb') or 0 for run in runs):.1f}"]

    rows = [[r.row.name, *cells([job.folder.read_facts() for job in r.jobs])] for r in results if r.jobs]
    return ["Method", "Epochs", "Training minutes", "Evaluation minutes", "Peak GB"], rows


def _plots(results: Sequence[Result], scores: Sequence[str]) -> dict[str, Figure]:
    """Every row's scores, and the scores against each numeric setting of a grid."""

    def spread(values: Sequence[float]) -> figures.Spread:
        return statistics.fmean(values), min(values), max(values)

    scores = [name for name in scores if any(name in result.values for result in results)]
    if not scores:
        return {}
    by_row = {name: {r.row.name: spread(r.values[name]) for r in results if name in r.values} for name in scores}
    plots = {"Scores by method": figures.rows_figure(by_row, [result.row.name for result in results])}
    for key in dict.fromkeys(key for result in results for key in result.row.point):
        lines: dict[str, dict[str, dict[float, figures.Spread]]] = {}
        for result in (result for result in results if type(result.row.point.get(key)) in (int, float)):
            line = Row(result.row.variant, {k: v for k, v in result.row.point.items() if k != key}).name
            for name in (name for name in scores if name in result.values):
                lines.setdefault(name, {}).setdefault(line, {})[result.row.point[key]] = spread(result.values[name])
        if lines:
            plots[f"Scores by {key}"] = figures.grid_figure(key, lines)
    return plots

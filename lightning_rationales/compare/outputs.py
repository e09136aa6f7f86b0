"""What a comparison shows: its tables, notes and reasons for doubt, its plots, its page and its W&B summary."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from lightning_rationales.compare.plan import Comparison
from lightning_rationales.compare.rows import AMOUNTS, describe
from lightning_rationales.compare.summary import Result
from lightning_rationales.errors import require
from lightning_rationales.files import atomic, write_text
from lightning_rationales.reports import figures, markup
from lightning_rationales.reports.glossary import finding_title, in_words
from lightning_rationales.reports.markup import Table
from lightning_rationales.reports.pages import documents, write_page
from lightning_rationales.runs import tracking
from lightning_rationales.runs.folder import read_json
from lightning_rationales.runs.wording import data_in_words, encoder_in_words

_AGREEMENT, _LENGTH = "seed_agreement", "test/selected"


def require_own(folder: Path) -> None:
    """Refuse a folder in which the outputs would replace someone else's files."""
    if not ((folder / "costs.md").exists() or any(folder.glob("runs/*/seed-*"))):
        for name in ("table.md", "table.tex", "table.csv", "report.html", "plots"):
            require(not (folder / name).exists(), f"{folder / name} is no comparison's. Choose another --run_dir.")


def write_outputs(folder: Path, comparison: Comparison, results: Sequence[Result], scores: Sequence[str]) -> Table:
    """Write everything, and return the main table in short."""
    notes, doubts = _notes(comparison, results), list_doubts(results)
    shown = {"Scores": _score_table(results, scores, with_range=True)}
    if any(result.differences for result in results):
        shown[f"Difference from {comparison.baseline}"] = _difference_table(results, scores)
    sections = [f"## {markup.markdown_text(title)}\n\n{markup.markdown(*table)}\n" for title, table in shown.items()]
    lines = [*notes, *(f"{title}: {message}" for title, message in doubts)]
    write_text(folder / "table.md", [*sections, *(f"- {markup.markdown_text(line)}\n" for line in lines)])
    write_text(folder / "table.tex", "\n".join(markup.latex(*table) for table in shown.values()))
    records = [result.record(scores) for result in results]
    write_text(folder / "table.csv", map(markup.csv_line, [records[0], *(record.values() for record in records)]))
    costs = _cost_table(results)  # in a file of its own, as it differs from one sitting to the next
    write_text(folder / "costs.md", markup.markdown(*costs))

    plots = _plots(results, scores)
    _write_plots(folder / "plots", plots)
    (folder / "report.html").unlink(missing_ok=True)  # with no finished run there is none
    first = next((result for result in results if result.jobs), None)
    if first is not None:
        job, configs = first.jobs[0], [job.config for result in results for job in result.row.jobs]
        data, encoders = ("; ".join(dict.fromkeys(map(words, configs))) for words in (data_in_words, encoder_in_words))
        cases = {result.title: result.cases for result in results if result.examples == first.examples}
        worded = {title: (list(map(_heading, header)), rows) for title, (header, rows) in shown.items()}
        write_page(
            folder / "report.html",
            "comparison.html",
            title=f"Methods compared on {data}",
            about=f"The comparison {folder.resolve().name}, with {encoders}.",
            findings=doubts,
            tables=worded | {"Cost of a run": costs},
            meanings=[(f"{_heading(key)}, {key}", _in_words(key)[1]) for key in shown["Scores"][0][2:]],
            notes=notes,
            figures={title: figures.as_data_url(figure) for title, figure in plots.items()},
            split="test",
            documents=documents(job.setup.data().task, cases),
        )
        if (wandb := job.config["wandb"])["project"]:
            settings = tracking.WandbSettings(**wandb | {"name": "summary", "keys": {}})
            config = {"rows": [result.row.name for result in results], "baseline": comparison.baseline}
            with tracking.wandb_run(settings, folder, "summary", config) as run:
                tracking.log_summary(run, records)
    return _score_table(results, scores, with_range=False)


def _in_words(key: str) -> tuple[str, str]:
    return in_words(key.rpartition("/")[2])


def _heading(key: str) -> str:
    name, _ = _in_words(key)
    return f"{name} (validation)" if key.startswith("val/") else name


def _score_table(results: Sequence[Result], scores: Sequence[str], with_range: bool) -> Table:
    def cell(values: Sequence[float], digits: int) -> str:
        if len(values) < 2:
            return f"{values[0]:.{digits}f}" if values else "-"
        spread = f" ({min(values):.{digits}f} to {max(values):.{digits}f})" if with_range else ""
        return f"{statistics.fmean(values):.{digits}f} ± {statistics.stdev(values):.{digits}f}{spread}"

    def seeds(result: Result) -> str:
        return f"{len(result.jobs)} of {result.planned}" if len(result.jobs) < result.planned else str(result.planned)

    def agreement(result: Result) -> str:
        if result.agreement is None:
            return "-"
        found, by_chance = result.agreement
        return f"{found:.3f} (chance: {by_chance:.3f})" if with_range else f"{found:.3f}"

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
        title = "Full text, linear model" + (f" (data of {result.row.name})" if len(first_with) > 1 else "")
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

    rows = [[r.title, *cells([read_json(job.folder.facts) for job in r.jobs])] for r in results if r.jobs]
    return ["Method", "Epochs", "Training minutes", "Evaluation minutes", "Peak GB"], rows


def _plots(results: Sequence[Result], scores: Sequence[str]) -> dict[str, Figure]:
    """Every row's scores, the scores against each numeric setting of a grid, and the trade-off. None is of one dot."""
    results = [result for result in results if result.jobs]
    scores = [name for name in scores if any(name in result.values for result in results)]
    if len(results) < 2 or not scores:
        return {}
    by_row = {name: {r.title: _spread(r.values[name]) for r in results if name in r.values} for name in scores}
    plots = {"Scores by method": figures.rows_figure(by_row, [result.title for result in results])}
    keys = list(dict.fromkeys(key for result in results for key in result.row.point))
    for key in keys:
        placed = [(r, r.row.point[key]) for r in results if type(r.row.point.get(key)) in (int, float)]
        if len({place for _, place in placed}) > 1 and (lines := _lines(placed, scores, [key])):
            plots[f"Scores by {key}"] = figures.grid_figure(key, lines)
    amounts = [key for key in keys if key.startswith((*AMOUNTS, "model.max_words"))]
    placed = [(r, statistics.fmean(r.values[_LENGTH])) for r in results if _LENGTH in r.values]
    if amounts and (lines := _lines(placed, [name for name in scores if name != _LENGTH], amounts)):
        plots["Scores by length"] = figures.grid_figure("share of the words selected", lines)
    return plots


def _spread(values: Sequence[float]) -> figures.Spread:
    return statistics.fmean(values), min(values), max(values)


def _lines(placed: Sequence[tuple[Result, float]], scores: Sequence[str], keys: Sequence[str]) -> figures.Lines:
    """For each score, lines through the results that differ only in these keys, each at its place on the x axis."""
    lines: figures.Lines = {}
    for name in scores:
        for result, place in placed:
            if name in result.values:
                points = lines.setdefault(name, {}).setdefault(result.row.line_over(keys), [])
                points.append((place, _spread(result.values[name])))
    return lines


def _write_plots(folder: Path, plots: dict[str, Figure]) -> None:
    """Those of an earlier table go: each name begins alike."""
    for earlier in folder.glob("scores_by_*.png"):
        earlier.unlink()
    for title, figure in plots.items():
        with atomic(folder / f"{title.replace(' ', '_').replace('/', '_').lower()}.png") as scratch:
            figure.savefig(scratch, dpi=150)


def list_doubts(results: Sequence[Result]) -> list[tuple[str, str]]:
    """Titles and messages. A row's seeds are shown by the first with each kind, and like messages are joined."""
    rows_with = defaultdict(list)
    for result in results:
        for kind, seeds in result.seeds_with.items():
            first = next(findings for findings in result.findings if any(f.kind == kind for f in findings))
            message = " ".join(finding.message for finding in first if finding.kind == kind)
            share = f" ({seeds} of {len(result.jobs)} seeds)" if len(result.jobs) > 1 else ""
            rows_with[kind, message].append(result.row.name + share)
    collapses_first = sorted(rows_with.items(), key=lambda entry: entry[0][0] != "collapse")
    found = [(f"{finding_title(kind)}, in {', '.join(rows)}", message) for (kind, message), rows in collapses_first]
    if single := [result.row.name for result in results if result.row.is_trained and len(result.jobs) == 1]:
        message = "Another seed can move a score by more than the methods differ. Give the comparison three or more."
        found.insert(0, (f"Only one seed, in {', '.join(single)}", message))
    if failed := [result.row.name for result in results if not result.is_complete]:
        message = "The tables hold only the runs that finished. Each failed run's log is beside its folder."
        found.insert(0, (f"Runs failed, in {', '.join(failed)}", message))
    return found


def _notes(comparison: Comparison, results: Sequence[Result]) -> list[str]:
    monitors = sorted({result.row.monitor for result in results if result.row.is_trained})
    lines = [
        "A score is the mean ± the standard deviation (least to most) over the seeds.",
        f"Checkpoints were chosen on {' or '.join(monitors)}.",
    ]
    lines += [
        f"{result.row.name}: {describe(result.tuned)} was chosen from {len(result.row.candidates)} settings, "
        f"on {result.row.criterion}."
        for result in results
        if result.tuned
    ]
    if any(result.differences for result in results):
        lines.append("A difference has its 95% interval, from a paired bootstrap over seeds and test examples.")
    if not all(result.row.is_trained for result in results):
        lines.append("No predictor was trained for the rules, so they have rationale scores only.")
    if any("test/linear_score" in result.values for result in results):
        lines.append(
            "The full-text row is TF-IDF under a linear model. For the encoder's, add a variant with the overlay full."
        )
    return lines

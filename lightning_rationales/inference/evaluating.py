"""Scoring a trained model on the rows of a labelled table that it has not seen."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from lightning_rationales.data.split_record import SplitKeeper
from lightning_rationales.data.tables.labels import LabelCells, task_type_of
from lightning_rationales.data.tables.rationales import RationaleColumn
from lightning_rationales.data.tables.reader import TableReader
from lightning_rationales.data.tables.table import Layout, Table
from lightning_rationales.errors import require
from lightning_rationales.inference.explaining import Explaining, query_for
from lightning_rationales.metrics.counts import Counts, total
from lightning_rationales.metrics.scoring import count, run_scores
from lightning_rationales.records import Example, Task, classes_in
from lightning_rationales.stages import tracked

log = logging.getLogger(__name__)

_POOL_ROWS = 256


def score_table(
    explaining: Explaining,
    table: Table,
    layout: Layout,
    decimal: str | None,
    split_record: Mapping[str, Any] | None,
    progress: bool,
) -> dict[str, float]:
    """The scores of `metrics.json` that need one pass, and `rows`. Whatever limits them is logged."""
    task = explaining.model.task
    cells = LabelCells(task_type_of(task), layout.label_separator or None)
    rationales = RationaleColumn(layout.rationale_unit, bool(layout.skip_bad_rationales))
    reader = TableReader(table, layout.columns("label", "query", "rationale"), cells, decimal, rationales, task.labels)
    labels, seen = reader.survey(SplitKeeper(split_record))
    require(
        labels,
        f"{table.source}: the model was trained or validated on every row, so scores would be inflated. "
        "Give rows that are new, or pass --seen_rows (seen_rows=True).",
    )
    if seen:
        log.warning("Left out, as the model was trained or validated on them or on near copies: %s rows.", f"{seen:,}")
    _check_labels(labels, task, table)

    def examples() -> Iterator[Example]:
        for place, example in reader.surveyed(task.reading):
            yield replace(example, query=query_for(task, example.query, place))

    shown = tracked(examples(), "Scoring", "rows", labels.total(), has_bar=progress)
    totals = total(_counts(explaining, shown, task))
    for warning in reader.warnings:
        log.warning("%s", warning)
    return run_scores(totals, task.constant) | {"rows": labels.total()}


def _check_labels(labels: Counter[Any], task: Task, table: Table) -> None:
    if task.is_regression:
        return
    names: Counter[str] = Counter()
    for label, rows in labels.items():
        names.update(dict.fromkeys(classes_in(label), rows))
    unknown = sorted(names.keys() - set(task.labels))
    require(
        not unknown or len(unknown) < len(names),
        f"{table.source}: none of its labels, such as {unknown[:5]}, is among the model's {list(task.labels)}.",
    )
    if unknown:
        rows = sum(names[name] for name in unknown)
        log.warning("The model has no class %s, which counts as an error in %s rows.", unknown[:10], f"{rows:,}")


def _counts(explaining: Explaining, examples: Iterator[Example], task: Task) -> Iterator[Counts]:
    while pool := list(islice(examples, _POOL_ROWS)):
        # Without their labels, which the model need not know.
        rows = [explaining.encode(replace(example, label=None)) for example in pool]
        for example, prediction in zip(pool, explaining.predictions(rows), strict=True):
            yield count(example.annotation(), prediction, constant=task.constant)

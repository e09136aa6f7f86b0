"""Scoring a trained model on the rows of a labelled table that it has not seen."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from lightning_rationales.data.split_record import SplitKeeper
from lightning_rationales.data.tables.reader import TableReader
from lightning_rationales.data.tables.table import Layout, Table
from lightning_rationales.errors import require
from lightning_rationales.inference.explaining import Explaining, query_for
from lightning_rationales.metrics import Counts, total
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
    reader = TableReader(table, layout.columns("label", "query", "rationale"), layout, decimal, task)
    entries, seen = reader.unseen(SplitKeeper(split_record))
    require(
        entries,
        f"{table.source}: the model was trained or validated on every row, so scores would be inflated. "
        "Give rows that are new, or pass --seen_rows (seen_rows=True).",
    )
    if seen:
        log.warning("Left out, as the model was trained or validated on them or on near copies: %s rows.", f"{seen:,}")
    _check_classes(Counter(name for entry in entries for name in classes_in(entry.label)), task, table)
    examples = (
        replace(example, query=query_for(task, example.query, entry.place))
        for entry, example in reader.examples(entries, task.reading)
    )
    totals = total(_counts(explaining, tracked(examples, "Scoring", "rows", len(entries), has_bar=progress), task))
    for warning in reader.warnings:
        log.warning("%s", warning)
    return run_scores(totals, task.constant) | {"rows": len(entries)}


def _check_classes(names: Counter[str], task: Task, table: Table) -> None:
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

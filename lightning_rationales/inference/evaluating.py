"""Scoring a trained model on every row of a labelled table."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from tqdm.auto import tqdm

from lightning_rationales.data.encoding import encode
from lightning_rationales.data.split_record import Content, SplitKeeper
from lightning_rationales.data.tables.formats import Table
from lightning_rationales.data.tables.labels import LabelCells, task_type_of
from lightning_rationales.data.tables.layout import Layout
from lightning_rationales.data.tables.rationales import RationaleColumn
from lightning_rationales.data.tables.reader import TableReader
from lightning_rationales.errors import require
from lightning_rationales.inference.explaining import Explaining, query_for
from lightning_rationales.metrics.counts import Counts, total
from lightning_rationales.metrics.scoring import count, run_scores
from lightning_rationales.records import Example, Task

log = logging.getLogger(__name__)

_POOL_ROWS = 256
_SEEN = {"train": "were trained on", "val": "chose the checkpoint and its calibration"}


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
    labels = reader.survey()
    _check_labels(labels, task, table)
    keeper = SplitKeeper(split_record)
    seen: Counter[str | None] = Counter()

    def examples() -> Iterator[Example]:
        for place, example in reader.surveyed(task.reading.language):
            seen[keeper.home([Content.of(example.text, example.query)])] += 1
            yield replace(example, query=query_for(task, example.query, place))

    shown = tqdm(examples(), "Scoring", labels.total(), unit=" rows", disable=not progress, leave=False)
    totals = total(_counts(explaining, iter(shown)))
    for warning in reader.warnings:
        log.warning("%s", warning)
    for split, use in _SEEN.items():
        if seen[split]:
            log.warning(
                "%s of the %s rows %s, which inflates the scores.", f"{seen[split]:,}", f"{seen.total():,}", use
            )
    return run_scores(totals, task.constant) | {"rows": seen.total()}


def _check_labels(labels: Counter[Any], task: Task, table: Table) -> None:
    if task.is_regression:
        return
    names: Counter[str] = Counter()
    for label, rows in labels.items():
        names.update(dict.fromkeys(label if isinstance(label, tuple) else [label], rows))
    unknown = sorted(names.keys() - set(task.labels))
    require(
        not unknown or len(unknown) < len(names),
        f"{table.source}: none of its labels, such as {unknown[:5]}, is among the model's {list(task.labels)}.",
    )
    if unknown:
        rows = sum(names[name] for name in unknown)
        log.warning("The model has no class %s, which counts as an error in %s rows.", unknown[:10], f"{rows:,}")


def _counts(explaining: Explaining, examples: Iterator[Example]) -> Iterator[Counts]:
    reading = explaining.model.task.reading
    while pool := list(islice(examples, _POOL_ROWS)):
        # Without their labels, which the model need not know.
        rows = [encode(replace(example, label=None), explaining.vocabulary, reading) for example in pool]
        for example, prediction in zip(pool, explaining.predictions(rows), strict=True):
            yield count(example.annotation(), prediction)

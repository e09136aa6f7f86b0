"""Training by a recipe on texts that are in memory, as the estimators do."""

import logging
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas
from pytorch_lightning.utilities.seed import isolate_rng

from lightning_rationales.config import files, stacking
from lightning_rationales.data.documents import documents_in
from lightning_rationales.data.modules.table import TableDataModule
from lightning_rationales.data.tables.columns import column_key
from lightning_rationales.data.tables.layout import Layout
from lightning_rationales.errors import InputError, require
from lightning_rationales.inference import TrainedModel
from lightning_rationales.objectives import Supervision
from lightning_rationales.parts import PACKAGE
from lightning_rationales.runs.fitting import fit
from lightning_rationales.runs.setup import resolve

_SEED_VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")


def fit_recipe(
    recipes: Sequence[str | Path],
    overlays: Sequence[Mapping[str, Any]],
    texts: Any,
    labels: Sequence[Any],
    rationales: Iterable[Any] | None,
) -> TrainedModel:
    """Nothing is left on disk but a frozen encoder's vectors, which the next fold needs too."""
    stacked = stacking.stack([*stacking.read_in_order([files.find(str(name)) for name in recipes]), *overlays])
    is_for_tables = stacked["data"].get("class_path") == f"{PACKAGE}.TableDataModule"
    require(is_for_tables, f"The recipe must be one for tables, such as table_quick, and {list(recipes)} is not.")
    setup = resolve("fit", stacked, [], "estimator")
    described: Any = setup.data()
    rows, layout = _rows(texts, Layout.of(vars(described)), described.group_column)
    for name, cells in {"label": labels, "rationale": rationales}.items():
        if cells is not None:
            column = pandas.Series(list(cells), dtype=object)
            require(len(column) == len(rows), f"There are {len(rows):,} texts, but {len(column):,} {name}s.")
            rows[name] = column
    optional = dict.fromkeys(f"{role}_column" for role in ("query", "rationale", "id", "split", "group"))
    data: TableDataModule = replace(described, source=rows, text_column="text", label_column="label", **optional)
    terms = list(setup.parts["terms"] or ())
    with tempfile.TemporaryDirectory() as cache:
        data.encode_into(Path(cache))
        setup = replace(setup, _data=data)
        learns_from_gold = (
            any(isinstance(term, Supervision) for term in terms) or not setup.parts["sampler"].needs_explainer
        )
        if "train" in data.task.gold_splits and not learns_from_gold:
            setup.parts["terms"] = [*terms, Supervision()]
        setup.check("fit")
        trained = fit(setup.model(), data, setup.run_dir, **vars(setup.options), **setup.trainer)
    description = trained._description | {"table": vars(layout)}
    return TrainedModel(trained._model, trained._vocabulary, description, trained._split_record)


def _rows(texts: Any, layout: Layout, group_column: str | None) -> tuple[pandas.DataFrame, Layout]:
    """The texts with their queries and groups, and the columns that held them."""
    if isinstance(texts, str):
        raise InputError("Training takes many texts, not one string.")
    chosen = replace(layout, text_column=None if layout.text_column == "text" else layout.text_column)
    documents = list(documents_in(texts, None, Layout(), chosen))
    require(documents, "There are no texts to train on.")
    group = column_key("group" if group_column is None else group_column)
    rows = []
    for text, query, origin in documents:
        cells = {column_key(name): cell for name, cell in origin.columns.items()}
        rows.append({"text": text, "query": query, "group": cells.get(group)})
    return pandas.DataFrame(rows, dtype=object), replace(layout, text_column=list(origin.text_columns) or None)


@contextmanager
def unobtrusively() -> Iterator[None]:
    """Log nothing unless the package's logger was given a level, and leave the random state as it was."""
    log = logging.getLogger(PACKAGE)
    level = log.level
    variables = {name: os.environ[name] for name in _SEED_VARIABLES if name in os.environ}
    log.setLevel(level or logging.ERROR)
    try:
        with isolate_rng():
            yield
    finally:
        log.setLevel(level)
        for name in _SEED_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(variables)

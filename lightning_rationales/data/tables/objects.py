"""Tables whose rows name their own columns: JSON, Parquet, DataFrames and Hugging Face data sets."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rationales.data.tables.columns import Columns, Record, column_key
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import read_json_lines, read_lines, read_text


def json_records(path: Path, columns: Columns, encoding: str | None, by_line: bool) -> Iterator[Record]:
    """JSON Lines, a list of objects, an object that wraps one, an object of objects, or an object of columns."""
    filled = (line.strip() for line in read_lines(path, encoding) if line.strip())
    first, second = next(filled, ""), next(filled, "")
    if not first.startswith("[") and (by_line or (first.endswith("}") and second.startswith("{"))):
        yield from (Record(place, line) for place, line in read_json_lines(path, encoding) if line)
        return
    try:
        found = json.loads(read_text(path, encoding))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    if isinstance(found, dict):
        found = _items_of(found, column_key(columns.text[0]), path)
    for number, item in enumerate(found if isinstance(found, list) else [found], start=1):
        require(isinstance(item, dict), f"{path}, item {number}: expected an object with the columns as keys.")
        if item:
            yield Record(f"{path}, item {number}", item)


def _items_of(whole: dict[str, Any], text_key: str, path: Path) -> list[Any]:
    values = list(whole.values())
    lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(lists) == 1:
        return lists[0]
    if not values or not all(isinstance(value, list | dict) for value in values):
        return [whole]
    if isinstance(values[0], dict) and text_key in map(column_key, values[0]):
        return values
    cells = [list(value.values()) if isinstance(value, dict) else value for value in values]
    require(len(set(map(len, cells))) == 1, f"{path}: the columns {list(whole)} differ in length.")
    return [dict(zip(whole, row, strict=True)) for row in zip(*cells, strict=True)]


def parquet_records(path: Path, name_classes: bool) -> Iterator[Record]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(path, buffer_size=2**20, pre_buffer=False)  # or it holds a whole group of rows
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        rows = (row for block in file.iter_batches(batch_size=256) for row in block.to_pylist())
        yield from _with_classes(rows, described.get("info", {}).get("features") or {}, str(path), name_classes)
    except (pyarrow.ArrowException, OSError, json.JSONDecodeError):
        raise InputError(f"{path} is not a Parquet file, or is damaged.") from None


def dataset_records(dataset: Any, name: str) -> Iterator[Record]:
    return _with_classes(dataset.with_format(None), dataset.features.to_dict(), name, name_classes=True)


def _with_classes(
    rows: Iterable[dict[str, Any]], features: Mapping[str, Any], where: str, name_classes: bool
) -> Iterator[Record]:
    """Rows whose `ClassLabel` numbers are replaced by their names. -1 is a label that is hidden."""
    classes = {}
    for column, feature in features.items():
        inner = feature.get("feature", feature) if isinstance(feature, dict) else None
        if isinstance(inner, dict) and inner.get("_type") == "ClassLabel" and inner.get("names"):
            classes[column] = dict(enumerate(inner["names"] if name_classes else ())) | {-1: None}

    def named(cell: Any, names: Mapping[int, str | None]) -> Any:
        return [named(item, names) for item in cell] if isinstance(cell, list) else names.get(cell, cell)

    for number, row in enumerate(rows, start=1):
        renamed = {column: named(row[column], names) for column, names in classes.items() if column in row}
        yield Record(f"{where}, row {number}", row | renamed)


def frame_records(frame: Any, name: str) -> Iterator[Record]:
    """A pandas DataFrame's rows as plain Python. An index counts as a column if it has a name."""
    import pandas

    def plain(cell: Any) -> Any:
        if isinstance(cell, np.ndarray | np.generic):
            cell = cell.tolist()
        if isinstance(cell, set | frozenset):
            cell = sorted(cell, key=str)
        if isinstance(cell, list | tuple):
            return list(map(plain, cell))
        if isinstance(cell, dict):
            return {key: plain(value) for key, value in cell.items()}
        return None if pandas.isna(cell) is True else cell

    if levels := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.reset_index(levels)
    twice = list(frame.columns[frame.columns.duplicated()])
    require(not twice, f"{name}: two columns are named {next(iter(twice), '')!r}.")
    for number, cells in enumerate(frame.itertuples(index=False, name=None), start=1):
        yield Record(f"{name}, row {number}", dict(zip(frame.columns, map(plain, cells), strict=True)))

"""The rows of a table, whatever its format."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from lightning_rationales.data.tables.columns import Columns, Row, column_key
from lightning_rationales.data.tables.grids import Records, delimited_records, workbook_records
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import digest, read_json_lines, read_lines, read_text

TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation", "dev"), "val"
)


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


class Table:
    """A file, a folder of files named after splits, or a Hugging Face data set, saved or by name."""

    def __init__(self, source: Path, encoding: str | None = None, sheet: str | None = None) -> None:
        self.source, self._encoding, self._sheet = source, encoding, sheet
        self.notes: list[str] = []
        is_saved = any((source / name).is_file() for name in ("dataset_dict.json", "state.json"))
        is_hub_name = not source.exists() and not source.suffix and re.fullmatch(r"[\w-]+(/[\w.-]+)?", str(source))
        self._is_dataset = is_saved or bool(is_hub_name)
        require(self._is_dataset or source.exists(), f"{source}: no such file or folder.")

    def fingerprint(self) -> str:
        if not self._is_dataset:
            return digest(self._files)
        if self.source.exists():
            return digest(sorted(path for path in self.source.rglob("*") if path.is_file()))
        return hashlib.sha256(str({k: d._fingerprint for k, d in self._datasets.items()}).encode()).hexdigest()

    def rows(self, columns: Columns) -> Iterator[Row]:
        if self._is_dataset:
            parts = [(split, self._dataset_records(split, columns)) for split in self._datasets]
        else:
            parts = [(split, self._file_records(path, columns)) for path, split in self._files.items()]
        for split, records in parts:
            for place, record in records:
                yield columns.row(place, record, split)

    @cached_property
    def _files(self) -> dict[Path, str | None]:
        if not self.source.is_dir():
            return {self.source: None}
        tables = (path for path in sorted(self.source.iterdir()) if suffix_of(path) in TABLE_SUFFIXES)
        named = {path: SPLIT_NAMES.get(re.split(r"[-_.]", path.name.lower())[0]) for path in tables}
        require("train" in named.values(), f"{self.source} has no table named train, such as train.csv.")
        self.notes += [f"{path.name} is not named after a split, and is not read." for path in named if not named[path]]
        return {path: split for path, split in named.items() if split}

    def _file_records(self, path: Path, columns: Columns) -> Records:
        suffix = suffix_of(path)
        if suffix in (".csv", ".tsv", ".txt", ".tab"):
            return delimited_records(path, columns, self._encoding)
        if suffix == ".xlsx":
            return workbook_records(path, columns, self._sheet)
        if suffix == ".parquet":
            return _keyed(_parquet_objects(path), columns)
        require(suffix in TABLE_SUFFIXES, f"{path}: not a known kind of table. Save it as one of {TABLE_SUFFIXES}.")
        return _keyed(_json_objects(path, self._encoding), columns)

    @cached_property
    def _datasets(self) -> dict[str | None, Any]:
        import datasets

        name = str(self.source)
        try:
            found = datasets.load_from_disk(name) if self.source.exists() else datasets.load_dataset(name, self._sheet)
        except Exception as error:  # the Hub's client has no common base for its errors
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"{name} is neither a file nor a Hugging Face data set that loads: {reason}") from None
        if isinstance(found, datasets.Dataset):
            return {None: found}
        if len(found) == 1:
            return {None: next(iter(found.values()))}
        self.notes += [f"The split {split!r} is not read." for split in found if split not in SPLIT_NAMES]
        return {SPLIT_NAMES[split]: dataset for split, dataset in found.items() if split in SPLIT_NAMES}

    def _dataset_records(self, split: str | None, columns: Columns) -> Records:
        dataset = self._datasets[split]
        classes = {name: kind.names for name, kind in dataset.features.items() if hasattr(kind, "names")}

        def named(record: dict[str, Any]) -> dict[str, Any]:
            known = {k: names[record[k]] for k, names in classes.items() if record[k] is not None and record[k] >= 0}
            return record | dict.fromkeys(classes) | known

        where = f"{self.source} ({split})" if split else self.source
        return _keyed(((f"{where}, row {n}", named(record)) for n, record in enumerate(dataset, start=1)), columns)


def _keyed(objects: Iterable[tuple[str, dict[str, Any]]], columns: Columns) -> Records:
    """Objects under their matching names. The first must have the columns; later ones may leave blanks out."""
    header: tuple[str, ...] | None = None
    for place, record in objects:
        if not record:
            continue
        if header is None:
            keys = columns.keys_of(header := tuple(record), place)
        elif tuple(record) != header:
            keys = list(map(column_key, header := tuple(record)))
        yield place, dict(zip(keys, record.values(), strict=True))


def _parquet_objects(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        blocks = ParquetFile(path).iter_batches(batch_size=256)
        for number, record in enumerate((record for block in blocks for record in block.to_pylist()), start=1):
            yield f"{path}, row {number}", record
    except (pyarrow.ArrowException, OSError):
        raise InputError(f"{path} is not a Parquet file, or is damaged.") from None


def _json_objects(path: Path, encoding: str | None) -> Iterator[tuple[str, dict[str, Any]]]:
    """JSON Lines, a list of objects, an object that wraps one, or an object of columns."""
    filled = (line.strip() for line in read_lines(path, encoding) if line.strip())
    first, second = next(filled, ""), next(filled, "")
    if not first.startswith("[") and (suffix_of(path) != ".json" or (first.endswith("}") and second.startswith("{"))):
        yield from read_json_lines(path, encoding)
        return
    try:
        found = json.loads(read_text(path, encoding))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    if isinstance(found, dict):
        lists = [value for value in found.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
        if len(lists) == 1:
            found = lists[0]
        elif found and all(isinstance(value, list | dict) for value in found.values()):
            cells = [list(value.values()) if isinstance(value, dict) else value for value in found.values()]
            require(len(set(map(len, cells))) == 1, f"{path}: the columns {list(found)} differ in length.")
            found = [dict(zip(found, row, strict=True)) for row in zip(*cells, strict=True)]
    for number, record in enumerate(found if isinstance(found, list) else [found], start=1):
        require(isinstance(record, dict), f"{path}, item {number}: expected an object with the columns as keys.")
        yield f"{path}, item {number}", record

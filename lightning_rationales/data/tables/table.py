"""The rows of a table, whatever its source, and the layout by which a model reads later ones."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

from lightning_rationales.data.corpus import SPLIT_NAMES
from lightning_rationales.data.tables.columns import Columns, Record, Row, column_key
from lightning_rationales.data.tables.formats import (
    Quote,
    TextFile,
    dataset_records,
    delimited_records,
    find_text_files,
    frame_records,
    json_records,
    parquet_records,
    text_file_records,
    workbook_records,
)
from lightning_rationales.data.tables.rationales import RationaleUnit
from lightning_rationales.data.tables.tools import as_annotated
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import COMPRESSED, digest, is_litter

TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_DELIMITED = (".csv", ".tsv", ".txt", ".tab")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_SHARD = re.compile(r"[a-z]+(?:[-_.](?:\d+|of|part|[0-9a-f]{16}))*")
_FRAME, _DATASET = "<DataFrame>", "<Dataset>"
_Part = tuple[str | None, Iterator[Record]]  # a file's or a data set's records, after their split
_ROWS_SEEN = 100  # a JSON row may leave a key out


def suffix_of(path: Path) -> str:
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in COMPRESSED else name.suffix


def is_table_name(path: Path) -> bool:
    """A .txt file may be a table too, but only its content can say so."""
    return suffix_of(path) in {*TABLE_SUFFIXES, *_DELIMITED, *_WORKBOOKS} - {".txt"}


class Table:
    """A file, a folder, a pandas DataFrame, or a Hugging Face data set: in memory, saved or by name.

    `header` names the columns of a grid that has none. Without `name_classes`, Parquet's stay numbers.
    """

    def __init__(
        self,
        source: Any,
        encoding: str | None = None,
        sheet: str | None = None,
        header: Sequence[str] | None = None,
        name_classes: bool = True,
        quote: Quote | None = None,
    ) -> None:
        self._encoding, self._sheet, self._header, self._name_classes = encoding, sheet, header, name_classes
        self._quote = quote
        self.notes: list[str] = []
        self.corrections: list[Table] = []  # read after it: their rows replace its own of the same text, or are added
        self._skipped: list[Path] = []
        self._additions: list[Path] = []
        self._held = None if isinstance(source, Path) else source
        self.source = source if isinstance(source, Path) else Path(name_in_memory(source))
        self._is_frame = hasattr(source, "itertuples")
        self._is_dataset = not self._is_frame and (self._held is not None or _names_a_dataset(source))
        if self._held is None and not self._is_dataset:
            in_python = ". These rows were given in Python: pass them again, or a file of them"
            hint = in_python if source.name in (_FRAME, _DATASET) else ""
            require(source.exists(), f"{source}: no such file or folder{hint}.")

    def fingerprint(self) -> str:
        if self._held is not None:
            total = hashlib.sha256()
            for split, records in self._parts_in_memory():
                for record in records:
                    total.update(ascii((split, record.columns)).encode())
            return total.hexdigest()
        if self._is_dataset and not self.source.exists():
            versions: dict[str | None, str] = {}
            for name, dataset in self._datasets.items():
                versions[SPLIT_NAMES.get(name)] = versions.get(SPLIT_NAMES.get(name), "") + dataset._fingerprint
            return hashlib.sha256(str(versions).encode()).hexdigest()
        if self._is_dataset:
            return digest(sorted(path for path in self.source.rglob("*") if path.is_file()))
        if self._tables:
            return digest(self._tables)
        paths = [path for file in self._texts for path in (file.path, file.standoff) if path.exists()]
        return hashlib.sha256(ascii([digest(paths), *(file.name for file in self._texts)]).encode()).hexdigest()

    def rows(self, columns: Columns, corrects: bool = False) -> Iterator[Row]:
        if self._is_frame or self._is_dataset:
            self._require_no_header()
            parts = [(split, records, False) for split, records in self._parts_in_memory()]
        elif self._tables:
            self.require_none_skipped(columns)
            parts = [
                (split, self._file_records(path, columns), path in self._additions)
                for path, split in self._tables.items()
            ]
        else:
            self._require_no_header()
            parts = [(None, text_file_records(self._texts, self._encoding), False)]
        for split, records, is_addition in parts:
            placed = (replace(record, split=split) for record in records) if split else records
            for row in columns.rows(as_annotated(placed, columns)):
                row.record.corrects = corrects or is_addition
                yield row
        for table in self.corrections:
            yield from table.rows(columns, corrects=True)

    def require_none_skipped(self, columns: Columns) -> None:
        """Beside the splits may lie only what holds nothing to learn from: metadata, and texts without labels."""
        if self._is_frame or self._is_dataset or not self._tables:
            return
        sought = Columns(columns.text, {"label": None})
        for path in self._skipped:
            try:
                rows = sought.rows(as_annotated(self._file_records(path, sought), sought))
                is_labelled = any(
                    row.get("label") or columns.key("label") in set(map(column_key, row.record.columns)) for row in rows
                )
            except InputError:
                is_labelled = suffix_of(path) != ".json"
            require(
                not is_labelled,
                f"{path} is not named after a split, so it would not be read. To train on it too, rename it "
                f"train_{path.name}; or else move it out of the folder.",
            )

    def _require_no_header(self) -> None:
        require(not self._header, f"{self.source} names its own columns. --data.columns is for CSV, TSV and workbooks.")

    @cached_property
    def _tables(self) -> dict[Path, str | None]:
        """The files with their splits; none if the source is a folder of texts."""
        if not self.source.is_dir():
            return {self.source: None}
        tables = (path for path in sorted(self.source.iterdir()) if suffix_of(path) in TABLE_SUFFIXES)
        tables = (path for path in tables if not is_litter(path))
        named = {path: SPLIT_NAMES.get(re.split(r"[-_.]", path.name.lower())[0]) for path in tables}
        if "train" not in named.values():
            require(self._texts, f"{self.source} has no table named train, such as train.csv, and no text files.")
            return {}
        self._skipped = [path for path in named if not named[path]]
        self.notes += [f"{path.name} is not named after a split, and is not read." for path in self._skipped]
        splits = {path: split for path, split in named.items() if split}
        self._additions = _additions_among(splits)
        return {path: splits[path] for path in [*(p for p in splits if p not in self._additions), *self._additions]}

    @cached_property
    def _texts(self) -> list[TextFile]:
        return find_text_files(self.source, self.notes)

    def _file_records(self, path: Path, columns: Columns) -> Iterator[Record]:
        suffix = suffix_of(path)
        if suffix in _WORKBOOKS:
            return workbook_records(path, columns, self._sheet, self._header)
        if suffix in _DELIMITED or (self._header and suffix not in TABLE_SUFFIXES):
            return delimited_records(path, columns, self._encoding, self._header, self._quote)
        require(suffix in TABLE_SUFFIXES, f"{path}: not a known kind of table. Save it as one of {TABLE_SUFFIXES}.")
        self._require_no_header()
        if suffix == ".parquet":
            return parquet_records(path, self._name_classes)
        return json_records(path, columns, self._encoding, by_line=suffix != ".json")

    def _parts_in_memory(self) -> list[_Part]:
        if self._is_frame:
            return [(None, frame_records(self._held, str(self.source)))]
        return [
            (SPLIT_NAMES.get(name), dataset_records(dataset, f"{self.source} ({name})".removesuffix(" ()")))
            for name, dataset in self._datasets.items()
        ]

    @cached_property
    def _datasets(self) -> dict[str, Any]:
        """By the names of their splits. An only split has none."""
        found = self._load_dataset() if self._held is None else self._held
        if not isinstance(found, dict):
            return {"": found}
        if len(found) == 1:
            return {"": next(iter(found.values()))}
        self.notes += [f"The split {name!r} is not read." for name in found if name not in SPLIT_NAMES]
        return {str(name): dataset for name, dataset in found.items() if name in SPLIT_NAMES}

    def _load_dataset(self) -> Any:
        import datasets

        name = self.source.as_posix()  # a name on the Hub has a slash on Windows too
        try:
            return datasets.load_from_disk(name) if self.source.exists() else datasets.load_dataset(name, self._sheet)
        except Exception as error:  # the Hub's client has no common base for its errors
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"{name} is neither a file nor a Hugging Face data set that loads: {reason}") from None


def _additions_among(splits: Mapping[Path, str]) -> list[Path]:
    """The files that correct the others, as train_2031_fixes.json beside train.csv does. Numbered shards do not."""
    stems = {path: path.name.lower().partition(suffix_of(path))[0] for path in splits}
    whole = {splits[path] for path, stem in stems.items() if _SHARD.fullmatch(stem)}
    additions = [
        path
        for path, stem in stems.items()
        if "correct" in stem or (splits[path] in whole and not _SHARD.fullmatch(stem))
    ]
    return sorted(additions, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(9), stems[path]))


def name_in_memory(source: Any) -> str:
    """What messages and configs call a table that is not a file."""
    if hasattr(source, "itertuples"):
        return _FRAME
    parts = list(source.values()) if isinstance(source, dict) else [source]
    require(
        parts and all(hasattr(part, "features") and hasattr(part, "__len__") for part in parts),
        f"The source must be a path, a pandas DataFrame or a datasets.Dataset, not a {type(source).__name__}.",
    )
    return _DATASET


def _names_a_dataset(source: Path) -> bool:
    if source.exists():
        return any((source / name).is_file() for name in ("dataset_dict.json", "state.json"))
    is_file_name = suffix_of(source) in (*TABLE_SUFFIXES, *_DELIMITED, *_WORKBOOKS)
    return not is_file_name and re.fullmatch(r"[\w-]+|\w[\w.-]*/[\w.-]+", source.as_posix()) is not None


@dataclass(frozen=True)
class Layout:
    """The settings of `TableDataModule` that say which column is what, and how it is read. None means the usual."""

    text_column: list[str] | str | None = None
    label_column: list[str] | str | None = None
    query_column: str | None = None
    rationale_column: str | None = None
    id_column: str | None = None
    label_separator: str | None = None
    rationale_unit: RationaleUnit | None = None
    skip_bad_rationales: bool | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        return cls(**{item.name: settings.get(item.name) for item in fields(cls)})

    def columns(self, *roles: str) -> Columns:
        named = {role: getattr(self, f"{role}_column") for role in roles}
        if "label" in named:
            named["label"] = named["label"] or "label"
        return Columns(self.text_column or "text", named)

    def fitted_to(self, table: Table, given: "Layout") -> "Layout":
        """What is given; then this layout's columns, where the table has them; and then the usual names."""
        chosen = {name: value for name, value in vars(given).items() if value is not None}
        layout = replace(self, id_column=self.id_column or None)  # ids that were ignored still name the rows
        layout = replace(layout, **chosen)
        own = {name for name, value in vars(layout).items() if name.endswith("_column") and _is_own(name, value)}
        doubtful = own - chosen.keys()
        if not doubtful:
            return layout
        header = _header(table, layout)
        if not header and "text_column" in doubtful:
            header = _header(table, Layout())
        absent = {name for name in doubtful if not _keys(getattr(layout, name)) <= header}
        # A text or a label that is under neither name is asked for by the model's name for it.
        absent -= {f"{role}_column" for role in ("text", "label") if role not in header}
        return replace(layout, **dict.fromkeys(absent))


def _is_own(setting: str, value: list[str] | str | None) -> bool:
    return bool(value) and value != setting.removesuffix("_column")


def _keys(names: list[str] | str) -> set[str]:
    return set(map(column_key, [names] if isinstance(names, str) else names))


def _header(table: Table, layout: Layout) -> set[str]:
    """Nothing if the table lacks the layout's text. Any fault is met again when the table is read."""
    header: set[str] = set()
    with suppress(InputError):
        for row in islice(table.rows(layout.columns()), _ROWS_SEEN):
            header.update(map(column_key, row.record.columns))
    return header

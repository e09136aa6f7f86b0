"""The rows of a table, whatever its source, and the layout by which a model reads later ones."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

from lightning_rationales.data.corpus import SPLIT_NAMES
from lightning_rationales.data.tables import formats
from lightning_rationales.data.tables.columns import Columns, Row, as_list, column_key
from lightning_rationales.data.tables.rationales import RationaleUnit
from lightning_rationales.data.tables.tools import as_annotated
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import COMPRESSED, digest, is_litter

TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_DELIMITED = (".csv", ".tsv", ".txt", ".tab")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_SHARD = re.compile(r"[a-z]+(?:[-_.](?:\d+|of|part|[0-9a-f]{16}))*")
_FRAME, _DATASET = "<DataFrame>", "<Dataset>"
_ROLES = ("text", "label", "query", "rationale", "id")
_ROWS_SEEN = 100  # a JSON row may leave a key out


def suffix_of(path: Path) -> str:
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in COMPRESSED else name.suffix


def is_table_name(path: Path) -> bool:
    """A .txt file may be a table too, but only its content can say so."""
    return suffix_of(path) in {*TABLE_SUFFIXES, *_DELIMITED, *_WORKBOOKS} - {".txt"}


@dataclass
class Table:
    """A file, a folder, a pandas DataFrame, or a Hugging Face data set: in memory, saved or by name."""

    given: Any
    encoding: str | None = None
    sheet: str | None = None
    header: Sequence[str] | None = None  # the columns of a grid that does not name them
    name_classes: bool = True  # or else Parquet's stay numbers
    quote: formats.Quote | None = None

    def __post_init__(self) -> None:
        self._is_held = not isinstance(self.given, Path)
        self.source: Path = Path(name_of(self.given)) if self._is_held else self.given
        self.notes: list[str] = []
        self.corrections: list[Table] = []  # read after it: their rows replace its own of the same text, or are added
        self._skipped: list[Path] = []
        self._additions: list[Path] = []
        self._is_files = not (self._is_held or _names_a_dataset(self.source))
        in_python = ". These rows were given in Python: pass them again, or a file of them"
        hint = in_python if self.source.name in (_FRAME, _DATASET) else ""
        require(not self._is_files or self.source.exists(), f"{self.source}: no such file or folder{hint}.")

    def fingerprint(self) -> str:
        if self._is_held:
            total = hashlib.sha256()
            for split, rows, _ in self._other_parts():
                for row in rows:
                    total.update(ascii((split, row.columns)).encode())
            return total.hexdigest()
        if not self.source.exists():
            versions: dict[str | None, str] = defaultdict(str)
            for name, dataset in self._datasets.items():
                versions[SPLIT_NAMES.get(name)] += dataset._fingerprint
            return hashlib.sha256(str(dict(versions)).encode()).hexdigest()
        if not self._is_files:
            return digest(sorted(path for path in self.source.rglob("*") if path.is_file()))
        if self._tables:
            return digest(self._tables)
        paths = [path for file in self._texts for path in (file.path, file.standoff) if path.exists()]
        return hashlib.sha256(ascii([digest(paths), *(file.name for file in self._texts)]).encode()).hexdigest()

    def rows(self, columns: Columns, corrects: bool = False) -> Iterator[Row]:
        self.require_none_skipped(columns)
        parts = [(split, self._file_rows(path, columns), path) for path, split in self._tables.items()]
        for split, rows, path in parts or self._other_parts():
            for row in columns.filled_in(as_annotated(rows, columns)):
                row.split, row.corrects = split or row.split, corrects or path in self._additions
                yield row
        for table in self.corrections:
            yield from table.rows(columns, corrects=True)

    def require_none_skipped(self, columns: Columns) -> None:
        """Beside the splits may lie only what holds nothing to learn from: metadata, and texts without labels."""
        if not self._tables:
            return
        sought = Columns(columns.text, {"label": None})
        for path in self._skipped:
            try:
                rows = sought.filled_in(as_annotated(self._file_rows(path, sought), sought))
                is_labelled = any(row.get("label") or columns.key("label") in row.keyed for row in rows)
            except InputError:
                is_labelled = suffix_of(path) != ".json"
            require(
                not is_labelled,
                f"{path} is not named after a split, so it would not be read. To train on it too, rename it "
                f"train_{path.name}; or else move it out of the folder.",
            )

    def _require_no_header(self) -> None:
        require(not self.header, f"{self.source} names its own columns. --data.columns is for CSV, TSV and workbooks.")

    @cached_property
    def _tables(self) -> dict[Path, str | None]:
        """The files with their splits; none for a frame, a data set or a folder of texts."""
        if not self._is_files:
            return {}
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
    def _texts(self) -> list[formats.TextFile]:
        return formats.find_text_files(self.source, self.notes)

    def _file_rows(self, path: Path, columns: Columns) -> Iterator[Row]:
        suffix = suffix_of(path)
        if suffix in _WORKBOOKS:
            return formats.workbook_rows(path, columns, self.sheet, self.header)
        if suffix in _DELIMITED or (self.header and suffix not in TABLE_SUFFIXES):
            return formats.delimited_rows(path, columns, self.encoding, self.header, self.quote)
        require(suffix in TABLE_SUFFIXES, f"{path}: not a known kind of table. Save it as one of {TABLE_SUFFIXES}.")
        self._require_no_header()
        if suffix == ".parquet":
            return formats.parquet_rows(path, self.name_classes)
        return formats.json_rows(path, columns, self.encoding, by_line=suffix != ".json")

    def _other_parts(self) -> Iterator[tuple[str | None, Iterator[Row], Path]]:
        """The rows of a folder of texts, of a frame, or of each part of a data set; each after its split."""
        self._require_no_header()
        if self._is_files:
            yield None, formats.text_file_rows(self._texts, self.encoding), self.source
            return
        read = formats.frame_rows if self.source.name == _FRAME else formats.dataset_rows
        for name, part in self._datasets.items():
            yield SPLIT_NAMES.get(name), read(part, f"{self.source} ({name})".removesuffix(" ()")), self.source

    @cached_property
    def _datasets(self) -> dict[str, Any]:
        """By the names of their splits. An only split has none."""
        found = self.given if self._is_held else self._load_dataset()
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
            return datasets.load_from_disk(name) if self.source.exists() else datasets.load_dataset(name, self.sheet)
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


def name_of(source: Any) -> str:
    """What messages and configs call a table."""
    if isinstance(source, Path):
        return str(source)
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
        named = {role: getattr(layout, f"{role}_column") for role in _ROLES if f"{role}_column" not in chosen}
        doubtful = {role: as_list(names) for role, names in named.items() if names and names != role}
        if not doubtful:
            return layout
        header = _header(table, layout)
        if not header and "text" in doubtful:
            header = _header(table, Layout())
        absent = {role for role, names in doubtful.items() if not header.issuperset(map(column_key, names))}
        absent -= {"text", "label"} - header  # one that is under neither name is asked for by the model's name for it
        return replace(layout, **{f"{role}_column": None for role in absent})


def _header(table: Table, layout: Layout) -> set[str | None]:
    """Nothing if the table lacks the layout's text. Any fault is met again when the table is read."""
    header: set[str | None] = set()
    with suppress(InputError):
        for row in islice(table.rows(layout.columns()), _ROWS_SEEN):
            header.update(row.keyed)
    return header

"""The rows of each format: grids under a header, rows that name their own columns, and a text file a row."""

import csv
import email
import email.policy
import html
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lightning_rationales import files
from lightning_rationales.data.corpus import SPLIT_NAMES
from lightning_rationales.data.tables.columns import Columns, Row, cell_text, column_key
from lightning_rationales.data.tables.passages import TAG
from lightning_rationales.errors import InputError, require

Quote = Literal["double", "single", "none"]
_QUOTE_MARKS = {"double": '"', "single": "'", "none": None}
_NAME_THE_QUOTE = "If cells are quoted with ' or not at all, set --data.quote to single or none."
_Grid = Iterator[tuple[str, Sequence[Any]]]  # each row after its place
_HEADER_SEARCH_ROWS = 30
_QUALTRICS_TITLES = {("responseid", "Response ID"), ("startdate", "Start Date")}
_NO_HEADER = " If the table has no header, name its columns, as in --data.columns '[label, text]'."
_NOT_CLASSES = ("__MACOSX", "unsup")  # the second holds the unlabelled reviews of the IMDb data set
_BRAT_SPAN = re.compile(r"T\d+\t(\S+) (\d+ \d+(?:;\d+ \d+)*)(?:\t(.*))?")


def delimited_rows(
    path: Path, columns: Columns, encoding: str | None, header: Sequence[str] | None, quote: Quote | None
) -> Iterator[Row]:
    """Read with `csv`: pandas cannot name a row's line, and its fast parser drops stray quote marks."""
    encoding = encoding or files.detect_encoding(path)
    csv.field_size_limit(max(csv.field_size_limit(), files.MAX_LINE_LENGTH))
    opening = [line[:100_000] for line in islice(files.read_lines(path, encoding), _HEADER_SEARCH_ROWS)]
    if quote == "single":  # to find the separator and the header
        opening = [line.translate(str.maketrans("'\"", "\"'")) for line in opening]
    separators = "\t,;|" if header or ".tsv" in path.suffixes else ",;\t|"
    if header:
        separator = max(separators, key=lambda mark: sum(len(_cells(line, mark)) == len(header) for line in opening))
        spaced, width = False, len(header)
    else:
        separator, line = _header_line(opening, separators, columns)
        # A space after the separator is padding only if the header has it too. Otherwise it counts in offsets.
        spaced, width = f"{separator} " in line, len(_cells(line, separator))
    dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": spaced}
    if quote:
        require(quote in _QUOTE_MARKS, f"quote must be one of {list(_QUOTE_MARKS)}, got {quote!r}.")
        dialect["quotechar"] = _QUOTE_MARKS[quote]
    elif sum(_is_single_quoted(line, separator) for line in opening) > len(opening) / 2:
        raise InputError(f"{path}: most lines have a cell between ' marks. Set --data.quote to single or double.")
    elif separator == "\t" and _quotes_are_text(_delimited_grid(path, encoding, dialect), width):
        dialect["quotechar"] = None
    return _under_header(_delimited_grid(path, encoding, dialect), columns, path, header)


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _is_single_quoted(line: str, separator: str) -> bool:
    cells = _cells(line, separator)
    return any(cell.startswith("'") for cell in cells) and any(cell.endswith("'") for cell in cells)


def _header_line(opening: Sequence[str], separators: str, columns: Columns) -> tuple[str, str]:
    """The separator and the line that together name the most of the wanted columns."""

    def best_line(separator: str) -> str:
        filled = filter(str.strip, opening)
        return min(filled, key=lambda line: len(columns.missing_from(_cells(line, separator))), default="")

    def fitness(separator: str) -> tuple[int, int]:
        cells = _cells(best_line(separator), separator)
        return -len(columns.missing_from(cells)), len(cells)

    separator = max(separators, key=fitness)
    return separator, best_line(separator)


def _quotes_are_text(quoted: _Grid, width: int) -> bool:
    """Many programs write TSV without quoting. Read as quoted, it fails, or a cell swallows whole rows."""
    try:
        for _, cells in quoted:
            lines = "\t".join(cells).replace("\r", "\n").split("\n")
            tabs = {line.count("\t") for line in lines if line}
            if tabs == {width - 1} and any("\t" in cell for cell in cells):
                return True
    except InputError:
        return True
    return False


def _delimited_grid(path: Path, encoding: str, dialect: dict[str, Any]) -> _Grid:
    reader, line = csv.reader(files.read_lines(path, encoding), strict=True, **dialect), 1
    try:
        for cells in reader:
            yield f"{path}, line {line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quote mark is not closed, or is inside a quoted cell without being "
            f"doubled ({error}). {_NAME_THE_QUOTE}"
        ) from None


def workbook_rows(path: Path, columns: Columns, sheet: str | None, header: Sequence[str] | None) -> Iterator[Row]:
    import pandas
    from python_calamine import CalamineError

    try:
        sheets = pandas.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="calamine")
    except (CalamineError, OSError, ValueError):
        raise InputError(f"{path} is not a workbook, or is damaged.") from None

    def fits(page: Any) -> bool:
        opening = page.head(_HEADER_SEARCH_ROWS).to_numpy()
        return not page.empty if header else any(not columns.missing_from(row) for row in opening)

    if sheet is None:
        fitting = [title for title, page in sheets.items() if fits(page)]
        require(len(fitting) < 2, f"{path}: the sheets {fitting} all fit. Choose one with --data.sheet.")
        sheet = (fitting or list(sheets))[0]
    require(sheet in sheets, f"{path} has no sheet {sheet!r}, only {list(sheets)}.")
    rows = enumerate(sheets[sheet].to_numpy().tolist(), start=1)
    return _under_header(((f"{path}, row {number}", cells) for number, cells in rows), columns, path, header)


def _under_header(grid: _Grid, columns: Columns, path: Path, header: Sequence[Any] | None) -> Iterator[Row]:
    """The rows below the first one that names the wanted columns. Titles and empty rows are passed over."""
    filled = ((place, cells) for place, cells in grid if any(cell_text(cell).strip() for cell in cells))
    opening = list(islice(filled, _HEADER_SEARCH_ROWS))
    require(opening, f"{path} is empty.")
    if header:
        columns.check(header, f"{path}, as --data.columns names it")
    else:
        missing = [len(columns.missing_from(cells)) for _, cells in opening]
        widths = [sum(bool(cell_text(cell)) for cell in cells) for _, cells in opening]
        names_some = min(missing) < len(columns.required)
        # If no row names any of them, the message quotes the first that is as wide as the table.
        index = missing.index(min(missing)) if names_some else widths.index(max(widths))
        place, header = opening[index]
        columns.check(header, place, hint="" if names_some else _NO_HEADER)
        opening = opening[index + 1 :]
    keys = list(map(column_key, header))
    subheaders = [number for number, (_, cells) in enumerate(opening[:2], start=1) if _is_subheader(cells, keys)]
    for place, cells in chain(opening[max(subheaders, default=0) :], filled):
        if any(cell_text(cell).strip() for cell in cells[len(keys) :]):
            raise InputError(
                f"{place}: {len(cells)} cells under a header of {len(keys)}. "
                f"A text that holds the separator must be in quotes. {_NAME_THE_QUOTE}"
            )
        if not _repeats_header(cells, keys):
            yield Row(place, dict(zip(header, chain(cells, [None] * len(keys)), strict=False)))


def _is_subheader(cells: Sequence[Any], keys: Sequence[str]) -> bool:
    """The rows under the header in which Qualtrics and SurveyMonkey describe each column."""
    return any(
        cell.startswith('{"ImportId"') or cell == "Open-Ended Response" or (key, cell) in _QUALTRICS_TITLES
        for cell, key in zip(map(cell_text, cells), keys, strict=False)
    )


def _repeats_header(cells: Sequence[Any], keys: Sequence[str]) -> bool:
    """Joined exports do. A cell far longer than the name is a text, and is not worth normalising."""
    pairs = zip(map(cell_text, cells), keys, strict=False)
    return len(keys) > 1 and all(len(cell) < 2 * len(key) + 20 and column_key(cell) == key for cell, key in pairs)


def json_rows(path: Path, columns: Columns, encoding: str | None, by_line: bool) -> Iterator[Row]:
    """JSON Lines, a list of objects, an object that wraps one, an object of objects, or an object of columns."""
    filled = (line.strip() for line in files.read_lines(path, encoding) if line.strip())
    first, second = next(filled, ""), next(filled, "")
    if not first.startswith("[") and (by_line or (first.endswith("}") and second.startswith("{"))):
        yield from (Row(place, line) for place, line in files.read_json_lines(path, encoding) if line)
        return
    try:
        found = json.loads(files.read_text(path, encoding))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    if isinstance(found, dict):
        found = _items_of(found, column_key(columns.text[0]), path)
    for number, item in enumerate(found if isinstance(found, list) else [found], start=1):
        require(isinstance(item, dict), f"{path}, item {number}: expected an object with the columns as keys.")
        if item:
            yield Row(f"{path}, item {number}", item)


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


def parquet_rows(path: Path, name_classes: bool) -> Iterator[Row]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(path, buffer_size=2**20, pre_buffer=False)  # or it holds a whole group of rows
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        rows = (row for block in file.iter_batches(batch_size=256) for row in block.to_pylist())
        yield from _with_classes(rows, described.get("info", {}).get("features") or {}, str(path), name_classes)
    except (pyarrow.ArrowException, OSError, json.JSONDecodeError):
        raise InputError(f"{path} is not a Parquet file, or is damaged.") from None


def dataset_rows(dataset: Any, name: str) -> Iterator[Row]:
    return _with_classes(dataset.with_format(None), dataset.features.to_dict(), name, name_classes=True)


def _with_classes(
    rows: Iterable[dict[str, Any]], features: Mapping[str, Any], where: str, name_classes: bool
) -> Iterator[Row]:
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
        yield Row(f"{where}, row {number}", row | renamed)


def frame_rows(frame: Any, name: str) -> Iterator[Row]:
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
    columns = list(frame.columns)  # an Index is slow to go through
    for number, cells in enumerate(frame.itertuples(index=False, name=None), start=1):
        yield Row(f"{name}, row {number}", dict(zip(columns, map(plain, cells), strict=True)))


@dataclass(frozen=True)
class TextFile:
    path: Path
    name: str  # its path inside the source
    label: str | None
    split: str | None

    @property
    def standoff(self) -> Path:
        return self.path.with_suffix(".ann")


def find_text_files(source: Path, notes: list[str]) -> list[TextFile]:
    """The texts of `source/[split/][class/]`."""
    named = {folder: split for folder in _folders(source) if (split := SPLIT_NAMES.get(folder.name.lower()))}
    parts: Mapping[Path, str | None] = named if "train" in named.values() else {source: None}
    found = []
    for part, split in parts.items():
        classes: dict[Path, str | None] = {folder: folder.name for folder in _folders(part)}
        for folder, label in (classes or {part: None}).items():
            paths = [path for path in _visible_files(folder) if _is_text(path, bool(classes))]
            found += [TextFile(path, path.relative_to(source).as_posix(), label, split) for path in paths]
    read = {path for file in found for path in (file.path, file.standoff)}
    others = [path for path in _visible_files(source) if path not in read]
    if found and others:
        notes.append(f"Files that are not texts of a class are not read ({len(others):,}), such as {others[0]}.")
    return found


def _folders(parent: Path) -> list[Path]:
    folders = (path for path in sorted(parent.iterdir()) if path.is_dir())
    return [path for path in folders if not path.name.startswith(".") and path.name not in _NOT_CLASSES]


def _visible_files(folder: Path) -> list[Path]:
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and not files.is_litter(path))
    return [path for path in paths if not any(part.startswith(".") for part in path.relative_to(folder).parts)]


def _is_text(path: Path, in_a_class: bool) -> bool:
    suffix = path.suffix.lower()
    other_kind = suffix in ("", ".text", ".md", ".eml", ".html") or suffix[1:].isdigit()
    return suffix == ".txt" or (in_a_class and other_kind)


def text_file_rows(texts: list[TextFile], encoding: str | None) -> Iterator[Row]:
    """Without a folder to give the class, the types of a text's brat spans do."""
    for file in texts:
        columns: dict[str, Any] = {"id": file.name} | read_document(file.path, encoding)
        if file.standoff.is_file():
            columns["rationale"] = spans = list(_brat_spans(file.standoff, encoding))
            columns["label"] = sorted({span["type"] for span in spans})
        if file.label is not None:
            columns["label"] = file.label
        yield Row(str(file.path), columns, file.split)


def read_document(path: Path, encoding: str | None, name: str | None = None) -> dict[str, str]:
    """A file's `text`. That of an e-mail is its decoded body, and it also has a `subject`."""
    if path.suffix.lower() != ".eml":
        text = files.read_text(path, encoding)
        require("\0" not in text, f"{name or path} is not a text file.")
        return {"text": text}
    with files.open_bytes(path) as stream:
        mail = email.message_from_bytes(stream.read(), policy=email.policy.default)
        body: Any = mail.get_body(("plain", "html"))
        require(body is not None, f"{path}: the e-mail has no text.")
        text = body.get_payload(decode=True).decode(body.get_content_charset(encoding or "utf-8"), "replace")
    if body.get_content_subtype() == "html":
        text = re.sub(r"(?is)<(style|script|head)\b.*?</\1>|<!.*?>", "", text)
        text = html.unescape(re.sub(TAG, "", re.sub(r"(?i)<br\b[^<>]*>|</(p|div|li|tr|h\d)>", "\n\n", text)))
    return {"text": text, "subject": str(mail["subject"] or "")}


def _brat_spans(path: Path, encoding: str | None) -> Iterator[dict[str, Any]]:
    """The `T` lines. A span in fragments gives one span for each, and its text joins them by spaces."""
    for number, line in enumerate(files.read_lines(path, encoding), start=1):
        if not re.match(r"T\d", line):
            continue
        match = _BRAT_SPAN.fullmatch(line.rstrip("\r\n"))
        if match is None:
            raise InputError(f"{path}, line {number}: expected an id, a tab, a type and offsets, as brat writes.")
        kind, fragments, quoted = match.groups("")
        for fragment in fragments.split(";"):
            start, end = map(int, fragment.split())
            text = quoted[: end - start] if ";" in fragments else quoted
            yield {"type": kind, "start": start, "end": end, "text": text}
            quoted = quoted[end - start + 1 :]

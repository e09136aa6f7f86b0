"""Tables that are grids of cells under a header: CSV, TSV and workbooks."""

import csv
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

from lightning_rationales.data.tables.columns import Columns, Record, cell_text, column_key
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import MAX_LINE_LENGTH, detect_encoding, read_lines

Quote = Literal["double", "single", "none"]
_QUOTE_MARKS = {"double": '"', "single": "'", "none": None}
_NAME_THE_QUOTE = "If cells are quoted with ' or not at all, set --data.quote to single or none."
_Grid = Iterator[tuple[str, Sequence[Any]]]  # each row after its place
_HEADER_SEARCH_ROWS = 30
_QUALTRICS_TITLES = {("responseid", "Response ID"), ("startdate", "Start Date")}
_NO_HEADER = " If the table has no header, name its columns, as in --data.columns '[label, text]'."


def delimited_records(
    path: Path, columns: Columns, encoding: str | None, header: Sequence[str] | None, quote: Quote | None
) -> Iterator[Record]:
    """Read with `csv`: pandas cannot name a row's line, and its fast parser drops stray quote marks."""
    encoding = encoding or detect_encoding(path)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    opening = [line[:100_000] for line in islice(read_lines(path, encoding), _HEADER_SEARCH_ROWS)]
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
    reader, line = csv.reader(read_lines(path, encoding), strict=True, **dialect), 1
    try:
        for cells in reader:
            yield f"{path}, line {line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quote mark is not closed, or is inside a quoted cell without being "
            f"doubled ({error}). {_NAME_THE_QUOTE}"
        ) from None


def workbook_records(path: Path, columns: Columns, sheet: str | None, header: Sequence[str] | None) -> Iterator[Record]:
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


def _under_header(grid: _Grid, columns: Columns, path: Path, header: Sequence[Any] | None) -> Iterator[Record]:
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
            yield Record(place, dict(zip(header, chain(cells, [None] * len(keys)), strict=False)))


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

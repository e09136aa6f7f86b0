"""Tables that are grids of cells under a header: CSV, TSV and xlsx."""

import csv
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from lightning_rationales.data.tables.columns import Columns, cell_text, column_key
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import MAX_LINE_LENGTH, detect_encoding, read_lines

Records = Iterator[tuple[str, dict[str, Any]]]  # each after its place, with cells under matching names
_Grid = Iterator[tuple[str, Sequence[Any]]]
_HEADER_SEARCH_ROWS = 30
_DELIMITERS = ",;\t|"


def delimited_records(path: Path, columns: Columns, encoding: str | None) -> Records:
    encoding = encoding or detect_encoding(path)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    opening = list(islice(read_lines(path, encoding), _HEADER_SEARCH_ROWS))

    def fitness(delimiter: str) -> tuple[int, int]:
        rows = (next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), []) for line in opening)
        best = min(rows, key=lambda row: (len(columns.missing_from(row)), not row), default=[])
        return -len(columns.missing_from(best)), len(best)

    delimiter = max("\t" + _DELIMITERS if ".tsv" in path.suffixes else _DELIMITERS, key=fitness)
    # A space after the separator is padding only if the header has it too. Otherwise it counts in a text's offsets.
    header = min(
        opening, key=lambda line: len(columns.missing_from(line.replace('"', "").split(delimiter))), default=""
    )
    spaced, quoted = f"{delimiter} " in header, True
    if delimiter == "\t":  # many programs write TSV without quoting, and a quote mark is then just text
        quoted = False
        with suppress(InputError):
            quoted = all(_delimited_grid(path, encoding, delimiter, quoted=True, spaced=spaced))
    return _under_header(_delimited_grid(path, encoding, delimiter, quoted, spaced), columns, path)


def _delimited_grid(path: Path, encoding: str, delimiter: str, quoted: bool, spaced: bool) -> _Grid:
    lines, line = read_lines(path, encoding), 1
    quote = '"' if quoted else None
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quote, strict=True, skipinitialspace=spaced)
    try:
        for cells in reader:
            yield f"{path}, line {line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quote mark is not closed, or is inside a quoted cell without being "
            f"doubled ({error})."
        ) from None


def workbook_records(path: Path, columns: Columns, sheet: str | None) -> Records:
    from openpyxl import load_workbook

    try:
        workbook = load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, OSError, ValueError):
        raise InputError(f"{path} is not an xlsx workbook, or is damaged.") from None
    with closing(workbook):
        sheets = {page.title: page for page in workbook.worksheets}
        for page in sheets.values():
            page.reset_dimensions()  # some programs record a wrong size, which would cut the sheet short
        if sheet is None:
            fitting = [
                title
                for title, page in sheets.items()
                if any(not columns.missing_from(row) for row in islice(page.values, _HEADER_SEARCH_ROWS))
            ]
            require(len(fitting) < 2, f"{path}: the sheets {fitting} all fit. Choose one with --data.sheet.")
            sheet = (fitting or list(sheets))[0]
        require(sheet in sheets, f"{path} has no sheet {sheet!r}, only {list(sheets)}.")
        rows = enumerate(sheets[sheet].values, start=1)
        yield from _under_header(((f"{path}, row {n}", list(map(_unescaped, row))) for n, row in rows), columns, path)


def _unescaped(cell: Any) -> Any:
    """Excel stores a control character, such as a carriage return, as `_x000D_`."""
    return re.sub("_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), cell) if isinstance(cell, str) else cell


def _under_header(grid: _Grid, columns: Columns, path: Path) -> Records:
    """The rows below the first one that names the wanted columns. Titles and empty rows are passed over."""
    filled = ((place, cells) for place, cells in grid if any(cell_text(cell).strip() for cell in cells))
    opening = list(islice(filled, _HEADER_SEARCH_ROWS))
    require(opening, f"{path} is empty.")
    missing = [len(columns.missing_from(cells)) for _, cells in opening]
    if min(missing) < len(columns.required):
        index = missing.index(min(missing))
    else:  # no row names any of them: for the message, take the first row that is as wide as the table
        widths = [sum(bool(cell_text(cell)) for cell in cells) for _, cells in opening]
        index = widths.index(max(widths))
    keys = columns.keys_of(opening[index][1], opening[index][0])
    for place, cells in chain(opening[index + 1 :], filled):
        if any(cell_text(cell).strip() for cell in cells[len(keys) :]):
            raise InputError(
                f"{place}: {len(cells)} cells under a header of {len(keys)}. "
                "A text that holds the separator must be in quotes."
            )
        # Joined exports repeat their header.
        if len(keys) == 1 or not all(column_key(cell) == key for cell, key in zip(cells, keys, strict=False)):
            yield place, dict(zip(keys, chain(cells, [None] * len(keys)), strict=False))

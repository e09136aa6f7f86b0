"""The texts that `explain` is given: in flags, text files, tables and standard input."""

import argparse
import csv
import logging
import shutil
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from lightning_rationales.data.documents import Document, Origin, documents_of
from lightning_rationales.data.tables.columns import column_key
from lightning_rationales.data.tables.formats import Table, is_table_name
from lightning_rationales.data.tables.layout import Layout
from lightning_rationales.errors import require
from lightning_rationales.files import detect_encoding, read_lines, read_text

log = logging.getLogger(__name__)

_LINES_SEEN, _LONGEST_HEADER = 5, 10_000


def documents(options: argparse.Namespace, trained: Layout) -> Iterator[Document]:
    for number, text in enumerate(options.text, start=1):
        yield Document(text, "", Origin(str(number), f"Text {number}"))
    for name in options.files or ([] if options.text else ["-"]):
        if name != "-":
            yield from _of_file(Path(name), name, options, trained)
            continue
        with tempfile.TemporaryDirectory() as folder:  # as a file, its encoding can be detected
            with (path := Path(folder) / "stdin.txt").open("wb") as copy:
                shutil.copyfileobj(sys.stdin.buffer, copy)
            yield from _of_file(path, "stdin", options, trained)


def _of_file(path: Path, name: str, options: argparse.Namespace, trained: Layout) -> Iterator[Document]:
    chosen, encoding = Layout.of(vars(options)), options.encoding
    is_table = path.is_dir() or is_table_name(path)
    if not is_table:
        encoding = encoding or detect_encoding(path)
        is_table = not options.lines and (options.columns or _has_header(path, name, encoding, [chosen, trained]))
    if is_table:
        table = Table(path, encoding, options.sheet, options.columns)
        prefix = f"{name}:" * (len(options.files) > 1 or bool(options.text))
        yield from documents_of(table, trained.fitted_to(table, chosen), prefix)
    elif options.lines:
        for number, line in enumerate(read_lines(path, encoding), start=1):
            yield Document(line.rstrip("\r\n"), "", Origin(f"{name}:{number}", f"{name}, line {number}"))
    else:
        text = read_text(path, encoding)
        require("\0" not in text, f"{name} is not a text file.")
        yield Document(text, "", Origin(name, name))


def _has_header(path: Path, name: str, encoding: str, layouts: list[Layout]) -> bool:
    """Whether a text file's first line names the text column, which makes it a table."""
    opening = list(islice(filter(None, map(str.strip, read_lines(path, encoding))), _LINES_SEEN))
    if len(opening) < 2:
        return False
    wanted = {column_key(layout.columns().text[0]) for layout in layouts}
    for separator in "\t,;|":
        cells = next(csv.reader([opening[0][:_LONGEST_HEADER].replace("\0", "")], delimiter=separator))
        if wanted.intersection(map(column_key, cells)):
            return True
    tabs = {line.count("\t") for line in opening}
    if len(tabs) == 1 and 0 not in tabs:
        log.warning("%s looks like a table, but is read as one text. Name its --text_column, or its --columns.", name)
    return False

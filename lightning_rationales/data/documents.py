"""Texts to be explained, from whatever holds them."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, repeat, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from lightning_rationales.data.tables.columns import column_key
from lightning_rationales.data.tables.table import Layout, Table
from lightning_rationales.errors import InputError, require


@dataclass(frozen=True)
class Origin:
    """Where a text came from."""

    id: str = ""  # its table's id for it, or else its number
    place: str = ""  # for messages
    index: Any = None  # its label in a DataFrame or a Series, or else its position
    columns: dict[Any, Any] = field(default_factory=dict)  # its table's whole row
    text_columns: tuple[str, ...] = ()
    parts: Sequence[str] | None = None  # if the text was given as a list


class Document(NamedTuple):
    text: str
    query: str
    origin: Origin


def as_table(given: Any, **reading: Any) -> Table | None:
    """The table that a path, a DataFrame, a data set, a dict of columns or a list of rows is. None for texts."""
    if isinstance(given, Table):
        return given
    if isinstance(given, os.PathLike):
        return Table(Path(given).expanduser(), **reading)
    has_splits = isinstance(given, dict) and any(hasattr(part, "features") for part in given.values())
    if has_splits or hasattr(given, "itertuples") or hasattr(given, "features"):
        return Table(given, **reading)
    is_rows = isinstance(given, list | tuple) and given and all(isinstance(row, Mapping) for row in given)
    if not (is_rows or isinstance(given, Mapping)):
        return None
    import pandas

    is_one_row = not is_rows and all(pandas.api.types.is_scalar(cell) for cell in given.values())
    try:
        return Table(pandas.DataFrame([given] if is_one_row else given, dtype=object), **reading)
    except ValueError as error:
        raise InputError(f"A dict is read as a table, with its keys as the columns: {error}.") from None


def documents_in(given: Any, queries: Any, trained: Layout, chosen: Layout) -> Iterator[Document]:
    """From one text, many, or a table."""
    return with_queries(_documents(given, trained, chosen), queries)


def _documents(given: Any, trained: Layout, chosen: Layout) -> Iterator[Document]:
    is_pandas = hasattr(given, "iloc")
    indices = iter(given.index) if is_pandas else count()
    if (table := as_table(given)) is None:
        texts = [given] if isinstance(given, str | bytes) or not isinstance(given, Iterable) else given
        for number, (text, index) in enumerate(zip(texts, indices, strict=False), start=1):
            place = f"Text {number}"
            is_list = isinstance(text, list | tuple) or getattr(text, "ndim", 0) == 1
            parts = [_string(part, f"{place}: an item") for part in text] if is_list else None
            joined = _string(text, place) if parts is None else " ".join(parts)
            yield Document(joined, "", Origin(str(number), place, index, parts=parts))
        return
    if is_pandas and len(given.columns) == 1 and chosen.text_column is None:
        chosen = replace(chosen, text_column=str(given.columns[0]))
    for document, index in zip(documents_of(table, trained.fitted_to(table, chosen)), indices, strict=False):
        yield document._replace(origin=replace(document.origin, index=index))


def documents_of(table: Table, layout: Layout, id_prefix: str = "") -> Iterator[Document]:
    columns = layout.columns("query", "id")
    for number, row in enumerate(table.rows(columns), start=1):
        query = row.cells.get("query")
        require(not isinstance(query, list | dict), f"{row.place}: the query is a list or an object, not a text.")
        cells = {name: cell for name, cell in row.columns.items() if column_key(name) or cell}
        identifier = row.get("id") or f"{id_prefix}{number}"
        origin = Origin(identifier, row.place, number - 1, cells, tuple(columns.text), row.tokens)
        yield Document(row.text, row.get("query"), origin)


def with_queries(documents: Iterable[Document], queries: Any) -> Iterator[Document]:
    """One query is for each text that has none. Many are one for each text, in place of its own."""
    if queries is None or isinstance(queries, str):
        for document, query in zip(documents, repeat(queries or "")):
            yield document._replace(query=document.query or query)
        return
    is_many = isinstance(queries, Iterable) and not isinstance(queries, bytes | Mapping)
    require(
        is_many and getattr(queries, "ndim", 1) == 1,
        f"queries must be a string, or one string for each text, not {type(queries).__name__}.",
    )
    ended: Any = object()
    for document, query in zip_longest(documents, queries, fillvalue=ended):
        require(document is not ended and query is not ended, "There must be as many queries as texts.")
        yield document._replace(query=_string(query, f"{document.origin.place}: the query"))


def _string(value: Any, what: str) -> str:
    if isinstance(value, str):
        return str(value)
    pandas = sys.modules.get("pandas")  # without it there is no pd.NA
    is_blank = value is None or (pandas.isna(value) if pandas else value != value) is True
    require(is_blank, f"{what} is not a string, but {type(value).__name__}.")
    return ""

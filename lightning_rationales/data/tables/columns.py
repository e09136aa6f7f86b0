"""A table's row: reading its cells, and finding the wanted columns among them."""

import ast
import json
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from lightning_rationales.data.text import tidy
from lightning_rationales.errors import InputError, require

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ITEM = rf"{_QUOTED}|-?\d+\.?\d*"
_NUMPY_ARRAY = re.compile(rf"\[\s*(?:{_ITEM})(?:\s+(?:{_ITEM}))+\s*\]")
_SPARSE_ROLES = ("label", "rationale")  # JSON exports leave these keys out where nothing was annotated


def cell_text(value: Any) -> str:
    """A cell as text. Only an empty cell is blank: "NA" and "None" are words like any other."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def structure(cell: Any) -> Any:
    """The list or object that a cell spells, as JSON, Python or NumPy write them; otherwise the cell."""
    if not isinstance(cell, str) or not (spelt := cell.strip()).startswith(("[", "(", "{")):
        return list(cell) if isinstance(cell, tuple) else cell
    if _NUMPY_ARRAY.fullmatch(spelt):  # it has no commas
        spelt = "[" + ", ".join(re.findall(_ITEM, spelt)) + "]"
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a backslash that escapes nothing
            if isinstance(found := parse(spelt), list | tuple | dict):
                return structure(found)
    return cell


@lru_cache(maxsize=1024, typed=True)
def column_key(name: object) -> str:
    """The form in which names are matched."""
    return re.sub(r"[\s_-]+", "", tidy(cell_text(name))).casefold()


@dataclass
class Row:
    """The reader of a format gives its place and columns, that of a tool what was annotated, and `Columns` the rest."""

    place: str  # "reviews.csv, line 12"
    columns: dict[Any, Any]  # under the names that the source gives them
    split: str | None = None  # when the source comes in splits
    corrects: bool = False  # whether it replaces the earlier rows of its text
    annotated: dict[str, Any] = field(default_factory=dict)  # by role; it outranks the columns
    left_out: str | None = None  # why it must not be learnt from
    cells: dict[str, Any] = field(default_factory=dict)  # by role; only the roles whose columns exist
    text: str = ""
    tokens: list[str] | None = None  # if the text was given as a list

    def __post_init__(self) -> None:
        self.keyed: dict[str | None, Any] = {column_key(name): cell for name, cell in self.columns.items()}

    def get(self, role: str) -> str:
        return tidy(cell_text(self.cells.get(role)))


class Columns:
    """The text's columns, and the column of each other role.

    A role whose column is None is optional, under the role's own name. An empty name turns it off.
    A role with a list of columns gets their cells as a dict.
    """

    def __init__(self, text: str | Sequence[str], roles: Mapping[str, str | Sequence[str] | None]) -> None:
        self.text = as_list(text)
        require(self.text, "text_column must name at least one column.")
        self.required = [("text", name) for name in self.text]
        self.required += [(role, name) for role, names in roles.items() if names for name in as_list(names)]
        taken = {column_key(name) for _, name in self.required}
        self.roles = {
            role: as_list(names or role)
            for role, names in roles.items()
            if names or (names is None and role not in taken)
        }

    def key(self, role: str) -> str | None:
        """The matching form of a role's first column."""
        return column_key(self.roles[role][0]) if role in self.roles else None

    def missing_from(self, header: Iterable[object]) -> list[tuple[str, str]]:
        keys = set(map(column_key, header))
        return [(role, name) for role, name in self.required if column_key(name) not in keys]

    def check(self, header: Sequence[object], place: str, excused: Iterable[str] = (), hint: str = "") -> None:
        """Refuse a header that lacks a needed column, but for the `excused` roles, or has one twice."""
        for role, name in self.missing_from(header):
            if role not in excused:
                found = [cell_text(cell)[:40] for cell in header[:20] if cell_text(cell)]
                raise InputError(
                    f"{place}: no column {name!r} among {found}. Name the right one as {role}_column.{hint}"
                )
        keys = list(map(column_key, header))
        for names in (self.text, *self.roles.values()):
            for key in map(column_key, names):
                require(keys.count(key) < 2, f"{place}: two columns are named {key!r}.")

    def filled_in(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The rows of one file. The first must have the columns, but for those that may be sparse."""
        first_place = None
        names: dict[object, Any] = {}
        annotated: set[str] = set()
        for row in rows:
            if first_place is None:
                first_place = row.place
                self.check(list(row.columns), first_place, _SPARSE_ROLES)
            names.update(row.columns)
            annotated.update(row.annotated)
            self._fill_in(row)
            yield row
        if first_place is not None:
            distinct = {column_key(name): name for name in names}
            self.check(list(distinct.values()), first_place, annotated)

    def _fill_in(self, row: Row) -> None:
        for role, names in self.roles.items():
            if role in row.annotated:
                row.cells[role] = row.annotated[role]
            elif len(names) > 1:
                row.cells[role] = {name: row.keyed.get(column_key(name)) for name in names}
            elif self.key(role) in row.keyed:
                row.cells[role] = row.keyed[self.key(role)]
        parts = [_text_or_tokens(row.keyed.get(column_key(name)), name, row.place) for name in self.text]
        texts = [part if isinstance(part, str) else " ".join(part) for part in parts]
        row.text = "\n\n".join(text for text in texts if text.strip())
        row.tokens = parts[0] if len(parts) == 1 and isinstance(parts[0], list) else None


def as_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _text_or_tokens(cell: Any, name: str, place: str) -> str | list[str]:
    tokens = structure(cell)
    if isinstance(tokens, list) and all(isinstance(token, str) for token in tokens):
        # A text may itself look like a list of one string.
        return cell if isinstance(cell, str) and len(tokens) < 2 else tokens
    require(
        not isinstance(cell, list | dict),
        f"{place}: the column {name!r} holds a list or an object that is neither a text nor its tokens.",
    )
    return cell_text(cell)

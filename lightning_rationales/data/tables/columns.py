"""Finding the wanted columns, and reading their cells as text."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lightning_rationales.errors import InputError, require

TEXT_JOINER = "\n\n"


def tidy(text: str) -> str:
    """Without invisible marks and odd spacing, and with accents composed."""
    return " ".join(re.sub("[\u200b\u200e\u200f\ufeff]", "", unicodedata.normalize("NFC", text)).split())


def column_key(name: object) -> str:
    return re.sub(r"[\s_-]+", "", tidy(cell_text(name))).casefold()


def cell_text(value: Any) -> str:
    """A cell as text. Only an empty cell is blank: "NA" and "None" are words like any other."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


@dataclass
class Row:
    place: str  # "reviews.csv, line 12"
    text: str
    cells: dict[str, Any]  # by role; only the roles whose columns exist
    split: str | None = None  # when the source comes in splits

    def get(self, role: str) -> str:
        return tidy(cell_text(self.cells.get(role)))


class Columns:
    """The text's columns, and the column of each other role.

    A role whose column is None is optional, under the role's own name. An empty name turns it off.
    """

    def __init__(self, text: str | Sequence[str], roles: Mapping[str, str | None]) -> None:
        self.text = [text] if isinstance(text, str) else list(text)
        require(self.text, "text_column must name at least one column.")
        self.required = [("text", name) for name in self.text] + [(r, name) for r, name in roles.items() if name]
        taken = {column_key(name) for _, name in self.required}
        self.roles = {
            role: name or role for role, name in roles.items() if name or (name is None and role not in taken)
        }
        self._text_keys = [column_key(name) for name in self.text]
        self._role_keys = {role: column_key(name) for role, name in self.roles.items()}

    def missing_from(self, header: Sequence[object]) -> list[tuple[str, str]]:
        keys = set(map(column_key, header))
        return [(role, name) for role, name in self.required if column_key(name) not in keys]

    def keys_of(self, header: Sequence[object], place: str) -> list[str]:
        """The header's names in their matching form, once it is known to have what is needed."""
        for role, name in self.missing_from(header):
            found = [cell_text(cell)[:40] for cell in header[:20] if cell_text(cell)]
            raise InputError(f"{place}: no column {name!r} among {found}. Name the right one as {role}_column.")
        keys = list(map(column_key, header))
        for key in (*self._text_keys, *self._role_keys.values()):
            require(keys.count(key) < 2, f"{place}: two columns are named {key!r}.")
        return keys

    def row(self, place: str, record: Mapping[str, Any], split: str | None) -> Row:
        """A row from cells under their matching names."""
        for key in (*self._text_keys, self._role_keys.get("label", "")):
            if isinstance(record.get(key), list | dict):
                raise InputError(f"{place}: the column {key!r} holds a list or an object, not one value.")
        texts = [cell_text(record.get(key)) for key in self._text_keys]
        cells = {role: record[key] for role, key in self._role_keys.items() if key in record}
        return Row(place, TEXT_JOINER.join(text for text in texts if text.strip()), cells, split)

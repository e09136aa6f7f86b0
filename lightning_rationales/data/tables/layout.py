"""How a model's training table was laid out, so that later tables are read alike."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from itertools import islice
from typing import Any, Self

from lightning_rationales.data.tables.columns import Columns, column_key
from lightning_rationales.data.tables.formats import Table
from lightning_rationales.data.tables.rationales import RationaleUnit
from lightning_rationales.errors import InputError

_ROWS_SEEN = 100  # a JSON row may leave a key out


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

"""A user's own table."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

from lightning_rationales.data.corpus import Corpus
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.data.split_record import SplitKeeper
from lightning_rationales.data.tables.columns import Columns
from lightning_rationales.data.tables.formats import Quote
from lightning_rationales.data.tables.labels import TaskType
from lightning_rationales.data.tables.rationales import RationaleUnit
from lightning_rationales.data.tables.reader import TableReader
from lightning_rationales.data.tables.splits import SplitPlan
from lightning_rationales.data.tables.table import Layout, Table, name_of
from lightning_rationales.errors import require
from lightning_rationales.records import Reading


@dataclass(eq=False, kw_only=True)
class TableDataModule(RationaleDataModule):
    """Labelled texts in a table, an annotation tool's export, a folder of texts or a Hugging Face data set.

    In Python, the source may also be a pandas DataFrame or a `datasets.Dataset`.
    Column names match whatever their case and spacing. An optional column is used when it is
    there under its own name; set it to an empty string to ignore it.

    Args:
        corrections: Further tables. Each row replaces the source's row of the same text, or else is added.
        text_column: The text. Several columns are joined by a blank line.
        label_column: The class or the number to predict. Or a list of 0/1 columns, one for each label.
        query_column: A question or claim that the predictor always sees. None looks for `query`.
        rationale_column: Spans, passages, token masks or a marked copy. None looks for `rationale`.
        rationale_unit: What a rationale's numbers count, from 0. None means characters, unless that is in doubt.
        skip_bad_rationales: Go on without the rationales that cannot be read. They are listed.
        id_column: A unique name for each row. None looks for `id`, and otherwise numbers the rows.
        split_column: `train`, `val` or `test`. None looks for `split`.
        group_column: Rows with the same value stay in one split. None looks for `group`.
        task_type: Whether a row has one class, a number or several labels. `auto` asks when it cannot tell.
        label_separator: What joins several labels in a cell, if it is not `|`.
        columns: The names of the columns, for a table that has no header.
        val_share: The share of the rows for validation, if no such split is given.
        test_share: The same for testing. With 0 there is no test.
        allow_overlap: Let near copies fall into different splits, and only warn when given splits share a text.
        language: The texts' language code, for sentence splitting.
        encoding: A text file's encoding. None detects it.
        quote: What quotes the cells of a CSV or TSV file. None means double marks.
        decimal: The decimal mark of numeric labels. None detects it.
        sheet: The sheet of a workbook, or the configuration of a Hugging Face data set.
    """

    corrections: list[str] | str | None = None
    text_column: list[str] | str = "text"
    label_column: list[str] | str = "label"
    query_column: str | None = None
    rationale_column: str | None = None
    rationale_unit: RationaleUnit | None = None
    skip_bad_rationales: bool = False
    id_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    task_type: TaskType = "auto"
    label_separator: str = ""  # if it could be None, a config's "#" would be read as that
    columns: list[str] | None = None
    val_share: float = 0.1
    test_share: float = 0.1
    allow_overlap: bool = False
    language: str = "en"
    encoding: str | None = None
    quote: Quote | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None

    balance_classes = True

    def __post_init__(self) -> None:
        super().__post_init__()
        kinds = get_args(TaskType)
        require(self.task_type in kinds, f"task_type must be one of {kinds}, got {self.task_type!r}.")
        # The settings stay strings, for messages and configs.
        self._rows = None
        if not isinstance(self.source, str | os.PathLike | None):
            self._rows, self.source = _held(self.source), name_of(self.source)
        given: Any = [] if self.corrections is None else self.corrections
        self._corrections = list(map(_held, given if isinstance(given, list | tuple) else [given]))
        self.corrections = list(map(name_of, self._corrections)) or None

    def add_to(self, source: Path, corrections: Sequence[Path]) -> None:
        """Read an earlier run's tables first, and this data as further corrections of them."""
        own = self._corrections
        if self._rows is not None or self.source_path.resolve() != source:
            own = [self._rows if self._rows is not None else self.source_path.resolve(), *own]
        self._corrections = [*(path for path in corrections if str(path) not in map(name_of, own)), *own]
        self.source, self._rows, self.corrections = str(source), None, list(map(name_of, self._corrections)) or None
        for name in ("_table", "data_hash"):
            vars(self).pop(name, None)
        self.keep_task(self._earlier_task)

    @property
    def reading(self) -> Reading:
        return replace(super().reading, language=self.language)

    @cached_property
    def _table(self) -> Table:
        source = self.source_path if self._rows is None else self._rows
        name_classes = self.task_type != "regression"
        table = Table(source, self.encoding, self.sheet, self.columns, name_classes, self.quote)
        table.corrections = [Table(given, name_classes=name_classes) for given in self._corrections]
        return table

    @property
    def _columns(self) -> Columns:
        optional = {role: getattr(self, f"{role}_column") for role in ("query", "rationale", "id", "split", "group")}
        return Columns(self.text_column, {"label": self.label_column} | optional)

    def fingerprint(self) -> str:
        self._table.require_none_skipped(self._columns)  # also when the cache has the rest
        return "".join(table.fingerprint() for table in (self._table, *self._table.corrections))

    def read(self) -> Corpus:
        require(
            self.val_share > 0 and self.test_share >= 0 and self.val_share + self.test_share < 1,
            "val_share must be above 0, test_share 0 or more, and the two together below 1.",
        )
        layout = Layout.of(vars(self))
        reader = TableReader(self._table, self._columns, layout, self.decimal, self._earlier_task, self.task_type)
        shares = {"val": self.val_share} | ({"test": self.test_share} if self.test_share else {})
        plan = SplitPlan(shares, self.seed, self.allow_overlap, SplitKeeper(self._earlier_split))
        corpus = reader.corpus(plan, self.reading)
        if not re.fullmatch(r"(?i)[a-z]{2,3}([-_].+)?|english", self.language):
            corpus.warnings.append(f"{self.language!r} is not a language code such as de, so English's rules are used.")
        return corpus


def _held(table: Any) -> Any:
    """A path, or rows in memory. A copy is safe from later edits."""
    if isinstance(table, str | os.PathLike):
        return Path(table).expanduser().resolve()
    return table.copy() if hasattr(table, "itertuples") else table

"""A user's own table."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from lightning_rationales.data.corpus import Corpus
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.data.tables.corpus import TableReader
from lightning_rationales.data.tables.formats import Table
from lightning_rationales.data.tables.labels import TaskType
from lightning_rationales.errors import require
from lightning_rationales.records import Reading, WindowKind


@dataclass(eq=False, kw_only=True)
class TableDataModule(RationaleDataModule):
    """Labelled texts in CSV, TSV, JSON, JSON Lines, Parquet or xlsx, or in a Hugging Face data set.

    Column names match whatever their case and spacing. An optional column is used when it is
    there under its own name; set it to an empty string to ignore it.

    Args:
        window: What the model reads: the start, the part most like the query, or everything.
        text_column: The text. Several columns are joined by a blank line.
        label_column: The class or the number to predict.
        query_column: A question or claim that the predictor always sees. None looks for `query`.
        rationale_column: Character spans or quoted passages. None looks for `rationale`.
        id_column: A unique name for each row. None looks for `id`, and otherwise numbers the rows.
        split_column: `train`, `val` or `test`. None looks for `split`.
        group_column: Rows with the same value stay in one split. None looks for `group`.
        task_type: Whether the labels are classes or numbers. `auto` asks when it cannot tell.
        val_share: The share of the rows for validation, if no such split is given.
        test_share: The same for testing.
        allow_overlap: Only warn when given splits share a text or a group.
        language: The texts' language code, for sentence splitting.
        encoding: A text file's encoding. None detects Unicode and Windows-1252.
        decimal: The decimal mark of numeric labels. None detects it.
        sheet: The sheet of a workbook, or the configuration of a Hugging Face data set.
    """

    window: WindowKind = "whole"
    text_column: list[str] | str = "text"
    label_column: str = "label"
    query_column: str | None = None
    rationale_column: str | None = None
    id_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    task_type: TaskType = "auto"
    val_share: float = 0.1
    test_share: float = 0.1
    allow_overlap: bool = False
    language: str = "en"
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None

    lopsided = True

    @property
    def reading(self) -> Reading:
        return replace(super().reading, language=self.language)

    @cached_property
    def _table(self) -> Table:
        return Table(self.source_path, self.encoding, self.sheet)

    def fingerprint(self) -> str:
        return self._table.fingerprint()

    def read(self) -> Corpus:
        require(
            self.val_share > 0 and self.test_share > 0 and self.val_share + self.test_share < 1,
            "val_share and test_share must each be above 0, and together below 1.",
        )
        optional = {role: getattr(self, f"{role}_column") for role in ("query", "rationale", "id", "split", "group")}
        reader = TableReader(self._table, self.text_column, {"label": self.label_column} | optional)
        shares = {"val": self.val_share, "test": self.test_share}
        return reader.corpus(self.task_type, self.decimal, shares, self.seed, self.allow_overlap, self.language)

"""From a table's rows to labelled examples in splits.

The table is read twice, once to plan and once to encode, so that no text stays in memory.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lightning_rationales.data.corpus import PLACES_SHOWN, SPLIT_NAMES, SPLITS, Corpus, listed
from lightning_rationales.data.ignoring import segment_around
from lightning_rationales.data.near_copies import sketch
from lightning_rationales.data.split_record import SplitKeeper
from lightning_rationales.data.tables.columns import Columns, Row, column_key
from lightning_rationales.data.tables.labels import LabelColumn, TaskType
from lightning_rationales.data.tables.rationales import RationaleColumn
from lightning_rationales.data.tables.splits import Entry, SplitPlan, corrected
from lightning_rationales.data.tables.table import Layout, Table
from lightning_rationales.data.text import has_words, tidy, untyped
from lightning_rationales.errors import InputError, require
from lightning_rationales.records import Example, Reading, Task, classes_in

_SUMMARY_WORDS = ("total", "totals", "grand total", "sum", "average", "mean")
_FILE_NAME = re.compile(  # as Label Studio exports a text that was uploaded, or is in a bucket
    r"(?i)(?:/data/|s3://|gs://|azure-blob://)\S+"
    r"|(?:(?:/|[a-z]:\\|https?://).{1,999}|\S{1,999})\.(?:txt|text|md|html?|xml|json|eml|pdf|docx?|rtf)(?:\?\S*)?"
)
_LIKE_RATIONALE = ("rationales", "evidence", "evidences", "highlight", "highlights", "highlighted", "spans")


@dataclass
class TableReader:
    table: Table
    columns: Columns
    layout: Layout
    decimal: str | None
    earlier: Task | None  # of a model that is to go on from these rows, or to be scored on them
    task_type: TaskType = "auto"

    def __post_init__(self) -> None:
        self._labels = LabelColumn(self.task_type, self.layout.label_separator, self.decimal, self.earlier)
        self._rationales = RationaleColumn(self.layout.rationale_unit, bool(self.layout.skip_bad_rationales))
        self._left_out: dict[str, list[str]] = defaultdict(list)  # places, by the reason
        self._notes: list[str] = []
        self.warnings: list[str] = []

    def corpus(self, plan: SplitPlan, reading: Reading) -> Corpus:
        entries = self._labelled(self._scan(plan.seed, plan.keeper))
        _check_ids(entries)
        _check_conflicts(entries, self.warnings)
        plan.apply(entries, str(self.table.source), self._notes, self.warnings)
        classes = _checked_classes(entries, not (plan.keeper.has_earlier or self._labels.known), self.warnings)
        return Corpus(
            ((str(entry.split), example) for entry, example in self.examples(entries, reading)),
            sorted({*self._labels.known, *classes}),
            notes=self.table.notes + self._notes,
            warnings=self.warnings,
            multilabel=self._labels.task_type == "multilabel",
            split_record=plan.keeper.record,
            places={entry.id: entry.place for entry in entries},
        )

    def unseen(self, keeper: SplitKeeper) -> tuple[list[Entry], int]:
        """In place of `corpus`, for scoring: the rows that a run has not seen, and how many it has."""
        entries = self._labelled(self._scan(0, keeper))
        keeper.meet({entry.content.text: entry.sketch for entry in entries})
        unseen = [entry for entry in entries if keeper.use_of(entry.content) not in ("train", "val")]
        return unseen, len(entries) - len(unseen)

    def examples(self, entries: Sequence[Entry], reading: Reading) -> Iterator[tuple[Entry, Example]]:
        """`warnings` is complete after the last."""
        by_number = {entry.number: entry for entry in entries}
        for number, row in enumerate(self.table.rows(self.columns), start=1):
            if entry := by_number.get(number):
                text = row.text.replace("\r\n", "\n").replace("\r", "\n").strip()
                segmented = segment_around(reading.ignore, text, reading.language, row.place, row.tokens)
                gold = self._rationales.spans(row, sentences=segmented[2])
                yield entry, Example(entry.id, *segmented, row.get("query"), entry.label, gold)
        self.warnings += self._rationales.finish()

    def _scan(self, seed: int, keeper: SplitKeeper) -> list[Entry]:
        entries: list[Entry] = []
        roles, annotated, names = set[str](), set[str](), set[object]()
        files: list[tuple[str, str]] = []
        for number, row in enumerate(self.table.rows(self.columns), start=1):
            roles.update(row.cells)
            annotated.update(row.annotated)
            names.update(row.columns)
            if row.left_out or not has_words(row.text):
                self._left_out[row.left_out or "a blank text"].append(row.place)
                continue
            self._rationales.survey(row)
            if _FILE_NAME.fullmatch(row.text.strip()):
                files.append((row.place, row.text.strip()))
            entries.append(self._entry(row, number, seed, keeper))
        require(entries, f"{self.table.source} has no row with both a text and a label.")
        if len(files) > len(entries) / 2:
            place, name = files[0]
            raise InputError(f"{place}: most texts are only a file's name, as {name!r} is. Give the texts.")
        is_kept, last = row.place == entries[-1].place and entries[-1].label, tidy(row.text)
        if is_kept and last.casefold().rstrip(":") in _SUMMARY_WORDS:
            self.warnings.append(f"{row.place}: {last!r} is kept as a text. If it sums the table up, delete it.")
        self._describe_columns(roles, annotated, names)
        _number_the_rest(entries)
        return entries

    def _entry(self, row: Row, number: int, seed: int, keeper: SplitKeeper) -> Entry:
        identifier = row.get("id") or (f"row-{number}" if "id" in row.cells else "")
        label = self._labels.read(row.cells.get("label"), row.place)
        content = keeper.content_of(row.text, row.get("query"), row.get("group"))
        seeded_text = f"{seed} {tidy(row.text).casefold()}".encode(errors="replace")
        order = hashlib.blake2b(seeded_text, digest_size=12).digest()
        given = _split(row, has_label=bool(label))
        query, pairs = untyped(row.get("query")), sketch(row.text)
        return Entry(number, row.place, identifier, label, content, query, order, given, pairs, row.corrects)

    def _describe_columns(self, roles: set[str], annotated: set[str], names: set[object]) -> None:
        used = []
        for role, columns in ({"text": self.columns.text} | self.columns.roles).items():
            if role in roles and role in annotated:
                used.append(f"{role} from the annotations")
            elif role in roles or role == "text":
                used.append(role if columns == [role] else f"{role} from {' + '.join(columns)!r}")
        self._notes.append(f"Columns: {', '.join(used)}.")
        if "rationale" in self.columns.roles.keys() - roles:
            wanted = {column_key(name) for _, name in self.columns.required}
            for name in sorted(str(name) for name in names if column_key(name) in set(_LIKE_RATIONALE) - wanted):
                self.warnings.append(f"The column {name!r} is not read. To use it, name it as --data.rationale_column.")

    def _labelled(self, entries: list[Entry]) -> list[Entry]:
        """The entries that have a label, now as a class, a number or a tuple of names."""
        places = [entry.place for entry in entries]
        names = self._labels.names([entry.label for entry in entries], places)
        require(any(names), f"{self.table.source} has no row with both a text and a label.")
        for entry, label in zip(entries, self._labels.labels(names, places, self._notes), strict=True):
            entry.label = label
            if label is None:
                self._left_out["a blank label"].append(entry.place)
        for reason, left_out in self._left_out.items():
            self.warnings.append(f"Left out for {reason} ({len(left_out):,}): {listed(left_out)}.")
        return corrected([entry for entry in entries if entry.label is not None], self._notes)


def _number_the_rest(entries: Sequence[Entry]) -> None:
    """Of several files only some may have ids, and each export of corrections numbers its own tasks."""
    given = {entry.id for entry in entries}
    for entry in entries:
        entry.id = entry.id or (f"row-{entry.number}" if str(entry.number) in given else str(entry.number))
    taken = Counter(entry.id for entry in entries)
    for entry in entries:
        if entry.corrects and taken[entry.id] > 1:
            entry.id = f"row-{entry.number}"


def _split(row: Row, has_label: bool) -> str | None:
    """A row without a label may be in a split of any name, such as "unlabelled"."""
    if row.split or not row.get("split"):
        return row.split
    name = row.get("split").casefold()
    require(
        name in SPLIT_NAMES or not has_label,
        f"{row.place}: unknown split {row.get('split')!r}; expected train, val or test.",
    )
    return SPLIT_NAMES.get(name)


def _check_ids(entries: Sequence[Entry]) -> None:
    first: dict[str, Entry] = {}
    for entry in entries:
        if (earlier := first.setdefault(entry.id, entry)) is not entry:
            raise InputError(
                f"{listed([earlier.place, entry.place])}: both have the id {entry.id!r}. "
                "Make the ids unique, or ignore them with --data.id_column ''."
            )


def _check_conflicts(entries: Sequence[Entry], warnings: list[str]) -> None:
    first: dict[str, Entry] = {}
    pairs = [(first.setdefault(entry.content.row, entry), entry) for entry in entries]
    conflicts = [(one, other) for one, other in pairs if one.label != other.label]
    for one, other in conflicts[:PLACES_SHOWN]:
        where = listed([one.place, other.place])
        warnings.append(f"One text has two labels, {one.label!r} and {other.label!r}: {where}. Both are kept.")
    if rest := [other.place for _, other in conflicts[PLACES_SHOWN:]]:
        warnings.append(f"More texts have two labels ({len(rest):,}): {listed(rest)}.")


def _checked_classes(entries: Sequence[Entry], must_train: bool, warnings: list[str]) -> list[str]:
    members = defaultdict(list)
    for entry in entries:
        for label in classes_in(entry.label):
            members[label].append(entry)
    all_splits = {entry.split for entry in entries}
    for label in sorted(members):
        where = listed([entry.place for entry in members[label]])
        absent = [s for s in SPLITS if s in all_splits - {entry.split for entry in members[label]}]
        if must_train:
            require("train" not in absent, f"{where}: unknown label {label!r}, which no training row has.")
        if absent:
            warnings.append(f"The class {label!r} is too rare to be in {' and '.join(absent)}: {where}.")
    return list(members)

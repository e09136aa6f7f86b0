"""From a table's rows to labelled examples in splits.

The table is read twice, once to plan and once to encode, so that no text stays in memory.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from lightning_rationales.data.corpus import PLACES_SHOWN, SPLIT_NAMES, SPLITS, Corpus, listed
from lightning_rationales.data.ignoring import segment_around
from lightning_rationales.data.near_copies import sketch
from lightning_rationales.data.split_record import SplitKeeper
from lightning_rationales.data.tables.columns import Columns, Row, column_key
from lightning_rationales.data.tables.labels import LabelCells, TaskType, as_known, interpret
from lightning_rationales.data.tables.rationales import RationaleColumn
from lightning_rationales.data.tables.splits import Entry, SplitPlan, corrected
from lightning_rationales.data.tables.table import Table
from lightning_rationales.data.text import has_words, tidy, untyped
from lightning_rationales.errors import InputError, require
from lightning_rationales.records import Example, Label, Reading, classes_in

_SUMMARY_WORDS = ("total", "totals", "grand total", "sum", "average", "mean")
_FILE_NAME = re.compile(  # as Label Studio exports a text that was uploaded, or is in a bucket
    r"(?i)(?:/data/|s3://|gs://|azure-blob://)\S+"
    r"|(?:(?:/|[a-z]:\\|https?://).{1,999}|\S{1,999})\.(?:txt|text|md|html?|xml|json|eml|pdf|docx?|rtf)(?:\?\S*)?"
)
_LIKE_RATIONALE = ("rationales", "evidence", "evidences", "highlight", "highlights", "highlighted", "spans")


class TableReader:
    """`known` are a model's classes. They keep their spelling, and stay classes though no row has them."""

    def __init__(
        self,
        table: Table,
        columns: Columns,
        label_cells: LabelCells,
        decimal: str | None,
        rationales: RationaleColumn,
        known: Sequence[str] = (),
    ) -> None:
        self._known = known
        self._entries: list[Entry] = []
        self._table, self._columns, self._label_cells, self._decimal = table, columns, label_cells, decimal
        self._rationales = rationales
        self._left_out: dict[str, list[str]] = defaultdict(list)  # places, by the reason
        self._notes: list[str] = []
        self.warnings: list[str] = []

    def corpus(self, plan: SplitPlan, reading: Reading) -> Corpus:
        entries, labels = self._labelled(self._scan(plan.seed, plan.keeper))
        _check_ids(entries)
        _check_conflicts(entries, self.warnings)
        plan.apply(entries, str(self._table.source), self._notes, self.warnings)
        _check_classes(entries, labels, not (plan.keeper.has_earlier or self._known), self.warnings)
        return Corpus(
            self._examples({entry.number: entry for entry in entries}, reading),
            labels,
            notes=self._table.notes + self._notes,
            warnings=self.warnings,
            multilabel=isinstance(entries[0].label, tuple),
            split_record=plan.keeper.record,
            places={entry.id: entry.place for entry in entries},
        )

    def survey(self, keeper: SplitKeeper) -> tuple[Counter[Label], int]:
        """In place of `corpus`, for scoring: how many unseen rows have each label, and how many rows a run has seen."""
        entries, _ = self._labelled(self._scan(0, keeper))
        keeper.meet({entry.content.text: entry.sketch for entry in entries})
        self._entries = [entry for entry in entries if keeper.use_of(entry.content) not in ("train", "val")]
        return Counter(entry.label for entry in self._entries), len(entries) - len(self._entries)

    def surveyed(self, reading: Reading) -> Iterator[tuple[str, Example]]:
        """Each of those rows, after its place. `warnings` is then complete."""
        examples = self._examples({entry.number: entry for entry in self._entries}, reading)
        for entry, (_, example) in zip(self._entries, examples, strict=True):
            yield entry.place, example

    def _scan(self, seed: int, keeper: SplitKeeper) -> list[Entry]:
        entries: list[Entry] = []
        roles: set[str] = set()
        annotated: set[str] = set()
        names: set[object] = set()
        given_ids: set[str] = set()
        numbered: list[Entry] = []
        files: list[tuple[str, str]] = []
        for number, row in enumerate(self._table.rows(self._columns), start=1):
            roles.update(row.cells)
            annotated.update(row.record.annotated)
            names.update(row.record.columns)
            if row.record.left_out or not has_words(row.text):
                self._left_out[row.record.left_out or "a blank text"].append(row.place)
                continue
            self._rationales.survey(row)
            if _FILE_NAME.fullmatch(row.text.strip()):
                files.append((row.place, row.text.strip()))
            entries.append(self._entry(row, number, seed, keeper))
            given_ids.add(row.get("id"))
            if "id" not in row.cells:
                numbered.append(entries[-1])
        for entry in numbered:
            if entry.id in given_ids:  # of several files, only some have ids
                entry.id = f"row-{entry.id}"
        taken = Counter(entry.id for entry in entries)
        for entry in entries:
            if entry.corrects and taken[entry.id] > 1:  # each export numbers its own tasks
                entry.id = f"row-{entry.number}"
        require(entries, f"{self._table.source} has no row with both a text and a label.")
        if len(files) > len(entries) / 2:
            place, name = files[0]
            raise InputError(f"{place}: most texts are only a file's name, as {name!r} is. Give the texts.")
        is_kept = row.place == entries[-1].place and entries[-1].label
        if is_kept and tidy(row.text).casefold().rstrip(":") in _SUMMARY_WORDS:
            self.warnings.append(
                f"{row.place}: {tidy(row.text)!r} is kept as a text. If it sums the table up, delete it."
            )
        self._describe_columns(roles, annotated, names)
        return entries

    def _entry(self, row: Row, number: int, seed: int, keeper: SplitKeeper) -> Entry:
        identifier = row.get("id") or (f"row-{number}" if "id" in row.cells else str(number))
        label = self._label_cells.read(row.cells.get("label"), row.place)
        content = keeper.content_of(row.text, row.get("query"), row.get("group"))
        seeded_text = f"{seed} {tidy(row.text).casefold()}".encode(errors="replace")
        order = hashlib.blake2b(seeded_text, digest_size=12).digest()
        given = _split(row, has_label=bool(label))
        query, pairs = untyped(row.get("query")), sketch(row.text)
        return Entry(number, row.place, identifier, label, content, query, order, given, pairs, row.record.corrects)

    def _describe_columns(self, roles: set[str], annotated: set[str], names: set[object]) -> None:
        used = []
        for role, columns in ({"text": self._columns.text} | self._columns.roles).items():
            if role in roles and role in annotated:
                used.append(f"{role} from the annotations")
            elif role in roles or role == "text":
                used.append(role if columns == [role] else f"{role} from {' + '.join(columns)!r}")
        self._notes.append(f"Columns: {', '.join(used)}.")
        if "rationale" in self._columns.roles.keys() - roles:
            wanted = {column_key(name) for _, name in self._columns.required}
            for name in sorted(str(name) for name in names if column_key(name) in set(_LIKE_RATIONALE) - wanted):
                self.warnings.append(f"The column {name!r} is not read. To use it, name it as --data.rationale_column.")

    def _labelled(self, entries: list[Entry]) -> tuple[list[Entry], list[str]]:
        """The entries that have a label, now as a class, a number or a tuple of names; and all the names."""
        cells, places = [entry.label for entry in entries], [entry.place for entry in entries]
        sets = self._label_cells.label_sets(cells, places, self._notes)
        if sets is not None:
            meanings = self._meanings(sets, places, "classification")
            for entry, names in zip(entries, sets, strict=True):
                entry.label = tuple(sorted({str(meanings[name]) for name in names}))
        else:
            sets = [(cell,) if cell and isinstance(cell, str) else tuple(cell) for cell in cells]
            meanings = self._meanings(sets, places, self._label_cells.task_type)
            for entry, names in zip(entries, sets, strict=True):
                entry.label = meanings[names[0]] if names else None
                if not names:
                    self._left_out["a blank label"].append(entry.place)
        for reason, left_out in self._left_out.items():
            self.warnings.append(f"Left out for {reason} ({len(left_out):,}): {listed(left_out)}.")
        entries = corrected([entry for entry in entries if entry.label is not None], self._notes)
        return entries, sorted({*self._known, *(name for entry in entries for name in classes_in(entry.label))})

    def _meanings(self, sets: Sequence[Sequence[str]], places: Sequence[str], task_type: TaskType) -> dict[str, Label]:
        counts: Counter[str] = Counter()
        first_places: dict[str, str] = {}
        for names, place in zip(sets, places, strict=True):
            counts.update(names)
            for name in names:
                first_places.setdefault(name, place)
        require(counts, f"{self._table.source} has no row with both a text and a label.")
        respelt = {name: as_known(name, self._known, counts) for name in counts}
        counts.update(dict.fromkeys(self._known, 0))
        first_places |= {name: "The model" for name in self._known if name not in first_places}
        meanings = interpret(counts, first_places, task_type, self._decimal, self._notes)
        known = {meanings[name]: name for name in self._known}
        meanings |= {name: meanings[spelling] for name, spelling in respelt.items()}
        return {name: known.get(meaning, meaning) for name, meaning in meanings.items()}

    def _examples(self, entries: Mapping[int, Entry], reading: Reading) -> Iterator[tuple[str, Example]]:
        for number, row in enumerate(self._table.rows(self._columns), start=1):
            if entry := entries.get(number):
                text = row.text.replace("\r\n", "\n").replace("\r", "\n").strip()
                segmented = segment_around(reading.ignore, text, reading.language, row.place, row.tokens)
                gold = self._rationales.spans(row, sentences=segmented[2])
                yield str(entry.split), Example(entry.id, *segmented, row.get("query"), entry.label, gold)
        self.warnings += self._rationales.finish()


def _split(row: Row, has_label: bool) -> str | None:
    """A row without a label may be in a split of any name, such as "unlabelled"."""
    if row.record.split or not row.get("split"):
        return row.record.split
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


def _check_classes(entries: Sequence[Entry], labels: Sequence[str], must_train: bool, warnings: list[str]) -> None:
    members = defaultdict(list)
    for entry in entries:
        for label in classes_in(entry.label):
            members[label].append(entry)
    all_splits = {entry.split for entry in entries}
    for label in filter(members.__contains__, labels):  # an earlier model's class may have no rows
        where = listed([entry.place for entry in members[label]])
        absent = [s for s in SPLITS if s in all_splits - {entry.split for entry in members[label]}]
        if must_train:
            require("train" not in absent, f"{where}: unknown label {label!r}, which no training row has.")
        if absent:
            warnings.append(f"The class {label!r} is too rare to be in {' and '.join(absent)}: {where}.")

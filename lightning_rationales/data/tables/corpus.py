"""From a table's rows to labelled examples in splits.

The table is read twice, once to plan and once to encode, so that no text stays in memory.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lightning_rationales.data.corpus import SPLITS, Corpus
from lightning_rationales.data.tables import splitting
from lightning_rationales.data.tables.columns import Columns, Row, tidy
from lightning_rationales.data.tables.formats import SPLIT_NAMES, Table
from lightning_rationales.data.tables.labels import TaskType, interpret
from lightning_rationales.data.tables.rationales import gold_spans
from lightning_rationales.data.text import has_words, segment
from lightning_rationales.errors import InputError, require
from lightning_rationales.records import Example, Label

_PLACES_SHOWN = 8
_SUMMARY_WORDS = ("total", "totals", "grand total", "sum", "average", "mean")


@dataclass(slots=True)
class _Entry:
    """What planning needs to know of a row."""

    number: int
    place: str
    label: Label
    text: bytes  # a seeded hash
    query: int
    group: str | None
    split: str | None


def _listed(places: Sequence[str]) -> str:
    """Places as "reviews.csv, line 3, line 9 and 12 more"."""
    file = places[0].rpartition(" ")[0].rpartition(", ")[0]
    shown = [places[0], *(place.removeprefix(f"{file}, ") for place in places[1:_PLACES_SHOWN])]
    return ", ".join(shown) + (f" and {len(places) - len(shown):,} more" if len(places) > len(shown) else "")


class TableReader:
    def __init__(self, table: Table, text: str | Sequence[str], roles: Mapping[str, str | None]) -> None:
        self._table, self._columns = table, Columns(text, roles)
        self._notes: list[str] = []
        self._warnings: list[str] = []

    def corpus(
        self,
        task_type: TaskType,
        decimal: str | None,
        shares: Mapping[str, float],
        seed: int,
        allow_overlap: bool,
        language: str,
    ) -> Corpus:
        entries = self._scan(seed)
        counts = Counter(str(entry.label) for entry in entries)
        places = {str(entry.label): entry.place for entry in reversed(entries)}
        meanings = interpret(counts, {text: places[text] for text in counts}, task_type, decimal, self._notes)
        for entry in entries:
            entry.label = meanings[str(entry.label)]
        labels = sorted({label for label in meanings.values() if isinstance(label, str)})
        self._report_conflicts(entries)
        self._check_overlap(entries, allow_overlap)
        self._split(entries, shares)
        self._check_classes(entries, labels)
        examples = self._examples({entry.number: entry for entry in entries}, language)
        return Corpus(examples, labels, notes=self._table.notes + self._notes, warnings=self._warnings)

    def _scan(self, seed: int) -> list[_Entry]:
        entries: list[_Entry] = []
        blank: dict[str, list[str]] = {"text": [], "label": []}
        ids: dict[str, str] = {}
        roles: set[str] = set()
        for number, row in enumerate(self._table.rows(self._columns), start=1):
            roles.update(row.cells)
            if not has_words(row.text) or not row.get("label"):
                blank["label" if has_words(row.text) else "text"].append(row.place)
                continue
            identifier = _identifier(row, number)
            if (earlier := ids.setdefault(identifier, row.place)) != row.place:
                raise InputError(
                    f"{_listed([earlier, row.place])}: both have the id {identifier!r}. "
                    "Make the ids unique, or ignore them with --data.id_column ''."
                )
            same_text = f"{seed} {tidy(row.text).casefold()}".encode(errors="replace")
            text, query = (hashlib.blake2b(same_text, digest_size=12).digest(), hash(row.get("query").casefold()))
            entries.append(
                _Entry(number, row.place, row.get("label"), text, query, row.get("group") or None, _split(row))
            )
        require(entries, f"{self._table.source} has no row with both a text and a label.")
        if row.place == entries[-1].place and tidy(row.text).casefold().rstrip(":") in _SUMMARY_WORDS:
            self._warnings.append(
                f"{row.place}: {tidy(row.text)!r} is kept as a text. If it sums the table up, delete it."
            )
        used = {"text": " + ".join(self._columns.text)} | {r: n for r, n in self._columns.roles.items() if r in roles}
        self._notes.append("Columns: " + ", ".join(r if r == n else f"{r} from {n!r}" for r, n in used.items()) + ".")
        for role, places in blank.items():
            if places:
                self._warnings.append(f"Left out for a blank {role} ({len(places):,}): {_listed(places)}.")
        return entries

    def _report_conflicts(self, entries: Sequence[_Entry]) -> None:
        first: dict[tuple[bytes, int], _Entry] = {}
        pairs = [(first.setdefault((entry.text, entry.query), entry), entry) for entry in entries]
        conflicts = [(one, other) for one, other in pairs if one.label != other.label]
        for one, other in conflicts[:_PLACES_SHOWN]:
            where = _listed([one.place, other.place])
            self._warnings.append(
                f"One text has two labels, {one.label!r} and {other.label!r}: {where}. Both are kept."
            )
        if rest := [other.place for _, other in conflicts[_PLACES_SHOWN:]]:
            self._warnings.append(f"More texts have two labels ({len(rest):,}): {_listed(rest)}.")

    def _check_overlap(self, entries: Sequence[_Entry], allow_overlap: bool) -> None:
        given = [entry for entry in entries if entry.split]
        if given and len(given) < len(entries):
            raise InputError(
                f"{_listed([e.place for e in entries if not e.split])}: no split, though other rows have one."
            )
        first: dict[object, _Entry] = {}
        shared = [
            (kind, first[key], entry)
            for entry in given
            for kind, key in (("text", (entry.text, entry.query)), ("group", entry.group))
            if key is not None and first.setdefault(key, entry).split != entry.split
        ]
        if shared:
            kind, one, other = shared[0]
            message = (
                f"{_listed([one.place, other.place])}: one {kind} is in both {one.split} and {other.split}, "
                f"which inflates the scores (overlaps in all: {len(shared):,})."
            )
            require(allow_overlap, f"{message} Mend the splits, or pass --data.allow_overlap true.")
            self._warnings.append(message)

    def _split(self, entries: Sequence[_Entry], shares: Mapping[str, float]) -> None:
        """Take from the training rows each split that is not given."""
        given = {entry.split for entry in entries}
        pool = [entry for entry in entries if entry.split in (None, "train")]
        missing = {split: share for split, share in shares.items() if split not in given}
        if not pool or not missing:
            return
        texts = [entry.text for entry in pool]
        cluster = splitting.clusters(texts, [entry.group for entry in pool]).tolist()
        splits = splitting.assign(cluster, splitting.strata([entry.label for entry in pool]), texts, missing)
        require(
            set(missing) <= set(splits),
            f"{self._table.source} has too few different texts or groups of any one label to be split.",
        )
        for entry, split in zip(pool, splits, strict=True):
            entry.split = split
        self._notes.append(f"Split by seed and label, keeping equal texts and groups together: {', '.join(missing)}.")

    def _check_classes(self, entries: Sequence[_Entry], labels: Sequence[str]) -> None:
        members = defaultdict(list)
        for entry in entries:
            members[entry.label].append(entry)
        all_splits = {entry.split for entry in entries}
        for label in labels:
            where = _listed([entry.place for entry in members[label]])
            absent = [s for s in SPLITS if s in all_splits - {entry.split for entry in members[label]}]
            require("train" not in absent, f"{where}: unknown label {label!r}, which no training row has.")
            if absent:
                self._warnings.append(f"The class {label!r} is too rare to be in {' and '.join(absent)}: {where}.")

    def _examples(self, entries: Mapping[int, _Entry], language: str) -> Iterator[tuple[str, Example]]:
        for number, row in enumerate(self._table.rows(self._columns), start=1):
            if entry := entries.get(number):
                gold = gold_spans(row.cells.get("rationale"), row.text, row.place)
                text = segment(row.text.replace("\r\n", "\n").replace("\r", "\n").strip(), language, row.place)
                yield (str(entry.split), Example(_identifier(row, number), *text, row.get("query"), entry.label, gold))


def _identifier(row: Row, number: int) -> str:
    return row.get("id") or (f"row-{number}" if "id" in row.cells else str(number))


def _split(row: Row) -> str | None:
    if row.split or not row.get("split"):
        return row.split
    name = row.get("split").casefold()
    require(name in SPLIT_NAMES, f"{row.place}: unknown split {row.get('split')!r}; expected train, val or test.")
    return SPLIT_NAMES[name]

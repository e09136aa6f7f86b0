"""What planning knows of each row, and the checks across rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lightning_rationales.data.corpus import SPLITS
from lightning_rationales.data.places import PLACES_SHOWN, listed
from lightning_rationales.data.split_record import Content
from lightning_rationales.errors import InputError, require


@dataclass(slots=True)
class Entry:
    number: int
    place: str
    id: str
    label: Any  # as its cell has it, and then as a Label
    content: Content
    order: bytes  # a seeded hash of the text
    given: str | None  # the split that the source names
    split: str | None = None


def check_ids(entries: Sequence[Entry]) -> None:
    first: dict[str, Entry] = {}
    for entry in entries:
        if (earlier := first.setdefault(entry.id, entry)) is not entry:
            raise InputError(
                f"{listed([earlier.place, entry.place])}: both have the id {entry.id!r}. "
                "Make the ids unique, or ignore them with --data.id_column ''."
            )


def check_conflicts(entries: Sequence[Entry], warnings: list[str]) -> None:
    first: dict[str, Entry] = {}
    pairs = [(first.setdefault(entry.content.row, entry), entry) for entry in entries]
    conflicts = [(one, other) for one, other in pairs if one.label != other.label]
    for one, other in conflicts[:PLACES_SHOWN]:
        where = listed([one.place, other.place])
        warnings.append(f"One text has two labels, {one.label!r} and {other.label!r}: {where}. Both are kept.")
    if rest := [other.place for _, other in conflicts[PLACES_SHOWN:]]:
        warnings.append(f"More texts have two labels ({len(rest):,}): {listed(rest)}.")


def check_overlap(entries: Sequence[Entry], allow_overlap: bool, warnings: list[str]) -> None:
    """Whether the splits that the source gives share a text or a group."""
    first: dict[str, Entry] = {}
    shared = [
        (kind, first[key], entry)
        for entry in entries
        for kind, key in (("text", entry.content.row), ("group", entry.content.group))
        if entry.given and key and first.setdefault(key, entry).given != entry.given
    ]
    if shared:
        kind, one, other = shared[0]
        message = (
            f"{listed([one.place, other.place])}: one {kind} is in both {one.given} and {other.given}, "
            f"which inflates the scores (overlaps in all: {len(shared):,})."
        )
        require(allow_overlap, f"{message} Mend the splits, or pass --data.allow_overlap true.")
        warnings.append(message)


def check_classes(entries: Sequence[Entry], labels: Sequence[str], must_train: bool, warnings: list[str]) -> None:
    members = defaultdict(list)
    for entry in entries:
        for label in entry.label if isinstance(entry.label, tuple) else [entry.label]:
            members[label].append(entry)
    all_splits = {entry.split for entry in entries}
    for label in filter(members.__contains__, labels):  # an earlier model's class may have no rows
        where = listed([entry.place for entry in members[label]])
        absent = [s for s in SPLITS if s in all_splits - {entry.split for entry in members[label]}]
        if must_train:
            require("train" not in absent, f"{where}: unknown label {label!r}, which no training row has.")
        if absent:
            warnings.append(f"The class {label!r} is too rare to be in {' and '.join(absent)}: {where}.")

"""Giving each row of a table its split: as a run had it, as the table says, or by seed."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lightning_rationales.data.corpus import listed
from lightning_rationales.data.near_copies import is_oversized
from lightning_rationales.data.split_record import Content, SplitKeeper, strongest
from lightning_rationales.errors import InputError, require
from lightning_rationales.records import Label, classes_in

_FEW_GROUPS = 10  # or fewer: then a split of a tenth holds a single one
_UNEVEN = 0.1  # how far the training share may be from what was asked
_IGNORE_GROUPS = "If the column does not tie related rows together, pass --data.group_column ''."
_REGRESSION_STRATA = 5
_MANY_COPIES = 0.05  # of the held-out rows. Fewer lift a score by a point or two, and most collected data has a few


@dataclass(slots=True)
class Entry:
    """What planning knows of a row."""

    number: int
    place: str
    id: str
    label: Any  # as its cell has it, and then as a Label
    content: Content
    query: str
    order: bytes  # a seeded hash of the text
    given: str | None  # the split that the source names
    sketch: np.ndarray  # by which near copies are found
    corrects: bool = False  # whether it replaces the earlier rows of its text
    split: str | None = None
    family: int | None = None  # shared by near copies


def corrected(entries: Sequence[Entry], notes: list[str]) -> list[Entry]:
    """Each correction in place of the earlier rows with its text and query, under their id, group and split."""
    by_row: dict[str, list[Entry]] = defaultdict(list)
    replaced = 0
    usual_split = "train" if any(entry.given for entry in entries) else None
    for entry in entries:
        same = by_row[entry.content.row]
        if entry.corrects and same:
            entry.id, entry.content, entry.given = same[0].id, same[0].content, same[0].given
            replaced += len(same)
            same.clear()
        elif entry.corrects:
            entry.given = entry.given or usual_split
        same.append(entry)
    if replaced:
        notes.append(f"Corrections replace {replaced:,} rows.")
    return sorted(chain.from_iterable(by_row.values()), key=lambda entry: entry.number)


def _require_few_copies(entries: Sequence[Entry]) -> None:
    """Refuse given splits in which many held-out rows are near copies of training rows with the same query."""
    trained = {(entry.family, entry.query): entry for entry in entries if entry.given == "train"}
    split = "test" if any(entry.given == "test" for entry in entries) else "val"
    held_out = [entry for entry in entries if entry.given == split]
    copies = [entry for entry in held_out if (entry.family, entry.query) in trained]
    if len(copies) > max(_MANY_COPIES * len(held_out), 1):
        original = trained[copies[0].family, copies[0].query]
        raise InputError(
            f"{len(copies):,} of the {len(held_out):,} rows in {split} are near copies of training rows, which "
            f"inflates the scores: see {listed([original.place, copies[0].place])}. Remove them, give the rows "
            "as one table with no split column, or pass --data.allow_overlap true."
        )


def _check_overlap(entries: Sequence[Entry], allow_overlap: bool, warnings: list[str]) -> None:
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


@dataclass(frozen=True)
class SplitPlan:
    shares: Mapping[str, float]
    seed: int
    allow_overlap: bool
    keeper: SplitKeeper

    def apply(self, entries: Sequence[Entry], source: str, notes: list[str], warnings: list[str]) -> None:
        given = {entry.given for entry in entries}
        self.keeper.meet({entry.content.text: entry.sketch for entry in entries})
        for entry in entries:
            entry.family = None if self.allow_overlap else self.keeper.family_of(entry.content)
        if self.keeper.has_earlier:
            self._as_before(entries)
        elif None in given and len(given) > 1:
            places = listed([entry.place for entry in entries if not entry.given])
            raise InputError(f"{places}: no split, though other rows have one.")
        free = [entry for entry in entries if entry.split is None]
        _check_overlap(free, self.allow_overlap, warnings)
        if not self.allow_overlap:
            _require_few_copies(free)
        for entry in free:
            entry.split = entry.given or "train"
        # Each split that is not given is taken from the training rows.
        missing = {split: share for split, share in self.shares.items() if split not in given}
        pool = [entry for entry in free if entry.split == "train"]
        if pool and missing:
            _divide(pool, missing)
            if not self.keeper.has_earlier:
                _check_division(pool, missing, source, warnings)
                notes.append(f"Split by seed and label, keeping near copies and groups together: {', '.join(missing)}.")
        for entry in entries:
            is_taken = entry.given == "train" and entry.split in missing
            self.keeper.add(entry.content, str(entry.split), None if is_taken else entry.given)
        self.keeper.report(notes, warnings)

    def _as_before(self, entries: Sequence[Entry]) -> None:
        links = [self.keeper.links(entry.content) for entry in entries]
        related = defaultdict(list)
        for cluster, entry in zip(clusters(*zip(*links, strict=True)), entries, strict=True):
            related[cluster].append(entry)
        for members in related.values():
            home = self.keeper.home(entry.content for entry in members)
            for entry in members:
                entry.split = self.keeper.demanded(entry.content, entry.given, home)
        # A near copy moves no old row, but a new row follows its family, and takes its group along.
        placed = defaultdict(set)
        kin = clusters([entry.family for entry in entries], [group for _, _, group in links])
        for cluster, entry in zip(kin, entries, strict=True):
            placed[cluster].add(entry.split or (None if self.allow_overlap else self.keeper.use_of(entry.content)))
        for cluster, entry in zip(kin, entries, strict=True):
            entry.split = entry.split or strongest(placed[cluster])


def _divide(pool: Sequence[Entry], shares: Mapping[str, float]) -> None:
    order = [entry.order for entry in pool]
    groups = [entry.content.group or None for entry in pool]
    cluster = clusters(order, groups, [entry.family for entry in pool])
    if any(groups):  # a few near copies can chain large groups into one that cannot be split
        cluster = np.where(is_oversized(cluster), len(pool) + clusters(order, groups), cluster)
    splits = assign(cluster.tolist(), strata([entry.label for entry in pool]), order, shares)
    for entry, split in zip(pool, splits, strict=True):
        entry.split = split


def _check_division(pool: Sequence[Entry], shares: Mapping[str, float], source: str, warnings: list[str]) -> None:
    groups = {entry.content.group for entry in pool} - {""}
    require(
        set(shares) <= {entry.split for entry in pool},
        f"{source} has too few different texts or groups of any one label to be split. {_IGNORE_GROUPS * bool(groups)}",
    )
    trained = sum(entry.split == "train" for entry in pool) / len(pool)
    is_uneven = abs(trained + sum(shares.values()) - 1) > _UNEVEN
    grouped = sum(bool(entry.content.group) for entry in pool)
    if grouped > max(len(groups), len(pool) / 2) and (is_uneven or len(groups) <= _FEW_GROUPS):
        warnings.append(
            f"The group column has only {len(groups):,} values. Each stays in one split, and {trained:.0%} of the "
            f"rows are in train. {_IGNORE_GROUPS}"
        )


def clusters(*keys: Sequence[Hashable]) -> np.ndarray:
    """A number for each row, shared by rows that any chain of equal keys links. None links nothing."""
    links = []
    for column in keys:
        first: dict[Hashable, int] = {}
        links += [(row, first.setdefault(key, row)) for row, key in enumerate(column) if key is not None]
    rows, others = np.array(links, int).reshape(-1, 2).T
    graph = coo_array((np.ones(len(rows), bool), (rows, others)), shape=(len(keys[0]),) * 2)
    return connected_components(graph, directed=False)[1]


def strata(labels: Sequence[Any]) -> list[Label]:
    """Each row's rarest class, or the quantile in which its target lies."""
    if not isinstance(labels[0], float):
        counts = Counter(chain.from_iterable(map(classes_in, labels)))
        return [min(classes_in(label), key=lambda name: (counts[name], name), default="") for label in labels]
    count = max(min(_REGRESSION_STRATA, len(labels) // 10), 1)
    targets = np.array(labels)
    return np.searchsorted(np.quantile(targets, np.arange(1, count) / count), targets).tolist()


def assign(
    cluster: Sequence[int], stratum: Sequence[Label], order: Sequence[bytes], shares: Mapping[str, float]
) -> list[str]:
    """A split for each row: one named in `shares`, or train.

    Clusters go, in the order of their rows' seeded hashes, to the split that is furthest below its
    share of their stratum. A stratum with too few clusters to reach every split stays in train.
    """
    members = defaultdict(list)
    for row, number in enumerate(cluster):
        members[number].append(row)
    overall = Counter(stratum)
    by_stratum = defaultdict(list)
    for rows in sorted(members.values(), key=lambda rows: min(order[row] for row in rows)):
        rarest = min({stratum[row] for row in rows}, key=lambda name: (overall[name], name))
        by_stratum[rarest].append(rows)

    wanted = {"train": 1 - sum(shares.values()), **shares}
    splits = ["train"] * len(cluster)
    for groups in by_stratum.values():
        if len(groups) < len(wanted):
            continue
        size, given = sum(map(len, groups)), dict.fromkeys(wanted, 0)
        groups.sort(key=lambda rows: len(rows) <= size * min(wanted.values()))  # oversized ones first
        for done, rows in enumerate(groups):
            empty = [name for name in wanted if not given[name]]
            open_to = empty if len(empty) >= len(groups) - done else wanted
            split = min(open_to, key=lambda name: (given[name] + len(rows) / 2) / wanted[name])
            given[split] += len(rows)
            for row in rows:
                splits[row] = split
    return splits

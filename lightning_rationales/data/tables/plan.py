"""Giving each row of a table its split: as a run had it, as the table says, or by seed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lightning_rationales.data.places import listed
from lightning_rationales.data.split_record import SplitKeeper
from lightning_rationales.data.tables import splitting
from lightning_rationales.data.tables.entries import Entry, check_overlap
from lightning_rationales.errors import InputError, require

_FEW_GROUPS = 10  # or fewer: then a split of a tenth holds a single one
_UNEVEN = 0.1  # how far the training share may be from what was asked
_IGNORE_GROUPS = "If the column does not tie related rows together, pass --data.group_column ''."


@dataclass(frozen=True)
class SplitPlan:
    shares: Mapping[str, float]
    seed: int
    allow_overlap: bool
    keeper: SplitKeeper

    def apply(self, entries: Sequence[Entry], source: str, notes: list[str], warnings: list[str]) -> None:
        given = {entry.given for entry in entries}
        if self.keeper.has_earlier:
            self._as_before(entries)
        elif None in given and len(given) > 1:
            places = listed([entry.place for entry in entries if not entry.given])
            raise InputError(f"{places}: no split, though other rows have one.")
        free = [entry for entry in entries if entry.split is None]
        check_overlap(free, self.allow_overlap, warnings)
        for entry in free:
            entry.split = entry.given or "train"
        # Each split that is not given is taken from the training rows.
        missing = {split: share for split, share in self.shares.items() if split not in given}
        pool = [entry for entry in free if entry.split == "train"]
        if pool and missing:
            _divide(pool, missing)
            if not self.keeper.has_earlier:
                _check_division(pool, missing, source, warnings)
                notes.append(f"Split by seed and label, keeping equal texts and groups together: {', '.join(missing)}.")
        for entry in entries:
            is_taken = entry.given == "train" and entry.split in missing
            self.keeper.add(entry.content, str(entry.split), None if is_taken else entry.given)
        self.keeper.report(notes, warnings)

    def _as_before(self, entries: Sequence[Entry]) -> None:
        links = [self.keeper.links(entry.content) for entry in entries]
        related = defaultdict(list)
        for cluster, entry in zip(splitting.clusters(*zip(*links, strict=True)), entries, strict=True):
            related[cluster].append(entry)
        for members in related.values():
            home = self.keeper.home(entry.content for entry in members)
            for entry in members:
                entry.split = self.keeper.demanded(entry.content, entry.given, home)


def _divide(pool: Sequence[Entry], shares: Mapping[str, float]) -> None:
    order = [entry.order for entry in pool]
    cluster = splitting.clusters(order, [entry.content.group or None for entry in pool]).tolist()
    splits = splitting.assign(cluster, splitting.strata([entry.label for entry in pool]), order, shares)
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

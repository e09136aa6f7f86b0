"""What a reader hands to a DataModule, and how it names rows in its messages."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lightning_rationales.records import Example

PLACES_SHOWN = 8
SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass
class Corpus:
    examples: Iterable[tuple[str, Example]]  # each after the name of its split; read once, lazily
    labels: Sequence[str]  # empty for regression
    target_range: tuple[float, float] | None = None  # None: that of the training targets
    notes: list[str] = field(default_factory=list)  # what was understood; may grow while reading
    warnings: list[str] = field(default_factory=list)  # what was left out or looks wrong; likewise
    multilabel: bool = False  # each example's label is a sorted tuple of names
    split_record: Callable[[], dict[str, Any]] | None = None  # only from a reader that keeps a split itself
    places: Mapping[str | int, str] = field(default_factory=dict)  # by id, for messages: where an example is written


def listed(places: Sequence[str]) -> str:
    """Places as "reviews.csv, line 3, line 9 and 12 more"."""
    file = places[0].rpartition(" ")[0].rpartition(", ")[0]
    shown = [places[0], *(place.removeprefix(f"{file}, ") for place in places[1:PLACES_SHOWN])]
    return ", ".join(shown) + (f" and {len(places) - len(shown):,} more" if len(places) > len(shown) else "")

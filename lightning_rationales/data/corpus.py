"""What all readers share: the corpus that they hand over, the names of splits and classes, and places in messages."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from lightning_rationales.data.text import tidy
from lightning_rationales.records import Example

PLACES_SHOWN = 8
SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
PLAIN_FORMS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {ord("−"): ord("-")}  # full-width, and minus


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


@lru_cache(maxsize=1024)
def class_key(text: str) -> str:
    """What the spellings of one class have in common."""
    return tidy(text).translate(PLAIN_FORMS).casefold().removesuffix(".")


def class_names(counts: Counter[str], notes: list[str], key: Callable[[str], Hashable] = class_key) -> dict[str, str]:
    """The class of each spelling: its number if `key` gives one, and otherwise its commonest spelling."""
    spellings: dict[Hashable, list[str]] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        spellings.setdefault(key(text), []).append(text)
    names: dict[str, str] = {}
    for shared, texts in spellings.items():
        name = f"{shared:.15g}" if isinstance(shared, float) else texts[0]
        names |= dict.fromkeys(texts, name)
        if len(texts) > 1:
            notes.append(f"The labels {texts} are read as one class, {name!r}.")
    return names

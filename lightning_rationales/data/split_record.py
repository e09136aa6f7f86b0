"""Which rows were in which split, by content, so that later versions of the data keep to it."""

import base64
import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lightning_rationales.data.corpus import SPLITS, Corpus
from lightning_rationales.data.near_copies import families
from lightning_rationales.data.text import tidy, untyped
from lightning_rationales.errors import InputError, check_format
from lightning_rationales.files import cache_root, file_sha256, write_json, writing_cache
from lightning_rationales.records import Example

FORMAT_VERSION = 2
_PLAIN_MARKS = str.maketrans({"‘": "'", "’": "'", "“": '"', "”": '"', "…": "..."})


class Content(NamedTuple):
    """Hashes of a row. Its label and its id are left out, as they may be corrected."""

    row: str  # of the text with the query
    text: str
    group: str = ""

    @classmethod
    def of(cls, text: str, query: str = "", group: str = "", form: Callable[[str], str] = untyped) -> "Content":
        text_hash = _hash("text", form(text))
        return cls(_hash(text_hash, form(query)), text_hash, group and _hash("group", group))


def _as_typed(text: str) -> str:
    return tidy(text).casefold()


def _with_plain_marks(text: str) -> str:
    return _as_typed(text).translate(_PLAIN_MARKS)


def _hash(kind: str, value: str) -> str:
    return hashlib.blake2b(f"{kind} {value}".encode(errors="replace"), digest_size=8).hexdigest()


def strongest(splits: Iterable[str | None]) -> str | None:
    """The split that has the strongest claim: train, then val, then test."""
    return next(filter(set(splits).__contains__, SPLITS), None)


class SplitKeeper:
    """Places rows as an earlier record demands, if there is one, and makes the record of where they went."""

    def __init__(self, earlier: Mapping[str, Any] | None = None) -> None:
        self.has_earlier = earlier is not None
        self._earlier, self._sketches = (set(), {}) if earlier is None else _parsed(earlier)
        self._homes: dict[str, set[str]] = defaultdict(set)  # the splits that each hash was in
        for split, content in self._earlier:
            for key in filter(None, content):
                self._homes[key].add(split)
        self._families: dict[str, int] = {}
        self._family_homes: dict[int | None, set[str]] = defaultdict(set)
        self._placed: set[tuple[str, Content]] = set()
        self._changes: Counter[str] = Counter()

    def content_of(self, text: str, query: str = "", group: str = "") -> Content:
        """A row's hashes. One that format 1 recorded, with its typography, keeps those that it had."""
        for form in (_as_typed, _with_plain_marks) if self.has_earlier else ():
            if (content := Content.of(text, query, group, form)).text in self._homes:
                return content
        return Content.of(text, query, group)

    def use_of(self, content: Content) -> str | None:
        """The split in which the record has this row, or else its text, or else a near copy that `meet` found."""
        homes = self._homes.get(content.row) or self._homes.get(content.text)
        return strongest(homes or self._family_homes.get(self.family_of(content), ()))

    def meet(self, sketches: Mapping[str, np.ndarray]) -> None:
        """Find the near copies among these texts, which are named by their hashes, and those of the record."""
        self._sketches |= sketches
        texts = sorted(self._sketches)  # so that the order of the rows does not matter
        self._families = dict(zip(texts, families([self._sketches[text] for text in texts]).tolist(), strict=True))
        for text, family in self._families.items():
            self._family_homes[family].update(self._homes.get(text, ()))

    def family_of(self, content: Content) -> int | None:
        return self._families.get(content.text)

    def links(self, content: Content) -> list[str | None]:
        """The hashes that tie a row to others. One that was on both sides of the split ties nothing."""
        sides = ({split == "train" for split in self._homes.get(key, ())} for key in content)
        return [key if key and len(side) < 2 else None for key, side in zip(content, sides, strict=True)]

    def demanded(self, content: Content, given: str | None, related: str | None) -> str | None:
        """Where a row must go, if anywhere. `related` is the `home` of all the rows that it is tied to."""
        before = self._homes.get(content.row, set())
        if related == "train":
            return related
        if before:
            return given if given in before else strongest(before)
        return "train" if any("train" in self._homes.get(key, ()) for key in content) else related

    def home(self, contents: Iterable[Content]) -> str | None:
        """The split that the record ties these rows to."""
        keys = (key for content in contents for key in self.links(content) if key)
        return strongest(split for key in keys for split in self._homes.get(key, ()))

    def add(self, content: Content, split: str, given: str | None) -> None:
        self._placed.add((split, content))
        before = self._homes.get(content.row)
        self._changes["new" if not before else "kept" if split in before else "moved"] += 1
        self._changes["overruled"] += given not in (None, split)

    def record(self) -> dict[str, Any]:
        """Plain data, with no text. Rows that are gone stay in it, for they may come back."""
        trained = {pair for pair in self._placed | self._earlier if pair[0] == "train"}
        trained_keys = {key for _, content in trained for key in content if key}
        still_unseen = {pair for pair in self._earlier if trained_keys.isdisjoint(pair[1])}
        splits = defaultdict(list)
        for split, content in sorted(self._placed | trained | still_unseen):
            splits[split].append(" ".join(content).strip())
        sketches = {text: base64.b64encode(pairs.astype("<u4").data).decode() for text, pairs in self._sketches.items()}
        return {"format_version": FORMAT_VERSION, "splits": dict(splits), "sketches": sketches}

    def report(self, notes: list[str], warnings: list[str]) -> None:
        if not self.has_earlier:
            return
        changes = self._changes
        gone = {content.row for _, content in self._earlier} - {content.row for _, content in self._placed}
        notes.append(
            f"The run's split is kept: {changes['kept']:,} rows are where they were, {changes['new']:,} are new, "
            f"and {len(gone):,} are gone."
        )
        if changes["moved"]:
            warnings.append(f"Moved to train, as they now share a text or a group with it: {changes['moved']:,} rows.")
        if changes["overruled"]:
            warnings.append(f"The run's split overrules the source's for {changes['overruled']:,} rows.")


def _parsed(record: Mapping[str, Any]) -> tuple[set[tuple[str, Content]], dict[str, np.ndarray]]:
    check_format(record.get("format_version"), FORMAT_VERSION, "The record of the run's split")
    try:
        placed = {(split, Content(*row.split())) for split, rows in record["splits"].items() for row in rows}
        sketches = record.get("sketches", {})
        return placed, {text: np.frombuffer(base64.b64decode(pairs), "<u4") for text, pairs in sketches.items()}
    except (KeyError, TypeError, AttributeError, ValueError):
        raise InputError("The record of the run's split is damaged.") from None


def kept_to(corpus: Corpus, keeper: SplitKeeper) -> Corpus:
    """A corpus whose reader gives each example's split, with the keeper's say in it."""

    def examples() -> Iterator[tuple[str, Example]]:
        for given, example in corpus.examples:
            content = keeper.content_of(example.text, example.query)
            split = keeper.demanded(content, given, keeper.home([content])) or given
            keeper.add(content, split, given)
            yield split, example
        keeper.report(corpus.notes, corpus.warnings)

    return replace(corpus, examples=examples(), split_record=keeper.record)


def remember(record: Mapping[str, Any], weights: Path) -> None:
    """Keep a saved model's record in the user's cache. In its folder it would tell others which texts it saw."""
    with suppress(InputError):  # the model is saved all the same, and then has no record
        path = _remembered_at(weights)
        with writing_cache(path.parent):
            write_json(path, record)


def remembered(weights: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        return json.loads(_remembered_at(weights).read_bytes())
    return None


def _remembered_at(weights: Path) -> Path:
    return cache_root() / "splits" / f"{file_sha256(weights)}.json"

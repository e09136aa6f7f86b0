"""What the data holds: each split's counts and the scale of the targets, as figures and in words."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rationales.data.corpus import SPLITS, Corpus, listed
from lightning_rationales.data.encoding import Encoded
from lightning_rationales.records import classes_in

_WILD_BY = 3  # times the range of the other targets
_FEWEST_ROWS = 20  # with fewer, nothing can be called unusual
_LONG_TAIL = 2  # a skewness: that of an exponential distribution


@dataclass
class TargetScale:
    low: float
    high: float
    mean: float
    log_above: float | None = None  # see `Task`

    @classmethod
    def of(cls, targets: np.ndarray) -> "TargetScale":
        """Of the training targets, less the wild ones."""
        usual, log_above = targets[_is_usual(targets)], None
        if len(targets) >= _FEWEST_ROWS and _skewness(usual) > _LONG_TAIL and usual.min() >= 0:
            knee = float(np.quantile(usual[usual > 0], 0.05))
            stretched = np.arcsinh(targets / knee)
            is_usual = _is_usual(stretched)
            if abs(_skewness(stretched[is_usual])) < _skewness(usual) / 2:
                usual, log_above = targets[is_usual], knee
        return cls(float(usual.min()), float(usual.max()), sum(usual.tolist()) / len(usual), log_above)

    def is_wild(self, targets: np.ndarray) -> np.ndarray:
        """Whether each is further outside the range than that is wide. `Regression` gives those no loss."""
        values = np.append([self.low, self.high], targets)
        low, high, *stretched = np.arcsinh(values / self.log_above) if self.log_above else values
        return np.abs(np.array(stretched) - (low + high) / 2) > 1.5 * (high - low)


def scale_for(corpus: Corpus, numbers: Sequence[tuple[str, str | int, float]]) -> TargetScale | None:
    """From each example's split, id and target. What the user should know goes into the corpus's notes and warnings."""
    if not numbers:
        return None
    _, ids, targets = zip(*numbers, strict=True)
    trained = [target for split, _, target in numbers if split == "train"] or targets
    if corpus.target_range is not None:
        return TargetScale(*corpus.target_range, sum(trained) / len(trained))
    scale = TargetScale.of(np.array(trained, float))
    if scale.log_above:
        corpus.notes.append("The targets have a long tail, so they are learned on a logarithmic scale.")
    if len(trained) >= _FEWEST_ROWS and len(wild := np.flatnonzero(scale.is_wild(np.array(targets, float)))):
        places = [f"{corpus.places.get(ids[row], f'example {ids[row]}')} ({targets[row]:.12g})" for row in wild]
        corpus.warnings.append(
            f"Far outside the other targets, which run from {scale.low:.12g} to {scale.high:.12g}, and so not learned "
            f"from: {listed(places)}. In validation and test, such rows still count in the mean squared error."
        )
    return scale


def _is_usual(values: np.ndarray) -> np.ndarray:
    """Judged against all but the highest and the lowest hundredth."""
    trimmed = max(len(values) // 100, 2) if len(values) >= _FEWEST_ROWS else 0
    low, high = np.sort(values)[[trimmed, -1 - trimmed]]
    reach = _WILD_BY * (high - low) if low < high else np.inf
    return (low - reach <= values) & (values <= high + reach)


def _skewness(values: np.ndarray) -> float:
    return float((((values - values.mean()) / (values.std() or 1)) ** 3).mean())


@dataclass
class SplitSummary:
    counts: Counter[str] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)
    target_sum: float = 0.0
    target_range: tuple[float, float] | None = None
    longest: int = 0
    default_query: str | None = None  # the only query, or none if any example has none

    def add(self, encoded: Encoded) -> None:
        example, (first, last) = encoded.example, encoded.window
        gold = example.word_mask(example.gold)
        self.longest = max(self.longest, len(example.words))
        if not example.query or not self.counts["examples"]:
            self.default_query = example.query
        elif self.default_query not in ("", example.query):
            self.default_query = None
        self.counts.update(
            examples=1,
            words=len(example.words),
            sentences=len(example.sentences),
            ignoring=int(encoded.read.original is not None),
            words_in_one_sentence=len(example.words) if len(example.sentences) == 1 else 0,
            words_read=last - first,
            units=len(encoded.units),
            pieces=len(encoded),
            cut=int(last - first < len(example.words)),
            queries=int(bool(example.query.strip())),
            cut_queries=int(encoded.query_was_cut),
            with_gold=int(gold.any()),
            gold_words=int(gold.sum()),
            gold_words_read=int(gold[first:last].sum()),
        )
        self.labels.update(classes_in(example.label))
        if isinstance(example.label, int | float):
            low, high = self.target_range or (example.label, example.label)
            self.target_range = (min(low, example.label), max(high, example.label))
            self.target_sum += example.label

    def in_words(self, labels: Sequence[str]) -> dict[str, str]:
        counts = self.counts

        def ratio(part: str, whole: str, style: str) -> str:
            return format(counts[part] / counts[whole], style) if counts[whole] else "-"

        cells = {"Examples": f"{counts['examples']:,}"}
        cells |= {f"  labelled {label}": f"{self.labels[label]:,}" for label in labels}
        if not labels:
            cells["Mean target"] = f"{self.target_sum / counts['examples']:.4g}"
            cells["Range of targets"] = " to ".join(f"{edge:.4g}" for edge in self.target_range or ())
        return cells | {
            "With a query": f"{counts['queries']:,}",
            "With a gold rationale": f"{counts['with_gold']:,}",
            "Words, mean": ratio("words", "examples", ",.0f"),
            "Words, most": f"{self.longest:,}",
            "Sentences, mean": ratio("sentences", "examples", ",.1f"),
            "Units read, mean": ratio("units", "examples", ",.1f"),
            "Pieces read, mean": ratio("pieces", "examples", ",.0f"),
            "Documents cut by the window": f"{counts['cut']:,}",
            "Words inside the window": ratio("words_read", "words", ".1%"),
            "Words that are gold": ratio("gold_words", "words", ".1%"),
            "Gold inside the window": ratio("gold_words_read", "gold_words", ".1%"),
        }


@dataclass
class Summary:
    labels: list[str]
    notes: list[str]
    warnings: list[str]
    splits: dict[str, SplitSummary]
    multilabel: bool = False
    scale: TargetScale | None = None  # of the numbers that are trained on

    @property
    def constant(self) -> Any:
        """The best answer that reads nothing: the commonest class, the labels of most rows, or the mean."""
        train = self.splits.get("train")
        if train is None:
            return None
        if self.multilabel:
            return tuple(label for label in self.labels if train.labels[label] > train.counts["examples"] / 2)
        if self.labels:
            return max(self.labels, key=train.labels.__getitem__)
        return self.scale and self.scale.mean

    def write(self, folder: Path) -> None:
        (folder / "summary.json").write_text(json.dumps(self, default=vars), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "Summary":
        saved = json.loads((folder / "summary.json").read_text(encoding="utf-8"))
        splits = {
            name: SplitSummary(**split | {"counts": Counter(split["counts"]), "labels": Counter(split["labels"])})
            for name, split in saved["splits"].items()
        }
        return cls(**saved | {"splits": splits, "scale": saved["scale"] and TargetScale(**saved["scale"])})

    def in_brief(self) -> list[tuple[int, str]]:
        """Lines with their logging levels: sizes, and whatever was left out or cut."""
        sizes = ", ".join(f"{split.counts['examples']:,} {name}" for name, split in self._in_order().items())
        lines = [f"Examples: {sizes}.", *self.notes]
        counts = sum((split.counts for split in self.splits.values()), Counter[str]())
        if counts["cut"]:
            unread = 1 - counts["words_read"] / counts["words"]
            lines.append(f"The window cuts {counts['cut']:,} documents, and leaves {unread:.0%} of all words unread.")
        if counts["cut_queries"]:
            lines.append(f"{counts['cut_queries']:,} queries are too long, and lose their middle.")
        return [(logging.INFO, line) for line in lines] + [(logging.WARNING, line) for line in self.warnings]

    def table(self) -> tuple[list[str], list[list[str]]]:
        """A header and rows: a column for each split."""
        columns = {name: split.in_words(self.labels) for name, split in self._in_order().items()}
        titles = next(iter(columns.values()), {})
        return ["", *columns], [[title, *(column[title] for column in columns.values())] for title in titles]

    def _in_order(self) -> dict[str, SplitSummary]:
        return {name: self.splits[name] for name in SPLITS if name in self.splits}

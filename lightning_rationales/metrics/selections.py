"""A prediction's selection as units of its document: where they stand, and how far two runs agree."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from lightning_rationales.metrics import ratio
from lightning_rationales.records import Example, Prediction, Unit


@dataclass
class Choice:
    """The units of one document's window, and which of them were selected."""

    units: np.ndarray  # [units, 2]: word spans
    selected: np.ndarray  # [units], bool

    @classmethod
    def of(cls, example: Example, prediction: Prediction, unit: Unit) -> "Choice":
        first, last = prediction.window_in(example)
        spans = prediction.spans_in(example)
        if unit == "word":
            edges = np.arange(first, last + 1)
        else:  # the spans' edges too, as a sentence that is too long for the encoder is several units
            edges = np.unique(np.append(example.sentences, np.array(spans, int)).clip(first, last))
        return cls(np.stack([edges[:-1], edges[1:]], axis=1), example.word_mask(spans)[edges[:-1]])

    def __len__(self) -> int:
        return len(self.units)


def share_by_place(choices: Sequence[Choice], parts: int) -> np.ndarray:
    """For each of so many equal parts of a window, the share of it that was selected, averaged over documents."""
    shares = []
    for choice in filter(len, choices):
        selected_so_far = np.append(0, np.cumsum(choice.selected))
        edges = np.linspace(0, len(choice), parts + 1)
        at_edges = np.interp(edges, np.arange(len(choice) + 1), selected_so_far)
        shares.append(np.diff(at_edges) / np.diff(edges))
    return np.mean(shares, axis=0) if shares else np.zeros(parts)


def agreement(runs: Sequence[Sequence[Choice]]) -> tuple[float, float]:
    """The F1 between two runs' selected words, averaged over all pairs of runs; and that of blind choices.

    Every run holds the same documents in the same order. A blind choice takes as many words at random.
    """
    words = [[np.repeat(choice.selected, np.diff(choice.units)[:, 0]) for choice in run] for run in runs]
    found, blind = [], []
    for one, other in combinations(words, 2):
        pairs = list(zip(one, other, strict=True))
        selected = sum(int(ours.sum() + theirs.sum()) for ours, theirs in pairs)
        shared = sum(int((ours & theirs).sum()) for ours, theirs in pairs)
        expected = sum(ratio(ours.sum() * theirs.sum(), len(ours)) for ours, theirs in pairs)
        found.append(ratio(2 * shared, selected))
        blind.append(ratio(2 * expected, selected))
    return float(np.mean(found)), float(np.mean(blind))

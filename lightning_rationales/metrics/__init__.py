"""Scores. Each is made from the additive statistics here, so that ranks, splits and resamples all add up alike."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

Counts = dict[Any, float]


def total(parts: Iterable[Counts]) -> Counts:
    summed: Counts = defaultdict(float)
    for counts in parts:
        for key, value in counts.items():
            summed[key] += value
    return dict(summed)


def ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else 0.0


def f1(precision: float, recall: float) -> float:
    return ratio(2 * precision * recall, precision + recall)


def one_observation(name: Any, value: float) -> Counts:
    """One observation towards `mean(totals, name)`."""
    return {("sum", name): value, ("count", name): 1}


def mean(totals: Counts, name: Any) -> float | None:
    count = totals.get(("count", name))
    return totals["sum", name] / count if count else None

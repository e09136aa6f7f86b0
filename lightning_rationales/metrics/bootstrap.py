"""Bootstrap intervals, for a score and for the difference between two methods."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lightning_rationales.metrics import Counts
from lightning_rationales.metrics.answers import as_matrix, weighted_scores
from lightning_rationales.metrics.scoring import run_scores
from lightning_rationales.records import Task

RESAMPLES = 1000
_AT_ONCE = 100


def resample_weights(examples: int) -> Iterator[np.ndarray]:
    """Blocks `[resamples, examples]` of how many times each example was drawn: the same ones at every call."""
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES // _AT_ONCE):
        yield rng.multinomial(examples, np.full(examples, 1 / examples), _AT_ONCE)


def interval(resampled: np.ndarray) -> tuple[float, float]:
    """The middle 95%."""
    low, high = np.percentile(resampled, [2.5, 97.5])
    return float(low), float(high)


def resampled_scores(counts: Sequence[Counts], names: Sequence[str]) -> np.ndarray:
    """One run's scores `[RESAMPLES, names]` on resamples of its examples, NaN where undefined.

    Runs with as many examples get the same resamples, which is what pairs them.
    """
    columns = {key: index for index, key in enumerate(dict.fromkeys(key for example in counts for key in example))}
    matrix = np.zeros((len(counts), len(columns)))
    for row, example in enumerate(counts):
        matrix[row, [columns[key] for key in example]] = list(example.values())
    rows = []
    for weights in resample_weights(len(counts)):
        for totals in (weights @ matrix).tolist():
            scores = run_scores(dict(zip(columns, totals, strict=True)))
            rows.append([scores.get(name, np.nan) for name in names])
    return np.array(rows)


def resampled_task_scores(task: Task, labels: Sequence[Any], answers: Sequence[Any]) -> np.ndarray:
    """`task_score` on each bootstrap resample. Calls with as many rows get the same resamples."""
    true, given = as_matrix(task, labels), as_matrix(task, answers)
    return np.concatenate([weighted_scores(task, true, given, drawn) for drawn in resample_weights(len(labels))])


def difference_intervals(ours: Mapping[int, np.ndarray], theirs: Mapping[int, np.ndarray]) -> np.ndarray:
    """95% intervals `[names, 2]` for the mean over seeds of ours less theirs, from `resampled_scores` by seed.

    Seeds are resampled too: together if both methods have the same ones, and otherwise apart.
    """

    def means(runs: Mapping[int, np.ndarray], stream: int) -> np.ndarray:
        drawn = np.random.default_rng(stream).integers(len(runs), size=(len(runs), RESAMPLES))
        return np.stack([runs[seed] for seed in sorted(runs)])[drawn, np.arange(RESAMPLES)].mean(0)

    differences = means(ours, 1) - means(theirs, 1 if ours.keys() == theirs.keys() else 2)
    defined = (column[~np.isnan(column)] for column in differences.T)
    return np.array([interval(column) if len(column) else [np.nan] * 2 for column in defined])

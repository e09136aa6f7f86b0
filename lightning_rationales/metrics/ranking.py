"""How well soft scores rank the gold words or sentences of one document."""

from collections.abc import Iterable

import numpy as np

from lightning_rationales.metrics.counts import Counts, one_observation
from lightning_rationales.records import Span

RANKING_SCORES = ("auprc", "average_precision", "roc_auc_score")


def ranking_counts(level: str, gold: Iterable[Span], scores: np.ndarray) -> Counts:
    if not len(scores):
        return {}
    truth = np.zeros(len(scores), dtype=bool)
    for start, end in gold:
        truth[start:end] = True
    order = np.argsort(-scores)
    cuts = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)  # tied scores enter together
    hits = np.cumsum(truth[order])[cuts]
    misses = cuts + 1 - hits
    # Without gold, scikit-learn, and so ERASER, takes recall to be 1 throughout: an area of 0.5.
    recall = np.append(0.0, hits / hits[-1] if hits[-1] else np.ones(len(cuts)))
    precision = np.append(1.0, hits / (cuts + 1))
    counts = one_observation((level, "auprc"), _trapezoid(recall, precision))
    if hits[-1] and misses[-1]:
        counts |= one_observation((level, "average_precision"), float(np.diff(recall) @ precision[1:]))
        counts |= one_observation((level, "roc_auc_score"), _trapezoid(np.append(0.0, misses / misses[-1]), recall))
    return counts


def _trapezoid(x: np.ndarray, y: np.ndarray) -> float:
    return float(np.diff(x) @ (y[1:] + y[:-1]) / 2)

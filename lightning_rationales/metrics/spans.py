"""Agreement with the gold spans, one document at a time: of predicted spans, and of a ranking by soft scores."""

from collections.abc import Iterable, Sequence

import numpy as np

from lightning_rationales.metrics import Counts, f1, mean, one_observation, ratio
from lightning_rationales.records import Span

Level = str | float  # "span" for exact matches, "token", or an IOU threshold
RANKING_SCORES = ("auprc", "average_precision", "roc_auc_score")


def span_counts(gold: Iterable[Span], predicted: Iterable[Span], iou_thresholds: Sequence[float]) -> Counts:
    gold, predicted = set(gold), set(predicted)
    gold_words, predicted_words = words_of(gold), words_of(predicted)
    counts = _matches("span", len(gold & predicted), len(predicted), len(gold))
    counts |= _matches("token", len(gold_words & predicted_words), len(predicted_words), len(gold_words))
    best = [max((_iou(span, other) for other in gold), default=0.0) for span in predicted]
    for threshold in iou_thresholds:
        # Matching is not one to one, so recall can pass 1.
        counts |= _matches(threshold, sum(iou >= threshold for iou in best), len(predicted), len(gold))
    return counts


def words_of(spans: Iterable[Span]) -> set[int]:
    return set().union(*(range(start, end) for start, end in spans))


def _iou(one: Span, other: Span) -> float:
    shared = min(one[1], other[1]) - max(one[0], other[0])
    return shared / (max(one[1], other[1]) - min(one[0], other[0])) if shared > 0 else 0.0


def _matches(level: Level, hits: int, predicted: int, gold: int) -> Counts:
    precision, recall = ratio(hits, predicted), ratio(hits, gold)
    counts: Counts = {(level, "hits"): hits, (level, "predicted"): predicted, (level, "gold"): gold}
    if predicted or gold:
        counts |= one_observation((level, "p"), precision) | one_observation((level, "r"), recall)
        counts |= one_observation((level, "f1"), f1(precision, recall))
    if predicted:
        counts |= one_observation((level, "p if predicted"), precision)
    if gold:
        counts |= one_observation((level, "p if gold"), precision) | one_observation((level, "r if gold"), recall)
    return counts


def _prf(precision: float | None, recall: float | None) -> dict[str, float]:
    return {"p": precision or 0.0, "r": recall or 0.0, "f1": f1(precision or 0.0, recall or 0.0)}


def micro(totals: Counts, level: Level) -> dict[str, float]:
    hits = totals[level, "hits"]
    return _prf(ratio(hits, totals[level, "predicted"]), ratio(hits, totals[level, "gold"]))


def macro(totals: Counts, level: Level) -> dict[str, float]:
    """The mean of each document's precision, recall and F1."""
    return {name: mean(totals, (level, name)) or 0.0 for name in ("p", "r", "f1")}


def iou_macro(totals: Counts, threshold: float) -> dict[str, float]:
    """Precision over documents with predictions, recall over those with gold, and the F1 of the two."""
    return _prf(mean(totals, (threshold, "p if predicted")), mean(totals, (threshold, "r if gold")))


def annotated_token_f1(totals: Counts) -> float:
    """The F1 of mean precision and mean recall over the documents that have gold."""
    return _prf(mean(totals, ("token", "p if gold")), mean(totals, ("token", "r if gold")))["f1"]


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

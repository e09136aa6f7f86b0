"""Agreement between predicted and gold spans, one document at a time."""

from collections.abc import Iterable, Sequence

from lightning_rationales.metrics.counts import Counts, f1, mean, one_observation, ratio
from lightning_rationales.records import Span

Level = str | float  # "span" for exact matches, "token", or an IOU threshold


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

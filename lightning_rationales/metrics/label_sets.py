"""Several labels a row: their scores, and the thresholds that turn each label's logit into a yes or a no."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lightning_rationales.metrics.counts import Counts, f1, one_observation, ratio

LabelSet = tuple[str, ...]
_THRESHOLDS = np.linspace(0.05, 0.95, 91)
_NEIGHBOURS = 11  # thresholds over which F1 is averaged, since a few validation rows make it jagged
_LEAST_SLOPE = 0.01


def label_set_counts(true: LabelSet, predicted: LabelSet) -> Counts:
    counts = one_observation("same labels", set(true) == set(predicted))
    for kind, labels in (("true", true), ("given", predicted), ("hits", set(true) & set(predicted))):
        counts |= {("label", kind, label): 1 for label in labels}
    return counts


def by_label(totals: Counts) -> dict[str, dict[str, float]]:
    """For each label that was true or given, a row as in scikit-learn's classification report."""
    rows = {}
    for label in sorted({key[2] for key in totals if key[0] == "label" and totals[key]}):
        true, given, hits = (totals.get(("label", kind, label), 0) for kind in ("true", "given", "hits"))
        precision, recall = ratio(hits, given), ratio(hits, true)
        rows[label] = {"precision": precision, "recall": recall, "f1-score": f1(precision, recall), "support": true}
    return rows


def label_set_scores(totals: Counts) -> dict[str, float]:
    if not (examples := totals.get(("count", "same labels"))):
        return {}
    rows = by_label(totals).values()
    return {
        "task_f1_micro": ratio(2 * _summed(totals, "hits"), _summed(totals, "true") + _summed(totals, "given")),
        "task_f1_macro": ratio(sum(row["f1-score"] for row in rows), len(rows)),
        "task_f1": ratio(sum(row["f1-score"] * row["support"] for row in rows), _summed(totals, "true")),
        "accuracy": totals["sum", "same labels"] / examples,
    }


def constant_micro_f1(totals: Counts, answer: LabelSet) -> float:
    hits = sum(totals.get(("label", "true", label), 0) for label in answer)
    return ratio(2 * hits, _summed(totals, "true") + len(answer) * totals.get(("count", "same labels"), 0))


def _summed(totals: Counts, kind: str) -> float:
    return sum(count for key, count in totals.items() if key[:2] == ("label", kind))


def probability_of(labels: LabelSet, scores: Mapping[str, float]) -> float:
    """That these labels hold and no others, if labels are independent."""
    return float(np.prod([score if label in labels else 1 - score for label, score in scores.items()]))


@dataclass
class Thresholds:
    """A label's probability is `sigmoid(logit / temperature + its offset)`, and it is given from `least` up."""

    temperature: float
    offsets: np.ndarray
    least: float

    @classmethod
    def fit(cls, logits: np.ndarray, true: np.ndarray) -> "Thresholds":
        """From held-out rows, both `[rows, labels]`: Platt's scaling, and then the cut with the best micro F1."""
        from scipy.ndimage import uniform_filter1d

        slope, offsets = _platt(logits, true)
        unchosen = cls(1 / slope, offsets, 0.5)
        given = unchosen.probabilities(logits) >= _THRESHOLDS[:, None, None]
        micro_f1 = 2 * (given * true).sum((1, 2)) / np.maximum(given.sum((1, 2)) + true.sum(), 1)
        smoothed = uniform_filter1d(micro_f1, _NEIGHBOURS).round(9)
        best = _THRESHOLDS[smoothed == smoothed.max()]
        return cls(1 / slope, offsets, float(best[np.abs(best - 0.5).argmin()]))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -(logits / self.temperature + self.offsets)))


def _platt(logits: np.ndarray, true: np.ndarray) -> tuple[float, np.ndarray]:
    """One slope for all labels, and an offset for each. A standard normal prior holds a rare label near the others."""
    from scipy.optimize import minimize
    from scipy.special import expit

    positives = true.sum()
    targets = np.where(true, (positives + 1) / (positives + 2), 1 / (true.size - positives + 2))

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        slope, common, own = values[0], values[1], values[2:]
        scaled = slope * logits + common + own
        error = expit(scaled) - targets
        loss = (np.logaddexp(0, scaled) - targets * scaled).sum() + own @ own / 2
        return loss, np.hstack([(error * logits).sum(), error.sum(), error.sum(0) + own])

    start = np.append(1.0, np.zeros(1 + true.shape[1]))
    bounds = [(_LEAST_SLOPE, None)] + [(None, None)] * (len(start) - 1)
    found = minimize(loss_and_gradient, start, jac=True, bounds=bounds).x
    return float(found[0]), found[1] + found[2:]

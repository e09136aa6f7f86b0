"""Whether a model's confidence is the chance that it is right, and the temperature and thresholds that make it so."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lightning_rationales.metrics import Counts, mean, one_observation
from lightning_rationales.records import Label, Prediction, is_multilabel

_BINS = 10
_MOST_CONTESTED = 0.2
_TEMPERATURES = (0.01, 100.0)
_THRESHOLDS = np.linspace(0.05, 0.95, 91)
_NEIGHBOURS = 11  # thresholds over which F1 is averaged, since a few validation rows make it jagged
_LEAST_SLOPE = 0.01


def confidence_of(label: Label | None, scores: dict[str, float] | None) -> float | None:
    """The probability of the answer given or, if it is withheld, of the likeliest. A number has none."""
    if not scores:
        return None
    if is_multilabel(label):  # that these labels hold and no others, if labels are independent
        return float(np.prod([score if name in label else 1 - score for name, score in scores.items()]))
    return max(scores.values()) if label is None else scores[str(label)]


def confidence_counts(true: Label, prediction: Prediction) -> Counts:
    confidence = confidence_of(prediction.label, prediction.scores)
    if confidence is None:
        return {}
    level = min(int(confidence * _BINS), _BINS - 1)
    is_right = prediction.label == true
    return one_observation(("confidence", level), confidence) | one_observation(("right", level), is_right)


def reliability(totals: Counts) -> list[tuple[float, float, float]]:
    """For each tenth of the confidence scale that is used: the mean confidence, the accuracy and the examples."""
    return [
        (confidence, mean(totals, ("right", level)) or 0.0, totals["count", ("right", level)])
        for level in range(_BINS)
        if (confidence := mean(totals, ("confidence", level))) is not None
    ]


def expected_error(totals: Counts) -> float | None:
    """ECE: the gap between confidence and accuracy, averaged over the examples."""
    levels = reliability(totals)
    gaps = sum(abs(confidence - accuracy) * size for confidence, accuracy, size in levels)
    return gaps / sum(size for _, _, size in levels) if levels else None


def coverage(confidences: np.ndarray, right: np.ndarray, least: float) -> tuple[float, float | None]:
    """The share of the examples answered at a confidence of `least` or more, and the accuracy on those."""
    answered = confidences >= least
    return float(answered.mean()), float(right[answered].mean()) if answered.any() else None


def fit_temperature(probabilities: np.ndarray, true: Sequence[int]) -> float:
    """The T at which the top class of `softmax(log(probabilities) / T)` best foretells whether it is right.

    `probabilities` is `[rows, classes]`. The loss is the cross-entropy of right against wrong. That of all the
    classes would also reward ruling out the unlikely ones, and so stay too sure where two classes overlap.

    As in Platt's scaling, the targets keep the doubt that so many rows leave. Without it, a small
    validation split with no error would drive T to 0, and every confidence to 100%.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax, logsumexp

    doubt = 1 / (len(probabilities) + 2)
    targets = np.where(probabilities.argmax(1) == np.array(true), 1 - doubt, doubt)
    logits = np.log(np.maximum(np.sort(probabilities, axis=1), 1e-300))  # the top class last

    def cross_entropy(log_temperature: float) -> float:
        scaled = log_softmax(logits / np.exp(log_temperature), axis=1)
        of_top, of_others = scaled[:, -1], logsumexp(scaled[:, :-1], axis=1)
        return float(-(targets * of_top + (1 - targets) * of_others).sum())

    return float(np.exp(minimize_scalar(cross_entropy, bounds=np.log(_TEMPERATURES), method="bounded").x))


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


def fit_contest_level(strengths: np.ndarray, is_wrong: np.ndarray) -> float | None:
    """The level that best tells the wrong answers from the right ones, and contests at most a fifth of them all.

    It maximises the share of the wrong ones above it, less that of the right ones. An answer with no case against it
    has a strength of minus infinity. None means that these rows cannot tell, as when none of them is wrong.
    """
    cases = np.sort(strengths[np.isfinite(strengths)])[::-1]
    most = int(_MOST_CONTESTED * len(strengths))
    levels = (cases + np.append(cases[1:], cases[-1:] - 1)) / 2  # halfway to the next
    levels = levels[:most]
    if not len(levels) or is_wrong.all() or not is_wrong.any():
        return None
    gains = [(strengths[is_wrong] > level).mean() - (strengths[~is_wrong] > level).mean() for level in levels]
    return float(levels[np.argmax(gains)])


def contest_counts(true: Label | None, prediction: Prediction) -> Counts:
    if prediction.contested is None:
        return {}
    counts = one_observation("contested", prediction.contested)
    if isinstance(true, str):
        counts |= one_observation(("right if contested", prediction.contested), prediction.label == true)
    return counts


def contest_scores(totals: Counts) -> dict[str, float | None]:
    return {
        "contested": mean(totals, "contested"),
        "accuracy_contested": mean(totals, ("right if contested", True)),
        "accuracy_uncontested": mean(totals, ("right if contested", False)),
    }

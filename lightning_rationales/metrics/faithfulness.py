"""How a prediction changes when its rationale is erased, or is all that is left."""

import math

from lightning_rationales.metrics import Counts, one_observation
from lightning_rationales.records import Erasure, Prediction

Distribution = dict[str, float]


def faithfulness_counts(prediction: Prediction) -> Counts:
    label, scores = prediction.label, prediction.scores
    counts: Counts = {}
    if not isinstance(label, str) or scores is None:
        return counts
    for name, changed in _by_name(prediction.erasure).items():
        counts |= one_observation(name, scores[label] - changed[label])
        counts |= one_observation(f"{name}_entropy", _entropy(scores) - _entropy(changed))
        counts |= one_observation(f"{name}_kl", _divergence(changed, scores))
    for threshold, erasure in prediction.erasure_at.items():
        for name, changed in _by_name(erasure).items():
            counts |= one_observation((name, threshold), scores[label] - changed[label])
    return counts


def _by_name(erasure: Erasure) -> dict[str, Distribution]:
    named = {"comprehensiveness": erasure.without, "sufficiency": erasure.alone}
    return {name: scores for name, scores in named.items() if scores is not None}


def _normalised(scores: Distribution) -> Distribution:
    mass = sum(scores.values())
    return {label: score / mass for label, score in scores.items() if score > 0}


def _entropy(scores: Distribution) -> float:
    return -sum(p * math.log(p) for p in _normalised(scores).values())


def _divergence(scores: Distribution, reference: Distribution) -> float:
    q = _normalised(reference)
    return sum(p * math.log(p / q[k]) if k in q else math.inf for k, p in _normalised(scores).items())

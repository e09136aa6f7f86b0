"""The scale on which numbers are learned, so that neither a wild label nor a long tail sets it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lightning_rationales.data.corpus import Corpus, listed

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

"""The interface of a length."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.base_part import Part
from lightning_rationales.host import fetch, upload
from lightning_rationales.masks import rank_order
from lightning_rationales.records import Selection, Task, UnitScores
from lightning_rationales.samplers import MaskSampler


@dataclass
class Offer:
    """The units that a `Length` chooses among, with a row for each rationale of each example."""

    scores: UnitScores
    sampler: MaskSampler
    words: np.ndarray  # [rows, units]: in each unit; 0 on padding and, in `fit`, for a label that does not hold
    predict: Callable[[Tensor], Tensor]  # from a mask: `[rows, classes]` of logits, or `[rows]` in 0..1
    temperature: float = 1.0  # divides those logits, in the confidence that is reported
    max_words: int | None = None
    gold: np.ndarray | None = None  # only in `fit`: each unit's gold words, and NaN in a row that nobody marked
    classes: np.ndarray | None = None  # only in `fit`: each row's right class, or 0 and 1 for a label's no and yes

    @cached_property
    def usual(self) -> Selection:
        """What the model's `sparsity` or `budget` would select."""
        return self.sampler.decode(self.scores)

    def strongest(self, count: int | Tensor) -> Tensor:
        """The mask of the sampler's best `count` units in each row, or of as many as `max_words` allows."""
        budget = self.scores.valid.sum(-1).clamp(max=count)
        return self.capped(self.sampler.decode(replace(self.scores, budget=budget)).mask)

    def first_enough(self, masks: Iterable[Tensor], needs_more: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """In each row, the first mask that will do, or else the last. `needs_more` is given it and its output."""
        chosen = torch.zeros_like(self.scores.logits, dtype=torch.float32)
        is_open = torch.ones_like(self.scores.valid[:, :1])
        for mask in masks:
            chosen = mask.where(is_open, chosen)
            is_open = is_open & needs_more(mask, self.predict(mask * is_open))[:, None]
            if not is_open.any():
                break
        return chosen

    def words_in(self, mask: Tensor) -> np.ndarray:
        return (self.words * (fetch(mask) > 0)).sum(-1)

    def capped(self, mask: Tensor) -> Tensor:
        """The mask's strongest units that fit in `max_words`.

        A unit is never cut. Where none of them fits, the text's strongest that does stands in, or else its shortest.
        """
        if self.max_words is None:
            return mask.float()
        kept, order = fetch(mask) > 0, fetch(rank_order(self.usual.probs, self.scores.valid))
        for row in np.flatnonzero(self.words_in(mask) > self.max_words):
            words = self.words[row]
            ranked = order[row][words[order[row]] > 0]
            chosen = _fitting(ranked[kept[row, ranked]], words, self.max_words)
            chosen = chosen or _fitting(ranked, words, self.max_words)[:1] or [ranked[words[ranked].argmin()]]
            kept[row] = np.isin(np.arange(len(words)), chosen)
        return upload(kept, mask.device).float()


def _fitting(units: np.ndarray, words: np.ndarray, room: int) -> list[int]:
    """Each of the units in turn, if it still fits."""
    fitting = []
    for unit in units.tolist():
        if words[unit] <= room:
            fitting.append(unit)
            room -= words[unit]
    return fitting


class Length(Part):
    """Decides how much of each document is shown. A subclass writes `select`.

    Store each constructor argument under its own name, and what `fit` finds in a buffer.
    """

    #: Whether `fit` asks the predictor. If not, a predictor that is solved can learn from the fitted selections.
    asks_predictor: bool = False
    is_fitted: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("is_fitted", torch.tensor(type(self).fit is Length.fit))

    def check(self, task: Task, sampler: MaskSampler) -> None:
        """Refuse a model that it cannot serve."""

    def fit(self, offers: Iterable[Offer]) -> None:
        """Look at this process's validation batches. The model calls it before each validation in training."""

    def select(self, offer: Offer) -> Tensor:
        """A mask `[rows, units]` of 0 and 1. The model then holds it to `max_words`."""
        raise NotImplementedError(f"{type(self).__name__} must define select(offer).")

    def selections(self, offer: Offer) -> list[Tensor]:
        """The masks that a predictor is solved on."""
        return [offer.capped(self.select(offer))]

    def in_training(self, scores: UnitScores) -> UnitScores:
        """The scores that the sampler draws a training mask from, with the budget that it should have."""
        return scores

"""One price for a unit, in all documents."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.errors import require
from lightning_rationales.host import fetch
from lightning_rationales.lengths.base import Length, Offer
from lightning_rationales.masks import standardised, top_units
from lightning_rationales.ranks import gather_objects
from lightning_rationales.records import Task, UnitScores
from lightning_rationales.samplers import MaskSampler

_HALVINGS = 30
_BEYOND_ANY_BONUS = 1000.0  # that a transition adds to a unit's score
_PRICES_FOR_GOLD = 80


@dataclass
class _Outcome:
    """What a price selects of the validation rows, in words."""

    price: float
    selected: float
    where_marked: float  # of those, in rows that have gold
    gold: float  # of those, in the gold


class Threshold(Length):
    """Selects the units whose score is above a price, so that a text with much evidence shows more.

    The price is the same in all documents, and is set on the validation rows. A structured sampler's transition
    still counts.

    Args:
        share: The share of all the words to select. None means the price with the best token F1 on the validation
            gold or, where there is none, as many words as the model's `sparsity` or `budget` would select.
        standardise: First bring each text's scores to a mean of 0 and a deviation of 1. It suits an explainer
            whose level says nothing, such as one that learnt as attention.
        at_least: The fewest units to select in a text. With 0, the predictor may have nothing to read.
    """

    price: Tensor

    def __init__(self, share: float | None = None, standardise: bool = False, at_least: int = 1) -> None:
        super().__init__()
        require(share is None or 0 < share <= 1, f"Threshold's share must be above 0 and at most 1, got {share}.")
        require(at_least >= 0, f"Threshold's at_least must be 0 or more, got {at_least}.")
        self.share = share
        self.standardise = standardise
        self.at_least = at_least
        self.register_buffer("price", torch.tensor(0.0))

    def check(self, task: Task, sampler: MaskSampler) -> None:
        require(
            sampler.needs_explainer,
            f"Threshold sets a price on an explainer's scores, and {type(sampler).__name__} has none. "
            "Give a sparsity or a budget.",
        )

    def select(self, offer: Offer) -> Tensor:
        return self._at(float(self.price), offer) if self.is_fitted else offer.usual.mask

    def _logits(self, scores: UnitScores) -> Tensor:
        return standardised(scores.logits, scores.valid) if self.standardise else scores.logits.float()

    def _at(self, price: float, offer: Offer) -> Tensor:
        scores = offer.scores
        mask = offer.sampler.decode_gains(replace(scores, logits=(self._logits(scores) - price) * scores.valid))
        fewest = top_units(scores.logits, scores.valid, torch.full_like(scores.budget, self.at_least))
        return offer.capped(mask.where(mask.sum(-1, keepdim=True) >= self.at_least, fewest))

    def fit(self, offers: Iterable[Offer]) -> None:
        kept = [_without_features(offer) for offer in offers]
        largest = max((self._logits(offer.scores).abs().max().item() for offer in kept), default=0)

        def counts(mask_of: Callable[[Offer], Tensor]) -> np.ndarray:
            own = sum((_counts(offer, mask_of(offer)) for offer in kept), np.zeros(3))
            return np.sum(gather_objects(own), axis=0)

        def outcome(price: float) -> _Outcome:
            return _Outcome(price, *counts(lambda offer: self._at(price, offer)))

        words, _, gold = counts(lambda offer: offer.scores.valid)
        usual, _, _ = counts(lambda offer: offer.capped(offer.usual.mask))
        reach = max(gather_objects(largest)) + _BEYOND_ANY_BONUS
        ends = outcome(-reach), outcome(reach)
        if self.share is None and gold:
            self.price.fill_(_best_for_gold(outcome, *ends, gold))
        else:
            self.price.fill_(_nearest(outcome, *ends, usual if self.share is None else self.share * words))


def _without_features(offer: Offer) -> Offer:
    """Little enough to be kept for a whole split."""
    scores = replace(offer.scores, features=offer.scores.features[..., :0].clone())
    light = replace(offer, scores=scores, predict=torch.zeros_like)
    light.usual = offer.usual
    return light


def _counts(offer: Offer, mask: Tensor) -> np.ndarray:
    """An `_Outcome`'s."""
    selected = offer.words_in(mask)
    if offer.gold is None:
        return np.array([selected.sum(), 0, 0])
    is_marked = ~np.isnan(offer.gold[:, 0])
    return np.array([selected.sum(), selected[is_marked].sum(), np.nansum(offer.gold * (fetch(mask) > 0))])


def _nearest(outcome: Callable[[float], _Outcome], cheap: _Outcome, dear: _Outcome, words: float) -> float:
    """The price that selects most nearly so many words."""
    for _ in range(_HALVINGS):
        middle = outcome((cheap.price + dear.price) / 2)
        cheap, dear = (middle, dear) if middle.selected > words else (cheap, middle)
    return min(dear, cheap, key=lambda end: abs(end.selected - words)).price


def _best_for_gold(outcome: Callable[[float], _Outcome], cheap: _Outcome, dear: _Outcome, gold: float) -> float:
    """The price with the best token F1. Each new one halves the gap across which the selection grows most."""
    tried = [cheap, dear]
    for _ in range(_PRICES_FOR_GOLD):
        growth = -np.diff(np.sqrt([each.selected for each in tried]))  # the root, to look closer at short selections
        is_open = np.diff([each.price for each in tried]) > (dear.price - cheap.price) / 2**_HALVINGS
        gap = int((growth * is_open).argmax())
        tried.insert(gap + 1, outcome((tried[gap].price + tried[gap + 1].price) / 2))
    scores = np.array([each.gold / (each.where_marked + gold) for each in tried])
    best = [each.price for each, score in zip(tried, scores, strict=True) if score == scores.max()]
    middle = outcome((best[0] + best[-1]) / 2)  # as far as can be from the units on either side
    return middle.price if middle.gold / (middle.where_marked + gold) >= scores.max() else best[-1]

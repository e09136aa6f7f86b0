"""The strongest units in turn, until the predictor is sure."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.errors import require
from lightning_rationales.host import fetch
from lightning_rationales.lengths.base import Length, Offer
from lightning_rationales.ranks import gather_items
from lightning_rationales.records import Task, UnitScores
from lightning_rationales.samplers import MaskSampler

_AGREEMENT = 0.95
_LEVELS = 200


class UntilSure(Length):
    """Lets the predictor read the strongest units in turn, and stops when it is sure.

    Args:
        confidence: Stop when the answer has this probability. None weighs the answer's lead by how much has been
            read and how little is left, against a level that is set on the validation rows. That level shows as
            many words in all as the model's `sparsity` or `budget` would. It shows more where the answers would
            otherwise be less accurate than the whole text's, and differ from them in over 5% of the rows.
    """

    asks_predictor = True
    level: Tensor

    def __init__(self, confidence: float | None = None) -> None:
        super().__init__()
        require(
            confidence is None or 0 < confidence <= 1,
            f"UntilSure's confidence is a probability, above 0 and at most 1, got {confidence}.",
        )
        self.confidence = confidence
        self.register_buffer("level", torch.tensor(0.0))
        self.is_fitted.fill_(confidence is not None)

    def check(self, task: Task, sampler: MaskSampler) -> None:
        require(
            self.confidence is None or not task.is_regression,
            "A regression model gives no confidence. Leave out UntilSure's, or use Threshold.",
        )

    def select(self, offer: Offer) -> Tensor:
        if self.confidence is None and not self.is_fitted:
            return offer.usual.mask
        level = float(self.level) if self.confidence is None else self.confidence
        return offer.first_enough(_in_turn(offer), lambda mask, output: self._sureness(offer, mask, output) < level)

    def _sureness(self, offer: Offer, mask: Tensor, output: Tensor) -> Tensor:
        """A lead on many units is worth more than on one, and the few that are left are unlikely to overturn it."""
        if self.confidence is not None:
            sureness = (output.cpu().double() / offer.temperature).softmax(-1).amax(-1)
            return sureness.to(mask.device, torch.float32)
        read = mask.sum(-1)
        left = offer.scores.valid.sum(-1) - read
        return (_lead(output) * read / left.sqrt()).where(left > 0, torch.inf)

    def fit(self, offers: Iterable[Offer]) -> None:
        if self.confidence is not None:
            return
        traces = gather_items(map(self._trace, offers))
        sureness = np.concatenate([trace[0].ravel() for trace, _ in traces])
        levels = np.append(0, np.quantile(np.append(0, sureness[np.isfinite(sureness)]), np.linspace(0, 1, _LEVELS)))
        words, agrees, gains = np.concatenate([_stopped(trace, levels) for trace, _ in traces], axis=-1)
        affordable = levels[words.sum(-1) <= sum(usual for _, usual in traces)]
        faithful = levels[(agrees.mean(-1) >= _AGREEMENT) | (gains.sum(-1) >= 0)]
        self.level.fill_(max(affordable.max(initial=0), faithful.min(initial=levels[-1])))

    def _trace(self, offer: Offer) -> tuple[np.ndarray, int]:
        """`[4, turns, rows]`, and the words of the usual selection.

        The four are the sureness, the words read, whether the answer is the last turn's, and 1 or -1 if it is
        right where that one is wrong, or the reverse.
        """
        masks = list(_in_turn(offer))
        outputs = [offer.predict(mask) for mask in masks]
        sureness = [fetch(self._sureness(offer, *turn)) for turn in zip(masks, outputs, strict=True)]
        answers = np.array([fetch(_answer(output)) for output in outputs])
        is_right = (answers == offer.classes).astype(int)
        trace = [sureness, list(map(offer.words_in, masks)), answers == answers[-1], is_right - is_right[-1]]
        return np.array(trace, np.float32), offer.words_in(offer.capped(offer.usual.mask)).sum()

    def selections(self, offer: Offer) -> list[Tensor]:
        """The strongest unit, the usual amount, and twice that."""
        usual = offer.scores.budget
        return [offer.strongest(count) for count in (usual.clamp(max=1), usual, 2 * usual)]

    def in_training(self, scores: UnitScores) -> UnitScores:
        """From one unit to twice the usual amount, at random."""
        factors = 2 - 2 * torch.rand_like(scores.sparsity)
        return replace(scores, budget=(factors * scores.budget).ceil().long().minimum(scores.valid.sum(-1)))


def _in_turn(offer: Offer) -> Iterator[Tensor]:
    """One unit more each time, and from eight on a quarter more, until the whole text or `max_words` is reached."""
    count, units, previous = 1, offer.words.shape[1], None
    while True:
        mask = offer.strongest(count)
        if previous is None or not torch.equal(mask, previous):
            yield mask
        if count >= units:
            return
        count, previous = count + max(count // 4, 1), mask


def _lead(output: Tensor) -> Tensor:
    """Of the likeliest class over the next, in logits. A number has none, so only the counts of units decide."""
    if output.ndim == 1 or output.shape[-1] == 1:
        return output.new_ones(len(output))
    first, second = output.float().topk(2).values.unbind(-1)
    return first - second


def _answer(output: Tensor) -> Tensor:
    return torch.zeros_like(output) if output.ndim == 1 else output.argmax(-1)


def _stopped(trace: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """`[3, levels, rows]`: the rest of the trace, at the turn where each level stops."""
    is_sure = trace[0] >= levels[:, None, None]
    is_sure[:, -1] = True
    return trace[1:, is_sure.argmax(1), np.arange(trace.shape[-1])]

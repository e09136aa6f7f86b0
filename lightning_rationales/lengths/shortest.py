"""The shortest of a few selections on which the whole text's answer holds."""

from collections.abc import Sequence

from torch import Tensor

from lightning_rationales.errors import require
from lightning_rationales.lengths.base import Length, Offer
from lightning_rationales.masks import budget_for
from lightning_rationales.records import Task
from lightning_rationales.samplers import MaskSampler


class Shortest(Length):
    """Tries a few shares of the text, and stops at the first on which the predictor answers as on the whole.

    It suits `fit_explainer`, whose answer is the whole text's in any case.

    Args:
        shares: The shares of the units to try. If the answer holds on none, the largest is shown.
    """

    def __init__(self, shares: Sequence[float] = (0.15, 0.25, 0.4, 0.6)) -> None:
        super().__init__()
        require(shares and all(0 < share <= 1 for share in shares), f"Shortest's shares must be in 0..1, got {shares}.")
        self.shares = sorted(shares)

    def check(self, task: Task, sampler: MaskSampler) -> None:
        require(task.labels and not task.multilabel, "Shortest needs one class a text. Use Threshold or UntilSure.")

    def select(self, offer: Offer) -> Tensor:
        valid = offer.scores.valid
        answer = offer.predict(valid.float()).argmax(-1)
        masks = (offer.strongest(budget_for(share, valid.sum(-1))) for share in self.shares)
        return offer.first_enough(masks, lambda _, output: output.argmax(-1) != answer)

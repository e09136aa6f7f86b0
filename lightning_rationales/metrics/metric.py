"""The scores as a torchmetrics `Metric`."""

from collections.abc import Sequence
from typing import Any

import torch.distributed
from torchmetrics import Metric

from lightning_rationales.metrics.counts import Counts, total
from lightning_rationales.metrics.scoring import count, run_scores
from lightning_rationales.records import Example, Label, Prediction


def gather_objects(value: Any) -> list[Any]:
    """`value` from every process, in rank order."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return [value]
    gathered = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(gathered, value)
    return gathered


class RationaleScores(Metric):
    """Task and rationale scores over a whole split, from counts summed over batches and processes.

    The counts are Python floats, not tensor states: their keys depend on the data, and they stay
    in double precision on any device.
    """

    full_state_update = False

    def __init__(self, constant: Label | None = None) -> None:
        super().__init__(sync_on_compute=False, compute_with_cache=False)
        self.constant = constant
        self.counts: Counts = {}

    def update(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> None:
        pairs = zip(examples, predictions, strict=True)
        self.counts = total([self.counts, *(count(example.annotation(), said) for example, said in pairs)])

    def totals(self) -> Counts:
        """The counts of all processes. Every process must call it."""
        return total(gather_objects(self.counts))

    def compute(self) -> dict[str, float]:
        return run_scores(self.totals(), self.constant)

    def reset(self) -> None:
        super().reset()
        self.counts = {}

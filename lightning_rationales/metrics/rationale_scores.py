"""The scores as a `torchmetrics.Metric`."""

import json
import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from lightning_rationales.metrics import Counts, one_observation, total
from lightning_rationales.metrics.scoring import count, run_scores
from lightning_rationales.records import Example, Label, Prediction


class RationaleScores(Metric):
    """The scores of `metrics.json`, by name, each only where it is defined.

    An example counts once, however often it is given, so a sampler that repeats some to fill a process changes
    nothing. The scores do not depend on the batches or on the number of processes, to the last bit.

    Args:
        constant: The training set's majority label or mean target, `task.constant`. It adds `constant_score`.
        kwargs: The arguments of every `Metric`.
    """

    is_differentiable = False
    full_state_update = False
    # Each example's counts, as a line of JSON in bytes. Their names depend on the data, so they fit no fixed tensor.
    lines: list[Tensor]

    def __init__(self, constant: Label | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.constant = constant
        self.add_state("lines", [], dist_reduce_fx="cat")

    @property
    def dtype(self) -> torch.dtype:
        return torch.uint8  # what a process without examples sends to the others

    def update(
        self,
        examples: Sequence[Example],
        predictions: Sequence[Prediction],
        losses: Sequence[float] | None = None,
        places: Sequence[int] | None = None,
    ) -> None:
        """Add `batch.examples` and `model.predict(batch)`.

        Args:
            examples: They are told apart by their ids and texts.
            predictions: One for each.
            losses: Each one's loss, whose mean is the score `loss`.
            places: Each one's place in its split, `batch.indices`, which is the order in which they are summed.
        """
        text = ""
        for row, (example, prediction) in enumerate(zip(examples, predictions, strict=True)):
            counts = count(example.whole.annotation(), prediction, constant=self.constant)
            if losses is not None:
                counts |= one_observation("loss", float(losses[row]))
            checksum = zlib.crc32(json.dumps([example.query, example.text]).encode())
            key = [0 if places is None else int(places[row]), str(example.id), checksum]
            text += json.dumps([key, list(counts.items())], default=float) + "\n"
        if text:
            self.lines.append(torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8).to(self.device))

    def compute(self) -> dict[str, Tensor]:
        scores = run_scores(self._summed(), self.constant)
        return {name: torch.tensor(value, dtype=torch.float64) for name, value in scores.items()}

    def totals(self) -> Counts:
        """The counts that the scores are made from, of all processes. Every process must call it."""
        with self.sync_context():
            return self._summed()

    def _summed(self) -> Counts:
        text = dim_zero_cat(self.lines).cpu().numpy().tobytes() if len(self.lines) else b""
        by_example = {tuple(key): counts for key, counts in map(json.loads, text.splitlines())}
        return total({_hashable(name): value for name, value in by_example[key]} for key in sorted(by_example))


def _hashable(name: Any) -> Any:
    return tuple(map(_hashable, name)) if isinstance(name, list) else name

"""What is known of a unit without a backbone: where it stands, its length, and its overlap with the query."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from lightning_rationales.host import upload_rows
from lightning_rationales.lexical import STEM_LETTERS, query_overlap, unit_texts
from lightning_rationales.records import Batch


def overlap(batch: Batch, letters: int | None = STEM_LETTERS) -> Tensor:
    """Each unit's TF-IDF cosine with the query `[batch, units]`."""
    rows = zip(batch.examples, batch.unit_spans, strict=True)
    cosines = [query_overlap(example.query, unit_texts(example, spans), letters) for example, spans in rows]
    return upload_rows(cosines, batch.unit_sizes)


def word_counts(batch: Batch) -> Tensor:
    """In each unit `[batch, units]`; 0 on padding."""
    return upload_rows([spans[:, 1] - spans[:, 0] for spans in batch.unit_spans], batch.unit_sizes)


def _neighbours(batch: Batch) -> Tensor:
    """The overlap of the unit before, plus that of the unit after."""
    padded = pad(overlap(batch), (1, 1))
    return padded[:, :-2] + padded[:, 2:]


def _opening(batch: Batch) -> Tensor:
    """`1 / √place`, however long the document is."""
    return batch.valid.cumsum(-1).float().rsqrt()


def _length(batch: Batch) -> Tensor:
    return word_counts(batch).clamp(min=1).log()


PRIORS: dict[str, Callable[[Batch], Tensor]] = {
    "overlap": overlap,
    "neighbours": _neighbours,
    "opening": _opening,
    "length": _length,
}
PRIORS_OF_RULES = PRIORS | {"overlap": partial(overlap, letters=None)}  # of whole words


class Priors(nn.Module):
    """A learned weighted sum of some of the `PRIORS`, from the given starting weights."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        super().__init__()
        self.names = sorted(weights)
        self.weights = nn.Parameter(torch.tensor([float(weights[name]) for name in self.names]))

    def forward(self, batch: Batch) -> Tensor:
        values = torch.stack([PRIORS[name](batch) for name in self.names], dim=-1)
        return (values * self.weights.float()).sum(-1)

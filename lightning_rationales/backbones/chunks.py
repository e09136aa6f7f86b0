"""A batch's chunks, in groups that the encoder reads at once, and the units in them. Indices stay on the host."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from lightning_rationales.host import fetch, upload
from lightning_rationales.records import PADDING, Batch

# A group has about this many pieces, which bounds the memory that a long document needs. A CPU is
# also fastest on groups that stay in its cache.
_GROUP_PIECES_ON_A_CPU = 2048
_GROUP_PIECES_ELSEWHERE = 32768


@dataclass
class ChunkGroup:
    """Chunks of similar length. Each field is `[chunks, length]`."""

    pieces: Tensor
    segments: Tensor
    present: Tensor  # bool; False on padding
    unit: np.ndarray  # as in `Batch`
    owner: np.ndarray  # the piece's unit, as a place in the flat `[batch, units]`

    @classmethod
    def of(cls, batch: Batch, chunks: np.ndarray) -> "ChunkGroup":
        unit = np.where(chunks >= 0, fetch(batch.unit).take(chunks), PADDING)
        example = chunks // batch.pieces.shape[1]
        owner = example * batch.unit_sizes.shape[1] + unit
        padded = upload(chunks, batch.pieces.device)
        places = padded.clamp(min=0)
        return cls(batch.pieces.take(places), batch.segments.take(places), padded >= 0, unit, owner)

    @property
    def positions(self) -> Tensor:
        return torch.arange(self.pieces.shape[1], device=self.pieces.device).expand_as(self.pieces)

    @property
    def in_unit(self) -> np.ndarray:
        return self.unit >= 0

    @property
    def at_unit_edge(self) -> np.ndarray:
        """The first and the last piece of each unit."""
        is_first = self.unit != np.roll(self.unit, 1, axis=1)
        is_last = self.unit != np.roll(self.unit, -1, axis=1)
        return self.in_unit & (is_first | is_last)


def chunk_groups(batch: Batch) -> Iterator[ChunkGroup]:
    """From the longest chunks to the shortest, each group cut to its longest."""
    chunks = fetch(batch.chunks)
    lengths = (chunks >= 0).sum(-1)
    waiting = np.argsort(-lengths, kind="stable")
    limit = _GROUP_PIECES_ON_A_CPU if batch.chunks.is_cpu else _GROUP_PIECES_ELSEWHERE
    while len(waiting):
        longest = lengths[waiting[0]]
        members, waiting = np.split(waiting, [max(limit // longest, 1)])
        yield ChunkGroup.of(batch, chunks[members, :longest])


def pool_runs(states: Tensor, filled: np.ndarray, starts: np.ndarray, pooling: str) -> Tensor:
    """A vector for each run of states. `starts` counts through the `filled` slots of `[chunks, slots, size]`."""
    flat_states, slots, device = states.flatten(0, 1), np.flatnonzero(filled), states.device
    if pooling == "mean":
        return embedding_bag(upload(slots, device), flat_states.float(), upload(starts, device), mode="mean")
    ends = np.append(starts[1:], len(slots))
    first_and_last = np.stack([slots[starts], slots[ends - 1]], axis=1)
    return flat_states.index_select(0, upload(first_and_last.flatten(), device)).view(len(starts), -1)

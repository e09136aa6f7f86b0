"""A batch's chunks, in groups that the encoder reads at once, and the units in them."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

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
    unit: Tensor  # as in `Batch`
    owner: Tensor  # the piece's unit, as a place in the flat `[batch, units]`

    @classmethod
    def of(cls, batch: Batch, chunks: Tensor) -> "ChunkGroup":
        present = chunks >= 0
        places = chunks.clamp(min=0)
        unit = batch.unit.take(places).masked_fill(~present, PADDING)
        example = places // batch.pieces.shape[1]
        owner = example * batch.unit_sizes.shape[1] + unit
        return cls(batch.pieces.take(places), batch.segments.take(places), present, unit, owner)

    @property
    def positions(self) -> Tensor:
        return torch.arange(self.pieces.shape[1], device=self.pieces.device).expand_as(self.pieces)

    @property
    def in_unit(self) -> Tensor:
        return self.unit >= 0

    @property
    def at_unit_edge(self) -> Tensor:
        """The first and the last piece of each unit."""
        is_first = self.unit != self.unit.roll(1, dims=1)
        is_last = self.unit != self.unit.roll(-1, dims=1)
        return self.in_unit & (is_first | is_last)


def chunk_groups(batch: Batch) -> Iterator[ChunkGroup]:
    """From the longest chunks to the shortest, each group cut to its longest."""
    sorted_lengths, order = (batch.chunks >= 0).sum(-1).sort(descending=True, stable=True)
    lengths = sorted_lengths.tolist()
    limit = _GROUP_PIECES_ON_A_CPU if batch.chunks.is_cpu else _GROUP_PIECES_ELSEWHERE
    start = 0
    while start < len(lengths):
        count = max(limit // lengths[start], 1)
        members = order[start : start + count]
        yield ChunkGroup.of(batch, batch.chunks[members, : lengths[start]])
        start += count


def pool_runs(states: Tensor, filled: Tensor, sizes: Tensor, pooling: str) -> Tensor:
    """A vector for each run of `sizes` states, counted through the `filled` slots of `[chunks, slots, size]`."""
    flat_states = states.flatten(0, 1)
    slots = filled.flatten().nonzero().squeeze(1)
    starts = sizes.cumsum(0) - sizes
    if pooling == "mean":
        return embedding_bag(slots, flat_states.float(), starts, mode="mean")
    first_and_last = torch.stack([slots[starts], slots[starts + sizes - 1]], dim=1)
    return flat_states.index_select(0, first_and_last.flatten()).view(len(sizes), -1)

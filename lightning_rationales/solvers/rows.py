"""Rows of features with their targets, as a linear model is solved on them."""

import os
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lightning_rationales.ranks import gather_objects

Matrix = Any  # a float32 array, or a scipy CSR matrix

_SHARD_BYTES = 50_000_000
_SHARDS_IN_MEMORY = 8


def matrix(block: Tensor) -> Matrix:
    """A 2-D tensor for the solver. A sparse one stays sparse."""
    block = block.detach().float().cpu()
    if not block.is_sparse:
        return block.numpy()
    block = block.coalesce()
    rows = sparse.csr_matrix((block.values().numpy(), tuple(block.indices().numpy())), block.shape)
    rows.eliminate_zeros()
    return rows


@dataclass
class Rows:
    """Each kind of feature is a block of columns, sparse or dense."""

    blocks: Sequence[Matrix]
    targets: Tensor  # a row each, of whatever the loss takes
    offsets: Tensor | None = None  # [rows, outputs]: what an earlier model gives. The one to solve for adds to it

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: np.ndarray) -> "Rows":
        offsets = None if self.offsets is None else self.offsets[rows]
        return Rows([block[rows] for block in self.blocks], self.targets[rows], offsets)

    @property
    def columns(self) -> int:
        return sum(block.shape[1] for block in self.blocks)

    @property
    def entries(self) -> int:
        """How many numbers the blocks hold."""
        return sum(block.size for block in self.blocks)

    @classmethod
    def stacked(cls, parts: Sequence["Rows"]) -> "Rows":
        blocks = [
            sparse.vstack(pieces, format="csr") if sparse.issparse(pieces[0]) else np.concatenate(pieces)
            for pieces in zip(*(part.blocks for part in parts), strict=True)
        ]
        offsets = [part.offsets for part in parts if part.offsets is not None]
        return cls(blocks, torch.cat([part.targets for part in parts]), torch.cat(offsets) if offsets else None)


class Shards:
    """Any number of rows, which are read a shard at a time. Those that memory should not hold wait on disk.

    Args:
        is_shared: Whether every process of the run holds a share of the rows. All must then make the same calls.
        one_of: How many like it are held at once, and so share the memory.
    """

    def __init__(self, *rows: Rows, is_shared: bool = False, one_of: int = 1) -> None:
        self._is_shared = is_shared
        self._shard_bytes = _SHARD_BYTES / one_of
        self._count = 0
        self._pending: list[Rows] = []
        self._pending_bytes = 0
        self._in_memory: list[Rows] = []
        self._file: IO[bytes] | None = None
        self._places: list[int] = []  # where each shard on disk starts
        for part in rows:
            self.add(part)

    def add(self, rows: Rows) -> None:
        self._count += len(rows)
        self._pending.append(rows)
        self._pending_bytes += 8 * rows.entries  # a value and its column
        if self._pending_bytes > self._shard_bytes:
            self._close_shard()

    def _close_shard(self) -> None:
        shard = Rows.stacked(self._pending)
        self._pending, self._pending_bytes = [], 0
        if len(self._in_memory) < _SHARDS_IN_MEMORY:
            self._in_memory.append(shard)
            return
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 (it has no name, and goes with this object)
        self._places.append(self._file.seek(0, os.SEEK_END))
        pickle.dump(shard, self._file, pickle.HIGHEST_PROTOCOL)

    def __iter__(self) -> Iterator[Rows]:
        """This process's shards."""
        if self._pending:
            self._close_shard()
        yield from self._in_memory
        for place in self._places:
            assert self._file is not None
            self._file.seek(place)
            yield pickle.load(self._file)

    def __del__(self) -> None:
        if self._file is not None:
            self._file.close()

    def gather(self, value: Any) -> list[Any]:
        """`value` from every process that holds a share."""
        return gather_objects(value) if self._is_shared else [value]

    def count(self) -> int:
        """The rows of all processes."""
        return sum(self.gather(self._count))

    def sample(self, most: int) -> list[Rows]:
        """All processes' rows or, if they are more than `most`, about so many, evenly spaced."""
        share = min(most / max(self.count(), 1), 1)
        chosen = np.linspace(0, self._count - 1, round(share * self._count)).round().astype(int)
        parts, first = [], 0
        for shard in self:
            parts.append(shard[chosen[(chosen >= first) & (chosen < first + len(shard))] - first])
            first += len(shard)
        return [part for share in self.gather(parts) for part in share]

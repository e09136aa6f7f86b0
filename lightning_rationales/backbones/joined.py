"""Several backbones side by side."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rationales.backbones import Backbone, BackboneSettings, WithWordVectors, freeze
from lightning_rationales.errors import require
from lightning_rationales.records import Batch, Task


class Joined(Backbone):
    """What a list of backbones becomes: their vectors, concatenated."""

    def __init__(self, members: Sequence[Backbone]) -> None:
        super().__init__()
        require(members, "A list of backbones cannot be empty.")
        self.members: Any = nn.ModuleList(members)
        self.reads_pieces = all(member.reads_pieces for member in members)
        self.needs_encoder = any(member.needs_encoder for member in members)
        self.has_mask_gradient = any(member.has_mask_gradient for member in members)
        self.features_are_scores = all(member.features_are_scores for member in members)

    def check(self, task: Task, settings: BackboneSettings) -> None:
        for member in self.members:
            member.check(task, settings)

    def setup(self, task: Task, settings: BackboneSettings) -> None:
        for member in self.members:
            member.setup(task, settings)
        self.unit_size = sum(member.unit_size for member in self.members)
        self.reading_size = sum(member.reading_size for member in self.members)

    def featurise(self, batch: Batch, for_units: bool = True) -> Batch:
        for member in self.members:
            batch = member.featurise(batch, for_units)
        return batch

    def units(self, batch: Batch) -> Tensor:
        return torch.cat([member.units(batch) for member in self.members], dim=-1)

    def unit_blocks(self, batch: Batch) -> list[Tensor]:
        return [block for member in self.members for block in member.unit_blocks(batch)]

    @property
    def dense_size(self) -> int:
        return sum(member.dense_size for member in self.members)

    @property
    def reading_blocks(self) -> list[int]:
        return [size for member in self.members for size in member.reading_blocks]

    def read(self, batch: Batch, mask: Tensor, needed: Tensor) -> Tensor:
        return torch.cat([member.read(batch, mask, needed) for member in self.members], dim=-1)

    def read_blocks(self, batch: Batch, mask: Tensor, needed: Tensor) -> list[Tensor]:
        return [block for member in self.members for block in member.read_blocks(batch, mask, needed)]

    def readable(self, batch: Batch, mask: Tensor, ranking: Tensor) -> Tensor:
        return torch.stack([member.readable(batch, mask, ranking) for member in self.members]).all(0)

    def word_vectors(self) -> nn.Module:
        return nn.ModuleList(member.word_vectors() for member in self.members if isinstance(member, WithWordVectors))

    def freeze(self, layers: int) -> None:
        for member in self.members:
            if isinstance(member, WithWordVectors):
                freeze(member, layers)

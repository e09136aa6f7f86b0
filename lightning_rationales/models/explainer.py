"""The half of the model that scores units."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_rationales.models.attention import Visibility, pack
from lightning_rationales.models.encoder import Encoder
from lightning_rationales.records import PADDING, Batch

# Chunks go through the encoder in groups of about this many pieces, which bounds the memory that a
# long document needs. A CPU is also fastest on groups that stay in its cache.
_GROUP_PIECES = {"cpu": 2048}
_GROUP_PIECES_ELSEWHERE = 32768


class PositionBias(nn.Module):
    """A learned, piecewise linear function of how far through the window a unit lies.

    An encoder that reads in chunks cannot tell a document's opening from its conclusion.
    """

    KNOTS = 6
    GAIN = 8.0  # Adam moves each weight at one pace, and a logit sums far fewer of these than of the head's

    def __init__(self) -> None:
        super().__init__()
        self.heights = nn.Parameter(torch.zeros(self.KNOTS))

    def forward(self, valid: Tensor) -> Tensor:
        progress = (valid.cumsum(-1) - 0.5) / valid.sum(-1, keepdim=True)
        distances = progress[..., None] * (self.KNOTS - 1) - torch.arange(self.KNOTS, device=valid.device)
        return self.GAIN * ((1 - distances.abs()).clamp(min=0) * self.heights.float()).sum(-1)


class Explainer(nn.Module):
    """Encodes each chunk of `query, document`, pools the pieces of each unit, and gives it a logit."""

    def __init__(
        self, encoder: Encoder, pooling: Literal["first_last", "mean"], position_bias: bool, sentence_weight: float
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.pooling = pooling
        self.sentence_weight = sentence_weight
        self.feature_size = encoder.size * (2 if pooling == "first_last" else 1)
        self.head = nn.Linear(self.feature_size, 1)
        self.position_bias = PositionBias() if position_bias else None

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Logits `[batch, units]` and features `[batch, units, feature_size]`, both zero on padding."""
        rows, width = batch.unit_sizes.shape
        groups = list(_groups(batch.chunks))
        embedded = self.encoder.embed([batch.pieces.take(chunks.clamp(min=0)) for chunks in groups])
        owners, parts = zip(*map(partial(self._encode, batch), groups, embedded), strict=True)
        pooled = torch.cat(parts).to(self.head.weight.dtype)
        features = pooled.new_zeros(rows * width, self.feature_size).index_copy(0, torch.cat(owners), pooled)
        features = features.view(rows, width, -1)
        with torch.autocast(features.device.type, enabled=False):  # half precision would tie the ranking
            logits = self.head(features).squeeze(-1).float()
        valid = batch.unit_sizes > 0
        if self.position_bias is not None:
            logits = logits + self.position_bias(valid)
        if self.sentence_weight:
            logits = logits.lerp(_sentence_means(logits, batch.sentence, valid), self.sentence_weight)
        return logits * valid, features

    def _encode(self, batch: Batch, chunks: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
        """The units in these chunks, as places in the flat batch, and their features."""
        present, places = chunks >= 0, chunks.clamp(min=0)
        positions = torch.arange(chunks.shape[1], device=chunks.device).expand_as(chunks)
        inputs = words, batch.segments.take(places), Visibility(present, positions)
        unit = batch.unit.take(places).masked_fill(~present, PADDING)
        owner = places // batch.pieces.shape[1] * batch.unit_sizes.shape[1] + unit
        pooled = unit >= 0
        if self.pooling == "mean":
            states, slots = self.encoder(*inputs), pooled
        else:
            pooled = pooled & ((unit != unit.roll(1, 1)) | (unit != unit.roll(-1, 1)))
            wanted, slots = pack(pooled)
            states = self.encoder(*inputs, wanted=wanted)
        owners, sizes = owner[pooled].unique_consecutive(return_counts=True)  # a unit never straddles two chunks
        pieces, starts, states = (slots.flatten().nonzero().squeeze(1), sizes.cumsum(0) - sizes, states.flatten(0, 1))
        if self.pooling == "mean":
            return owners, functional.embedding_bag(pieces, states.float(), starts, mode="mean")
        ends = torch.stack([pieces[starts], pieces[starts + sizes - 1]], dim=1)
        return owners, states.index_select(0, ends.flatten()).view(-1, self.feature_size)


def _sentence_means(values: Tensor, sentence: Tensor, valid: Tensor) -> Tensor:
    """For each unit, the mean of `values` over the real units of its sentence."""
    sums, sizes = (torch.zeros_like(values).scatter_add(1, sentence, part) for part in (values * valid, valid.float()))
    return (sums / sizes.clamp(min=1)).gather(1, sentence)


def _groups(chunks: Tensor) -> Iterator[Tensor]:
    """Chunks of similar length together, each group cut to its longest."""
    lengths, order = (chunks >= 0).sum(-1).sort(descending=True, stable=True)
    limit, sizes, start = _GROUP_PIECES.get(chunks.device.type, _GROUP_PIECES_ELSEWHERE), lengths.tolist(), 0
    while start < len(sizes):
        count = max(limit // sizes[start], 1)
        yield chunks[order[start : start + count], : sizes[start]]
        start += count

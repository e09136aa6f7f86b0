"""A pretrained encoder that reads the whole text at once, under gated attention."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from lightning_rationales.backbones import Backbone, BackboneSettings, needed_pieces, outline_of, pretrained
from lightning_rationales.backbones.activations import Activations
from lightning_rationales.backbones.gated_attention import (
    GATED_ATTENTION,
    Visibility,
    attention_weights,
    can_narrow,
    narrowed,
    prove_gating,
    require_attention_interface,
    take,
)
from lightning_rationales.errors import require
from lightning_rationales.host import fetch, upload
from lightning_rationales.masks import fit_to_limit
from lightning_rationales.pretrained import have_one_vocabulary
from lightning_rationales.records import ALWAYS_READ, PADDING, Batch, Task

# A group has about this many pieces, which bounds the memory that a long document needs. A CPU is
# also fastest on groups that stay in its cache.
_GROUP_PIECES_ON_A_CPU = 2048
_GROUP_PIECES_ELSEWHERE = 32768


@dataclass
class _ChunkGroup:
    """Chunks of similar length. Each field is `[chunks, length]`, and the indices stay on the host."""

    pieces: Tensor
    segments: Tensor
    present: Tensor  # bool; False on padding
    unit: np.ndarray  # as in `Batch`
    owner: np.ndarray  # the piece's unit, as a place in the flat `[batch, units]`

    @classmethod
    def of(cls, batch: Batch, chunks: np.ndarray) -> "_ChunkGroup":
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


def _chunk_groups(batch: Batch) -> Iterator[_ChunkGroup]:
    """From the longest chunks to the shortest, each group cut to its longest."""
    chunks = fetch(batch.chunks)
    lengths = (chunks >= 0).sum(-1)
    waiting = np.argsort(-lengths, kind="stable")
    limit = _GROUP_PIECES_ON_A_CPU if batch.chunks.is_cpu else _GROUP_PIECES_ELSEWHERE
    while len(waiting):
        longest = lengths[waiting[0]]
        members, waiting = np.split(waiting, [max(limit // longest, 1)])
        yield _ChunkGroup.of(batch, chunks[members, :longest])


class Transformer(Backbone):
    """A BERT-like encoder over `query, document`, whose attention to each piece is scaled by its gate.

    Args:
        encoder: Another encoder than the model's, with the same vocabulary. None means the model's.
    """

    def __init__(self, encoder: str | None = None) -> None:
        super().__init__()
        self.encoder = encoder

    def check(self, task: Task, settings: BackboneSettings) -> None:
        require(
            settings.close_gaps is not False or task.reading.window != "whole",
            "The whole window needs close_gaps: a long document's positions pass the encoder's limit.",
        )
        name = self.encoder or str(settings.encoder)
        require_attention_interface(name, pretrained.encoder_config(name, self.stored.get("config"), settings))
        require(
            self.stored or have_one_vocabulary(name, str(settings.encoder)),
            f"{name} cannot read the pieces of {settings.encoder}: two Transformer backbones need one vocabulary.",
        )

    def setup(self, task: Task, settings: BackboneSettings) -> None:
        name = self.encoder or str(settings.encoder)
        config = pretrained.encoder_config(name, self.stored.get("config"), settings)
        source = None if self.stored else name
        self.model: Any = pretrained.load_encoder(source, config, attn_implementation=GATED_ATTENTION)
        if not self.stored:
            prove_gating(name, self.model)
        self.stored["config"] = pretrained.without_code(self.model.config.to_dict())

        self._activations = Activations(settings.activation_gb)
        self.pooling = settings.pooling
        self.predictor_pooling = settings.predictor_pooling
        self.close_gaps = settings.close_gaps or task.reading.window == "whole"
        self.max_length = task.reading.max_length
        self.reading_size = config.hidden_size
        self.unit_size = config.hidden_size * (2 if self.pooling == "first_last" else 1)
        takes_segments = "token_type_ids" in inspect.signature(self.model.forward).parameters
        self._reads_segments = takes_segments and getattr(config, "type_vocab_size", 1) > 1
        self._first_position = _first_position(self.model)
        limit = config.max_position_embeddings - self._first_position
        require(self.max_length <= limit, f"{name} reads at most {limit} pieces: set data.max_length to that or less.")

    def units(self, batch: Batch) -> Tensor:
        groups = list(_chunk_groups(batch))
        words = pretrained.embedded(self.word_vectors(), [group.pieces for group in groups])
        owners, vectors = zip(*map(self._units_in, groups, words), strict=True)
        pooled = torch.cat(vectors)
        blank = pooled.new_zeros(batch.unit_sizes.numel(), self.unit_size)
        places = upload(np.concatenate(owners), pooled.device)
        return blank.index_copy(0, places, pooled).unflatten(0, batch.unit_sizes.shape)

    def _units_in(self, group: _ChunkGroup, words: Tensor) -> tuple[np.ndarray, Tensor]:
        """The group's units, as places in the flat batch, and their features."""
        visibility = Visibility(group.present, group.positions)
        if self.pooling == "mean":
            pooled = filled = group.in_unit
            states = self(words, group.segments, visibility)
        else:
            pooled = group.at_unit_edge
            counts = pooled.sum(-1, keepdims=True)
            filled = np.arange(counts.max()) < counts
            wanted = np.zeros(filled.shape, np.int64)
            wanted[filled] = pooled.nonzero()[1]
            states = self(words, group.segments, visibility, upload(wanted, words.device))
        owners = group.owner[pooled]
        starts = np.flatnonzero(np.diff(owners, prepend=-1))  # no unit straddles two chunks
        return owners[starts], _pool_runs(states, filled, starts, self.pooling)

    def readable(self, batch: Batch, mask: Tensor, ranking: Tensor) -> Tensor:
        if batch.pieces.shape[1] <= self.max_length:
            return batch.valid
        room = self.max_length - (batch.unit == ALWAYS_READ).sum(-1)
        return fit_to_limit(mask, ranking, batch.unit_sizes, room)

    def read(self, batch: Batch, mask: Tensor, needed: Tensor) -> Tensor:
        """Only the query and the needed units reach the encoder, packed in order."""
        outline = outline_of(mask, needed)
        places, present = needed_pieces(batch, needed, outline, self.max_length)
        gates = batch.gates(mask).gather(1, places) * present
        positions = (gates > 0).cumsum(-1) - 1 if self.close_gaps else places
        has_zero_gates = mask.requires_grad and outline.has_closed_gates
        needs_no_gates = not mask.requires_grad and outline.has_only_ones
        visibility = Visibility(present, positions, None if needs_no_gates else gates, has_zero_gates)
        words = self.word_vectors()(batch.pieces.gather(1, places))
        segments = batch.segments.gather(1, places)
        if self.predictor_pooling == "cls":
            return self(words, segments, visibility, wanted=torch.zeros_like(places[:, :1]))[:, 0]
        return (self(words, segments, visibility) * gates[..., None]).sum(1) / gates.sum(1, keepdim=True)

    def attention(self, batch: Batch) -> Tensor:
        """In the last layer, from the places that the head reads: the mean over heads, summed over pieces."""
        shares = torch.zeros(batch.unit_sizes.numel(), device=batch.pieces.device)
        for group in _chunk_groups(batch):
            last_layer: dict[str, Any] = {}
            visibility = Visibility(group.present, group.positions, last_layer=last_layer)
            self._encode(self.word_vectors()(group.pieces), group.segments, visibility)
            weights = attention_weights(**last_layer).mean(1)
            readers = group.positions == 0 if self.predictor_pooling == "cls" else group.present
            received = (weights * readers[..., None]).sum(1) / readers.sum(1, keepdim=True)
            in_units = received.take(upload(np.flatnonzero(group.in_unit), shares.device))
            shares.index_add_(0, upload(group.owner[group.in_unit], shares.device), in_units.float())
        return shares.view(batch.unit_sizes.shape)

    def forward(self, words: Tensor, segments: Tensor, visibility: Visibility, wanted: Tensor | None = None) -> Tensor:
        """From word vectors, every state `[batch, length, size]`, or those at the places `wanted`."""

        def encode(rows: slice) -> Tensor:
            places = None if wanted is None else wanted[rows]
            return self._encode(words[rows], segments[rows], visibility.of_rows(rows), places)

        return self._activations.run(self.model, encode, visibility.present, is_fused=not visibility.has_zero_gates)

    def _encode(self, words: Tensor, segments: Tensor, visibility: Visibility, wanted: Tensor | None = None) -> Tensor:
        positions = visibility.positions + self._first_position
        inputs = {"inputs_embeds": words, "position_ids": positions, "visibility": visibility}
        inputs |= {"token_type_ids": segments} if self._reads_segments else {}
        if wanted is not None and (layers := pretrained.layers_of(self.model)) and can_narrow(layers[-1]):
            with narrowed(layers[-1], wanted):
                return self.model(**inputs).last_hidden_state
        states = self.model(**inputs).last_hidden_state
        return states if wanted is None else take(states, wanted)

    def word_vectors(self) -> nn.Module:
        return self.model.get_input_embeddings()

    def repeated_layers(self) -> Sequence[nn.Module]:
        layers = list(pretrained.layers_of(self.model) or ())
        return layers[:-1] if layers and can_narrow(layers[-1]) else layers  # its hooks differ from call to call

    def freeze(self, layers: int) -> None:
        pretrained.freeze_lowest(self.model, layers)


def _first_position(model: nn.Module) -> int:
    """RoBERTa's positions start after its padding index."""
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding_index = getattr(table, "padding_idx", None)
    return 0 if padding_index is None else padding_index + 1


def _pool_runs(states: Tensor, filled: np.ndarray, starts: np.ndarray, pooling: str) -> Tensor:
    """A vector for each run of states. `starts` counts through the `filled` slots of `[chunks, slots, size]`."""
    flat_states, slots, device = states.flatten(0, 1), np.flatnonzero(filled), states.device
    if pooling == "mean":
        return embedding_bag(upload(slots, device), flat_states.float(), upload(starts, device), mode="mean")
    ends = np.append(starts[1:], len(slots))
    first_and_last = np.stack([slots[starts], slots[ends - 1]], axis=1)
    return flat_states.index_select(0, upload(first_and_last.flatten(), device)).view(len(starts), -1)

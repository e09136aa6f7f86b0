"""A bidirectional GRU over the encoder's word vectors, as most papers on Beer use."""

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rationales import parts
from lightning_rationales.backbones import Backbone, BackboneSettings, needed_pieces, outline_of
from lightning_rationales.backbones.pretrained import encoder_config, load_encoder, refusing_unusable
from lightning_rationales.host import peek, upload
from lightning_rationales.records import PADDING, Batch, Task
from lightning_rationales.solvers.gated_scan import gated_scan

_DEFAULT_DROPOUT = 0.2


class GRU(Backbone):
    """Reads `query, document` in both directions. Its word vectors start from the encoder's.

    A gate scales the change that a piece makes to the state, so a closed piece leaves no trace, not
    even a gap. A unit is the mean of its pieces' states, and a reading is the maximum of the gated ones.

    Args:
        hidden_size: The size of the state in each direction.
    """

    def __init__(self, hidden_size: int = 100) -> None:
        super().__init__()
        self.hidden_size = parts.at_least(self, "hidden_size", hidden_size, 1)

    def setup(self, task: Task, settings: BackboneSettings) -> None:
        if "vectors" in self.stored:
            self.vectors = nn.Embedding(*self.stored["vectors"])
        else:
            with refusing_unusable(settings.encoder, "GRU"):
                encoder = load_encoder(settings.encoder, encoder_config(str(settings.encoder), None, settings))
                pretrained = encoder.get_input_embeddings().get_parameter("weight")
            self.vectors = nn.Embedding.from_pretrained(pretrained.detach(), freeze=False)
            self.stored["vectors"] = list(self.vectors.weight.shape)
        width = self.vectors.embedding_dim
        self.norm = nn.LayerNorm(width)  # a transformer's vectors are short, and expect one
        self.dropout = nn.Dropout(_DEFAULT_DROPOUT if settings.dropout is None else settings.dropout)
        self.rightward = nn.GRUCell(width, self.hidden_size)
        self.leftward = nn.GRUCell(width, self.hidden_size)
        self.unit_size = self.reading_size = 2 * self.hidden_size

    def units(self, batch: Batch) -> Tensor:
        return batch.unit_means(self(batch.pieces, batch.unit != PADDING))

    def read(self, batch: Batch, mask: Tensor, needed: Tensor) -> Tensor:
        outline = outline_of(mask, needed)
        places, present = needed_pieces(batch, needed, outline)
        gates = batch.gates(mask).gather(1, places) * present
        tries_opening = mask.requires_grad and outline.has_closed_gates
        states, *if_opened = self._states(batch.pieces.gather(1, places), gates, tries_opening)
        heights = (states + 1) * gates[..., None]  # a state is above -1, so a closed piece is never the highest
        reading = heights.amax(1) - 1
        if not tries_opening:
            return reading
        # A maximum has no slope at a piece that is far from winning it, so nothing would ask for a closed word.
        # This adds zero, and gives each closed gate what opening it would add to the maximum.
        gains = (if_opened[0] - reading.detach()[:, None]).clamp(min=0)
        return reading + ((gates * (gates == 0))[..., None] * gains).sum(1)

    def attention(self, batch: Batch) -> Tensor:
        """The share of the reading's coordinates whose maximum lies in each unit."""
        present = batch.unit != PADDING
        highest = self(batch.pieces, present).masked_fill(~present[..., None], -1).argmax(1)
        owners = batch.unit.gather(1, highest)
        wins = torch.zeros_like(batch.valid, dtype=torch.float32)
        return wins.scatter_add(1, owners.clamp(min=0), (owners >= 0).float()) / self.reading_size

    def forward(self, pieces: Tensor, gates: Tensor) -> Tensor:
        """Each piece's states `[batch, length, 2 · hidden_size]`."""
        return self._states(pieces, gates, tries_opening=False)[0]

    def _states(self, pieces: Tensor, gates: Tensor, tries_opening: bool) -> list[Tensor]:
        """The states and, if asked, those that each closed piece would have if it alone were opened."""
        with torch.autocast(pieces.device.type, enabled=False):  # rounding errors would add up along the text
            vectors, places = self._embed(pieces)
            gates = gates.T.to(vectors.dtype)
            from_the_left = _scan(self.rightward, vectors, places, gates, tries_opening)
            from_the_right = _scan(self.leftward, vectors, places.flip(0), gates.flip(0), tries_opening)
        return [
            torch.cat([left.transpose(0, 1), right.flip(0).transpose(0, 1)], dim=-1)
            for left, right in zip(from_the_left, from_the_right, strict=True)
        ]

    def _embed(self, pieces: Tensor) -> tuple[Tensor, Tensor]:
        """Vectors, and each piece's place among them `[length, batch]`. Where it can, a repeated piece has one."""
        known = None if self.training and self.dropout.p else peek(pieces)
        if known is None:
            own_places = torch.arange(pieces.numel(), device=pieces.device).view(pieces.T.shape)
            return self.dropout(self.norm(self.vectors(pieces.T.flatten()))), own_places
        distinct, places = np.unique(known.T.flatten(), return_inverse=True)
        vectors = self.norm(self.vectors(upload(distinct, pieces.device)))
        return vectors, upload(places, pieces.device).view(pieces.T.shape)

    def word_vectors(self) -> nn.Module:
        return self.vectors


def _scan(cell: nn.GRUCell, vectors: Tensor, places: Tensor, gates: Tensor, tries_opening: bool) -> list[Tensor]:
    """The cell's states `[length, batch, size]` over `vectors[places]`."""
    size = cell.hidden_size
    projected = vectors @ cell.weight_ih.view(3, size, -1).mT + cell.bias_ih.view(3, 1, size)
    rows = places + len(vectors) * torch.arange(3, device=places.device)[:, None, None]
    inputs = nn.functional.embedding(rows, projected.flatten(0, 1))
    weight, bias = cell.weight_hh.view(3, size, size).mT, cell.bias_hh.view(3, 1, size)
    states = gated_scan(inputs, gates, weight, bias)
    if not tries_opening:
        return [states]
    with torch.no_grad():  # a closed piece holds the state before it, so one more step of the cell opens it
        from_state = (states.flatten(0, 1) @ weight + bias).view_as(inputs)
        reset, update = (inputs[:2] + from_state[:2]).sigmoid()
        candidate = (inputs[2] + reset * from_state[2]).tanh()
        return [states, candidate.lerp(states, update)]

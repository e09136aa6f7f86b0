"""A sentence encoder on each unit alone."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lightning_rationales.backbones.base import BackboneSettings
from lightning_rationales.backbones.outline import outline_of
from lightning_rationales.backbones.text_encoder import TextEncoder, Texts
from lightning_rationales.errors import require
from lightning_rationales.host import fetch, upload
from lightning_rationales.lexical import unit_texts
from lightning_rationales.records import Batch, Task

_POOLINGS = ("cls", "max", "lasttoken")  # besides the mean, as sentence-transformers names them


class Unitwise(TextEncoder):
    """Encodes each unit alone, with the pooling that the encoder was trained with, or else the mean.

    A reading is the mean of the selected units' vectors. So the cost is linear in the document, and with
    `shared_encoder` one pass serves both halves of the model. Any Hugging Face encoder works.

    Args:
        frozen: Keep the encoder's weights, and encode each distinct unit once. A query is then encoded
            apart: its vector and their dot product follow the text's. Otherwise it is read beside each unit.
    """

    def __init__(self, frozen: bool = True) -> None:
        super().__init__()
        self.frozen = frozen

    def setup(self, task: Task, settings: BackboneSettings) -> None:
        from transformers import AutoModel

        self.load(settings.encoder, settings, AutoModel)
        if "pooling" not in self.stored:
            self.stored["pooling"] = trained_pooling(str(settings.encoder))
        self.pooling = self.stored["pooling"]
        self.pairs_query = task.queries_vary and not self.frozen
        self.appends_query = task.queries_vary and self.frozen
        self.vector_size = self.network.config.hidden_size
        self.unit_size = self.reading_size = 2 * self.vector_size + 1 if self.appends_query else self.vector_size
        self._latest: tuple[Batch, Tensor] | None = None

    def summarise(self, output: Any, present: Tensor) -> Tensor:
        states = output.last_hidden_state.float()
        if self.pooling == "cls":
            pooled = states[:, 0]
        elif self.pooling == "lasttoken":
            pooled = states[torch.arange(len(states), device=states.device), present.sum(-1) - 1]
        elif self.pooling == "max":
            pooled = states.masked_fill(~present[..., None], -torch.inf).amax(1)
        else:
            pooled = (states * present[..., None]).sum(1) / present.sum(-1, keepdim=True).clamp(min=1)
        return normalize(pooled, dim=-1) if self.frozen else pooled

    def units(self, batch: Batch) -> Tensor:
        vectors = self._vectors(batch, fetch(batch.unit_sizes) > 0)
        if not self.frozen:
            self._latest = (batch, vectors)
            if vectors.requires_grad:
                vectors.register_hook(self._drop_latest)  # a backward pass frees their graph
        return self._with_query(batch, vectors)

    def read(self, batch: Batch, mask: Tensor, needed: Tensor) -> Tensor:
        vectors = self._reusable(batch)
        if vectors is None:
            vectors = self._vectors(batch, outline_of(mask, needed).units)
        mean = (vectors * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
        return self._with_query(batch, mean[:, None])[:, 0]

    def _vectors(self, batch: Batch, wanted: np.ndarray) -> Tensor:
        """`[batch, units, vector_size]`, zero where not `wanted`."""
        texts = list(map(unit_texts, batch.examples, batch.unit_spans))
        inputs: list[Texts] = [
            (batch.examples[row].query, texts[row][unit]) if self.pairs_query else (texts[row][unit],)
            for row, unit in np.argwhere(wanted).tolist()
        ]
        vectors = self.encode(inputs)
        places = upload(np.flatnonzero(wanted), vectors.device)
        blank = vectors.new_zeros(wanted.size, self.vector_size)
        return blank.index_copy(0, places, vectors).unflatten(0, wanted.shape)

    def _with_query(self, batch: Batch, vectors: Tensor) -> Tensor:
        if not self.appends_query:
            return vectors
        query = self.encode([(example.query,) for example in batch.examples])[:, None].expand_as(vectors)
        return torch.cat([vectors, query, (vectors * query).sum(-1, keepdim=True)], dim=-1)

    def _reusable(self, batch: Batch) -> Tensor | None:
        """The vectors that the explainer has just had of this batch."""
        if self._latest is None or self._latest[0] is not batch:
            return None
        vectors = self._latest[1]
        return vectors if vectors.requires_grad == torch.is_grad_enabled() else None

    def _drop_latest(self, _: Tensor) -> None:
        self._latest = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_latest": None}

    def word_vectors(self) -> nn.Module:
        return self.network.get_input_embeddings()

    def repeated_layers(self) -> Sequence[nn.Module]:
        from lightning_rationales.backbones.pretrained import layers_of

        return [] if self.frozen else list(layers_of(self.network) or ())

    def freeze(self, layers: int) -> None:
        from lightning_rationales.backbones.pretrained import freeze_lowest

        require(not self.frozen, "Unitwise is frozen whole. To train its top layers, give it frozen: false.")
        freeze_lowest(self.network, layers)


def trained_pooling(encoder: str) -> str:
    """The pooling that a sentence-transformers model names in its files. Any other encoder gets the mean."""
    from transformers.utils import cached_file

    try:
        file = cached_file(encoder, "1_Pooling/config.json")
    except OSError:
        return "mean"
    config = json.loads(Path(str(file)).read_bytes())
    chosen = [config.get("pooling_mode", ""), *(key for key, value in config.items() if value is True)]
    return next((name for name in _POOLINGS if any(name in mode for mode in chosen)), "mean")

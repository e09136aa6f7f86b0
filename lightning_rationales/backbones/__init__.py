"""How text becomes vectors. Each backbone has a file, and this is their interface."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rationales.base_part import Part
from lightning_rationales.errors import InputError, require
from lightning_rationales.host import fetch, may_read, peek
from lightning_rationales.masks import pack
from lightning_rationales.pretrained import DEFAULT_ENCODER
from lightning_rationales.records import ALWAYS_READ, Batch, Task


@dataclass(kw_only=True)
class BackboneSettings:
    """What the model tells each of its backbones.

    Args:
        encoder: A BERT-like encoder: its name on the Hugging Face Hub, or its folder. None suits
            the backbones that need none, such as `NGrams`.
        pooling: A unit's features under `Transformer`: the states of its first and last piece, or the mean of all.
        predictor_pooling: What the predictor's head reads under `Transformer`: the first token, or the gated mean.
        close_gaps: Number the selected pieces consecutively, which hides from the predictor where
            they stood. None means only under the `whole` window, which needs it.
        dropout: The backbone's dropout rate outside attention. None keeps its own.
        attention_dropout: The encoder's attention dropout. None keeps its own; 0 is much faster on a CPU.
        activation_gb: How much an encoder may hold for the backward pass. Past that it computes again: the update
            is the same, and takes up to a third longer. None means 0.6, or more on a GPU with over 8 GB.
    """

    encoder: str | None = DEFAULT_ENCODER
    pooling: Literal["first_last", "mean"] = "first_last"
    predictor_pooling: Literal["cls", "mean"] = "cls"
    close_gaps: bool | None = None
    dropout: float | None = None
    attention_dropout: float | None = None
    activation_gb: float | None = None

    def __post_init__(self) -> None:
        self.encoder = None if self.encoder is None else str(self.encoder)
        for name, choices in (("pooling", ("first_last", "mean")), ("predictor_pooling", ("cls", "mean"))):
            require(getattr(self, name) in choices, f"{name} must be one of {choices}, got {getattr(self, name)!r}.")
        for rate in (self.dropout, self.attention_dropout):
            require(rate is None or 0 <= rate < 1, f"A dropout rate must be in 0..1, below 1, got {rate}.")
        limit = self.activation_gb
        require(limit is None or limit > 0, f"activation_gb must be above 0, got {limit}.")


class Backbone(Part):
    """Turns text into vectors. A subclass writes `setup`, `units` and `read`.

    Store each constructor argument under its own name, and build the layers in `setup`. Each player
    gets a copy.
    """

    #: The sizes of what `units` and `read` return. Set them in `setup`.
    unit_size: int
    reading_size: int
    #: False for a backbone that works with `encoder: null`.
    needs_encoder: bool = True
    #: False for a backbone that reads the examples' text, and not `batch.pieces`.
    reads_pieces: bool = True
    #: False if `read` passes no gradient to the mask. The task loss then reaches the explainer only under `Reinforce`.
    has_mask_gradient: bool = True
    #: Whether a unit's features are already scores. The explainer's head then starts as their sum.
    features_are_scores: bool = False

    def __init__(self) -> None:
        super().__init__()
        #: Plain data that `setup` needs to build the same layers without a network. It is saved with
        #: the model, and is filled in before `setup` when one is loaded.
        self.stored: dict[str, Any] = {}

    def check(self, task: Task, settings: BackboneSettings) -> None:
        """Refuse what cannot work, as far as that is known without loading weights."""

    def setup(self, task: Task, settings: BackboneSettings) -> None:
        """Build the layers. Called once, before optimisers and state loading."""
        raise NotImplementedError(f"{type(self).__name__} must define setup(task, settings).")

    def prepare(self, batches: Iterable[Batch]) -> None:
        """Look at the training batches, before the first step of a run or of its resumption."""

    def featurise(self, batch: Batch, for_units: bool = True) -> Batch:
        """The batch with what depends on its text alone in `features`, ahead of the forward pass.

        It costs nothing if they are there, so `units` and `read` can ask again, for a caller that did not.
        `for_units` is False if only `read` is to follow.
        """
        return batch

    def units(self, batch: Batch) -> Tensor:
        """Each unit's features `[batch, units, unit_size]`, for the explainer. They may depend on the whole text."""
        raise NotImplementedError(f"{type(self).__name__} must define units(batch).")

    def read(self, batch: Batch, mask: Tensor, needed: Tensor) -> Tensor:
        """The text under a mask, as `[batch, reading_size]`. A unit with a mask of 0 must have no effect on it.

        Args:
            batch: The examples.
            mask: `[batch, units]` gates in 0..1.
            needed: `[batch, units]`, bool: the open units, and the closed ones whose gate wants its
                gradient. Skipping the others saves time, and changes nothing.
        """
        raise NotImplementedError(f"{type(self).__name__} must define read(batch, mask, needed).")

    def unit_blocks(self, batch: Batch) -> list[Tensor]:
        """What `units` gives, in consecutive blocks. Wide features that are mostly zero can be a sparse tensor."""
        return [self.units(batch)]

    def read_blocks(self, batch: Batch, mask: Tensor, needed: Tensor) -> list[Tensor]:
        """What `read` gives, in the `reading_blocks`. These too can be sparse."""
        return list(self.read(batch, mask, needed).split(self.reading_blocks, dim=-1))

    @property
    def dense_size(self) -> int:
        """The size of those blocks that are not sparse, which are all that a sampler sees."""
        return self.unit_size

    @property
    def reading_blocks(self) -> list[int]:
        """The sizes of the kinds of features in a reading. `Convex` chooses how much each kind counts."""
        return [self.reading_size]

    def readable(self, batch: Batch, mask: Tensor, ranking: Tensor) -> Tensor:
        """Which units `read` has room for, as a bool like `mask`. `ranking` orders equal gates."""
        return batch.valid


def with_features(batch: Batch, name: str, of_examples: Callable[[Batch], list[Any]]) -> Batch:
    """The batch with an item for each example under `name`. Backbones that would make the same share a name."""
    if name in batch.features:
        return batch
    return replace(batch, features=batch.features | {name: of_examples(batch)})


# What the host knows of the mask that a backbone is to read under, and the pieces that this leaves.


@dataclass(frozen=True)
class Outline:
    """Each field errs on the side of more work, since a mask that was drawn on a GPU is not read back."""

    units: np.ndarray  # [batch, units], bool: every needed unit, and perhaps others
    has_closed_gates: bool  # whether a needed unit may have a gate of 0
    has_only_ones: bool  # whether every needed unit is known to have a gate of 1


def needed_units(batch: Batch, mask: Tensor, readable: Tensor, keeps_closed: bool) -> Tensor:
    """The `needed` of `Backbone.read`. Where it may not be read back, it carries its outline."""
    needed = readable if keeps_closed else readable & (mask > 0)
    if not may_read(needed):
        units, gates = fetch(batch.unit_sizes) > 0, peek(mask)
        if gates is None:
            outline = Outline(units, has_closed_gates=keeps_closed, has_only_ones=False)
        else:
            outline = _exact(gates, units if keeps_closed else units & (gates > 0))
        vars(needed)["_outline"] = outline
    return needed


def outline_of(mask: Tensor, needed: Tensor) -> Outline:
    return vars(needed).get("_outline") or _exact(fetch(mask), fetch(needed))


def _exact(gates: np.ndarray, units: np.ndarray) -> Outline:
    return Outline(units, bool((gates[units] == 0).any()), bool((gates[units] == 1).all()))


def needed_pieces(batch: Batch, needed: Tensor, outline: Outline, limit: float = torch.inf) -> tuple[Tensor, Tensor]:
    """The places of the query's and the needed units' pieces, and which slots they fill. No row has over `limit`."""
    always_read = (fetch(batch.unit) == ALWAYS_READ).sum(-1)
    in_units = (fetch(batch.unit_sizes) * outline.units).sum(-1)
    return pack(batch.gates(needed), int(min((always_read + in_units).max(), limit)))


# What only one caller needs. A backbone takes part by having the method.


@runtime_checkable
class Attending(Protocol):
    """What FRESH needs of a backbone."""

    def attention(self, batch: Batch) -> Tensor:
        """The share of its attention `[batch, units]` that a reading of the whole text gives to each unit."""


@runtime_checkable
class WithWordVectors(Protocol):
    def word_vectors(self) -> nn.Module:
        """The layer that learns at `embedding_lr`."""


@runtime_checkable
class Compilable(Protocol):
    def repeated_layers(self) -> Sequence[nn.Module]:
        """The layers that `model.compile` compiles. Alike ones share the result."""


@runtime_checkable
class Freezable(Protocol):
    def freeze(self, layers: int) -> None:
        """Stop training the word vectors and the lowest `layers` layers."""


def freeze(backbone: object, layers: int) -> None:
    """With no `freeze` of its own, only its word vectors can be frozen."""
    if isinstance(backbone, Freezable):
        backbone.freeze(layers)
    elif isinstance(backbone, WithWordVectors) and not layers:
        backbone.word_vectors().requires_grad_(False)
    else:
        raise InputError(f"{type(backbone).__name__} has no {'layers' if layers else 'word vectors'} to freeze.")

"""A pretrained BERT-like encoder behind one small interface."""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, PretrainedConfig
from transformers.models.auto.modeling_auto import MODEL_MAPPING

from lightning_rationales.errors import require
from lightning_rationales.models.attention import GATED_ATTENTION, Visibility, take
from lightning_rationales.models.shortcuts import can_narrow, narrowed, use_quick_dropout
from lightning_rationales.pretrained import fetching

# The names that the encoder families give to their dropout rates.
_ATTENTION_DROPOUT = ("attention_probs_dropout_prob", "attention_dropout")
_HIDDEN_DROPOUT = ("hidden_dropout_prob", "dropout", "embedding_dropout", "mlp_dropout")


def encoder_config(
    name: str, saved: dict[str, Any] | None, dropout: float | None, attention_dropout: float | None
) -> PretrainedConfig:
    """The named encoder's configuration, or a `saved` one, with the chosen dropout rates."""
    if saved is None:
        with fetching(name):
            config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    else:
        config = AutoConfig.for_model(**_without_code(saved))
    model_class = MODEL_MAPPING.get(type(config), None)
    require(
        getattr(model_class, "_supports_attention_backend", False)
        and not config.is_encoder_decoder
        and not getattr(config, "is_decoder", False),
        f"The encoder {name} is of type {config.model_type}, whose attention cannot be gated. "
        "Use a BERT-like encoder, such as BERT, DistilBERT, RoBERTa, ELECTRA or ModernBERT.",
    )
    for rate, names in ((dropout, _HIDDEN_DROPOUT), (attention_dropout, _ATTENTION_DROPOUT)):
        if rate is not None:
            require(0 <= rate < 1, f"A dropout rate must be in 0..1, below 1, got {rate}.")
            config.update({name: rate for name in names if hasattr(config, name)})
    return config


def _without_code(config: dict[str, Any]) -> dict[str, Any]:
    """Less the keys through which a configuration can name code to fetch and run."""
    return {
        key: value
        for key, value in config.items()
        if not key.startswith("_") and not key.endswith("_implementation") and key != "auto_map"
    }


class Encoder(nn.Module):
    """Turns pieces into states under gated attention. Without a `name`, the weights are random."""

    def __init__(self, config: PretrainedConfig, name: str | None) -> None:
        super().__init__()
        options: dict[str, Any] = {
            "attn_implementation": GATED_ATTENTION,
            "dtype": torch.float32,
            "trust_remote_code": False,
        }
        if name is None:
            self.model = AutoModel.from_config(config, **options)
        else:
            with fetching(name):
                self.model = AutoModel.from_pretrained(name, config=config, **options)
        use_quick_dropout(self.model)
        self.model.train()  # from_pretrained leaves dropout off, and Lightning does not turn it on
        if hasattr(self.model, "pooler"):
            self.model.pooler = None  # never used, and DDP objects to unused parameters
        self.size: int = config.hidden_size
        takes_segments = "token_type_ids" in inspect.signature(self.model.forward).parameters
        self._reads_segments = takes_segments and getattr(config, "type_vocab_size", 1) > 1
        # RoBERTa's positions start after its padding index.
        table = getattr(getattr(self.model, "embeddings", None), "position_embeddings", None)
        padding_index = getattr(table, "padding_idx", None)
        self._first_position = 0 if padding_index is None else padding_index + 1
        self.max_length: int = config.max_position_embeddings - self._first_position

    @property
    def _layers(self) -> nn.ModuleList | None:
        """None for an encoder that shares one layer, as ALBERT does."""
        depth = self.model.config.num_hidden_layers
        return next((m for m in self.model.modules() if isinstance(m, nn.ModuleList) and len(m) == depth), None)

    def embed(self, groups: Sequence[Tensor]) -> Iterable[Tensor]:
        """The word embeddings of each group of pieces `[batch, length]`."""
        table = self.model.get_input_embeddings()
        if not torch.is_grad_enabled():
            return map(table, groups)  # lazily, or a long document would fill the memory
        # In one lookup, because the backward pass of each fills a gradient as big as the vocabulary.
        parts = table(torch.cat([group.flatten() for group in groups])).split([group.numel() for group in groups])
        return [part.unflatten(0, group.shape) for part, group in zip(parts, groups, strict=True)]

    def forward(self, words: Tensor, segments: Tensor, visibility: Visibility, wanted: Tensor | None = None) -> Tensor:
        """From `embed`'s output, every state `[batch, length, size]`, or those at the places `wanted`."""
        positions = visibility.positions + self._first_position
        inputs = {"inputs_embeds": words, "position_ids": positions, "visibility": visibility}
        inputs |= {"token_type_ids": segments} if self._reads_segments else {}
        if wanted is not None and (layers := self._layers) and can_narrow(layers[-1]):
            with narrowed(layers[-1], wanted):
                return self.model(**inputs).last_hidden_state
        states = self.model(**inputs).last_hidden_state
        return states if wanted is None else take(states, wanted)

    def saved_config(self) -> dict[str, Any]:
        return _without_code(self.model.config.to_dict())

    def freeze(self, layers: int) -> None:
        """Stop training the embeddings and the lowest `layers` layers."""
        depth = self.model.config.num_hidden_layers
        require(0 <= layers <= depth, f"Cannot freeze {layers} layers of an encoder that has {depth}.")
        require(self._layers or not layers, "This encoder shares its layers, so only its embeddings can be frozen.")
        for part in (self.model.embeddings, *(self._layers or [])[:layers]):
            part.requires_grad_(False)

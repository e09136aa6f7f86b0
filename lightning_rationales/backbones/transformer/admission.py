"""Which encoders can be gated, and on which pieces."""

from typing import Any

import torch
from transformers import PretrainedConfig
from transformers.models.auto.modeling_auto import MODEL_MAPPING

from lightning_rationales.backbones.transformer.attention import GATED_ATTENTION, Visibility
from lightning_rationales.errors import require

_PROBE_LENGTH = 6
_TOLERANCE = 1e-3


def _refusal(name: str, config: PretrainedConfig) -> str:
    return (
        f"The encoder {name} is of type {config.model_type}, whose attention cannot be gated. Use a BERT-like "
        "encoder, such as BERT, DistilBERT, RoBERTa, ELECTRA or ModernBERT, or another --model.backbone."
    )


def require_attention_interface(name: str, config: PretrainedConfig) -> None:
    model_class = MODEL_MAPPING.get(type(config), None)
    takes_our_attention = getattr(model_class, "_supports_attention_backend", False)
    is_decoder = config.is_encoder_decoder or getattr(config, "is_decoder", False)
    require(takes_our_attention and not is_decoder, _refusal(name, config))


@torch.no_grad()
def prove_gating(name: str, model: Any) -> None:
    """Refuse an encoder unless closing a gate does what masking does under its own attention.

    That fails for causal attention, for grouped queries, and wherever pieces mix outside attention.
    """
    pieces = torch.arange(_PROBE_LENGTH)[None] + model.config.vocab_size // 2
    positions = torch.arange(_PROBE_LENGTH)[None]
    is_open = positions != 2
    visibility = Visibility(torch.ones_like(is_open), positions, is_open.float(), has_zero_gates=True)
    model.eval()
    model.config._attn_implementation = "eager"  # in transformers 5.5, set_attn_implementation refuses ModernBERT
    expected = model(input_ids=pieces, attention_mask=is_open.long()).last_hidden_state[is_open]
    model.config._attn_implementation = GATED_ATTENTION
    try:
        other_where_closed = pieces + ~is_open
        found = model(input_ids=other_where_closed, visibility=visibility).last_hidden_state[is_open]
        is_proved = torch.allclose(found, expected, atol=_TOLERANCE, rtol=_TOLERANCE)
    except (RuntimeError, TypeError):  # its heads have other shapes, or it does not pass `visibility` on
        is_proved = False
    require(is_proved, _refusal(name, model.config))
    model.train()

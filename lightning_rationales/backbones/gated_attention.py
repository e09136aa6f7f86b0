"""Attention in which piece j has a weight proportional to `gate[j] · exp(score)`.

It is registered with transformers, so an encoder uses it without any change to its code. An encoder is
admitted only once it has proved that closing a gate does what masking does.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, PretrainedConfig
from transformers.models.auto.modeling_auto import MODEL_MAPPING

from lightning_rationales.errors import require

GATED_ATTENTION = "rationale_gated"
_SMALLEST_GATE = 1e-20
_LARGEST_EXPONENT = 30.0
_PROBE_LENGTH = 6
_TOLERANCE = 1e-3


@dataclass
class Visibility:
    """Which pieces of a padded input can be attended to, and how strongly."""

    present: Tensor  # [batch, length], bool; False on padding
    positions: Tensor  # [batch, length]
    gates: Tensor | None = None  # [batch, length]; None when every gate is a constant 1
    has_zero_gates: bool = False  # whether some present pieces have a gate of 0 that needs its gradient
    wanted: Tensor | None = None  # [batch, count]: attend from these places only, and put the results first
    last_layer: dict[str, Any] | None = None  # if given, receives what that layer's attention weights are made from

    def of_rows(self, rows: slice) -> "Visibility":
        gates = None if self.gates is None else self.gates[rows]
        return replace(self, present=self.present[rows], positions=self.positions[rows], gates=gates)

    def allowed(self, sliding_window: int | None) -> Tensor:
        allowed = self.present[:, None, None, :]
        if sliding_window is None:
            return allowed
        # A local window counts positions, not places, so dropping pieces brings no others into it.
        near = (self.positions[:, :, None] - self.positions[:, None, :]).abs() < sliding_window
        return allowed & (near | ~self.present[:, :, None])[:, None]  # padding needs something to attend to


def take(states: Tensor, places: Tensor) -> Tensor:
    """`states[row, places[row]]` for each row."""
    offsets = torch.arange(len(places), device=places.device)[:, None] * states.shape[1]
    return states.flatten(0, 1).index_select(0, (places + offsets).flatten()).unflatten(0, places.shape)


def gated_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    visibility: Visibility,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **unused: Any,
) -> tuple[Tensor, None]:
    """`[batch, heads, length, size]` in, `[batch, length, heads, size]` out, as transformers expects."""
    scale = scaling or query.shape[-1] ** -0.5
    allowed, gates, length = visibility.allowed(sliding_window), visibility.gates, query.shape[2]
    if visibility.last_layer is not None:
        visibility.last_layer.update(query=query, key=key, allowed=allowed, scale=scale)
    if visibility.wanted is not None:
        query = take(query.transpose(1, 2), visibility.wanted).transpose(1, 2)
    if gates is None:
        output = functional.scaled_dot_product_attention(query, key, value, allowed, dropout, scale=scale)
    elif visibility.has_zero_gates:
        output = _attend_explicitly(query, key, value, allowed, gates, dropout, scale)
    else:
        output = _attend_fused(query, key, value, allowed, gates, dropout, scale)
    output = output.transpose(1, 2)
    if visibility.wanted is not None:
        output = functional.pad(output, (0, 0, 0, 0, 0, length - output.shape[1]))
    return output, None


def attention_weights(query: Tensor, key: Tensor, allowed: Tensor, scale: float) -> Tensor:
    """Without gates: `[batch, heads, length, length]`."""
    scores = scale * query.float() @ key.float().transpose(-1, -2)
    return scores.masked_fill(~allowed, -torch.inf).softmax(-1)


def _attend_fused(
    query: Tensor, key: Tensor, value: Tensor, allowed: Tensor, gates: Tensor, dropout: float, scale: float
) -> Tensor:
    """For positive gates. `log gate` rides in an extra coordinate of the keys.

    As an additive mask that needs a gradient, it would take attention off the fused kernels.
    """
    size = query.shape[-1]
    extra = 8 - size % 8 if query.is_cuda else 1  # CUDA's kernels want multiples of 8
    log_gates = gates.clamp(min=_SMALLEST_GATE).log()[:, None, :, None] / (scale * extra)
    key = torch.cat([key, log_gates.to(key.dtype).expand(*key.shape[:-1], extra)], dim=-1)
    query, value = functional.pad(query, (0, extra), value=1.0), functional.pad(value, (0, extra))
    return functional.scaled_dot_product_attention(query, key, value, allowed, dropout, scale=scale)[..., :size]


def _attend_explicitly(
    query: Tensor, key: Tensor, value: Tensor, allowed: Tensor, gates: Tensor, dropout: float, scale: float
) -> Tensor:
    """For gates that may be 0. Multiplying by the gate keeps the gradient there, which `log 0` loses."""
    scores = ((query * scale) @ key.transpose(-1, -2)).to(gates.dtype)
    gates = gates[:, None, None, :] * allowed
    with torch.no_grad():
        # Shift by the best open piece, so that a closed one cannot even change the rounding.
        peak = scores.masked_fill(gates == 0, -torch.inf).amax(-1, keepdim=True)
    weights = (scores - peak.nan_to_num(neginf=0.0)).clamp(max=_LARGEST_EXPONENT).exp() * gates
    mass = weights.sum(-1, keepdim=True)
    weights = weights / mass.masked_fill(mass == 0, 1.0)
    return functional.dropout(weights, dropout).to(value.dtype) @ value


AttentionInterface.register(GATED_ATTENTION, gated_attention)


def can_narrow(layer: nn.Module) -> bool:
    """Whether a layer has BERT's layout, in which one module adds attention's output to its input."""
    attention = getattr(layer, "attention", None)
    return hasattr(attention, "self") and hasattr(attention, "output") and not hasattr(attention, "ln")


@contextmanager
def narrowed(layer: Any, wanted: Tensor) -> Iterator[None]:
    """Make the last layer output only the states at `wanted` `[batch, count]`.

    The heads read a few of them. In a two-layer encoder, the others are two fifths of the work.
    """

    def ask(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return args, kwargs | {"visibility": replace(kwargs["visibility"], wanted=wanted)}

    def cut(module: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        attended, residual = args
        return attended[:, : wanted.shape[1]], take(residual, wanted)

    attention = layer.attention
    with (
        attention.self.register_forward_pre_hook(ask, with_kwargs=True),
        attention.output.register_forward_pre_hook(cut),
    ):
        yield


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

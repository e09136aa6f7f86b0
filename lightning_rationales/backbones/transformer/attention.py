"""Attention in which piece j has a weight proportional to `gate[j] · exp(score)`.

It is registered with transformers, so an encoder uses it without any change to its code.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

GATED_ATTENTION = "rationale_gated"
_SMALLEST_GATE = 1e-20
_LARGEST_EXPONENT = 30.0


@dataclass
class Visibility:
    """Which pieces of a padded input can be attended to, and how strongly."""

    present: Tensor  # [batch, length], bool; False on padding
    positions: Tensor  # [batch, length]
    gates: Tensor | None = None  # [batch, length]; None when every gate is a constant 1
    has_zero_gates: bool = False  # whether some present pieces have a gate of 0 that needs its gradient
    wanted: Tensor | None = None  # [batch, count]: attend from these places only, and put the results first
    last_layer: dict[str, Any] | None = None  # if given, receives what that layer's attention weights are made from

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

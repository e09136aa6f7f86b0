"""Keeping what an encoder holds for its backward pass within a limit, whatever the batch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

ATTENTION_DROPOUT = ("attention_probs_dropout_prob", "attention_dropout")  # as the encoder families name it

# Two BERT-base encoders take 3.5 GB with their gradients and Adam's state. This leaves room for them in 8 GB.
_LEAST_BYTES = 0.6e9
_GPU_BYTES_FOR_THE_REST = 6e9
_SHARE_OF_A_GPU = 0.25  # two encoders each hold their limit, and one group is recomputed beside them

_Modes = dict[nn.Module, tuple[bool, Any]]  # whether each module is training, and its compiled `forward` if any


class Activations:
    """Runs an encoder on a group of rows at a time. Past the limit, a group is run again in the backward pass.

    The batch stays whole, so the losses and the update are those of one pass, under every method.
    """

    def __init__(self, gigabytes: float | None) -> None:
        self._gigabytes = gigabytes
        self._held = 0.0  # bytes, since the last backward pass

    def run(self, encoder: Any, encode: Callable[[slice], Tensor], present: Tensor, is_fused: bool = True) -> Tensor:
        """What `encode` gives for each group of the rows of `present` `[rows, length]`, joined.

        `is_fused` is False if the encoder will write out its attention weights, even without dropout.
        """
        limit = self._limit(present.device)
        row_bytes = _bytes_a_row(encoder, present, is_fused)
        group_size = max(int(limit // row_bytes), 1)
        outputs = []
        for first in range(0, len(present), group_size):
            group = slice(first, first + group_size)
            cost = len(present[group]) * row_bytes
            if not torch.is_grad_enabled() or self._held + cost <= limit:
                outputs.append(self._hold(encode(group), cost))
            else:
                outputs.append(_recomputed(encoder, encode, group, present))
        return torch.cat(outputs)

    def _limit(self, device: torch.device) -> float:
        if self._gigabytes is not None:
            return self._gigabytes * 1e9
        if device.type != "cuda":
            return _LEAST_BYTES
        spare = torch.cuda.get_device_properties(device).total_memory - _GPU_BYTES_FOR_THE_REST
        return max(_SHARE_OF_A_GPU * spare, _LEAST_BYTES)

    def _hold(self, output: Tensor, cost: float) -> Tensor:
        if output.requires_grad:
            self._held += cost
            output.register_hook(self._release)
        return output

    def _release(self, _: Tensor) -> None:
        self._held = 0.0


def _bytes_a_row(encoder: Any, present: Tensor, is_fused: bool) -> int:
    """About what one row takes in float32: in every layer if a backward pass is to follow, and otherwise in one."""
    config, length = encoder.config, present.shape[1]
    drops_attention = encoder.training and any(getattr(config, name, 0) for name in ATTENTION_DROPOUT)
    copies_of_attention = 0
    if not is_fused:
        copies_of_attention = 6
    elif drops_attention and present.is_cpu:  # whose fused kernel has no dropout
        copies_of_attention = 3
    copies_of_state = 18  # eight of them in a feed-forward layer four times as wide
    numbers = copies_of_state * config.hidden_size + copies_of_attention * config.num_attention_heads * length
    layers = config.num_hidden_layers if torch.is_grad_enabled() else 1
    return 4 * numbers * length * layers


def _recomputed(encoder: nn.Module, encode: Callable[[slice], Tensor], group: slice, present: Tensor) -> Tensor:
    earlier = _modes_of(encoder)

    def encode_as_before(_: Tensor) -> Tensor:
        """By the backward pass, a teacher's dropout may be back on, and the compiled layers put away."""
        later = _modes_of(encoder)
        _set_modes(earlier)
        try:
            return encode(group)
        finally:
            _set_modes(later)

    return checkpoint(encode_as_before, present, use_reentrant=False)  # `present` says whose random state to replay


def _modes_of(encoder: nn.Module) -> _Modes:
    return {module: (module.training, vars(module).get("forward")) for module in encoder.modules()}


def _set_modes(modes: _Modes) -> None:
    for module, (is_training, forward) in modes.items():
        module.training = is_training
        vars(module).pop("forward", None)
        if forward is not None:
            module.forward = forward

"""Work that an encoder would do for nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rationales.models.attention import take

_LEVELS = 2**16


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


class QuickDropout(nn.Dropout):
    """Takes four decisions from each random number on a CPU, where drawing them is a tenth of a step."""

    def forward(self, states: Tensor) -> Tensor:
        if not (self.training and self.p and states.device.type == "cpu"):
            return super().forward(states)
        dropped = round(self.p * _LEVELS)
        bits = torch.empty(-(-states.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        keep = bits.view(torch.int16)[: states.numel()].view(states.shape) >= dropped - _LEVELS // 2
        return states * keep.view(torch.uint8).to(states.dtype).mul_(_LEVELS / (_LEVELS - dropped))


def use_quick_dropout(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Dropout:
                setattr(parent, name, QuickDropout(child.p))

"""A last layer that computes only the states that a head reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from lightning_rationales.backbones.transformer.attention import take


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

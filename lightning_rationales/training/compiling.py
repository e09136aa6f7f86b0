"""`model.compile`: the encoders' layers under `torch.compile`, during a training step."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from lightning_rationales.backbones.base import Backbone


class CompiledLayers:
    """Compiles a layer at a time, for any length, so that twelve layers cost what one does.

    Outside a step the model is as it was: its weights keep their names, and evaluation compiles nothing more.
    """

    def __init__(self) -> None:
        self._forwards: dict[nn.Module, Callable[..., Any]] = {}

    @contextmanager
    def in_use(self, model: Any) -> Iterator[None]:
        if model.settings.compile and not self._forwards:
            backbones = (module for module in model.modules() if isinstance(module, Backbone))
            layers = (layer for backbone in backbones for layer in backbone.repeated_layers())
            self._forwards = {layer: torch.compile(layer.forward, dynamic=True) for layer in layers}
        for layer, forward in self._forwards.items():
            layer.forward = forward
        try:
            yield
        finally:
            for layer in self._forwards:
                del layer.forward

    def __reduce__(self) -> tuple[type, tuple]:
        return CompiledLayers, ()  # a copy of the model has other layers

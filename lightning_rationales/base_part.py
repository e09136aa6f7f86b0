"""The base class of the swappable parts: what training tells them, and the logbook in which they answer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rationales.errors import require
from lightning_rationales.ranks import gather_objects

_open_logbook: ContextVar["Logbook | None"] = ContextVar("open_logbook", default=None)


class Part(nn.Module):
    """What samplers, objectives, terms, backbones and methods have in common."""

    #: The learning rate of the part's own parameters. None means `head_lr`, or for a backbone its player's rate.
    learning_rate: float | None = None
    #: Their weight decay. None means none, or for a backbone the model's.
    weight_decay: float | None = None

    def __init__(self) -> None:  # so that a subclass without one is seen to take no arguments
        super().__init__()

    def log(self, name: str, value: Tensor | float) -> None:
        """Send the value's mean to every logger, as `train/name`, or in evaluation as `val/name` or `test/name`."""
        if (logbook := _open_logbook.get()) is not None:
            logbook.add(name.removeprefix("train/").removeprefix("val/"), value)

    def on_progress(self, step: int, epoch: int) -> None:
        """Called before each training batch, with the optimiser steps and the epochs that are done."""

    def on_init_from(self, model: nn.Module, may_start_afresh: bool) -> None:
        """Called once an earlier model's weights are loaded. If the data holds that model's rows, none need be kept."""


class Logbook:
    """What parts log while it is open. At any other time, as in `explain`, their values are dropped."""

    def __init__(self) -> None:
        self._sums: dict[str, Any] = defaultdict(float)  # left on the device
        self._weights: dict[str, float] = defaultdict(float)
        self._weight = 1

    @contextmanager
    def opened(self, weight: int = 1) -> Iterator[None]:
        """`weight` is how many examples each value stands for."""
        self._weight = weight
        token = _open_logbook.set(self)
        try:
            yield
        finally:
            _open_logbook.reset(token)

    def add(self, name: str, value: Tensor | float) -> None:
        mean = value.detach().float().mean() if torch.is_tensor(value) else float(value)
        self._sums[name] = self._sums[name] + self._weight * mean
        self._weights[name] += self._weight

    def means(self) -> dict[str, Any]:
        return {name: total / self._weights[name] for name, total in self._sums.items()}

    def means_over_ranks(self) -> dict[str, Any]:
        """Every process must call it, but they need not have logged the same names."""
        joined = Logbook()
        for entries in gather_objects([(name, float(self._sums[name]), self._weights[name]) for name in self._sums]):
            for name, total, weight in entries:
                joined._sums[name] += total
                joined._weights[name] += weight
        return joined.means()


def beside(ours: Mapping[str, Any], of_parts: Mapping[str, Any]) -> dict[str, Any]:
    """Both in one, where a part may not replace one of the model's own values."""
    taken = sorted(ours.keys() & of_parts.keys())
    require(not taken, f"A part logs {', '.join(taken)}, which the model logs itself. Choose another name.")
    return {**ours, **of_parts}

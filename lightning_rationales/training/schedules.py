"""How the learning rates change: the schedule that we ship, and stepping any scheduler."""

import math
from collections.abc import Mapping
from typing import Any, Literal

from pytorch_lightning import Trainer
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from lightning_rationales.errors import require

_DECAYS = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "none": lambda done: 1.0,
}


class WarmUp(LambdaLR):
    """Each player's rate rises from 0 at the start of a stage, and falls back to 0 at its end.

    Args:
        optimizer: The optimiser.
        share: The share of a stage's steps over which the rates rise.
        decay: The shape of the fall. With `none` the rates stay up.
        total_steps: The steps of all stages. None leaves it to the trainer.
        preliminary_steps: Those of a method's earlier stages, which rise and fall on their own. None likewise.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        share: float = 0.05,
        decay: Literal["linear", "cosine", "none"] = "linear",
        total_steps: int | None = None,
        preliminary_steps: int | None = None,
    ) -> None:
        require(0 <= share <= 1, f"WarmUp's share must be in 0..1, got {share}.")
        require(decay in _DECAYS, f"WarmUp's decay must be one of {', '.join(_DECAYS)}, got {decay!r}.")
        require(total_steps is not None, "Outside a Rationalizer, WarmUp needs total_steps.")
        total, preliminary = total_steps or 0, preliminary_steps or 0

        def factor(step: int) -> float:
            first, last = (0, preliminary) if step < preliminary else (preliminary, total)
            rising = (step - first + 1) / max(share * (last - first), 1)
            falling = _DECAYS[decay](min((step - first) / max(last - first, 1), 1))
            return min(rising, falling)

        super().__init__(optimizer, factor)


def is_on_plateau(scheduler: object) -> bool:
    return isinstance(scheduler, ReduceLROnPlateau)


def step_by_hand(trainer: Trainer, ends_epoch: bool) -> None:
    """What Lightning does after an update that it has made itself."""
    for config in trainer.lr_scheduler_configs:
        if not is_on_plateau(config.scheduler) and (config.interval == "step" or ends_epoch):
            config.scheduler.step()  # type: ignore[call-arg]


def step_on_plateau(trainer: Trainer, scores: Mapping[str, float], default_monitor: str) -> None:
    """After each validation. Lightning's own step comes after the checkpoint, so a resumed run would miss it."""
    for config in trainer.lr_scheduler_configs:
        scheduler: Any = config.scheduler
        if is_on_plateau(scheduler) and not config.reduce_on_plateau:
            monitor = getattr(scheduler, "monitor", default_monitor)
            known: dict[str, Any] = {**trainer.callback_metrics, **scores}
            require(monitor in known, f"ReduceLROnPlateau monitors {monitor}. Choose from {', '.join(scores)}.")
            scheduler.step(float(known[monitor]))

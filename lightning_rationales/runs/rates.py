"""A checkpoint brings its own learning rates, and its place in their schedule. Neither may suit other settings."""

import logging
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from torch.optim.lr_scheduler import LambdaLR

from lightning_rationales.errors import InputError

log = logging.getLogger(__name__)

_INIT_FROM = "To go on from a run's weights with a fresh optimiser, use --init_from RUN in place of --ckpt_path."


class WatchRates(Callback):
    """For a fit from a checkpoint: refuses to start at a rate of 0, and tells of rates that are not those asked for."""

    def __init__(self, checkpoint: Path) -> None:
        self._checkpoint = checkpoint
        self._asked: list[float] = []
        self._has_learned = self._has_warned = False

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        self._asked = [group["lr"] for group in module.optimization.groups(module)]

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        groups, peaks = trainer.optimizers[0].param_groups, _rates(trainer)
        for config in trainer.lr_scheduler_configs:  # the stored rates are those of a schedule that may have ended
            schedule: Any = config.scheduler
            if not isinstance(schedule, LambdaLR):  # which alone works its rates out anew
                return
            peaks = schedule.base_lrs
            for group, peak, factor in zip(groups, peaks, schedule.lr_lambdas, strict=True):
                group["lr"] = peak * factor(schedule.last_epoch)
        if any(peaks) and peaks != self._asked and trainer.is_global_zero:
            log.warning("%s keeps its own learning rates, not those that were given. %s", self._checkpoint, _INIT_FROM)

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if any(_rates(trainer)) or not any(self._asked):
            self._has_learned = True
        elif not self._has_learned:
            raise InputError(
                f"{self._checkpoint} is at the end of its learning-rate schedule, so under these settings it would "
                f"train at a rate of 0. {_INIT_FROM}"
            )
        elif not self._has_warned and trainer.is_global_zero:
            self._has_warned = True
            log.warning("The checkpoint's schedule has reached a learning rate of 0, before the end. %s", _INIT_FROM)


def _rates(trainer: Trainer) -> list[float]:
    return [group["lr"] for group in trainer.optimizers[0].param_groups]

"""Lightning's Trainer, as a run needs it."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins import CheckpointIO
from pytorch_lightning.utilities import rank_zero_only
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lightning_rationales.errors import InputError, require
from lightning_rationales.runs.callbacks import WholeCheckpoints

_LIGHTNING_LOGS = ("pytorch_lightning", "lightning_fabric", "lightning.pytorch")
# Lightning's advice that does not apply here.
_IRRELEVANT_WARNINGS = (
    ".*does not have many workers",
    ".*is smaller than the logging interval",
    ".*exists and is not empty",
    ".*LeafSpec",
    ".*it is recommended to use `Trainer.devices=1",
    ".*but have no logger configured",
    ".*callbacks used to create the checkpoint need to be provided",
    ".*There is a wandb run already in progress",
    ".*resuming from a checkpoint that ended before the epoch ended",
)


def build_trainer(
    settings: Mapping[str, Any],
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
    root: Path | None = None,
) -> Trainer:
    """The configured trainer, with these callbacks and loggers before the user's own."""
    require(
        settings.get("enable_checkpointing") is not False,
        "A run tests and exports its best checkpoint, so trainer.enable_checkpointing cannot be false.",
    )
    plugins = _as_list(settings.get("plugins"))
    if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        plugins.append(WholeCheckpoints())
    ours = {
        "callbacks": [*callbacks, *_as_list(settings.get("callbacks"))],
        "logger": [*loggers, *_as_list(settings.get("logger"))] or False,
        "plugins": plugins,
        "default_root_dir": root,
    }
    try:
        trainer = Trainer(**{**settings, **ours})
        if cluster := getattr(trainer.strategy, "cluster_environment", None):  # Lightning would ask only at the launch
            cluster.validate_settings(trainer.num_devices, trainer.num_nodes)
    except (MisconfigurationException, ValueError, ImportError, RuntimeError, TypeError) as error:
        hint = " Under SLURM, --trainer.devices must equal --ntasks-per-node." * ("ntasks" in str(error))
        raise InputError(f"The trainer's settings do not work here: {error}{hint}") from None
    return trainer


def is_first_process() -> bool:
    """Known from the environment, before there is a trainer."""
    return getattr(rank_zero_only, "rank", 0) == 0


def _as_list(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


@contextmanager
def tensor_cores(trainer: Trainer) -> Iterator[None]:
    """Let a GPU multiply float32 matrices in TF32, unless the user has chosen a lower precision."""
    is_ours_to_set = trainer.strategy.root_device.type == "cuda" and torch.get_float32_matmul_precision() == "highest"
    if is_ours_to_set:
        torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        if is_ours_to_set:
            torch.set_float32_matmul_precision("highest")


@contextmanager
def quiet_lightning() -> Iterator[None]:
    logs = [logging.getLogger(f"{name}{child}") for name in _LIGHTNING_LOGS for child in ("", ".utilities")]
    levels = [log.level for log in logs]
    with warnings.catch_warnings():
        for pattern in _IRRELEVANT_WARNINGS:
            warnings.filterwarnings("ignore", pattern)
        for log in logs:
            log.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for log, level in zip(logs, levels, strict=True):
                log.setLevel(level)

"""Lightning's Trainer, as a run needs it."""

import logging
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import EarlyStopping, ProgressBar, StochasticWeightAveraging
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins import CheckpointIO
from pytorch_lightning.utilities import rank_zero_only
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lightning_rationales.errors import InputError, require
from lightning_rationales.runs.callbacks import WholeCheckpoints
from lightning_rationales.training.refusals import OTHER_LIGHTNING, check_hardware

_LIGHTNING = ("pytorch_lightning", "lightning_fabric")
_LOG_LEVELS = {f"{name}{child}": logging.WARNING for name in _LIGHTNING for child in ("", ".utilities")}
_LOG_LEVELS["pytorch_lightning.profilers"] = logging.INFO  # their reports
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
    make: Callable[..., Trainer] = Trainer,
) -> Trainer:
    """The configured trainer, with these callbacks before the user's own and these loggers after theirs."""
    require(
        settings.get("enable_checkpointing") is not False,
        "A run tests and exports its best checkpoint, so trainer.enable_checkpointing cannot be false.",
    )
    theirs = {name: _as_list(settings.get(name)) for name in ("callbacks", "logger", "plugins")}
    for given in (given for kind in theirs.values() for given in kind):
        is_foreign = any(base.__module__.startswith("lightning.") for base in type(given).__mro__)
        require(not is_foreign, f"{type(given).__name__} comes from `lightning`. {OTHER_LIGHTNING}")
    if not any(isinstance(plugin, CheckpointIO) for plugin in theirs["plugins"]):
        theirs["plugins"].append(WholeCheckpoints())
    ours = {
        "callbacks": [*callbacks, *theirs["callbacks"]],
        "logger": [*theirs["logger"], *loggers] or False,
        "plugins": theirs["plugins"],
        "default_root_dir": root,
    }
    try:
        trainer = make(**on_this_machine(settings) | ours)
        if cluster := getattr(trainer.strategy, "cluster_environment", None):  # Lightning would ask only at the launch
            cluster.validate_settings(trainer.num_devices, trainer.num_nodes)
    except (MisconfigurationException, ValueError, ImportError, RuntimeError, TypeError) as error:
        raise _refusal(error) from None
    _require_supported(trainer)
    vars(trainer).setdefault("val_check_interval", None)  # unset if it is a time, though Lightning's callbacks read it
    return trainer


def on_this_machine(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with those that were left open decided."""
    decided = dict(settings)
    if decided.get("accelerator", "auto") == "auto":
        decided["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    if decided.get("enable_progress_bar") is None:
        has_own_bar = any(isinstance(callback, ProgressBar) for callback in _as_list(decided.get("callbacks")))
        decided["enable_progress_bar"] = has_own_bar or sys.stdout.isatty() or "ipykernel" in sys.modules
    return decided


def _require_supported(trainer: Any) -> None:
    check_hardware(trainer)
    require(
        not any(isinstance(callback, StochasticWeightAveraging) for callback in trainer.callbacks),
        "StochasticWeightAveraging makes its average after the last validation, so no checkpoint would hold it. "
        "Use Lightning's WeightAveraging, whose average is validated, tested and exported.",
    )


@contextmanager
def refusing_rejected_settings() -> Iterator[None]:
    """Lightning can judge some settings only once it has the data, such as a `val_check_interval` past the epoch."""
    try:
        yield
    except (MisconfigurationException, ValueError, RuntimeError) as error:
        *_, (origin, _) = traceback.walk_tb(error.__traceback__)
        judges = EarlyStopping.__module__ if isinstance(error, RuntimeError) else _LIGHTNING
        if not origin.f_globals.get("__name__", "").startswith(judges):
            raise
        raise _refusal(error) from None


def _refusal(error: Exception) -> InputError:
    message = f"The trainer's settings do not work here: {' '.join(str(error).split())}"
    if "ntasks" in message:
        message += " Under SLURM, --trainer.devices must equal --ntasks-per-node."
    return InputError(message)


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
    levels = {name: logging.getLogger(name).level for name in _LOG_LEVELS}
    with warnings.catch_warnings():
        for pattern in _IRRELEVANT_WARNINGS:
            warnings.filterwarnings("ignore", pattern)
        for name, level in _LOG_LEVELS.items():
            logging.getLogger(name).setLevel(level)
        try:
            yield
        finally:
            for name, level in levels.items():
                logging.getLogger(name).setLevel(level)

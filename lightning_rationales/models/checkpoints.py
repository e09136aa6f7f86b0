"""The checkpoint format: Lightning's, with the model's description as plain data."""

import pickle
from pathlib import Path
from typing import Any

import torch

from lightning_rationales.errors import InputError, check_format, require

FORMAT_VERSION = 1
CHECKPOINT_KEY = "rationalizer"


def read_checkpoint(path: str | Path, weights_only: bool = True) -> dict[str, Any]:
    require(Path(path).is_file(), f"{path}: no such checkpoint.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=weights_only)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError):
        raise InputError(f"{path} is damaged, or is not a checkpoint.") from None
    require(
        isinstance(checkpoint, dict) and CHECKPOINT_KEY in checkpoint,
        f"{path} is not a lightning-rationales checkpoint.",
    )
    check_format(checkpoint[CHECKPOINT_KEY].get("format_version"), FORMAT_VERSION, f"The checkpoint {path}")
    return checkpoint

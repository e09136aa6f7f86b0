"""What a run was made with."""

import hashlib
import os
import platform
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

import lightning_rationales
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.training.rationalizer import Rationalizer

_PACKAGES = ("torch", "pytorch-lightning", "transformers", "tokenizers", "torchmetrics", "numba", "numpy", "sentencex")


def describe_environment(data: RationaleDataModule, model: Rationalizer) -> dict[str, Any]:
    """Call it before training, while the encoder still has its pretrained weights."""
    encoder = hashlib.sha256(data.vocabulary.tokenizer.to_str().encode())
    for weights in model.predictor.encoder.state_dict().values():
        encoder.update(weights.cpu().contiguous().numpy())
    return {
        "packages": {"python": platform.python_version(), "lightning-rationales": lightning_rationales.__version__}
        | {name: version(name) for name in _PACKAGES},
        "git_commit": {"library": _commit(Path(lightning_rationales.__file__).parent), "work": _commit(Path.cwd())},
        "hardware": {
            "platform": platform.platform(),
            "processor": _processor(),
            "cores": os.cpu_count(),
            "threads": torch.get_num_threads(),
            "gpus": [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())],
        },
        "data_sha256": data.data_hash,
        "encoder_sha256": encoder.hexdigest(),
    }


def _commit(folder: Path) -> str | None:
    if "site-packages" in folder.parts:  # an enclosing repository would be someone else's
        return None
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout.strip()
    return None


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def peak_memory_gb() -> float | None:
    """The process's peak resident memory. On Linux it is at least that of the process that started it."""
    if sys.platform == "win32":
        return None
    import resource

    bytes_a_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_a_unit / 1e9

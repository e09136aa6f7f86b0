"""Where a run starts: in which folder, and from which checkpoint."""

import os
from dataclasses import dataclass
from pathlib import Path

from lightning_rationales.config.stacking import Config
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.errors import require
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.splits import keep_split_of
from lightning_rationales.storage.checkpoints import read_checkpoint


@dataclass
class Start:
    checkpoint: Path | None = None
    resumes_in_place: bool = False  # whether the run continues the one in its folder
    step: int = 0
    epochs: int = 0  # those that the checkpoint has finished


def choose_folder(
    command: str, run_dir: Path | None, checkpoint: Path | None, name: str, config: Config
) -> RunFolder | None:
    """The folder that was asked for, or that of the run to resume. None means a new one."""
    if run_dir is not None:
        return RunFolder(run_dir)
    if command != "fit":
        return None
    if checkpoint is not None:
        earlier = RunFolder.of_checkpoint(checkpoint)
        return earlier if _is_last_of(earlier, checkpoint) and earlier.was_made_by(config) else None
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)):
        latest_first = sorted(Path("runs", name).glob("*"), reverse=True)
        return next((folder for folder in map(RunFolder, latest_first) if folder.is_unfinished(config)), None)
    return None


def find_start(
    command: str, folder: RunFolder | None, checkpoint: Path | None, config: Config, data: RationaleDataModule
) -> Start:
    """Nothing is written, so a refusal leaves every run as it was."""
    in_place = False
    if command == "fit" and folder is not None:
        if checkpoint is None and folder.is_unfinished(config):
            checkpoint = folder.last
        in_place = checkpoint is not None and _is_last_of(folder, checkpoint) and folder.was_made_by(config)
    if folder is not None and in_place:
        require(
            folder.data_hash in (None, data.data_hash),
            f"The data has changed since the run in {folder.path} began, so it cannot be resumed. "
            "Put the data back as it was, or start another run.",
        )
        if folder.best.exists():
            read_checkpoint(folder.best)  # a damaged one would otherwise show only after training
    if checkpoint is None:
        return Start()
    stored = read_checkpoint(checkpoint)
    keep_split_of(RunFolder.of_checkpoint(checkpoint), data)
    progress = stored.get("loops", {}).get("fit_loop", {}).get("epoch_progress")  # a file of weights alone has none
    return Start(checkpoint, in_place, stored["global_step"], progress["current"]["processed"] if progress else 0)


def _is_last_of(folder: RunFolder, checkpoint: Path) -> bool:
    return checkpoint.resolve() == folder.last.resolve()

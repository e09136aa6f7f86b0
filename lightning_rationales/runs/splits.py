"""A run's memory of its split, so that it is never scored on what it trained on."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning_rationales import parts
from lightning_rationales.config import files, stacking
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.data.modules.table import TableDataModule
from lightning_rationales.errors import InputError, require
from lightning_rationales.runs.folder import RunFolder

log = logging.getLogger(__name__)


def keep_split_of(run: RunFolder, data: RationaleDataModule) -> None:
    """Make the data keep to the split that the run was trained on, or refuse if that cannot be known."""
    if record := split_of(run, data):
        data.keep_split(record)
        return
    if not isinstance(data, TableDataModule):  # its reader says which split a row is in
        return
    require(
        run.data_hash is not None,
        "The checkpoint is not in a run's folder, so the table's test rows may be ones that it trained on. Put it "
        "in its run's checkpoints/, or score rows that are new with: lr-cli evaluate CHECKPOINT FILE --only_new_rows",
    )
    require(
        run.data_hash == data.data_hash,
        f"The run in {run.path} did not store its split, and the table is no longer the one that it was trained on. "
        "Split afresh, its training rows would be among the test rows. Put the table back as it was, or score "
        f"rows that are new with: lr-cli evaluate {run.path} FILE --only_new_rows",
    )


def split_of(run: RunFolder, data: RationaleDataModule) -> dict[str, Any] | None:
    return run.read_split() or _split_from_source(run, data)


def _split_from_source(run: RunFolder, data: RationaleDataModule) -> dict[str, Any] | None:
    """The first release stored only its data's hash. While that data is there, the split can be drawn again."""
    if run.data_hash is None or not run.config.is_file():
        return None
    with suppress(InputError):
        described = stacking.stack([files.read(run.config)])["data"]
        described["init_args"]["encoder"] = data.encoder
        parts.require_trusted(described["class_path"], f"{run.config} names")
        original = parts.build(described, RationaleDataModule)
        if isinstance(original, TableDataModule):
            original.allow_overlap = True  # that release let near copies part
        if original.data_hash == run.data_hash:
            return original.split_record()
    return None


def say_what_is_scored(checkpoint: Path, data: RationaleDataModule, split: str) -> None:
    """When a checkpoint is evaluated on data that is not its run's own."""
    run = RunFolder.of_checkpoint(checkpoint)
    if run.data_hash in (None, data.data_hash):
        return
    sizes = {name: summary.counts["examples"] for name, summary in data.summary.splits.items()}
    message = f"Only the {split} split is scored: {sizes[split]:,} of {sum(sizes.values()):,} rows."
    if isinstance(data, TableDataModule):
        message += f" To score every unseen row, use: lr-cli evaluate {run.path} {data.source}"
    log.warning("This is not the data that the run was trained on. %s", message)

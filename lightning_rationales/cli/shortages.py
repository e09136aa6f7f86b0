"""Telling a full disk or a lack of memory from a fault of ours, whichever library met it."""

import re
from collections.abc import Iterator

_DISK = re.compile("No space left on device|Disk quota exceeded|not enough space on the disk")
_MEMORY = re.compile("out of memory|can't allocate memory|Cannot allocate memory|not enough memory|bad_alloc")


def explain_shortage(error: BaseException) -> str | None:
    for cause in _chain(error):
        first_line = str(cause).strip().partition("\n")[0][:200] or type(cause).__name__
        if _DISK.search(str(cause)):
            return (
                f"The disk is full ({first_line}). Free some space, or choose another disk with --run_dir and "
                "LIGHTNING_RATIONALES_CACHE. Files that were already written are whole."
            )
        if isinstance(cause, MemoryError) or _MEMORY.search(str(cause)):
            return (
                f"Out of memory ({first_line}). Lower --data.batch_size (--trainer.accumulate_grad_batches makes up "
                "for it), --data.eval_batch_size or --data.max_length; for `explain`, --batch_size."
            )
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__

"""How a command speaks: its log on standard error, and its failures as a few lines and an exit status."""

import io
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from lightning_rationales.errors import InputError, TrainingError

_DISK = re.compile("No space left on device|Disk quota exceeded|not enough space on the disk")
_MEMORY = re.compile("out of memory|can't allocate memory|Cannot allocate memory|not enough memory|bad_alloc")


class Failed(SystemExit):
    """The command has said why."""


@contextmanager
def as_a_command() -> Iterator[None]:
    _let_output_hold_any_text()
    log = logging.getLogger("lightning_rationales")
    handlers, level = log.handlers, log.level
    if not any(isinstance(handler, _Messages) for handler in handlers):
        log.handlers = [*handlers, _Messages()]
    log.setLevel(logging.INFO)
    try:
        yield
    except (InputError, TrainingError) as error:
        _say(f"lr-cli: error: {error}")
        raise Failed(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt:
        raise Failed(130) from None
    except BrokenPipeError:  # as in `lr-cli explain ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise Failed(141) from None
    except Exception as error:
        if (cause := _outside_cause(error)) is None:
            raise
        _say(f"lr-cli: error: {cause}")
        raise Failed(1) from None
    finally:
        log.handlers = handlers
        log.setLevel(level)


class _Messages(logging.Handler):
    """Writes to whatever standard error is at the moment, which a progress bar may have wrapped."""

    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "only_in_python"):
            _say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def _say(message: str) -> None:
    from lightning_rationales.reports.markup import without_controls

    print(without_controls(message), file=sys.stderr, flush=True)


def _let_output_hold_any_text() -> None:
    """A pipe on Windows, or an ASCII locale, would otherwise stop at the first letter that it lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=sys.stdout.encoding if sys.stdout.isatty() else "utf-8", errors="replace")


def _outside_cause(error: BaseException) -> str | None:
    """A full disk, a lack of memory or a file that failed, whichever library met it. None for a fault of ours."""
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
    return f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__

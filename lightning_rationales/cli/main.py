"""The entry point. Each command's module is imported only when it is called."""

import argparse
import io
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module

from lightning_rationales import __version__
from lightning_rationales.errors import InputError, TrainingError

_COMMANDS = {
    "fit": ("train", "train a model, test its best checkpoint, and write a run folder"),
    "validate": ("train", "score a checkpoint on the validation split"),
    "test": ("train", "score a checkpoint on the test split"),
    "predict": ("train", "write a checkpoint's test predictions, without the faithfulness passes"),
    "explain": ("explain", "predict and highlight the rationale for new text"),
    "audit": ("commands", "run the slower checks on a finished run, and add them to its findings"),
    "evaluate": ("commands", "score a model on every row of a labelled table"),
    "inspect": ("inspect", "show the data as the model will see it"),
    "compare": ("compare", "run methods by settings by seeds, and tabulate them"),
    "score": ("score", "score a results file, as ERASER's scorer does"),
    "configs": ("commands", "list the shipped configs, or print one"),
}
_EXAMPLES = """examples:
  lr-cli fit --config demo
  lr-cli fit --config movies_sib --config cpu
  lr-cli fit --config table --config cpu --data.source reviews.csv --run_dir runs/reviews
  lr-cli explain runs/reviews --text "The plot is thin. The acting is wonderful."

`lr-cli COMMAND --help` lists a command's options."""
_DISK = re.compile("No space left on device|Disk quota exceeded|not enough space on the disk")
_MEMORY = re.compile("out of memory|can't allocate memory|Cannot allocate memory|not enough memory|bad_alloc")


class _Messages(logging.Handler):
    """Writes to whatever standard error is at the moment, which a progress bar may have wrapped."""

    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "only_in_python"):
            _say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def _say(message: str) -> None:
    from lightning_rationales.reports.controls import without_controls

    print(without_controls(message), file=sys.stderr, flush=True)


def _parser() -> argparse.ArgumentParser:
    commands = "\n".join(f"  {name:<10}{summary}" for name, (_, summary) in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        "lr-cli",
        usage="lr-cli COMMAND [OPTION ...]",
        description=f"Text models that select a short rationale and predict from it alone.\n\ncommands:\n{commands}",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"lightning-rationales {__version__}")
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    return parser


def _let_output_hold_any_text() -> None:
    """A pipe on Windows, or an ASCII locale, would otherwise stop at the first letter that it lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=sys.stdout.encoding if sys.stdout.isatty() else "utf-8", errors="replace")


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    command = _parser().parse_args(arguments[:1] or ["--help"]).command
    _let_output_hold_any_text()
    log = logging.getLogger("lightning_rationales")
    handler, level = _Messages(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        module = import_module(f"{__package__}.{_COMMANDS[command][0]}")
        return module.run(command, arguments[1:])
    except (InputError, TrainingError) as error:
        _say(f"lr-cli: error: {error}")
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `lr-cli explain ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if (cause := _shortage(error)) is None:
            raise
        _say(f"lr-cli: error: {cause}")
        return 1
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _shortage(error: BaseException) -> str | None:
    """A full disk or a lack of memory, whichever library met it. None for a fault of ours."""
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

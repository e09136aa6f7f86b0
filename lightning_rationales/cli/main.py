"""The entry point. Each command's module is imported only when it is called."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from lightning_rationales import __version__
from lightning_rationales.cli.messages import Failed, as_a_command

_COMMANDS = {
    "fit": ("rationale_cli", "train a model, test its best checkpoint, and write a run folder"),
    "validate": ("rationale_cli", "score a checkpoint on the validation split"),
    "test": ("rationale_cli", "score a checkpoint on the test split"),
    "predict": ("rationale_cli", "write a checkpoint's test predictions, without the faithfulness passes"),
    "explain": ("explain", "predict and highlight the rationale for new text"),
    "audit": ("commands", "run the slower checks on a finished run, and add them to its findings"),
    "evaluate": ("commands", "score a model on the new rows of a labelled table"),
    "inspect": ("commands", "show the data as the model will see it"),
    "compare": ("compare", "run methods by settings by seeds, and tabulate them"),
    "score": ("commands", "score a results file, as ERASER's scorer does"),
    "configs": ("commands", "list the shipped configs, or print one"),
}
_EXAMPLES = """examples:
  lr-cli fit --config demo
  lr-cli fit --config movies_sib --config small
  lr-cli fit --config table_quick --data.source reviews.csv --run_dir runs/reviews
  lr-cli explain runs/reviews --text "The plot is thin. The acting is wonderful."

`lr-cli COMMAND --help` lists a command's options."""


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


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    command = _parser().parse_args(arguments[:1] or ["--help"]).command
    try:
        with as_a_command():
            import_module(f"{__package__}.{_COMMANDS[command][0]}").run(command, arguments[1:])
    except Failed as failure:
        return failure.args[0]
    return 0

"""`evaluate`."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from lightning_rationales.cli import flags
from lightning_rationales.errors import require
from lightning_rationales.files import write_json

_NOT_SETTINGS = ("model", "file", "output", "device", "trust_code")  # the rest are arguments of `evaluate`


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "lr-cli evaluate", description="Score a model on every labelled row of a table, and print the scores as JSON."
    )
    flags.add_model(parser)
    parser.add_argument("file", metavar="FILE", type=Path, help="anything that fit takes as a table's --data.source")
    parser.add_argument("--output", type=Path, help="also write the scores to this file")
    flags.add_table(parser, "label", "query", "rationale")
    return parser


def run(command: str, arguments: Sequence[str]) -> int:
    options = _parser().parse_args(arguments)
    require(options.file.exists() or not options.file.suffix, f"{options.file}: no such file.")
    flags.require_other_than(options.output, options.file)
    settings = {name: value for name, value in vars(options).items() if name not in _NOT_SETTINGS}
    scores = flags.load_model(options).evaluate(options.file, **settings, progress=sys.stderr.isatty())
    print(json.dumps(scores, indent=2))
    if options.output:
        write_json(options.output, scores)
    return 0

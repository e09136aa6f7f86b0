"""The short commands, which only parse, call and print: `evaluate`, `audit`, `inspect`, `score` and `configs`."""

import argparse
import json
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from lightning_rationales.cli import flags
from lightning_rationales.errors import require
from lightning_rationales.files import read_text, write_json, write_text
from lightning_rationales.reports import terminal
from lightning_rationales.reports.passages import Passage, label_text

# The other flags are arguments of `evaluate`.
_NOT_SETTINGS = ("model", "file", "output", "device", "trust_code", "classifier")
_EXAMPLES_SHOWN, _LONGEST_GAP = 3, 240


def run(command: str, arguments: Sequence[str]) -> None:
    commands = {"evaluate": _evaluate, "audit": _audit, "inspect": _inspect, "score": _score, "configs": _configs}
    commands[command](arguments)


def _evaluate(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "lr-cli evaluate", description="Score a model on the labelled rows of a table, and print the scores as JSON."
    )
    flags.add_model(parser)
    parser.add_argument("file", metavar="FILE", type=Path, help="anything that fit takes as a table's --data.source")
    parser.add_argument("--seen_rows", action="store_true", help="score every row, also any that it was trained on")
    parser.add_argument("--only_new_rows", **flags.SWITCH, help="for a model with no record of its rows: all are new")
    parser.add_argument("--output", type=Path, help="also write the scores to this file")
    flags.add_table(parser, "label", "query", "rationale")
    options = parser.parse_args(arguments)
    require(options.file.exists() or not options.file.suffix, f"{options.file}: no such file.")
    flags.require_other_than(options.output, options.file)
    settings = {name: value for name, value in vars(options).items() if name not in _NOT_SETTINGS}
    scores = flags.load_model(options).evaluate(options.file, **settings, progress=sys.stderr.isatty())
    print(json.dumps(scores, indent=2))
    if options.output:
        write_json(options.output, scores)


def _audit(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "lr-cli audit",
        description="Check a finished run in two slower ways: whether an independent reader gets the label from the "
        "rationales (EVAL-X), and whether one inserted sentence misleads the model (AddText). It needs the run's data, "
        "rewrites findings.json and the report, and writes its scores to audit.json.",
    )
    parser.add_argument("run", metavar="RUN", type=Path, help="the folder that `fit` wrote")
    parser.add_argument("--device", default="cpu", help="such as cuda (default: cpu)")
    parser.add_argument("--trust_code", action="store_true", help="let the run import a part that is not built in")
    options = parser.parse_args(arguments)

    from lightning_rationales.runs.auditing import audit_run
    from lightning_rationales.runs.review import titled

    review = audit_run(options.run.expanduser(), options.device, options.trust_code)
    console = Console()
    terminal.print_scores(console, review.audit_scores)
    terminal.print_findings(console, titled(review.findings or []), is_audited=True)
    print(f"\nReport: {options.run / 'report.html'}")


def _inspect(arguments: Sequence[str]) -> None:
    from lightning_rationales.runs.setup import parse

    data = parse("inspect", arguments).data()
    task, console = data.task, Console()
    kind = "Regression" if task.is_regression else f"Classification into {len(task.labels)} classes"
    print(f"{kind}, with {task.reading.unit} units and the {task.reading.window} window.")
    for level, line in data.summary.in_brief():
        print(terminal.without_controls(("Warning: " if level >= logging.WARNING else "") + line))
    header, rows = data.summary.table()
    terminal.print_table(console, header, rows)
    terminal.print_legend(console, ("gold", "unread"))
    name = next((name for name in header[1:] if name in task.gold_splits), header[1])
    split = data.split(name)
    with_gold = split.column("has_gold").nonzero()[0].tolist() or range(len(split))
    for index in with_gold[:: max(len(with_gold) // _EXAMPLES_SHOWN, 1)][:_EXAMPLES_SHOWN]:
        encoded = split[index]
        example = encoded.example
        title = f"{example.id} ({name}): {label_text(example.label)}"
        terminal.print_passage(console, title, example.query, Passage.of(example, [], encoded.window), _LONGEST_GAP)


def _score(arguments: Sequence[str]) -> None:
    from lightning_rationales.metrics.scoring import AOPC_THRESHOLDS
    from lightning_rationales.runs.score import score_file

    parser = argparse.ArgumentParser("lr-cli score", description="Score a results file, as ERASER's scorer does.")
    add = parser.add_argument
    add("--data_dir", type=Path, required=True, help="an ERASER or Beer folder or archive, or a run's config.yaml")
    add("--split", required=True, help="train, val or test")
    add("--results", type=Path, required=True, help="predictions in ERASER's results format, gzipped or not")
    add("--iou_thresholds", type=float, nargs="+", default=[0.5], metavar="T", help="default: %(default)s")
    add("--aopc_thresholds", type=float, nargs="+", default=AOPC_THRESHOLDS, metavar="T", help="default: %(default)s")
    add("--score_file", type=Path, help="also write the scores to this JSON file")
    add("--strict", action="store_true", help="refuse results that have no classifications")
    options = parser.parse_args(arguments)
    thresholds = options.iou_thresholds, options.aopc_thresholds
    require(all(0 <= t <= 1 for given in thresholds for t in given), "Every threshold must be in 0..1.")
    if options.score_file and options.score_file.exists():
        for flag, source in {"--results": options.results, "--data_dir": options.data_dir}.items():
            require(
                not options.score_file.resolve().is_relative_to(source.resolve()),
                f"--score_file would replace {options.score_file}, which belongs to {flag}. Name another file.",
            )
    scores = score_file(options.data_dir, options.split, options.results, *thresholds, options.strict)
    text = json.dumps(scores, indent=4, sort_keys=True)
    if options.score_file:
        write_text(options.score_file, text + "\n")
    print(text)


def _configs(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("lr-cli configs", description="List the shipped configs, or print one.")
    parser.add_argument("name", nargs="?", help="a config to print, such as movies_sib or methods/reinforce")
    name = parser.parse_args(arguments).name

    from lightning_rationales.config import files

    if name is not None:
        print(read_text(files.find(name)), end="")
        return
    shipped = files.shipped()
    width = max(map(len, shipped)) + 2
    for name, path in shipped.items():
        print(name.ljust(width) + read_text(path).splitlines()[0].removeprefix("# "))

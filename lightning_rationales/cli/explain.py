"""`explain`."""

import argparse
import json
import logging
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from lightning_rationales.data.tables.columns import Columns
from lightning_rationales.data.tables.formats import TABLE_SUFFIXES, Table, suffix_of
from lightning_rationales.errors import require
from lightning_rationales.files import read_lines, read_text, write_text
from lightning_rationales.lexical import encodable
from lightning_rationales.reports import html, tables, terminal
from lightning_rationales.reports.passages import label_text

if TYPE_CHECKING:
    from lightning_rationales.inference import Explanation

log = logging.getLogger(__name__)
_Input = tuple[str, str, str | None]  # id, text, query
_Named = Iterable[tuple[str, "Explanation"]]
_FORMAT_OF_SUFFIX = {".jsonl": "jsonl", ".csv": "csv", ".html": "html"}
_PROBLEMS = {
    "empty": "were empty, and have no prediction",
    "abstained": "were below --min_confidence, and have no label",
    "cut": "were read only in part",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "lr-cli explain", description="Predict for new text, and show the rationale that the prediction was made from."
    )
    add = parser.add_argument
    add("model", metavar="RUN_OR_MODEL", help="a run's folder, or its model folder")
    add("files", metavar="FILE", nargs="*", help="tables, or text files; with none and no --text, or -, standard input")
    add("--text", action="append", default=[], help="a text to explain; may be repeated")
    add("--query", help="the query for every text that has none of its own")
    add("--sparsity", type=float, help="the share of the units to select (default: as in training)")
    add("--min_confidence", type=float, metavar="P", help="give no label where the confidence is below this")
    add("--format", choices=("terminal", "jsonl", "csv", "html"), help="default: terminal, or as --output's name says")
    add("--output", type=Path, help="write to this file instead of standard output")
    add("--lines", action="store_true", help="take each line of a text file or of standard input as a text")
    add("--text_column", nargs="+", default=["text"], metavar="NAME", help="a table's text (default: text)")
    add("--query_column", metavar="NAME", help="a table's queries (default: query, if it is there)")
    add("--id_column", metavar="NAME", help="a table's ids (default: id, if it is there)")
    add("--encoding", help="the files' encoding (default: detected)")
    add("--sheet", help="a workbook's sheet")
    add("--batch_size", type=int, default=32, help="default: %(default)s")
    add("--device", default="cpu", help="such as cuda (default: cpu)")
    add("--trust_code", action="store_true", help="let the model import a sampler that is not built in")
    return parser


def run(command: str, arguments: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    style = options.format or (_FORMAT_OF_SUFFIX.get(options.output.suffix) if options.output else "terminal")
    require(
        style and not (options.output and style == "terminal"),
        "With --output, choose a --format of jsonl, csv or html.",
    )
    require(options.files or options.text or not sys.stdin.isatty(), "Give a FILE or --text, or pipe a text in.")
    for path in (Path(name) for name in options.files if name != "-"):
        require(path.exists(), f"{path}: no such file.")
        is_output = options.output and options.output.exists() and options.output.samefile(path)
        require(not is_output, f"--output would overwrite the input {path}.")

    from lightning_rationales.inference import load

    if options.trust_code:
        sys.path.append(str(Path.cwd()))
    model = load(options.model, options.device, trust_code=options.trust_code)
    ids, texts, queries = tee(_inputs(options), 3)
    explanations = model.stream(
        (text for _, text, _ in texts),
        (query or options.query for _, _, query in queries),
        options.sparsity,
        min_confidence=options.min_confidence,
        batch_size=options.batch_size,
        progress=sys.stderr.isatty() and (options.output is not None or not sys.stdout.isatty()),
    )
    tally: Counter[str] = Counter()
    named = _tallied(zip((name for name, _, _ in ids), explanations, strict=True), tally)
    if style == "terminal":
        _print(named)
        return 0
    lines = {"jsonl": _json_lines(named), "csv": _csv(named, model.labels), "html": _html(named)}[str(style)]
    if options.output:
        write_text(options.output, map(encodable, lines))
    else:
        sys.stdout.writelines(map(encodable, lines))
    for kind, problem in _PROBLEMS.items():
        if tally[kind]:
            log.warning("%s of %s texts %s: see their notes.", f"{tally[kind]:,}", f"{tally.total():,}", problem)
    return 0


def _inputs(options: argparse.Namespace) -> Iterator[_Input]:
    for number, text in enumerate(options.text, start=1):
        yield str(number), text, None
    for name in options.files or ([] if options.text else ["-"]):
        if name == "-":
            with tempfile.TemporaryDirectory() as folder:  # as a file, its encoding can be detected
                with (path := Path(folder) / "stdin").open("wb") as copy:
                    shutil.copyfileobj(sys.stdin.buffer, copy)
                yield from _texts(path, "stdin", options)
        elif Path(name).is_dir() or suffix_of(Path(name)) in TABLE_SUFFIXES:
            columns = Columns(options.text_column, {"query": options.query_column, "id": options.id_column})
            prefix = f"{name}:" * (len(options.files) > 1 or bool(options.text))
            for number, row in enumerate(Table(Path(name), options.encoding, options.sheet).rows(columns), start=1):
                yield row.get("id") or f"{prefix}{number}", row.text, row.get("query")
        else:
            yield from _texts(Path(name), name, options)


def _texts(path: Path, name: str, options: argparse.Namespace) -> Iterator[_Input]:
    if options.lines:
        for number, line in enumerate(read_lines(path, options.encoding), start=1):
            yield f"{name}:{number}", line.rstrip("\r\n"), None
    else:
        text = read_text(path, options.encoding)
        require("\0" not in text, f"{name} is not a text file.")
        yield name, text, None


def _tallied(named: _Named, tally: Counter[str]) -> _Named:
    for name, item in named:
        if item.label is None:
            tally["abstained" if item.abstained else "empty"] += 1
        else:
            tally["cut" if item.note else "whole"] += 1
        yield name, item


def _print(named: _Named) -> None:
    console = Console()
    for name, item in named:
        title = f"{name}: {label_text(item.label, item.confidence)}"
        terminal.print_passage(console, title, item.query, item.passage())
        if item.note:
            console.print(f"Note: {item.note}", markup=False, highlight=False)


def _json_lines(named: _Named) -> Iterator[str]:
    for name, item in named:
        record = {"id": name, "label": item.label, "scores": item.scores, "spans": list(map(asdict, item.spans))}
        yield json.dumps(record | {"confidence": item.confidence, "window": item.window, "note": item.note}) + "\n"


def _csv(named: _Named, labels: Sequence[str]) -> Iterator[str]:
    yield tables.csv_line(["id", "label", *(f"score {label}" for label in labels), "rationale", "spans", "note"])
    for name, item in named:
        rationale = "\n".join(terminal.without_controls(span.text) for span in item.spans)
        spans = json.dumps([[span.start, span.end] for span in item.spans])
        yield tables.csv_line([name, item.label, *map(item.scores.get, labels), rationale, spans, item.note])


def _html(named: _Named) -> Iterator[str]:
    fragments = (html.explanation_html(i.passage(), i.query, i.label, i.scores, i.note, name) for name, i in named)
    return html.plain_page("Explanations", fragments)

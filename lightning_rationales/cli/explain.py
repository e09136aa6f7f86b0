"""`explain`: texts from flags, files and standard input, and their explanations in each format."""

import argparse
import csv
import filecmp
import logging
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from lightning_rationales.cli import flags
from lightning_rationales.data.documents import Document, Origin, documents_of, with_queries
from lightning_rationales.data.tables.columns import column_key
from lightning_rationales.data.tables.formats import read_document
from lightning_rationales.data.tables.table import Layout, Table, is_table_name
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import detect_encoding, read_lines, write_text
from lightning_rationales.lexical import encodable
from lightning_rationales.reports import terminal
from lightning_rationales.reports.passages import label_text, plain_page

if TYPE_CHECKING:
    from lightning_rationales.inference import Explanation, TrainedModel

log = logging.getLogger(__name__)

_FORMAT_OF_SUFFIX = {".jsonl": "jsonl", ".csv": "csv", ".html": "html"}
_FORMATS = ("terminal", *_FORMAT_OF_SUFFIX.values(), "label-studio")
_PROBLEMS = {
    "empty": "were empty, and have no prediction",
    "abstained": "were below --min_confidence, and have no label",
    "cut": "were read only in part",
}
_LINES_SEEN, _LONGEST_HEADER = 5, 10_000


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "lr-cli explain", description="Predict for new text, and show the rationale that the prediction was made from."
    )
    add = parser.add_argument
    flags.add_model(parser)
    add("files", metavar="FILE", nargs="*", help="tables, or text files; with none and no --text, or -, standard input")
    add("--text", action="append", default=[], help="a text to explain; may be repeated")
    add("--query", help="the query for every text that has none of its own")
    add("--lines", action="store_true", help="take each line of a text file or of standard input as a text")
    add("--whole", action="store_true", help="take a text file as one text, though it looks like a table")
    add("--min_confidence", type=float, metavar="P", help="give no label where the confidence is below this")
    add("--sort", choices=("input", "uncertain"), default="input", help="uncertain: the contested, then the unsure")
    add("--limit", type=int, metavar="N", help="give only the first N, after sorting")
    add("--format", choices=_FORMATS, help="default: terminal, or as --output's name says")
    add("--output", type=Path, help="write to this file; label-studio's labelling config goes beside it, as .xml")
    add("--units", action="store_true", help="in jsonl, also give every unit's score, selected or not")
    flags.add_table(parser, "query", "id")
    return parser


def run(command: str, arguments: Sequence[str]) -> None:
    options = _parser().parse_intermixed_args(arguments)
    _check(options)
    model = flags.load_model(options)
    require(model.labels or options.sort == "input", "--sort uncertain needs classes: regression gives no confidence.")
    documents = with_queries(_documents(options, model._layout), options.query)
    shows_as_it_goes = options.output is None and sys.stdout.isatty() and options.sort == "input"
    progress = sys.stderr.isatty() and not shows_as_it_goes
    if options.sort == "input":
        documents = islice(documents, options.limit)
    results = _Results(
        model._explained(documents, options.sparsity, options.min_confidence, options.batch_size, progress)
    )
    items: Iterable[Explanation] = results
    if options.sort == "uncertain":
        from lightning_rationales.inference.outputs import least_certain

        items = least_certain(results, options.limit)
    where = _give(items, results, model, options)
    total = f"{results.tally.total():,}"
    if results.refusal:
        raise InputError(f"{results.refusal}\nThe {total} results before it are {where}.")
    for kind, problem in _PROBLEMS.items():
        if results.tally[kind] and options.format != "terminal":
            log.warning("%s of %s texts %s: see their notes.", f"{results.tally[kind]:,}", total, problem)


def _check(options: argparse.Namespace) -> None:
    output = options.output
    options.format = options.format or (_FORMAT_OF_SUFFIX.get(output.suffix) if output else "terminal")
    require(
        options.format and not (output and options.format == "terminal"),
        "With --output, choose a --format of jsonl, csv, html or label-studio.",
    )
    require(not (output and output.is_dir()), f"Cannot write {output}: it is a folder.")
    require(options.format == "jsonl" or not options.units, "--units needs --format jsonl.")
    require(options.limit is None or options.limit >= 1, f"--limit must be 1 or more, got {options.limit}.")
    require(options.files or options.text or not sys.stdin.isatty(), "Give a FILE or --text, or pipe a text in.")
    for path in (Path(name) for name in options.files if name != "-"):
        require(path.exists(), f"{path}: no such file.")
        flags.require_other_than(output, path)


class _Results:
    """The explanations up to the first text that is refused, so that the work done by then is kept."""

    def __init__(self, explanations: Iterator["Explanation"]) -> None:
        self.first = next(explanations, None)  # if even this is refused, nothing is written
        self.tally: Counter[str] = Counter()
        self.refusal: InputError | None = None
        self._explanations = chain([self.first] if self.first else [], explanations)

    def __iter__(self) -> Iterator["Explanation"]:
        from lightning_rationales.inference.explanations import AFTER_THE_FACT

        try:
            for item in self._explanations:
                if item.label is None:
                    self.tally["abstained" if item.abstained else "empty"] += 1
                else:
                    self.tally["whole" if item.note in (None, *AFTER_THE_FACT.values()) else "cut"] += 1
                yield item
        except InputError as refusal:
            self.refusal = refusal


def _give(items: Iterable["Explanation"], results: _Results, model: "TrainedModel", options: argparse.Namespace) -> str:
    """Print or write the explanations, and say where they are."""
    from lightning_rationales.inference import outputs

    if options.format == "terminal":
        _print(items)
        return "above"
    form = outputs.Form.of(results.first, model.labels, model._task.has_queries, model._task.multilabel)
    after_the_fact = "classifier" in model._description
    lines = {
        "jsonl": (outputs.json_line(item, options.units) for item in items),
        "csv": outputs.csv_lines(items, model.labels),
        "html": plain_page("Explanations", (item._html(item.origin.id) for item in items), after_the_fact),
        "label-studio": outputs.task_lines(items, form),
    }[options.format]
    if options.output is None:
        sys.stdout.writelines(map(encodable, lines))
        if options.format == "label-studio":
            log.info("The labelling config, which --output would write beside the tasks:\n%s", form.config())
        return "in the output"
    config = outputs.config_beside(options.output) if options.format == "label-studio" else None
    written = _write(map(encodable, lines), options.output, results)
    if config:
        write_text(config, form.config())
        log.info("In Label Studio, paste %s as a project's labelling config, and import %s.", config, written)
    return f"in {written}"


def _write(lines: Iterable[str], output: Path, results: _Results) -> Path:
    """Results that stop short do not replace an earlier file."""
    if not output.exists():
        write_text(output, lines)
        return output
    names = (f"{output.stem}.partial{number or ''}{output.suffix}" for number in count())
    partial = next(path for path in map(output.with_name, names) if not path.exists())
    write_text(partial, lines)
    return partial if results.refusal else partial.replace(output)


def _print(items: Iterable["Explanation"]) -> None:
    console = Console()
    for item in items:
        for part in item.by_label():
            title = f"{item.origin.id}: {label_text(part.label, part.confidence)}"
            terminal.print_passage(console, title, item.query, part.passage(), objection=part.objection())
        if item.note:
            console.print(f"Note: {item.note}", markup=False, highlight=False)


def _documents(options: argparse.Namespace, trained: Layout) -> Iterator[Document]:
    for number, text in enumerate(options.text, start=1):
        yield Document(text, "", Origin(str(number), f"Text {number}"))
    for name in options.files or ([] if options.text else ["-"]):
        if name != "-":
            yield from _of_file(Path(name), name, options, trained)
            continue
        with tempfile.TemporaryDirectory() as folder:  # as a file, its encoding can be detected
            with (path := Path(folder) / "stdin.txt").open("wb") as copy:
                shutil.copyfileobj(sys.stdin.buffer, copy)
            output = options.output
            is_output = output and output.exists() and filecmp.cmp(path, output, shallow=False)
            require(not is_output, f"--output would overwrite {output}, which is on the standard input.")
            yield from _of_file(path, "stdin", options, trained)


def _of_file(path: Path, name: str, options: argparse.Namespace, trained: Layout) -> Iterator[Document]:
    chosen, encoding = Layout.of(vars(options)), options.encoding
    is_table = path.is_dir() or is_table_name(path)
    if not is_table:
        encoding = encoding or detect_encoding(path)
        is_plain = options.lines or options.whole
        is_table = not is_plain and (options.columns or _has_header(path, name, encoding, [chosen, trained]))
    if is_table:
        table = Table(path, encoding, options.sheet, options.columns, quote=options.quote)
        prefix = f"{name}:" if len(options.files) > 1 or options.text else ""
        yield from documents_of(table, trained.fitted_to(table, chosen), prefix)
    elif options.lines:
        for number, line in enumerate(read_lines(path, encoding), start=1):
            yield Document(line.rstrip("\r\n"), "", Origin(f"{name}:{number}", f"{name}, line {number}"))
    else:
        yield Document(read_document(path, encoding, name)["text"], "", Origin(name, name))


def _has_header(path: Path, name: str, encoding: str, layouts: list[Layout]) -> bool:
    """Whether a text file's first line names the text column, which makes it a table."""
    opening = list(islice(filter(None, map(str.strip, read_lines(path, encoding))), _LINES_SEEN))
    if len(opening) < 2:
        return False
    wanted = {column_key(layout.columns().text[0]) for layout in layouts}
    for separator in "\t,;|":
        cells = next(csv.reader([opening[0][:_LONGEST_HEADER].replace("\0", "")], delimiter=separator))
        if wanted.intersection(map(column_key, cells)):
            return True
    tabs = {line.count("\t") for line in opening}
    require(
        len(tabs) > 1 or 0 in tabs,
        f"{name} looks like a table. Name its --text_column or its --columns; or, if it is one text, pass --whole.",
    )
    return False

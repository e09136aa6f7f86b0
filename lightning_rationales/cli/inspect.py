"""`inspect`."""

import logging
from collections.abc import Sequence

from rich.console import Console

from lightning_rationales.reports import terminal
from lightning_rationales.reports.passages import Passage, label_text
from lightning_rationales.runs.setup import parse

_EXAMPLES_SHOWN, _LONGEST_GAP = 3, 240


def run(command: str, arguments: Sequence[str]) -> int:
    data = parse(command, arguments).data()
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
    return 0

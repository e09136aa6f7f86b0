"""`fit`, `validate`, `test` and `predict`."""

from collections.abc import Sequence

from rich.console import Console

from lightning_rationales.experiments.cpu import tune_process
from lightning_rationales.experiments.run import execute
from lightning_rationales.experiments.setup import parse
from lightning_rationales.reports import terminal
from lightning_rationales.reports.passages import label_text

_EXAMPLES_SHOWN, _LONGEST_GAP = 3, 160
_SHORT_ENOUGH = 1500  # characters; a longer text is for the report


def run(command: str, arguments: Sequence[str]) -> int:
    tune_process()
    outcome = execute(command, parse(command, arguments))
    if outcome is None:
        return 0
    console = Console()
    terminal.print_scores(console, outcome.scores)
    if cases := [case for case in outcome.cases if len(case.passage.text) <= _SHORT_ENOUGH][:_EXAMPLES_SHOWN]:
        terminal.print_legend(console, ("selected", "gold"))
    for case in cases:
        title = f"{case.id}: predicted {label_text(case.answer, case.confidence)}, labelled {label_text(case.label)}"
        terminal.print_passage(console, title, case.query, case.passage, _LONGEST_GAP)
    print(f"\nReport: {outcome.folder.path / 'report.html'}")
    if (outcome.folder.path / "model").is_dir():
        print(f'Try it: lr-cli explain {outcome.folder.path} --text "..."')
    return 0

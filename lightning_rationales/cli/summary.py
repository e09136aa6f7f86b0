"""What a run prints when it ends."""

from rich.console import Console

from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.data.results import read_answered
from lightning_rationales.reports import terminal
from lightning_rationales.reports.passages import Case, label_text
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.review import stored_findings, titled

_EXAMPLES_SHOWN, _LONGEST_GAP = 3, 160
_SHORT_ENOUGH = 1500  # characters; a longer text is for the report


def print_summary(folder: RunFolder, data: RationaleDataModule) -> None:
    console = Console()
    terminal.print_scores(console, folder.scores())
    if cases := _short_cases(folder, data):
        terminal.print_legend(console, ("selected", "gold"))
    for case in cases:
        title = f"{case.id}: predicted {label_text(case.answer, case.confidence)}, labelled {label_text(case.label)}"
        terminal.print_passage(console, title, case.query, case.passage, _LONGEST_GAP)
    if (findings := stored_findings(folder)) is not None:
        terminal.print_findings(console, titled(findings))
    print(f"\nReport: {folder.path / 'report.html'}")
    if folder.model.is_dir():
        print(f'Try it: lr-cli explain {folder.path} --text "..."')


def _short_cases(folder: RunFolder, data: RationaleDataModule) -> list[Case]:
    split = next((split for split in ("test", "val") if folder.results(split).is_file()), None)
    answered = read_answered(folder.results(split), data.examples(split)) if split else []
    short = [pair for pair in answered if len(pair[0].text) <= _SHORT_ENOUGH]
    return [Case.of(*pair) for pair in short[:_EXAMPLES_SHOWN]]

"""What a run prints when it ends."""

from collections.abc import Iterator, Mapping

from rich.console import Console

from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.data.results import read_answered
from lightning_rationales.metrics.answers import score_name
from lightning_rationales.records import Task
from lightning_rationales.reports import terminal
from lightning_rationales.reports.glossary import RULES, in_words
from lightning_rationales.reports.passages import SHORT_ENOUGH, Case, featured, label_text
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.review import stored_findings, titled

_LONGEST_GAP = 160


def print_summary(folder: RunFolder, data: RationaleDataModule) -> None:
    console = Console()
    split = next((split for split in ("test", "val") if folder.results(split).is_file()), None)
    answered = read_answered(folder.results(split), data.examples(split)) if split else []
    if answered:
        scores = {key.partition("/")[2]: value for key, value in folder.scores().items() if key.startswith(f"{split}/")}
        print(f"\nOn the {len(answered):,} {'test' if split == 'test' else 'validation'} rows:")
        print(*(f"- {line}" for line in scores_in_words(scores, data.task)), sep="\n", end="\n\n")
    cases = [Case.of(*pair) for pair in answered if len(pair[0].text) <= SHORT_ENOUGH]  # the report has the others
    shown = [cases[row] for row in featured(data.task, cases)]
    if marks := [kind for kind in ("selected", "against", "gold") if any(getattr(c.passage, kind) for c in shown)]:
        terminal.print_legend(console, marks)
    for case in shown:
        answer = "" if case.answer is None else f"predicted {label_text(case.answer, case.confidence)}, "
        title = f"{case.id}: {answer}labelled {label_text(case.label)}"
        terminal.print_passage(console, title, case.query, case.passage, _LONGEST_GAP, case.objection)
    if (findings := stored_findings(folder)) is not None:
        terminal.print_findings(console, titled(findings))
    print(f"\nReport: {folder.path / 'report.html'}")
    if folder.model.is_dir():
        print(f'Try it: lr-cli explain {folder.path} --text "..."')


def scores_in_words(scores: Mapping[str, float], task: Task) -> Iterator[str]:
    """The few that matter, each beside its baseline. The report has them all."""
    main = score_name(task)
    if main in scores:
        line = f"{in_words(main)[0]}: {_number(scores[main])}."
        if "linear_score" in scores:
            line += f" A linear model on the whole text has {_number(scores['linear_score'])}."
        if "constant_score" in scores:
            line += f" Always giving one answer has {_number(scores['constant_score'])}."
        yield line
    if task.monitor == "val/task_f1_macro" and "task_f1_macro" in scores:
        yield f"Macro F1, in which every class counts alike: {_number(scores['task_f1_macro'])}."
    if "accuracy" in scores:
        yield f"{scores['accuracy']:.1%} of the answers are right."
    if "accuracy_contested" in scores:
        yield f"{scores['contested']:.0%} are contested, and {scores['accuracy_contested']:.0%} of those are right."
    if "selected" in scores:
        yield f"The rationales hold {scores['selected']:.0%} of the words."
    if "token_f1" in scores:
        line = f"Token F1 against the gold rationales: {_number(scores['token_f1'])}."
        rules = {rule: scores[key] for rule in RULES if (key := f"rule_{rule}_token_f1") in scores}
        if best := max(rules, key=rules.__getitem__, default=None):
            line += f" Taking {RULES[best].format(unit=task.reading.unit)} has {_number(rules[best])}."
        yield line


def _number(score: float) -> str:
    return f"{score:.3f}" if score == 0 or 0.01 <= score < 100 else f"{score:.4g}"

"""Tables and highlighted text for a terminal."""

from collections.abc import Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lightning_rationales.reports.glossary import DOUBTS, NO_DOUBTS, checks_in_words
from lightning_rationales.reports.markup import score_table, without_controls
from lightning_rationales.reports.passages import Passage

_STYLES = {
    "selected": "bold black on bright_yellow",
    "against": "black on bright_cyan",
    "gold": "underline",
    "unread": "dim",
}
_BRACKETS = {
    "selected": ("[[", "]]"),
    "against": ("((against: ", "))"),
    "gold": ("{{", "}}"),
    "unread": ("<<unread: ", ">>"),
}
_NAMES = {
    "selected": "selected",
    "against": "left out, and for another answer",
    "gold": "gold rationale",
    "unread": "outside the window",
}
_LONGEST_UNBROKEN, _NO_LIMIT = 20, 1000


def _marked(console: Console, stretches: Sequence[tuple[str, set[str]]]) -> Text:
    """With styles or, where there are none (in a pipe or a file), with brackets."""
    marked, before = Text(), set[str]()
    for text, kinds in [*stretches, ("", set[str]())]:
        if console.color_system is None:
            marked.append("".join(pair[1] for kind, pair in reversed(_BRACKETS.items()) if kind in before - kinds))
            marked.append("".join(pair[0] for kind, pair in _BRACKETS.items() if kind in kinds - before))
        marked.append(without_controls(text), " ".join(style for kind, style in _STYLES.items() if kind in kinds))
        before = kinds
    return marked


def print_legend(console: Console, kinds: Sequence[str]) -> None:
    console.print(Text("Marks: ") + Text("  ").join(_marked(console, [(_NAMES[kind], {kind})]) for kind in kinds))


def print_passage(
    console: Console, title: str, query: str, passage: Passage, longest_gap: int | None = None, objection: str = ""
) -> None:
    """A titled passage. Unmarked stretches longer than `longest_gap` characters lose their middle."""
    stretches = []
    for text, kinds in passage.stretches():
        if longest_gap and len(text) > longest_gap and kinds <= {"unread"}:
            opening, ending = text[: longest_gap // 2], text[-longest_gap // 2 :]
            text = f"{opening.rpartition(' ')[0] or opening} […] {ending.partition(' ')[2] or ending}"
        stretches.append((text.replace("\n", " ") if longest_gap else text, kinds))
    console.print()
    console.print(Text(without_controls(title), "bold"))
    if query:
        console.print(Text(f"Query: {without_controls(query)}", "italic"))
    console.print(_marked(console, stretches), soft_wrap=not console.is_terminal)
    if objection:
        console.print(Text(without_controls(objection), "cyan"), soft_wrap=True)


def print_table(console: Console, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    first, *others = (Text(without_controls(name)) for name in header)
    longest_word = max((len(word) for row in rows for word in row[0].split()), default=0)
    table.add_column(first, overflow="fold", min_width=min(longest_word, _LONGEST_UNBROKEN))
    for name in others:
        table.add_column(name, justify="right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(without_controls(cell)) for cell in row))
    # A pipe or a log has no width to keep to.
    (console if console.is_terminal else Console(file=console.file, width=_NO_LIMIT)).print(table)


def print_findings(console: Console, findings: Sequence[tuple[str, str]], is_audited: bool = False) -> None:
    """Each with its title and its message."""
    console.print(Text(f"\n{DOUBTS if findings else NO_DOUBTS}:", "bold"))
    for title, message in findings:
        line = Text.assemble("- ", (without_controls(title), "bold yellow"), ": ", without_controls(message))
        console.print(line, soft_wrap=True)
    if not findings:
        console.print(Text(checks_in_words(False, is_audited)), soft_wrap=True)


def print_scores(console: Console, scores: Mapping[str, float]) -> None:
    print_table(console, *score_table(scores))

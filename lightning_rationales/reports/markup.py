"""Text and tables for terminals, Markdown, LaTeX and CSV, in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence

# Escape codes, and the marks that reverse the direction of what follows.
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
Rows = Sequence[Sequence[str]]
Table = tuple[list[str], list[list[str]]]  # a header, and rows
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {"Δ": r"$\Delta$"} | {character: f"\\{character}" for character in "&%$#_{}"}


def controls_replaced(text: str) -> str:
    """At the same length, so that offsets hold. Carriage returns stay."""
    return _CONTROL.sub("\ufffd", text)


def without_controls(text: str) -> str:
    return controls_replaced(text).replace("\r", "")


def score_table(scores: Mapping[str, float]) -> Table:
    """A header and rows, with a column for each split."""
    splits, names = (list(dict.fromkeys(key.split("/")[part] for key in scores)) for part in (0, 1))
    rows = [[n, *(f"{scores[f'{s}/{n}']:.4f}" if f"{s}/{n}" in scores else "-" for s in splits)] for n in names]
    return ["Score", *splits], rows


def _one_line(text: str) -> str:
    return without_controls(" ".join(text.split()))


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*<>|&$~]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))


def markdown(header: Sequence[str], rows: Rows) -> str:
    lines = [list(map(markdown_text, header)), ["---"] * len(header), *(list(map(markdown_text, row)) for row in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def latex(header: Sequence[str], rows: Rows) -> str:
    """A `tabular` for the booktabs package."""

    def line(cells: Sequence[str]) -> str:
        return " & ".join(_one_line(cell).translate(str.maketrans(_LATEX)) for cell in cells) + r" \\"

    opening = rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
    return "\n".join(
        [opening, r"\toprule", line(header), r"\midrule", *map(line, rows), r"\bottomrule", "\\end{tabular}\n"]
    )


def csv_line(cells: Iterable[object]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    line = io.StringIO()
    csv.writer(line).writerow(_csv_text(cell) if isinstance(cell, str) else cell for cell in cells)
    return line.getvalue()


def _csv_text(text: str) -> str:
    text = without_controls(text)
    return f"'{text}" if re.match(r"\s*[=+\-@]|\t", text) else text

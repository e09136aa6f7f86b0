"""Plots. Lines differ in their markers and dashes as well as their colours."""

import base64
import io
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lightning_rationales.reports.glossary import curve_title
from lightning_rationales.reports.markup import without_controls

Spread = tuple[float, float, float]  # the mean, the least and the most
Lines = dict[str, dict[str, list[tuple[float, Spread]]]]  # by score, and then by the line's name
_COLOURS = ("#0b57d0", "#d55e00", "#009e73", "#cc79a7", "#444444", "#e69f00", "#56b4e9")
_LINES = list(zip(_COLOURS, "os^DvPX", cycle(("-", "--", "-.", ":"))))
_MOST_POINTS = 200
_MOST_COLUMNS = 3


def _panels(titles: Sequence[str], height: float) -> tuple[Figure, list[Any]]:
    columns = min(len(titles), _MOST_COLUMNS)
    rows = -(-len(titles) // columns)
    figure = Figure(figsize=(max(3.7 * columns, 5.5), height * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(title, fontsize=10, parse_math=False)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="#e6e6e6")
        panel.set_axisbelow(True)
        panel.tick_params(labelsize=9)
    return figure, panels


def curves_figure(rows: Sequence[Mapping[str, float]], names: Sequence[str]) -> Figure | None:
    names = [name for name in names if sum(name in row for row in rows) > 1]  # one dot is no curve
    if not names:
        return None
    figure, panels = _panels([curve_title(name) for name in names], 2.3)
    for panel, name in zip(panels, names, strict=True):
        points = [(row["step"] + 1, row[name]) for row in rows if name in row]
        size = -(-len(points) // _MOST_POINTS)
        blocks = [points[start : start + size] for start in range(0, len(points), size)]
        steps, values = [b[-1][0] for b in blocks], [sum(value for _, value in b) / len(b) for b in blocks]
        panel.plot(steps, values, color=_COLOURS[0], marker="o" if len(steps) < 30 else None, markersize=4)
        panel.set_xlabel("step", fontsize=9)
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def _errors(spreads: Sequence[Spread]) -> list[list[float]]:
    return [[max(mean - low, 0) for mean, low, _ in spreads], [max(high - mean, 0) for mean, _, high in spreads]]


def rows_figure(scores: Mapping[str, Mapping[str, Spread]], rows: Sequence[str]) -> Figure:
    """A panel for each score, with each row's mean and its range over the seeds."""
    figure, panels = _panels(list(scores), 0.8 + 0.27 * len(rows))
    names = [without_controls(row) for row in rows]
    for index, (panel, by_row) in enumerate(zip(panels, scores.values(), strict=True)):
        spreads = list(by_row.values())
        places = [rows.index(row) for row in by_row]
        panel.errorbar([s[0] for s in spreads], places, xerr=_errors(spreads), fmt="o", color=_COLOURS[0], capsize=3)
        panel.set_yticks(range(len(rows)), names if index % _MOST_COLUMNS == 0 else [""] * len(rows), parse_math=False)
        panel.set_ylim(len(rows) - 0.5, -0.5)
        panel.locator_params("x", nbins=5)
    return figure


def grid_figure(setting: str, scores: Lines) -> Figure:
    """A panel for each score against a numeric setting, with a line for each variant."""
    figure, panels = _panels(list(scores), 3.2)
    names = list(dict.fromkeys(name for lines in scores.values() for name in lines))
    styles, handles = dict(zip(names, cycle(_LINES))), {}
    for panel, lines in zip(panels, scores.values(), strict=True):
        for name, points in lines.items():
            colour, marker, dashes = styles[name]
            values, spreads = zip(*sorted(points), strict=True)
            handles[name] = panel.errorbar(
                values, [s[0] for s in spreads], _errors(spreads), color=colour, marker=marker, ls=dashes, capsize=3
            )
        panel.set_xlabel(setting, fontsize=9, parse_math=False)
    labels = [without_controls(name) for name in handles]
    legend = figure.legend(handles.values(), labels, loc="outside lower center", ncols=3, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def as_data_url(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()

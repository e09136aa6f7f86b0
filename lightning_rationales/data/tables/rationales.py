"""A table's rationale cell, as spans of words."""

import ast
import re
from contextlib import suppress
from typing import Any

import numpy as np

from lightning_rationales.data.tables.columns import cell_text
from lightning_rationales.data.text import find_words
from lightning_rationales.errors import InputError
from lightning_rationales.records import Span

_RANGE = r"(\d+)\s*[-–:]\s*(\d+)"
_QUOTES = str.maketrans("‘’“”", "''\"\"")


def gold_spans(cell: Any, text: str, place: str) -> list[Span] | None:
    """None for a blank cell. A word is gold if any of its characters is marked."""
    if not cell_text(cell).strip():
        return None
    items = _items(cell, text)
    words = find_words(text, place)
    spans = []
    for item in items:
        if isinstance(item, str):
            found = _find(item, text)
            if found is None:
                raise InputError(f"{place}: the rationale {item[:60]!r} is not in the text.")
            spans.append(_to_words(found, words))
        else:
            spans.append(_offsets_to_words(_offsets(item, len(text), place), text, words))
    return [span for span in spans if span[0] < span[1]]


def _items(cell: Any, text: str) -> list[Any]:
    if isinstance(cell, str):
        cell = cell.strip()
        if cell[0] in "[({":
            with suppress(ValueError, SyntaxError):  # JSON and Python write lists of these alike
                cell = ast.literal_eval(cell)
    if isinstance(cell, list | tuple):
        return [cell] if cell and isinstance(cell[0], int | float) else [item for item in cell if item != ""]
    if isinstance(cell, dict):
        return [cell]
    cell = cell_text(cell)
    if re.fullmatch(rf"{_RANGE}(?:[\s,;|]+{_RANGE})*", cell) and cell not in text:
        return [(int(start), int(end)) for start, end in re.findall(_RANGE, cell)]
    if _find(cell, text):
        return [cell]
    if cell.translate(_QUOTES).startswith('"'):
        return re.findall('"([^"]+)"', cell.translate(_QUOTES)) or [cell]
    return [part for part in re.split(r"\s*[\r\n|;]\s*", cell) if part]


def _find(passage: str, text: str) -> Span | None:
    """The first match as whole words, or else anywhere, whatever its case, spacing and quote marks."""
    pattern = r"\s+".join(map(re.escape, passage.translate(_QUOTES).split()))
    plain = text.translate(_QUOTES)
    for attempt in (rf"(?<!\w){pattern}(?!\w)", rf"(?i)(?<!\w){pattern}(?!\w)", rf"(?i){pattern}"):
        if match := re.search(attempt, plain):
            return match.span()
    return None


def _offsets(item: Any, length: int, place: str) -> Span:
    pair = (item.get("start"), item.get("end")) if isinstance(item, dict) else item
    if not (isinstance(pair, list | tuple) and len(pair) == 2 and all(isinstance(edge, int) for edge in pair)):
        raise InputError(f"{place}: the rationale {item!r} is neither a passage nor a [start, end] pair.")
    if not 0 <= pair[0] <= pair[1] <= length:
        raise InputError(f"{place}: the rationale {list(pair)} is not a span of the text ({length} characters).")
    return pair[0], pair[1]


def _offsets_to_words(span: Span, text: str, words: np.ndarray) -> Span:
    def is_aligned(offsets: np.ndarray) -> bool:
        return span[0] in offsets[:, 0] and span[1] in offsets[:, 1]

    # Saving on Windows can lengthen the line breaks inside a cell after the offsets were counted.
    if "\r\n" in text and not is_aligned(words) and is_aligned(before := find_words(text.replace("\r\n", "\n"))):
        words = before
    return _to_words(span, words)


def _to_words(span: Span, words: np.ndarray) -> Span:
    return int(np.searchsorted(words[:, 1], span[0], side="right")), int(np.searchsorted(words[:, 0], span[1]))

"""Rationales given as numbers: pairs, objects, typed ranges, lists of indices, and a value for each token."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_rationales.data.tables.columns import cell_text
from lightning_rationales.data.tables.passages import TAG, MarkedText, find, passage_spans
from lightning_rationales.records import Span

_RANGE = r"(\d+)\s*[-–:]\s*(\d+)"
_BETWEEN = r"[\s,;|]+"
_EDGE_NAMES = (("start", "end"), ("start_offset", "end_offset"), ("startOffset", "endOffset"), ("begin", "end"))


def whole_number(value: Any) -> int | None:
    """5, 5.0 and "5" alike."""
    return int(text) if re.fullmatch(r"-?\d{1,18}", text := cell_text(value)) else None


def typed_values(cell: str) -> list[Any]:
    """The numbers of "0 0 1" or "2, 5", or the tags of "O B I". Empty for any other cell."""
    values = re.split(_BETWEEN, cell.strip(",;| "))
    if all(re.fullmatch(r"\d{1,18}(\.\d*)?", value) for value in values):
        return list(map(float, values))
    return values if "O" in values and _as_mask(values) else []


def typed_ranges(cell: str) -> list[Span]:
    """The numbers of "0-19; 40-52". A single one among them, as in "1-3, 5", is both ends of a range."""
    parts = re.split(_BETWEEN, re.sub(_RANGE, r"\1-\2", cell))
    if not re.search(_RANGE, cell) or not all(re.fullmatch(r"\d{1,18}(-\d{1,18})?", part) for part in parts):
        return []
    return [(int(part.partition("-")[0]), int(part.rpartition("-")[2])) for part in parts]


def runs(indices: Sequence[int]) -> list[Span]:
    given = set(indices)
    starts = sorted(index for index in given if index - 1 not in given)
    ends = sorted(index + 1 for index in given if index + 1 not in given)
    return list(zip(starts, ends, strict=True))


def objects_in(cell: dict[str, Any]) -> list[Any]:
    """One object, or those of an object of lists, such as SQuAD's {"text": [...], "answer_start": [...]}."""
    if all(isinstance(values, list) for values in cell.values()) and len(set(map(len, cell.values()))) < 2:
        return [dict(zip(cell, values, strict=True)) for values in zip(*cell.values(), strict=True)]
    return [cell]


def edges_of(item: Any) -> tuple[Span | None, str]:
    """The numbers of a pair, of a triple whose last value is a label, or of an object; and the text that it quotes."""
    edges, quoted = item, ""
    if isinstance(item, dict):
        item = item["value"] if isinstance(item.get("value"), dict) else item
        edges = next(([item[a], item[b]] for a, b in _EDGE_NAMES if a in item and b in item), None)
        quoted = item["text"] if isinstance(item.get("text"), str) else ""
        if edges is None and (start := whole_number(item.get("answer_start"))) is not None:
            edges = [start, start + len(quoted)]
    elif isinstance(item, list | tuple) and len(item) == 3 and isinstance(item[2], str):
        edges = item[:2]
    start, end = map(whole_number, edges) if isinstance(edges, list | tuple) and len(edges) == 2 else (None, None)
    return None if start is None or end is None else (start, end), quoted


def quoted_spans(item: dict[str, Any], quoted: str, marked: MarkedText) -> list[Span]:
    """An object with no offsets into the text. Those of Label Studio's HyperText leave out the tags."""
    quoted = quoted if find(quoted, marked.text) else quoted.replace("\\n", " ")
    shown, _ = edges_of(item.get("globalOffsets"))
    places = find(quoted, marked.text)
    if not (shown and places):
        return passage_spans(quoted, marked)
    return [min(places, key=lambda place: abs(len(re.sub(TAG, "", marked.text[: place[0]])) - shown[0]))]


def counted(span: Span, marked: MarkedText, usual: Counter[str], quoted: str = "") -> Span:
    """The span in code points. Its own text, or else the words' edges, show how the tool counted.

    Where several ways fit, it is the one that fits most of the column, as `usual` has them.
    """
    readings = _readings(span, marked.text)
    if quoted.strip():
        # Label Studio writes a line break in a span's text as a backslash and an n.
        spellings = [quoted.split(), quoted.replace("\\n", " ").split()]
        for start, end in readings.values():
            if marked.text[start:end].split() in spellings:
                return start, end
        places = find(quoted, marked.text)
        if span not in places:
            marked.doubts.append("A span's offsets do not give its own text, which is marked instead if it is there")
        if places:
            return min(places, key=lambda place: abs(place[0] - span[0]))
    if not readings:
        raise marked.refusal(list(span), f"is not a span of the text ({len(marked.text)} characters).")
    fitting = [counting for counting, reading in readings.items() if marked.is_aligned(reading)]
    marked.countings.update(fitting)
    chosen = readings[max(fitting or readings, key=usual.__getitem__)]
    if chosen != span and "\r\n" not in marked.text:
        marked.doubts.append("Offsets fit the words only as UTF-16 units, and are read so")
    return chosen


def _readings(span: Span, text: str) -> dict[str, Span]:
    """The span as it is, and as it would be if line breaks or emoji had been counted otherwise."""
    # doccano counts CRLF once, and saving on Windows lengthens line breaks. Browsers count an emoji twice.
    breaks = [(match.start(), -1) for match in re.finditer("\r\n", text)]
    emoji = [(match.start(), 1) for match in re.finditer("[\U00010000-\U0010ffff]", text)]
    countings = {"code points": [], "short breaks": breaks, "UTF-16": emoji, "both": sorted(breaks + emoji)}
    readings = {name: (_code_point(span[0], odd), _code_point(span[1], odd)) for name, odd in countings.items()}
    return {name: (start, end) for name, (start, end) in readings.items() if 0 <= start <= end <= len(text)}


def _code_point(offset: int, odd: list[tuple[int, int]]) -> int:
    """Where `offset` falls, if the characters at these places were counted so much more than once."""
    for place, extra in odd:
        if place < offset:
            offset -= extra
    return offset


def masks_in(items: list[Any]) -> list[list[float]]:
    """One annotator's mask or tags, or several annotators'. Empty if the items are anything else."""
    masks = list(map(_as_mask, items if items and isinstance(items[0], list) else [items]))
    return masks if all(masks) else []


def mask_spans(masks: list[list[float]], tokens: Sequence[Span], marked: MarkedText) -> list[Span]:
    """The tokens that more than half of the masks mark."""
    for mask in masks:
        if len(mask) != len(tokens):
            raise marked.refusal(mask, f"has a mask of {len(mask)} values, and the text has {len(tokens)} tokens.")
    is_marked = np.mean(masks, axis=0) > 0.5
    return marked.joined(span for span, keep in zip(tokens, is_marked, strict=True) if keep)


def _as_mask(values: Any) -> list[float]:
    """Empty unless the values are all in 0..1, or all tags."""
    if not isinstance(values, list):
        return []
    if all(isinstance(value, int | float) and 0 <= value <= 1 for value in values):
        return values
    if all(isinstance(value, str) and re.fullmatch(r"O|[BILUES](-.+)?", value) for value in values):
        return [value != "O" for value in values]
    return []

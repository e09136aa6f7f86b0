"""Rationales given as numbers: pairs, objects, typed ranges, lists of indices, and a value for each token."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np

from lightning_rationales.data.tables.columns import cell_text
from lightning_rationales.data.tables.passages import MarkedText, find, passage_spans
from lightning_rationales.records import Span

_RANGE = r"(\d+)\s*[-–:]\s*(\d+)"
_EDGE_NAMES = (("start", "end"), ("start_offset", "end_offset"), ("startOffset", "endOffset"), ("begin", "end"))


def whole_number(value: Any) -> int | None:
    """5, 5.0 and "5" alike."""
    return int(text) if re.fullmatch(r"-?\d{1,18}", text := cell_text(value)) else None


def typed_ranges(cell: str, text: str) -> list[Span] | None:
    """Ranges such as "0-19; 40-52", unless the text itself says that."""
    if re.fullmatch(rf"{_RANGE}(?:[\s,;|]+{_RANGE})*", cell) and cell not in text:
        return [(int(start), int(end)) for start, end in re.findall(_RANGE, cell)]
    return None


def bare_numbers(items: list[Any], marked: MarkedText) -> list[Span]:
    """One pair, or the index of every marked character."""
    numbers = [number for number in map(whole_number, items) if number is not None]
    if len(numbers) == 2:
        return [(numbers[0], numbers[1])]
    indices = set(numbers)
    starts = sorted(index for index in indices if index - 1 not in indices)
    ends = sorted(index + 1 for index in indices if index + 1 not in indices)
    if len(numbers) < len(items) or len(starts) > (len(numbers) + 1) / 2:
        raise marked.refusal(items, "is neither a [start, end] pair nor runs of characters. Write [[start, end], ...].")
    return list(zip(starts, ends, strict=True))


def item_spans(item: Any, marked: MarkedText) -> list[Span]:
    """A pair, a triple whose last value is a label, or an object."""
    edges, quoted = item, ""
    if isinstance(item, dict):
        item = item["value"] if isinstance(item.get("value"), dict) else item
        edges = next(([item[a], item[b]] for a, b in _EDGE_NAMES if a in item and b in item), None)
        quoted = item["text"] if isinstance(item.get("text"), str) else ""
        if edges is None and quoted:
            return passage_spans(quoted, marked)
    elif isinstance(item, list | tuple) and len(item) == 3 and isinstance(item[2], str):
        edges = item[:2]
    start, end = map(whole_number, edges) if isinstance(edges, list | tuple) and len(edges) == 2 else (None, None)
    if start is None or end is None:
        raise marked.refusal(item, "is neither a passage nor a [start, end] pair.")
    return [counted((start, end), marked, quoted)]


def counted(span: Span, marked: MarkedText, quoted: str = "") -> Span:
    """The span in code points. Its own text, or else the words' edges, show how the tool counted."""
    readings = list(_readings(span, marked.text))
    if quoted.strip():
        # Label Studio writes a line break in a span's text as a backslash and an n.
        spellings = [quoted.split(), quoted.replace("\\n", " ").split()]
        for start, end in readings:
            if marked.text[start:end].split() in spellings:
                return start, end
        places = find(quoted, marked.text)
        if span not in places:
            marked.doubts.append("A span's offsets do not give its own text, which is marked instead if it is there")
        if places:
            return min(places, key=lambda place: abs(place[0] - span[0]))
    if not readings:
        raise marked.refusal(list(span), f"is not a span of the text ({len(marked.text)} characters).")
    chosen = next(filter(marked.is_aligned, readings), readings[0])
    if chosen != span and "\r\n" not in marked.text:
        marked.doubts.append("Offsets fit the words only as UTF-16 units, and are read so")
    return chosen


def _readings(span: Span, text: str) -> Iterator[Span]:
    """The span as it is, and as it would be if line breaks or emoji had been counted otherwise."""
    if not 0 <= span[0] <= span[1]:
        return
    if span[1] <= len(text):
        yield span
    # Saving on Windows can lengthen line breaks after they were counted. Browsers count an emoji twice.
    breaks = [(match.start(), -1) for match in re.finditer("\r\n", text)]
    emoji = [(match.start(), 1) for match in re.finditer("[\U00010000-\U0010ffff]", text)]
    for odd in filter(None, (breaks, emoji, sorted(breaks + emoji))):
        start, end = (_code_point(edge, odd) for edge in span)
        if end <= len(text):
            yield start, end


def _code_point(offset: int, odd: list[tuple[int, int]]) -> int:
    """Where `offset` falls, if the characters at these places were counted so much more than once."""
    for place, extra in odd:
        if place < offset:
            offset -= extra
    return offset


def mask_spans(items: list[Any], marked: MarkedText) -> list[Span] | None:
    """The tokens that more than half of the masks mark, or None if the items are not masks."""
    masks = list(map(_as_mask, items if items and isinstance(items[0], list) else [items]))
    tokens = _token_spans(marked)
    # Two numbers are rather a pair of offsets, unless there are that many tokens.
    shortest = 3 if marked.tokens is None else min(len(tokens), 3)
    if not all(mask and len(mask) >= shortest for mask in masks):
        return None
    for mask in masks:
        if len(mask) != len(tokens):
            raise marked.refusal(items, f"has a mask of {len(mask)} values, and the text has {len(tokens)} tokens.")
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


def _token_spans(marked: MarkedText) -> list[Span]:
    if marked.tokens is None:
        return [match.span() for match in re.finditer(r"\S+", marked.text)]
    starts = accumulate((len(token) + 1 for token in marked.tokens), initial=0)
    return [(start, start + len(token)) for start, token in zip(starts, marked.tokens, strict=False)]

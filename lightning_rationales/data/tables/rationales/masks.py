"""A value for each token: one annotator's mask, several annotators' masks, or BIO tags."""

import re
from itertools import accumulate
from typing import Any

import numpy as np

from lightning_rationales.data.tables.rationales.marked_text import MarkedText
from lightning_rationales.records import Span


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

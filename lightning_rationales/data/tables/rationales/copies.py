"""A copy of the whole text with marks in it: *stars*, or HTML tags."""

import html
import re
from collections.abc import Iterator

from lightning_rationales.data.tables.rationales.marked_text import MarkedText
from lightning_rationales.data.tables.rationales.passages import PLAIN_MARKS
from lightning_rationales.records import Span

_OPEN, _CLOSE = "\ufdd0", "\ufdd1"  # Unicode keeps these out of text
_HIGHLIGHTS = "mark|b|strong|em|i|u|span|font"


def copy_spans(cell: str, marked: MarkedText) -> list[Span] | None:
    """What is marked in the copy, or None if the cell is not a copy of the text."""
    for copy in _readings(cell):
        if (spans := _against_text(copy, marked)) is not None:
            return spans
    return None


def _readings(cell: str) -> Iterator[str]:
    """The cell as it is, and then as HTML. Its other tags and its entities may be the text's own."""
    yield cell
    if "<" in cell or "&" in cell:
        tags = "mark" if "<mark" in cell.lower() else _HIGHLIGHTS
        copy = re.sub(rf"(?i)<(/?)(?:{tags})(?:\s[^<>]*)?>", lambda tag: _CLOSE if tag[1] else _OPEN, cell)
        yield from (copy, html.unescape(copy), html.unescape(re.sub(r"</?[A-Za-z][^<>]*>", " ", copy)))


def _against_text(copy: str, marked: MarkedText) -> list[Span] | None:
    """Walk both, white space apart. A run of stars that the text lacks opens or closes a mark."""
    letters = re.finditer(r"\S", marked.text.translate(PLAIN_MARKS))
    letter, depth, after_star = next(letters, None), 0, False
    inside = []
    for character in copy.translate(PLAIN_MARKS):
        is_text = letter is not None and character == letter[0]
        if letter is not None and is_text:
            inside += [letter.span()] * (depth > 0)
            letter = next(letters, None)
        elif character in (_OPEN, _CLOSE):
            depth += 1 if character == _OPEN else -1
        elif character == "*":
            depth = depth if after_star else 1 - depth
        elif not character.isspace():
            return None
        after_star = character == "*" and not is_text
    return marked.joined(inside) if letter is None and depth == 0 else None

"""Rationales that quote their text: pasted or retyped passages, and whole copies with *stars* or HTML tags."""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lightning_rationales.data.text import find_words
from lightning_rationales.errors import InputError
from lightning_rationales.records import Span

_PLAIN_MARKS = str.maketrans("‘’“”„«»‐‑–—", '\'\'"""""----')
_TREEBANK = {"``": '"', "''": '"', "-LRB-": "(", "-RRB-": ")"}
_SEPARATORS = (r"\|", r"[\r\n]", ";", r"\[?(?:\.\.\.|…)\]?", ",")
_QUOTED = r'“([^“”]+)”|["“”„«]([^"“”«»]+)["“”»]'  # curly quotes may hold straight ones
_QUOTED_LIST = re.compile(rf'(?:(?:{_QUOTED})(?:\([^"()]*\)|and|[^\w"“”„«])*+)++')
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"  # Unicode keeps these out of text
_HIGHLIGHTS = "mark|b|strong|em|i|u|span|font"


@dataclass
class MarkedText:
    """The text that a rationale cell marks."""

    text: str
    place: str
    tokens: list[str] | None = None  # if the text was given as a list, which spaces join
    doubts: list[str] = field(default_factory=list)  # what the parsers want the user to know

    @cached_property
    def words(self) -> np.ndarray:
        return find_words(self.text, self.place)

    def refusal(self, cell: object, cause: str) -> InputError:
        shown = repr(cell[:60]) if isinstance(cell, str) else str(cell)[:60]
        return InputError(f"{self.place}: the rationale {shown} {cause}")

    def is_aligned(self, span: Span) -> bool:
        return span[0] in self.words[:, 0] and span[1] in self.words[:, 1]

    def cuts_a_word(self, span: Span) -> bool:
        return any(((self.words[:, 0] < edge) & (edge < self.words[:, 1])).any() for edge in span)

    def to_words(self, span: Span) -> Span:
        """A word is marked if any of its characters is."""
        first = np.searchsorted(self.words[:, 1], span[0], side="right")
        return int(first), int(np.searchsorted(self.words[:, 0], span[1]))

    def joined(self, spans: Iterable[Span]) -> list[Span]:
        """Rising spans, with those made one that only white space parts."""
        runs: list[Span] = []
        for start, end in spans:
            if runs and not self.text[runs[-1][1] : start].strip():
                start = runs.pop()[0]
            runs.append((start, end))
        return runs


def find(passage: str, text: str, whole_words: bool = False) -> list[Span]:
    """Every place of the strictest kind of match that there is. Case, spacing and quote marks may differ."""
    plain = text.translate(_PLAIN_MARKS)
    typed = passage.translate(_PLAIN_MARKS)
    spaced = r"\s+".join(map(re.escape, typed.split()))
    retyped = unicodedata.normalize("NFC" if unicodedata.is_normalized("NFC", text) else "NFD", typed)
    for token, mark in _TREEBANK.items():
        retyped = retyped.replace(token, mark)
    loose = r"\s*".join(map(re.escape, "".join(retyped.split())))
    attempts = [rf"(?<!\w){spaced}(?!\w)", rf"(?i)(?<!\w){spaced}(?!\w)", rf"(?i)(?<!\w){loose}(?!\w)"]
    if not whole_words and not passage.strip().isdigit():
        attempts += [rf"(?i){spaced}", rf"(?i){loose}"]
    for attempt in attempts if spaced else ():
        if found := [match.span() for match in re.finditer(attempt, plain)]:
            return found
    return []


def passage_spans(passage: str, marked: MarkedText) -> list[Span]:
    found = find(passage, marked.text)
    if not found:
        raise marked.refusal(passage, "is not in the text.")
    if len(found) > 1:
        marked.doubts.append("A passage occurs more than once in its text, and is marked everywhere")
    return found


def split_passages(cell: str, text: str) -> list[str]:
    """The passages of a cell. A part is cut again only if it is not in the text as it stands."""
    if find(cell, text):
        return [cell]
    ways = [re.split(separator, cell) for separator in _SEPARATORS]
    if _QUOTED_LIST.fullmatch(cell):
        ways.insert(0, ["".join(groups) for groups in re.findall(_QUOTED, cell)])
    for way in ways:
        parts = [part.strip() for part in way if part.strip()]
        if parts and parts != [cell]:
            return [passage for part in parts for passage in split_passages(part, text)]
    return [cell]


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
    letters = re.finditer(r"\S", marked.text.translate(_PLAIN_MARKS))
    letter, depth, after_star = next(letters, None), 0, False
    inside = []
    for character in copy.translate(_PLAIN_MARKS):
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

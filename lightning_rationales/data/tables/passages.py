"""Rationales that quote their text: pasted or retyped passages, and whole copies with *stars* or HTML tags."""

import html
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import accumulate

import numpy as np
import regex

from lightning_rationales.data.text import find_words
from lightning_rationales.errors import InputError
from lightning_rationales.records import Span

_PLAIN_MARKS = str.maketrans("‘’“”„«»‐‑–—", '\'\'"""""----')
_TREEBANK = {"``": '"', "''": '"', "-LRB-": "(", "-RRB-": ")"}
_SEPARATORS = (r"\|", r"[\r\n]")
_PUNCTUATION = (";", r"\[?(?:\.\.\.|…)\]?", ",")
_QUOTED = r'“([^“”]+)”|["“”„«]([^"“”«»]+)["“”»]'  # curly quotes may hold straight ones
_QUOTED_LIST = re.compile(rf'(?:(?:{_QUOTED})(?:\([^"()]*\)|and|[^\w"“”„«])*+)++')
TAG = r"</?[A-Za-z][^<>]*>"
_TO_FOLD = re.compile(rf"({TAG}|&#?\w+;|[^\0-\x7f])")
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"  # Unicode keeps these out of text
_HIGHLIGHTS = "mark|b|strong|em|i|u|span|font"


@dataclass
class MarkedText:
    """The text that a rationale cell marks, and what reading the cell has shown."""

    text: str
    place: str
    tokens: list[str] | None = None  # if the text was given as a list, which one character joins
    doubts: list[str] = field(default_factory=list)  # what the parsers want the user to know
    units: list[Span] | None = None  # the characters of each thing that numbers count, unless they count characters

    @cached_property
    def words(self) -> np.ndarray:
        return find_words(self.text, self.place)

    @cached_property
    def spaced_words(self) -> list[Span]:
        return [match.span() for match in re.finditer(r"\S+", self.text)]

    @cached_property
    def given_parts(self) -> list[Span]:
        """The items of a text that was given as a list."""
        sizes = [len(token) for token in self.tokens or ()]
        starts = accumulate((size + 1 for size in sizes), initial=0)
        return [(start, start + size) for start, size in zip(starts, sizes, strict=False)]

    def refusal(self, cell: object, cause: str) -> InputError:
        shown = repr(cell[:60]) if isinstance(cell, str) else str(cell)[:60]
        return InputError(f"{self.place}: the rationale {shown} {cause}")

    def is_aligned(self, span: Span) -> bool:
        inside = self.text[span[0] : span[1]]
        start, end = span[1] - len(inside.lstrip()), span[0] + len(inside.rstrip())
        return start in self.words[:, 0] and end in self.words[:, 1]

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
    """Every place of the strictest kind of match that there is.

    Case, spacing, quote marks and accents may differ, and either may be written as HTML.
    """
    spaced = r"\s+".join(map(re.escape, passage.translate(_PLAIN_MARKS).split()))
    loose = r"\s*".join(map(re.escape, _retyped(passage)))
    if not spaced:
        return []
    edges = [(r"(?<!\w)", r"(?!\w)")]
    if not whole_words and not passage.strip().isdigit():
        edges.append(("", ""))
    for before, after in edges:
        for case in ("", "(?i)"):
            if found := list(re.finditer(case + before + spaced + after, text.translate(_PLAIN_MARKS))):
                return [match.span() for match in found]
        if loose and (places := _in_folded(before + loose + after, text)):
            return places
    return []


def find_repunctuated(passage: str, text: str) -> list[Span]:
    """As `find`; or else the places of the same words, whatever punctuation lies between them."""
    if found := find(passage, text):
        return found
    typed = _retyped(passage)
    letters = regex.findall(r"[\w\p{So}]", typed)
    if not any(map(str.isalpha, letters)):  # "1-2" is not "12"
        return []
    ending = "" if typed[-1] in letters else f"{re.escape(typed[-1])}?"
    return _in_folded(r"(?<!\w)" + r"\W*".join(map(re.escape, letters)) + r"(?!\w)" + ending, text)


def _retyped(passage: str) -> str:
    for token, mark in _TREEBANK.items():
        passage = passage.replace(token, mark)
    return "".join(_fold(passage).split())


def _fold(text: str) -> str:
    plain = unicodedata.normalize("NFKD", html.unescape(re.sub(TAG, " ", text)).translate(_PLAIN_MARKS))
    return re.sub("[\u0300-\u036f\u00ad\u200b]", "", plain)


@lru_cache(maxsize=1)
def _folded(text: str) -> tuple[str, list[int], list[int]]:
    """The text without HTML or accents, and where each of those characters starts and ends in the text itself."""
    parts, starts, ends, start = [], [], [], 0
    for number, part in enumerate(_TO_FOLD.split(text)):
        end = start + len(part)
        if number % 2:
            parts.append(_fold(part))
            starts += [start] * len(parts[-1])
            ends += [end] * len(parts[-1])
        else:
            parts.append(part)
            starts += range(start, end)
            ends += range(start + 1, end + 1)
        start = end
    return "".join(parts), starts, ends


def _in_folded(pattern: str, text: str) -> list[Span]:
    folded, starts, ends = _folded(text)
    return [(starts[match.start()], ends[match.end() - 1]) for match in re.finditer(pattern, folded, re.IGNORECASE)]


def passage_spans(passage: str, marked: MarkedText) -> list[Span]:
    found = find_repunctuated(passage, marked.text)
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
    if not find_repunctuated(cell, text):
        ways += [re.split(separator, cell) for separator in _PUNCTUATION]
    for way in ways:
        parts = [part.strip() for part in way if part.strip()]
        if parts and parts != [cell]:
            return [passage for part in parts for passage in split_passages(part, text)]
    return [cell]


def copy_spans(cell: str, marked: MarkedText) -> list[Span] | None:
    """What is marked in the copy, or None if the cell is not a copy of the text."""
    spans = _against_text(cell, marked)
    if spans is not None or not ("<" in cell or "&" in cell):
        return spans
    spans = _in_tags(cell, marked, plain_spans_mark=True)
    is_in_spans = cell.lower().count("<span") > 1 and "<mark" not in cell.lower()
    if is_in_spans and _marks_all(spans, marked):  # as on a page whose words can be clicked
        spans = _in_tags(cell, marked, plain_spans_mark=False)
        if _marks_all(spans, marked) and not re.search(r"(?i)<span\s*>", cell):
            raise marked.refusal(cell, "has every word in a <span>. Put <mark> around the marked words.")
    return spans


def _marks_all(spans: list[Span] | None, marked: MarkedText) -> bool:
    return spans is not None and len(spans) == 1 and marked.text[slice(*spans[0])] == marked.text.strip()


def _in_tags(cell: str, marked: MarkedText, plain_spans_mark: bool) -> list[Span] | None:
    """What lies in highlighting tags. The cell's other tags and its entities may be the text's own."""
    closings: list[str] = []

    def sign(tag: re.Match[str]) -> str:
        if tag[1]:
            return closings.pop() if closings else ""
        is_mark = plain_spans_mark or not re.fullmatch(r"(?i)<span\s*>", tag[0])
        closings.append(_CLOSE if is_mark else "")
        return _OPEN if is_mark else ""

    tags = "mark" if "<mark" in cell.lower() else _HIGHLIGHTS
    copy = re.sub(rf"(?i)<(/?)(?:{tags})(?:\s[^<>]*)?>", sign, cell)
    readings = (copy, html.unescape(copy), html.unescape(re.sub(TAG, " ", copy)))
    return next((spans for reading in readings if (spans := _against_text(reading, marked)) is not None), None)


def _against_text(copy: str, marked: MarkedText) -> list[Span] | None:
    """Walk both, white space apart. A run of stars that the text lacks opens or closes a mark."""
    letters = re.finditer(r"\S", marked.text.translate(_PLAIN_MARKS))
    letter, depth, after_star = next(letters, None), 0, False
    inside = []
    for character in copy.translate(_PLAIN_MARKS):
        is_text = letter is not None and character == letter[0]
        if letter is not None and is_text:
            if depth > 0:
                inside.append(letter.span())
            letter = next(letters, None)
        elif character in (_OPEN, _CLOSE):
            depth += 1 if character == _OPEN else -1
        elif character == "*":
            depth = depth if after_star else 1 - depth
        elif not character.isspace():
            return None
        after_star = character == "*" and not is_text
    return marked.joined(inside) if letter is None and depth == 0 else None

"""Passages that were pasted or retyped from the text."""

import re
import unicodedata

from lightning_rationales.data.tables.rationales.marked_text import MarkedText
from lightning_rationales.records import Span

PLAIN_MARKS = str.maketrans("‘’“”„«»‐‑–—", '\'\'"""""----')
_TREEBANK = {"``": '"', "''": '"', "-LRB-": "(", "-RRB-": ")"}
_SEPARATORS = (r"\|", r"[\r\n]", ";", r"\[?(?:\.\.\.|…)\]?", ",")
_QUOTED = r'“([^“”]+)”|["“”„«]([^"“”«»]+)["“”»]'  # curly quotes may hold straight ones
_QUOTED_LIST = re.compile(rf'(?:(?:{_QUOTED})(?:\([^"()]*\)|and|[^\w"“”„«])*+)++')


def find(passage: str, text: str, whole_words: bool = False) -> list[Span]:
    """Every place of the strictest kind of match that there is. Case, spacing and quote marks may differ."""
    plain = text.translate(PLAIN_MARKS)
    typed = passage.translate(PLAIN_MARKS)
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

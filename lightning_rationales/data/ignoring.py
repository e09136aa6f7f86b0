"""Taking the phrases of `ignore` out of an example, before any part of the model sees it."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import regex

from lightning_rationales.data.text import LETTER, Segmented, find_words, runs_in, segment, spans_between
from lightning_rationales.records import Example, Original

_STAND_IN = "Something"  # while sentences are found, so that they end alike whichever phrase it was
_NOTHING_LEFT = "."
_HYPHEN = regex.compile(r"(?<=\w)\p{Pd}(?=\w)")
_SPELLINGS = {"'": "['’]", "’": "['’]", "&": "&(?:amp;)?"}


def segment_around(
    phrases: tuple[str, ...], text: str, language: str, place: str, parts: Sequence[str] | None = None
) -> Segmented:
    """As `segment`, with sentences that do not depend on the phrases' own words."""
    if parts or not phrases or not _pattern(phrases).search(text):
        return segment(text, language, place, parts)
    words = find_words(text, place)
    plain, origins, end = [], [], 0  # for each character of the plain text, its place in the original
    for first, last in runs_in(_is_ignored(text, words, phrases)):
        start = words[first, 0]
        plain += [text[end:start], _STAND_IN]
        origins += [np.arange(end, start), np.full(len(_STAND_IN), start)]
        end = words[last - 1, 1]
    _, plain_words, sentences = segment("".join([*plain, text[end:]]), language, place)
    starts = np.concatenate([*origins, np.arange(end, len(text))])[plain_words[sentences[:, 0], 0]]
    return text, words, spans_between([0, *np.searchsorted(words[:, 0], starts), len(words)])


def without(phrases: tuple[str, ...], example: Example) -> Example:
    """The example as if the phrases had never been typed, with the way back to it in `original`."""
    if not phrases:
        return example
    is_ignored = _is_ignored(example.text, example.words, phrases)
    query = example.query
    if _pattern(phrases).search(query):
        query_words = find_words(query)
        query, _ = _cut_out(query, query_words, _is_ignored(query, query_words, phrases))
    if not is_ignored.any() and query == example.query:
        return example
    text, words = _cut_out(example.text, example.words, is_ignored)
    kept_before = np.append(0, np.cumsum(~is_ignored))
    gold = example.gold and [(int(kept_before[start]), int(kept_before[end])) for start, end in example.gold]
    sentences = spans_between([0, *kept_before[example.sentences[:, 1]], len(words)])
    original = Original(example, np.flatnonzero(~is_ignored))
    return replace(
        example, text=text, words=words, sentences=sentences, query=query, gold=gold, documents={}, original=original
    )


@lru_cache(maxsize=8)
def _pattern(phrases: tuple[str, ...]) -> regex.Pattern[str]:
    """Whole words in any letter case, with any spacing or hyphen, either apostrophe, and accents composed or not."""
    spellings = {unicodedata.normalize(form, phrase) for phrase in phrases for form in ("NFC", "NFD")}
    alternatives = []
    for phrase in sorted(spellings, key=lambda phrase: (-len(phrase), phrase)):
        tokens = []
        for token in regex.findall(rf"{LETTER}+|\S", _HYPHEN.sub(" ", phrase), regex.V1):
            is_word = regex.match(LETTER, token, regex.V1)
            spelt = _SPELLINGS.get(token, regex.escape(token))
            tokens.append(rf"(?<!{LETTER}){spelt}(?!{LETTER})" if is_word else spelt)
        alternatives.append(rf"(?:{_HYPHEN.pattern}|\s*)".join(tokens))
    return regex.compile("|".join(alternatives), regex.V1 | regex.IGNORECASE)


def _is_ignored(text: str, words: np.ndarray, phrases: tuple[str, ...]) -> np.ndarray:
    """Each word that a phrase touches, so that "Acme" takes "Acme's" with it."""
    is_ignored = np.zeros(len(words), bool)
    starts, ends = np.ascontiguousarray(words.T, np.int64)
    for match in _pattern(phrases).finditer(text, overlapped=True):
        is_ignored[np.searchsorted(ends, match.start(), side="right") : np.searchsorted(starts, match.end())] = True
    return is_ignored


def _cut_out(text: str, words: np.ndarray, is_ignored: np.ndarray) -> tuple[str, np.ndarray]:
    """The text and the spans of its other words. Of the two gaps beside a phrase one stays, unless either is none."""
    if is_ignored.all():
        return _NOTHING_LEFT, np.array([[0, 1]], np.int32)
    pieces, kept, length = [], [], 0
    runs = runs_in(~is_ignored)
    for number, (first, last) in enumerate(runs):
        start, end = words[first, 0], words[last - 1, 1]
        if number and words[first - 1, 1] < start:
            previous = runs[number - 1][1]
            pieces.append(text[words[previous - 1, 1] : words[previous, 0]])
            length += len(pieces[-1])
        pieces.append(text[start:end])
        kept.append(words[first:last] - start + length)
        length += end - start
    return "".join(pieces), np.concatenate(kept).astype(np.int32)

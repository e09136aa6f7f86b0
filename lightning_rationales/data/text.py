"""Words and sentences, with their offsets, from raw or already tokenised text."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import chain, islice

import numpy as np
import regex

from lightning_rationales.data.sentences import sentence_starts
from lightning_rationales.errors import require
from lightning_rationales.lexical import encodable

MAX_WORDS = 1_000_000

_LETTER = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"
# A run of letters, or else one visible character: punctuation, an emoji, or a sign of a script
# that is written without spaces.
_WORD = regex.compile(rf"{_LETTER}{{1,100}}(?:['’]{_LETTER}{{1,20}})?\p{{M}}*|(?![\s\p{{Cc}}\p{{Cf}}])\X", regex.V1)

Segmented = tuple[str, np.ndarray, np.ndarray]  # the text, its words' character spans, its sentences' word spans


def check_length(words: int, place: str) -> None:
    require(words <= MAX_WORDS, f"{place}: the document is over the limit of {MAX_WORDS:,} words.")


def tidy(text: str) -> str:
    """Without invisible marks and odd spacing, and with accents composed."""
    return " ".join(re.sub("[\u200b\u200e\u200f\ufeff]", "", unicodedata.normalize("NFC", text)).split())


def has_words(text: str) -> bool:
    return _WORD.search(text) is not None


def find_words(text: str, place: str = "The text") -> np.ndarray:
    matches = islice(_WORD.finditer(text), MAX_WORDS + 1)
    words = np.fromiter(chain.from_iterable(match.span() for match in matches), np.int32).reshape(-1, 2)
    check_length(len(words), place)
    return words


def segment(text: str, language: str = "en", place: str = "The text") -> Segmented:
    """A text with its words and sentences, as an `Example` takes them. `place` names it in errors."""
    words = find_words(text, place)
    if not len(words):
        return text, words, words
    starts = sentence_starts(encodable(text), language)
    edges = np.unique([0, *np.searchsorted(words[:, 0], starts), len(words)]).astype(np.int32)
    return text, words, np.stack([edges[:-1], edges[1:]], axis=1)


def join_words(sentences: Sequence[Sequence[str]], place: str) -> Segmented:
    """Tokenised sentences as one text. The words stay as given, whatever spaces they hold."""
    sizes = np.array([len(sentence) for sentence in sentences], dtype=np.int32)
    check_length(int(sizes.sum()), place)
    lengths = np.fromiter(map(len, chain.from_iterable(sentences)), np.int32)
    word_ends, sentence_ends = np.cumsum(lengths + 1, dtype=np.int32) - 1, np.cumsum(sizes, dtype=np.int32)
    return (
        "\n".join(" ".join(sentence) for sentence in sentences),
        np.stack([word_ends - lengths, word_ends], axis=1),
        np.stack([sentence_ends - sizes, sentence_ends], axis=1),
    )

"""The text of units, its terms, and how far each unit shares them with the query."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import regex

from lightning_rationales.records import Example

STEM_LETTERS = 5  # a word's first letters stand for it, so that "elected" overlaps with "election"

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_SURROGATE = regex.compile(r"\p{Cs}")


def twin_patterns(general: str, for_ascii: str) -> Callable[[str], Any]:
    """Gives the pattern to use on a text. In ASCII the two must find the same, and `re` is three times as fast."""
    slow, fast = regex.compile(general, regex.V1), re.compile(for_ascii, re.ASCII)
    return lambda text: fast if text.isascii() else slow


# A run of letters, or one sign of a script that is written without spaces.
_WORD = twin_patterns(rf"[\w--{UNSPACED}]{{2,}}|{UNSPACED}", r"\w\w+")
_TOKEN = twin_patterns(rf"[\w--{UNSPACED}]+|\S", r"\w+|\S")


def encodable(text: str) -> str:
    """The text at the same length, less the lone surrogates that JSON allows and UTF-8 does not."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def tokens(text: str) -> list[str]:
    """Its words, and each other visible sign."""
    return _TOKEN(text).findall(text)


def unit_texts(example: Example, spans: np.ndarray) -> list[str]:
    """The text of each unit, from their word spans `[units, 2]`."""
    starts, ends = example.words[spans[:, 0], 0], example.words[spans[:, 1] - 1, 1]
    return [example.text[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def distinct(values: np.ndarray) -> np.ndarray:
    """As `np.unique`, which by hashing takes four times as long over one text's terms."""
    values = np.sort(values)
    return np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])


def inverse_frequency(frequencies: np.ndarray, documents: int) -> np.ndarray:
    """The IDF of terms that occur in so many of the documents, smoothed as scikit-learn does."""
    return 1 + np.log((1 + documents) / (1 + frequencies))


def spaced_words(example: Example, first: int, last: int) -> list[str]:
    """Each word after a space, unless it touches the one before: byte-level tokenizers tell them apart."""
    spans = example.words[first:last]
    touching = np.append(False, spans[1:, 0] == spans[:-1, 1]).tolist()
    words = example.word_texts(first, last)
    return [word if touches else " " + word for word, touches in zip(words, touching, strict=True)]


def query_overlap(query: str, units: Sequence[str], letters: int | None = None) -> np.ndarray:
    """Each unit's TF-IDF cosine with the query `[units]`, with these units as the whole collection.

    With `letters`, each word is cut to so many.
    """
    if not query:
        return np.zeros(len(units), np.float32)
    return np.array(_cosines(query, tuple(units), letters), dtype=np.float32)


@lru_cache(maxsize=256)  # several parts ask about each example of a batch
def _cosines(query: str, units: tuple[str, ...], letters: int | None) -> list[float]:
    def terms(text: str) -> Counter[str]:
        return Counter([word[:letters] for word in _WORD(text).findall(text.lower())])

    counts = list(map(terms, units))
    frequencies = Counter(word for unit in counts for word in unit)
    rarities = inverse_frequency(np.array(list(frequencies.values())), len(units))
    idf = dict(zip(frequencies, rarities.tolist(), strict=True))

    def normalised(words: Counter[str]) -> dict[str, float]:
        weights = {word: count * idf[word] for word, count in words.items() if word in idf}
        length = math.hypot(*weights.values())
        return {word: weight / length for word, weight in weights.items()}

    asked = normalised(terms(query))
    return [sum(weight * unit.get(word, 0) for word, weight in asked.items()) for unit in map(normalised, counts)]

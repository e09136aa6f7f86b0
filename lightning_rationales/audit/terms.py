"""Texts as counts of their words and word pairs.

The words are the package's own, so a script without spaces is counted by its characters and their pairs.
"""

import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_matrix

from lightning_rationales.data.text import find_words

_COLUMNS = 2**31 - 1  # terms are hashed, which takes a third of the time of a vocabulary
_PAIRING = 1_000_003


@lru_cache(maxsize=2**17)
def _code(word: str) -> int:
    """The same in every process, unlike `hash`."""
    return zlib.crc32(word.lower().encode(errors="replace")) % _COLUMNS


def word_codes(words: Sequence[str]) -> np.ndarray:
    return np.fromiter(map(_code, words), np.int64, len(words))


def words_in(text: str) -> list[str]:
    return [text[start:end] for start, end in find_words(text).tolist()]


def words_and_pairs(codes: np.ndarray) -> np.ndarray:
    return np.append(codes, pairs(codes))


def pairs(codes: np.ndarray) -> np.ndarray:
    return (codes[:-1] * _PAIRING + codes[1:]) % _COLUMNS


class TermCounter:
    """Counts the terms that occur in at least `least` of the texts that it is made from."""

    def __init__(self, texts: Sequence[np.ndarray], least: int) -> None:
        terms, documents = np.unique(np.concatenate([np.unique(text) for text in texts]), return_counts=True)
        self.terms = terms[documents >= least]
        self.documents = documents[documents >= least]

    def __call__(self, texts: Iterable[np.ndarray]) -> csr_matrix:
        """`[texts, terms]`."""
        known = np.append(self.terms, _COLUMNS)  # no term is sorted past the end
        columns, counts = [], []
        for text in texts:
            terms, times = np.unique(text, return_counts=True)
            places = np.searchsorted(known, terms)
            is_known = known[places] == terms
            columns.append(places[is_known])
            counts.append(times[is_known])
        starts = np.cumsum([0, *map(len, columns)])
        shape = (len(columns), len(known))
        return csr_matrix((np.concatenate(counts), np.concatenate(columns), starts), shape, dtype=float)

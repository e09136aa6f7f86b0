"""Texts as counts of their words and word pairs.

The words are the package's own, so a script without spaces is counted by its characters and their pairs.
"""

import zlib
from collections.abc import Sequence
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
    return np.fromiter(map(_code, words), np.int32, len(words))


def words_in(text: str) -> list[str]:
    return [text[start:end] for start, end in find_words(text).tolist()]


def words_and_pairs(codes: np.ndarray) -> np.ndarray:
    return np.append(codes, pairs(codes))


def pairs(codes: np.ndarray) -> np.ndarray:
    return ((codes[:-1].astype(np.int64) * _PAIRING + codes[1:]) % _COLUMNS).astype(np.int32)


class TermCounter:
    """Counts the terms that occur in at least `least` of the texts that it is made from, or the `most` commonest."""

    def __init__(self, texts: Sequence[np.ndarray], least: int, most: int | None = None) -> None:
        terms, documents = np.unique(_counts(texts).indices, return_counts=True)
        commonest = np.sort(np.argsort(-documents, kind="stable")[:most])
        kept = commonest[documents[commonest] >= least]
        self.terms = np.append(terms[kept], _COLUMNS)  # the last is no term: none is sorted past it
        self.documents = np.append(documents[kept], 0)

    def __call__(self, texts: Sequence[np.ndarray]) -> csr_matrix:
        """`[texts, terms]`."""
        found = _counts(texts)
        places = np.searchsorted(self.terms, found.indices)
        is_known = self.terms[places] == found.indices
        counts = csr_matrix((found.data * is_known, places, found.indptr), (len(texts), len(self.terms)))
        counts.eliminate_zeros()
        return counts


def _counts(texts: Sequence[np.ndarray]) -> csr_matrix:
    """With a column for every code."""
    codes = np.concatenate(texts, dtype=np.int32)
    starts = np.cumsum([0, *map(len, texts)])
    counts = csr_matrix((np.ones(len(codes), np.float32), codes, starts), (len(texts), _COLUMNS))
    counts.sum_duplicates()
    return counts

"""Texts as counts of their words and word pairs.

The words are the package's own, so a script without spaces is counted by its characters and their pairs.
"""

import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from scipy.sparse import csc_matrix, csr_matrix
from sklearn.preprocessing import normalize

from lightning_rationales.data.text import find_words
from lightning_rationales.lexical import inverse_frequency

TEXTS_AT_ONCE = 5000
_COLUMNS = 2**31 - 1  # terms are hashed, which takes a third of the time of a vocabulary
_PAIRING = 1_000_003
Terms = Callable[[np.ndarray], np.ndarray]  # from the codes of a text's words


@lru_cache(maxsize=2**17)
def _code(word: str) -> int:
    """The same in every process, unlike `hash`."""
    return zlib.crc32(word.lower().encode(errors="replace")) % _COLUMNS


def word_codes(words: Sequence[str]) -> np.ndarray:
    return np.fromiter(map(_code, words), np.int32, len(words))


def words_in(text: str) -> list[str]:
    return [text[start:end] for start, end in find_words(text).tolist()]


def words_and_pairs(codes: np.ndarray) -> np.ndarray:
    return np.concatenate([codes, pairs(codes)])


def pairs(codes: np.ndarray) -> np.ndarray:
    return ((codes[:-1].astype(np.int64) * _PAIRING + codes[1:]) % _COLUMNS).astype(np.int32)


def counted(texts: Sequence[np.ndarray]) -> tuple[np.ndarray, csc_matrix]:
    """The terms that the texts have, in order, and their counts `[texts, terms]`."""
    rows = np.arange(len(texts)).repeat(list(map(len, texts)))
    places, counts = np.unique(np.concatenate(texts, dtype=np.int64) * len(texts) + rows, return_counts=True)
    terms, documents = np.unique(places // len(texts), return_counts=True)
    entries = counts.astype(np.float32), places % len(texts), np.append(0, documents.cumsum())
    return terms, csc_matrix(entries, (len(texts), len(terms)))


class TfIdf:
    """Over the `most` commonest of the terms that occur in more than one of the texts that it is made from."""

    def __init__(self, texts: Sequence[np.ndarray], kind: Terms, most: int) -> None:
        self.kind = kind
        found, holding = [], []
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            terms, counts = counted(list(map(kind, texts[start : start + TEXTS_AT_ONCE])))
            found.append(terms)
            holding.append(counts.getnnz(0))
        terms, places = np.unique(np.concatenate(found), return_inverse=True)
        documents = np.bincount(places, np.concatenate(holding))
        commonest = np.sort(np.argsort(-documents, kind="stable")[:most])
        kept = commonest[documents[commonest] > 1]
        self.terms = np.append(terms[kept], _COLUMNS)  # the last is no term: none is sorted past it
        self.idf = inverse_frequency(documents[kept], len(texts)).astype(np.float32)

    def __call__(self, texts: Sequence[np.ndarray]) -> csr_matrix:
        terms, counts = counted(list(map(self.kind, texts)))
        columns = self.terms.searchsorted(terms)
        is_known = self.terms[columns] == terms
        known = counts[:, is_known].tocsr()
        columns = columns[is_known][known.indices]
        values = (1 + np.log(known.data)) * self.idf[columns]
        return normalize(csr_matrix((values, columns, known.indptr), (len(texts), len(self.terms))), copy=False)

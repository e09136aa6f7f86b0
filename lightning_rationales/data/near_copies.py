"""Finding the texts that nearly repeat each other, in linear time and without holding them."""

import zlib
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from lightning_rationales.data.text import plain_words
from lightning_rationales.lexical import distinct

_SKETCH_SIZE = 96
# The cosine of two texts' word pairs, rare ones weighing most. Changing one word in ten leaves about 0.75.
_ALIKE = 0.6
_WORTH_COMPARING = 0.15  # of a text's weight, last seen in one earlier text
_TOGETHER = 4
_MOST_COPIES, _LARGEST_SHARE = 4, 0.2  # a family may have either


def sketch(text: str) -> np.ndarray:
    """Hashes of the text's word pairs. Of a long text, the smallest: a sample that its copies draw too."""
    pairs = map(" ".join, pairwise(["", *plain_words(text), ""]))
    hashes = np.fromiter(map(zlib.crc32, map(str.encode, pairs)), np.uint32)
    return distinct(hashes)[:_SKETCH_SIZE].copy()


def families(sketches: Sequence[np.ndarray]) -> np.ndarray:
    """A number for each text, shared by those that a chain of near copies links."""
    count = len(sketches)
    texts = np.repeat(np.arange(count), [len(hashes) for hashes in sketches])
    hashes = np.concatenate(sketches)
    _, pairs, holders = np.unique(hashes, return_inverse=True, return_counts=True)
    rarity = np.log((count + 1) / holders[pairs])  # so that a signature which many share counts for little
    weights = rarity / np.bincount(texts, rarity)[texts]

    # Only the texts with many votes are compared. Where texts are made of stock phrases, no one pair is rare enough
    # to lead to a copy, but several together are.
    together = np.bitwise_xor.reduce([np.roll(hashes, shift) for shift in range(_TOGETHER)])
    votes = _votes(hashes, texts, weights) + _votes(together, texts, _TOGETHER * weights)
    one, other = (votes >= _WORTH_COMPARING).nonzero()
    vectors = csr_array((np.sqrt(weights), (texts, pairs)))
    are_alike = (vectors[one] * vectors[other]).sum(axis=1) >= _ALIKE

    links = coo_array((are_alike[are_alike], (one[are_alike], other[are_alike])), shape=(count, count))
    family = connected_components(links, directed=False)[1]
    return np.where(is_oversized(family), count + np.arange(count), family)


def _votes(keys: np.ndarray, texts: np.ndarray, weights: np.ndarray) -> csr_array:
    """`[texts, texts]`. Each key of a text gives its weight to the last text that had it."""
    by_key = np.argsort(keys, kind="stable")
    is_repeat = keys[by_key[1:]] == keys[by_key[:-1]]
    later, earlier = by_key[1:][is_repeat], by_key[:-1][is_repeat]
    return csr_array((weights[later], (texts[later], texts[earlier])), shape=(texts[-1] + 1,) * 2)


def is_oversized(family: np.ndarray) -> np.ndarray:
    """For each member, whether its family is no set of copies but a template, which new rows will follow too."""
    return np.bincount(family)[family] > max(_MOST_COPIES, _LARGEST_SHARE * len(family))

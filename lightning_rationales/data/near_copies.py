"""Finding the texts that nearly repeat each other, in linear time and without holding them."""

import zlib
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from lightning_rationales.data.text import plain_words

_SKETCH_SIZE = 96
# The cosine of two texts' word pairs, rare ones weighing most. Changing one word in ten leaves about 0.75.
_ALIKE = 0.6
_WORTH_COMPARING = 0.15  # of a text's weight, last seen in one earlier text
_MOST_COPIES, _LARGEST_SHARE = 4, 0.2  # a family may have either


def sketch(text: str) -> np.ndarray:
    """Hashes of the text's word pairs. Of a long text, the smallest: a sample that its copies draw too."""
    pairs = pairwise(["", *plain_words(text), ""])
    hashes = [zlib.crc32(f"{one} {other}".encode(errors="replace")) for one, other in pairs]
    return np.unique(np.array(hashes, np.uint32))[:_SKETCH_SIZE].copy()


def families(sketches: Sequence[np.ndarray]) -> np.ndarray:
    """A number for each text, shared by those that a chain of near copies links."""
    count = len(sketches)
    texts = np.repeat(np.arange(count), [len(hashes) for hashes in sketches])
    _, pairs, holders = np.unique(np.concatenate(sketches), return_inverse=True, return_counts=True)
    rarity = np.log((count + 1) / holders[pairs])  # so that a signature which many share counts for little
    weights = rarity / np.bincount(texts, rarity)[texts]

    # Each pair votes for the last text that had it, and only the texts with many votes are compared.
    by_pair = np.argsort(pairs, kind="stable")
    is_repeat = pairs[by_pair[1:]] == pairs[by_pair[:-1]]
    later, earlier = by_pair[1:][is_repeat], by_pair[:-1][is_repeat]
    votes = csr_array((weights[later], (texts[later], texts[earlier])), shape=(count, count))
    one, other = (votes >= _WORTH_COMPARING).nonzero()
    vectors = csr_array((np.sqrt(weights), (texts, pairs)))
    are_alike = (vectors[one] * vectors[other]).sum(axis=1) >= _ALIKE

    links = coo_array((are_alike[are_alike], (one[are_alike], other[are_alike])), shape=(count, count))
    family = connected_components(links, directed=False)[1]
    return np.where(is_oversized(family), count + np.arange(count), family)


def is_oversized(family: np.ndarray) -> np.ndarray:
    """For each member, whether its family is no set of copies but a template, which new rows will follow too."""
    return np.bincount(family)[family] > max(_MOST_COPIES, _LARGEST_SHARE * len(family))

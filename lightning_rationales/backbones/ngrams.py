"""TF-IDF of the n-grams inside each unit."""

import hashlib
from collections.abc import Iterable
from itertools import chain, pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.backbones import Backbone, BackboneSettings, outline_of, with_features
from lightning_rationales.backbones.memory import Memory, Texts
from lightning_rationales.errors import require
from lightning_rationales.host import fetch, upload
from lightning_rationales.lexical import distinct, encodable, inverse_frequency, tokens, unit_texts
from lightning_rationales.ranks import gather_items
from lightning_rationales.records import Batch, Task

_HASHES = 2**31 - 1  # also marks an unused place in the vocabulary
_DEFAULT_LENGTHS = {"word": (1, 2), "char": (2, 5)}
_VOCABULARY_DOCUMENTS = 10_000
_LEAST_DOCUMENTS = 2
_LEAST_NORM = 0.5  # below that of any one n-gram, so it only keeps a nearly closed mask's gradient finite
_QUERY = -1  # in place of a unit


class _Vocabulary(NamedTuple):
    """The host's copy."""

    digest: str
    hashes: np.ndarray  # sorted
    columns: np.ndarray  # the place of each


class NGrams(Backbone):
    """TF-IDF of the word or character n-grams inside each unit. It needs no download, and suits any language.

    The vocabulary is the most frequent n-grams of the training set. A reading adds up the counts of the selected
    units, and normalises over those alone. Where queries vary, it ends with the query's vector and their cosine.

    Args:
        analyzer: N-grams of words, or of the characters inside a word.
        lengths: The shortest and the longest n-gram. None means 1 to 2 words, or 2 to 5 characters.
        size: The most n-grams in the vocabulary.
        by_query: Where queries vary, count the shortest n-grams a second time, as this query's own. A query that
            recurs, such as one claim put to many contracts, can then have weights of its own.
    """

    known: Tensor  # [size]: the vocabulary's hashes
    idf: Tensor  # [size]
    needs_encoder = False
    reads_pieces = False

    def __init__(
        self,
        analyzer: Literal["word", "char"] = "word",
        lengths: list[int] | None = None,
        size: int = 50_000,
        by_query: bool = False,
    ) -> None:
        super().__init__()
        require(analyzer in _DEFAULT_LENGTHS, f"NGrams' analyzer must be word or char, got {analyzer!r}.")
        require(
            lengths is None or (len(lengths) == 2 and 1 <= lengths[0] <= lengths[1]),
            f"NGrams' lengths are the shortest and the longest n-gram, such as [1, 2], got {lengths}.",
        )
        require(size >= 1, f"NGrams' size must be 1 or more, got {size}.")
        self.analyzer = analyzer
        self.lengths = lengths
        self.size = size
        self.by_query = by_query

    def setup(self, task: Task, settings: BackboneSettings) -> None:
        self.reads_query = task.queries_vary
        self.unit_size = self.reading_size = 2 * self.size + 1 if self.reads_query else self.size
        self.register_buffer("known", torch.full((self.size,), _HASHES))
        self.register_buffer("idf", torch.zeros(self.size))
        self._counted = Memory()
        self._may_grow = False
        self._forget()
        self.register_load_state_dict_post_hook(NGrams._forget)

    @property
    def dense_size(self) -> int:
        return 0

    def prepare(self, batches: Iterable[Batch]) -> None:
        if self.idf.any() and not self._may_grow:  # the weights that were loaded belong to this vocabulary
            return
        hashed, seen, documents = Memory(), [], []
        for batch in batches:
            seen.append(self._texts(batch))
            documents += [distinct(hashes) for hashes, _ in hashed.recall(seen[-1], self._hash)]
            if len(documents) >= _VOCABULARY_DOCUMENTS:
                break
        documents = gather_items(documents)
        hashes, frequencies = np.unique(np.concatenate(documents), return_counts=True)
        is_common = frequencies >= _LEAST_DOCUMENTS
        idf = inverse_frequency(frequencies[is_common], len(documents))
        self._admit(hashes[is_common], idf.astype(np.float32))
        self._may_grow = False
        self._forget()
        for texts in seen:
            self._counted.of(self._name).recall(texts, lambda new: self._count(hashed.recall(new, self._hash)))

    def _admit(self, hashes: np.ndarray, idf: np.ndarray) -> None:
        """Keep the commonest of the known n-grams and these. A known one keeps its place, which weights refer to.

        When there is no room, a new one takes the place of one of the rarest, whose weights are the smallest.
        """
        known, known_idf = fetch(self.known).copy(), fetch(self.idf).copy()
        is_new = ~np.isin(hashes, known)
        rarity = np.concatenate([np.where(known == _HASHES, np.inf, known_idf), idf[is_new]])
        by_rarity = np.argsort(rarity, kind="stable")
        commonest, rest = by_rarity[: self.size], by_rarity[self.size :]
        admitted = np.sort(commonest[commonest >= self.size]) - self.size
        freed = np.sort(rest[rest < self.size])
        known[freed], known_idf[freed] = hashes[is_new][admitted], idf[is_new][admitted]
        self.known.copy_(torch.from_numpy(known))
        self.idf.copy_(torch.from_numpy(known_idf))

    def on_init_from(self, model: Any, may_start_afresh: bool) -> None:
        self._may_grow = True

    def _forget(self, *_: object) -> None:
        """The vocabulary may have changed."""
        self._on_host: _Vocabulary | None = None

    def _vocabulary(self) -> _Vocabulary:
        if self._on_host is None:
            known = fetch(self.known)
            self._on_host = _Vocabulary(hashlib.sha256(known.tobytes()).hexdigest(), np.sort(known), np.argsort(known))
        return self._on_host

    # From the text to its counts

    @property
    def _name(self) -> str:
        return f"NGrams {self.analyzer} {self.lengths} {self.reads_query} {self.by_query} {self._vocabulary().digest}"

    def featurise(self, batch: Batch, for_units: bool = True) -> Batch:
        return with_features(batch, self._name, self._counts)

    def _counts(self, batch: Batch) -> list[np.ndarray]:
        return self._counted.of(self._name).recall(self._texts(batch), lambda new: self._count(self._hash(new)))

    def _texts(self, batch: Batch) -> list[Texts]:
        """Each example's units, and then its query if that is read."""
        units = map(unit_texts, batch.examples, batch.unit_spans)
        if not self.reads_query:
            return list(map(tuple, units))
        return [(*texts, example.query) for texts, example in zip(units, batch.examples, strict=True)]

    def _hash(self, documents: list[Texts]) -> list[list[np.ndarray]]:
        """For each, its n-grams' hashes and how many each text has. With hashes, the vocabulary can be a tensor."""
        texts = [encodable(text).lower() for text in chain.from_iterable(documents)]
        ends = np.cumsum(list(map(len, documents)))
        hashes, owners, is_shortest = _ngrams(texts, self.analyzer, *self.lengths or _DEFAULT_LENGTHS[self.analyzer])
        if self.by_query and self.reads_query:
            queries = [texts[end - 1].encode() for end in ends]
            edges = np.cumsum([0, *map(len, queries)])
            of_queries = _murmur(b"".join(queries), edges[:-1], edges[1:])
            again = is_shortest & ~np.isin(owners, ends - 1)
            hashes = np.append(hashes, hashes[again] ^ of_queries[ends.searchsorted(owners[again], "right")])
            owners = np.append(owners, owners[again])
            hashes = hashes[owners.argsort(kind="stable")]
        hashes = (np.abs(hashes, dtype=np.int64) % _HASHES).astype(np.int32)
        sizes = np.bincount(owners, minlength=len(texts))
        edges = np.append(0, sizes.cumsum())
        return [[hashes[edges[first] : edges[last]], sizes[first:last]] for first, last in pairwise([0, *ends])]

    def _count(self, hashed: Iterable[list[np.ndarray]]) -> list[np.ndarray]:
        """For each, `[3, entries]`: the unit, the n-gram's place in the vocabulary, and its count. Sorted by place."""
        vocabulary, (of_documents, sizes) = self._vocabulary(), zip(*hashed, strict=True)
        lengths = np.array(list(map(len, sizes)))
        document_of_text = np.arange(len(sizes)).repeat(lengths)
        hashes, texts = np.concatenate(of_documents), np.arange(lengths.sum()).repeat(np.concatenate(sizes))
        hashes, texts = np.divmod(np.sort(hashes * np.int64(lengths.sum()) + texts), lengths.sum())
        ranks = vocabulary.hashes.searchsorted(hashes).clip(max=self.size - 1)  # sorted, it stays in the CPU's cache
        is_known = vocabulary.hashes[ranks] == hashes
        texts, shape = texts[is_known], (len(sizes), self.size, lengths.sum())
        places = np.ravel_multi_index((document_of_text[texts], vocabulary.columns[ranks[is_known]], texts), shape)
        places, counts = np.unique(places, return_counts=True)
        documents, columns, texts = np.unravel_index(places, shape)
        units = texts - (lengths.cumsum() - lengths)[documents]
        if self.reads_query:
            units[units == lengths[documents] - 1] = _QUERY
        entries = np.array([units, columns, counts], np.int32)
        return np.split(entries, documents.searchsorted(np.arange(1, len(sizes))), axis=1)

    # From the counts to vectors

    def units(self, batch: Batch) -> Tensor:
        return self.unit_blocks(batch)[0].to_dense()

    def unit_blocks(self, batch: Batch) -> list[Tensor]:
        entries = self._entries(batch, np.ones(batch.unit_sizes.shape, bool))
        by_unit = np.argsort(np.ravel_multi_index(entries[:3], (*batch.unit_sizes.shape, self.size)))
        row, unit, column, count = upload(entries.take(by_unit, axis=1), self.idf.device)
        values = count.float().log1p() * self.idf[column].float()
        owner = row * batch.unit_sizes.shape[1] + unit
        squares = values.new_zeros(batch.unit_sizes.numel()).index_add(0, owner, values**2)
        shape = (*batch.unit_sizes.shape, self.unit_size)
        return [_sparse(torch.stack([row, unit, column]), values / squares[owner].sqrt(), shape)]

    def read(self, batch: Batch, mask: Tensor, needed: Tensor) -> Tensor:
        return self.read_blocks(batch, mask, needed)[0].to_dense()

    def read_blocks(self, batch: Batch, mask: Tensor, needed: Tensor) -> list[Tensor]:
        batch = self.featurise(batch)
        mask = mask.to(torch.promote_types(mask.dtype, torch.float32))
        row, unit, column, count = self._entries(batch, outline_of(mask, needed).units)
        gates = mask.flatten().index_select(0, upload(row * mask.shape[1] + unit, mask.device))
        places, values = self._tfidf(row, column, gates * upload(count, mask.device), len(batch))
        if self.reads_query:
            places, values = self._with_query(batch, places, values)
        indices = upload(np.array(np.divmod(places, self.reading_size)), mask.device)
        return [_sparse(indices, values, (len(batch), self.reading_size))]

    def _entries(self, batch: Batch, wanted: np.ndarray | None) -> np.ndarray:
        """`[4, entries]`: the row, and the counts of the `wanted` units. None means those of the query."""
        of_rows = self.featurise(batch).features[self._name]
        rows = np.arange(len(of_rows)) if wanted is None else np.flatnonzero(wanted.any(1))
        of_rows = [of_rows[row] for row in rows.tolist()]
        rows = rows.repeat([counts.shape[1] for counts in of_rows])
        entries = np.concatenate([np.zeros((3, 0), np.int32), *of_rows], axis=1)
        in_query = entries[0] == _QUERY
        kept = np.flatnonzero(in_query if wanted is None else wanted[rows, entries[0]] & ~in_query)
        return np.concatenate([rows[None, kept], entries.take(kept, axis=1)])

    def _tfidf(self, row: np.ndarray, column: np.ndarray, counts: Tensor, rows: int) -> tuple[np.ndarray, Tensor]:
        """Each row's counts added up, weighed and normalised: the places in the flat reading, and their values."""
        places = row * self.reading_size + column
        is_first = np.ones(len(places), bool)
        is_first[1:] = places[1:] != places[:-1]
        owners, columns = upload(row[is_first], counts.device), upload(column[is_first], counts.device)
        totals = counts.new_zeros(len(owners)).index_add(0, upload(is_first.cumsum() - 1, counts.device), counts)
        weights = totals.log1p() * self.idf.index_select(0, columns)
        squares = weights.new_zeros(rows).index_add(0, owners, weights**2)
        return places[is_first], weights / squares.clamp(min=_LEAST_NORM**2).sqrt().index_select(0, owners)

    def _with_query(self, batch: Batch, places: np.ndarray, values: Tensor) -> tuple[np.ndarray, Tensor]:
        """The text's entries, then the query's, and last their cosine."""

        def pick(source: Tensor, indices: np.ndarray) -> Tensor:
            return source.index_select(0, upload(indices, source.device))

        row, _, column, count = self._entries(batch, None)
        query_places, query_values = self._tfidf(row, column, upload(count, values.device).to(values), len(batch))
        shared, in_text, in_query = np.intersect1d(places, query_places, assume_unique=True, return_indices=True)
        products = pick(values, in_text) * pick(query_values, in_query)
        owners = upload(shared // self.reading_size, values.device)
        cosines = values.new_zeros(len(batch)).index_add(0, owners, products)
        last_places = np.arange(1, len(batch) + 1) * self.reading_size - 1
        places = np.concatenate([places, query_places + self.size, last_places])
        order = np.argsort(places)
        return places[order], pick(torch.cat([values, query_values, cosines]), order)


def _sparse(indices: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    return torch.sparse_coo_tensor(indices, values, shape, is_coalesced=True, check_invariants=False)


def _ngrams(texts: list[str], analyzer: str, shortest: int, longest: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In order, each n-gram's hash, its text, and whether it is of the shortest kind.

    An n-gram is of a run of items: the tokens of a text or, as in scikit-learn's `char_wb`, the characters of a word
    with a space on each side. A word that is too short for any counts once, whole.
    """
    runs: list[Any]
    if analyzer == "word":
        runs, text_of_run = list(map(tokens, texts)), np.arange(len(texts))
        data = " ".join(chain(*runs, [""])).encode()
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord(" "))
        starts = np.append(0, ends + 1)
    else:
        words = [text.split() for text in texts]
        runs, text_of_run = [f" {word} " for word in chain(*words)], np.arange(len(texts)).repeat(list(map(len, words)))
        data = "".join(runs).encode()
        starts = np.flatnonzero(np.frombuffer(data, np.uint8) >> 6 != 0b10)  # UTF-8 marks the bytes that begin nothing
        ends = np.append(starts[1:], len(data))
    sizes = np.fromiter(map(len, runs), int)
    run_end = sizes.cumsum().repeat(sizes)  # for each item
    room = run_end - np.arange(len(run_end))
    if analyzer == "char":
        room[sizes.cumsum() - sizes] = sizes.clip(min=shortest)
    counts = (room.clip(max=longest) - shortest + 1).clip(min=0)  # of the n-grams that begin at each item
    first = np.arange(len(counts)).repeat(counts)
    lengths = shortest + np.arange(len(first)) - (counts.cumsum() - counts)[first]
    last = np.minimum(first + lengths, run_end[first]) - 1
    return _murmur(data, starts[first], ends[last]), text_of_run.repeat(sizes)[first], lengths == shortest


def _murmur(data: bytes, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Appleby's MurmurHash3 of each stretch of the data. scikit-learn's gives the same, but for one string a call."""

    def rotated(values: np.ndarray, bits: int) -> np.ndarray:
        return (values << bits) | (values >> (32 - bits))

    def mixed(block: np.ndarray) -> np.ndarray:
        return rotated(block * 0xCC9E2D51, 15) * 0x1B873593

    blocks: np.ndarray = np.ndarray(len(data) + 1, "<u4", data + bytes(4), strides=1)  # four bytes from each place
    lengths = (ends - starts).astype(np.uint32)
    hashes, unfinished = np.zeros_like(lengths), np.arange(len(lengths))
    for done in range(0, lengths.max(initial=0), 4):
        unfinished = unfinished[lengths[unfinished] >= done + 4]
        hashes[unfinished] = rotated(hashes[unfinished] ^ mixed(blocks[starts[unfinished] + done]), 13) * 5 + 0xE6546B64
    left = lengths % 4
    hashes ^= mixed(blocks[ends - left] & ((1 << 8 * left) - 1)) ^ lengths
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        hashes = (hashes ^ (hashes >> shift)) * factor
    return hashes.view(np.int32)

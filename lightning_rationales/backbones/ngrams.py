"""TF-IDF of the n-grams inside each unit."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.backbones.base import Backbone, BackboneSettings
from lightning_rationales.backbones.memory import Memory
from lightning_rationales.errors import require
from lightning_rationales.host import upload
from lightning_rationales.lexical import encodable, tokens, unit_texts
from lightning_rationales.ranks import gather_items
from lightning_rationales.records import Batch, Task

_HASHES = 2**31 - 1  # also marks an unused place in the vocabulary
_DEFAULT_LENGTHS = {"word": (1, 2), "char": (2, 5)}
_VOCABULARY_DOCUMENTS = 10_000
_LEAST_DOCUMENTS = 2
_LEAST_NORM = 0.5  # below that of any one n-gram, so it only keeps a nearly closed mask's gradient finite


class NGrams(Backbone):
    """TF-IDF of the word or character n-grams inside each unit. It needs no download, and suits any language.

    The vocabulary is the most frequent n-grams of the training set. A reading adds up the counts of the selected
    units, and normalises over those alone. Where queries vary, it ends with the query's vector and their cosine.

    Args:
        analyzer: N-grams of words, or of the characters inside a word.
        lengths: The shortest and the longest n-gram. None means 1 to 2 words, or 2 to 5 characters.
        size: The most n-grams in the vocabulary.
    """

    known: Tensor  # [size]: the vocabulary's hashes
    idf: Tensor  # [size]
    needs_encoder = False
    reads_pieces = False

    def __init__(
        self, analyzer: Literal["word", "char"] = "word", lengths: list[int] | None = None, size: int = 50_000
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
        documents: list[np.ndarray] = []
        for batch in batches:
            for example, spans in zip(batch.examples, batch.unit_spans, strict=True):
                texts = unit_texts(example, spans) + [example.query] * self.reads_query
                documents.append(np.unique(self._hasher.transform(texts).indices))
            if len(documents) >= _VOCABULARY_DOCUMENTS:
                break
        documents = gather_items(documents)
        hashes, frequencies = np.unique(np.concatenate(documents), return_counts=True)
        is_common = frequencies >= _LEAST_DOCUMENTS
        idf = 1 + np.log((1 + len(documents)) / (1 + frequencies[is_common]))
        self._admit(hashes[is_common], idf.astype(np.float32))
        self._may_grow = False
        self._forget()

    def _admit(self, hashes: np.ndarray, idf: np.ndarray) -> None:
        """Keep the commonest of the known n-grams and these. A known one keeps its place, which weights refer to.

        When there is no room, a new one takes the place of one of the rarest, whose weights are the smallest.
        """
        known, known_idf = self.known.cpu().numpy().copy(), self.idf.cpu().numpy().copy()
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
        """Drop what was derived from the vocabulary."""
        self._counted.clear()
        self._sorted: tuple[np.ndarray, np.ndarray] | None = None  # on the host: the hashes, and their places

    def units(self, batch: Batch) -> Tensor:
        return self.unit_blocks(batch)[0].to_dense()

    def unit_blocks(self, batch: Batch) -> list[Tensor]:
        row, unit, column, count = self._entries(map(unit_texts, batch.examples, batch.unit_spans))
        values = count.float().log1p() * self.idf[column]
        owner = row * batch.valid.shape[1] + unit
        squares = values.new_zeros(batch.valid.numel()).index_add(0, owner, values**2)
        values = values / squares[owner].sqrt()
        places, shape = torch.stack([row, unit, column]), (*batch.valid.shape, self.unit_size)
        return [torch.sparse_coo_tensor(places, values, shape, is_coalesced=True, check_invariants=False)]

    def read(self, batch: Batch, mask: Tensor, needed: Tensor) -> Tensor:
        text = self._tfidf(map(unit_texts, batch.examples, batch.unit_spans), mask)
        if not self.reads_query:
            return text
        query = self._tfidf(([example.query] for example in batch.examples), torch.ones_like(mask))
        return torch.cat([text, query, (text * query).sum(-1, keepdim=True)], dim=-1)

    def _tfidf(self, documents: Iterable[list[str]], mask: Tensor) -> Tensor:
        row, unit, column, count = self._entries(documents)
        gated = mask.flatten().index_select(0, row * mask.shape[1] + unit) * count
        counts = mask.new_zeros(len(mask) * self.size).index_add(0, row * self.size + column, gated)
        weights = counts.view(-1, self.size).log1p() * self.idf
        return weights / weights.norm(dim=-1, keepdim=True).clamp(min=_LEAST_NORM)

    def _entries(self, documents: Iterable[list[str]]) -> Tensor:
        """`[4, entries]`, in order: the row, the unit, the n-gram's place in the vocabulary, and its count."""
        counted = [self._count(texts) for texts in documents]
        rows = np.repeat(np.arange(len(counted)), [entries.shape[1] for entries in counted])
        return upload(np.vstack([rows, np.hstack(counted)]), self.idf.device)

    def _count(self, texts: list[str]) -> np.ndarray:
        key = Memory.key(texts)
        if key in self._counted:
            return self._counted[key]
        found = self._hasher.transform(texts).tocoo()
        if self._sorted is None:
            known = self.known.cpu().numpy()
            self._sorted = np.sort(known), np.argsort(known)
        hashes, columns = self._sorted
        ranks = np.searchsorted(hashes, found.col).clip(max=self.size - 1)
        entries = np.stack([found.row, columns[ranks], found.data])[:, hashes[ranks] == found.col].astype(np.int32)
        entries = entries[:, np.argsort(entries[0] * np.int64(self.size) + entries[1], kind="stable")]
        self._counted.keep(key, entries)
        return entries

    @cached_property
    def _hasher(self) -> Any:
        """Hashes, rather than strings, let the vocabulary be a tensor among the weights."""
        from sklearn.feature_extraction.text import HashingVectorizer

        words = {"tokenizer": tokens, "token_pattern": None}
        return HashingVectorizer(
            ngram_range=tuple(self.lengths or _DEFAULT_LENGTHS[self.analyzer]),
            preprocessor=_lowered,
            n_features=_HASHES,
            alternate_sign=False,
            norm=None,
            **(words if self.analyzer == "word" else {"analyzer": "char_wb"}),
        )


def _lowered(text: str) -> str:
    return encodable(text).lower()

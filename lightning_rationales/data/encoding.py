"""From an example to the window, pieces, units and chunks that the model reads."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np

from lightning_rationales.data.ignoring import without
from lightning_rationales.data.vocabulary import Vocabulary
from lightning_rationales.lexical import query_overlap
from lightning_rationales.records import Example, Reading, Span

_STRIDE, _DEFAULT_TFIDF_SENTENCES = 5, 20
_MOST_WORDS_A_PIECE = 16  # the longest piece that SentencePiece learns, in characters


@dataclass
class Encoded:
    read: Example  # as the model reads it, without the ignored phrases
    before: np.ndarray  # the special tokens and the query
    pieces: np.ndarray  # the window's
    after: np.ndarray
    units: np.ndarray  # [units, 2]: word spans in the whole of `read`
    unit_sizes: np.ndarray  # pieces in each unit
    chunk_edges: np.ndarray  # places in `pieces`, from 0 to its length, each at the start of a unit
    second_segment: int
    seed: int
    query_was_cut: bool

    def __len__(self) -> int:
        return len(self.before) + len(self.pieces) + len(self.after)

    @property
    def example(self) -> Example:
        return self.read.whole

    @property
    def window(self) -> Span:
        """In the words of `example`."""
        window = (int(self.units[0, 0]), int(self.units[-1, 1])) if len(self.units) else (0, 0)
        return self.read.original.window(window) if self.read.original else window

    @property
    def example_units(self) -> np.ndarray:
        """`units` in the words of `example`."""
        if self.read.original is None:
            return self.units
        kept = self.read.original.kept
        units = self.units[: len(kept)]  # none, if every word is ignored
        return np.stack([kept[units[:, 0]], kept[units[:, 1] - 1] + 1], axis=1)


def encode(example: Example, vocabulary: Vocabulary, reading: Reading) -> Encoded:
    """Encode an example that has at least one word."""
    example = without(reading.ignore, example)
    query, limit = vocabulary.query_pieces(example.query), reading.max_length // 2
    query_was_cut = len(query) > limit
    if query_was_cut:  # from the middle: a query may end in the answer that is to be judged
        query = query[: limit // 2] + query[-(limit - limit // 2) :]
    before, after, second_segment = vocabulary.frame(query)
    frame = len(before) + len(after)
    room = reading.max_length - frame

    sentences = example.sentences[slice(*choose_sentences(example, reading))]
    first, last = int(sentences[0, 0]), int(sentences[-1, 1])
    if reading.window != "whole":  # no more words than these can fit
        last = min(last, first + room * (_MOST_WORDS_A_PIECE if vocabulary.joins_words else 1))
    unit_starts = range(last - first) if reading.unit == "word" else set((sentences[:, 0] - first).tolist())
    pieces, offsets = vocabulary.split(example, first, last, unit_starts, room)
    if reading.window != "whole":
        offsets = offsets[: _last_cut(offsets, room) + 1]
    count = len(offsets) - 1

    edges = np.array([*sorted(start for start in unit_starts if start < count), count])
    if reading.unit == "sentence" and offsets[-1] > room:
        edges = _split_long(edges, offsets, room)
    unit_offsets = offsets[edges].astype(np.int32)
    chunk_room = min(max((reading.chunk_length or reading.max_length) - frame, 1), room)
    digest = hashlib.blake2b(f"{example.query}\0{example.text}".encode(errors="replace"), digest_size=7)
    return Encoded(
        example,
        np.array(before, np.int32),
        pieces[: offsets[-1]],
        np.array(after, np.int32),
        np.array([edges[:-1], edges[1:]], np.int32).T + first,
        unit_offsets[1:] - unit_offsets[:-1],
        unit_offsets[_even_cuts(unit_offsets, chunk_room)],
        second_segment,
        int.from_bytes(digest.digest()),
        query_was_cut,
    )


def choose_sentences(example: Example, reading: Reading) -> Span:
    """The window, as a run of sentences. Gold is never consulted."""
    count = len(example.sentences)
    if reading.window == "whole":
        return 0, count
    if reading.window == "head":
        return 0, min(reading.max_sentences or count, count)
    size = min(reading.max_sentences or _DEFAULT_TFIDF_SENTENCES, count)
    start = _most_like_query(example, size) if size < count else 0
    return start, start + size


def _most_like_query(example: Example, size: int) -> int:
    last = len(example.sentences) - size
    starts = [*range(0, last, _STRIDE), last]
    spans = (example.characters((example.sentences[s, 0], example.sentences[s + size - 1, 1])) for s in starts)
    collection = [example.query, *(example.text[start:end] for start, end in spans)]
    return starts[int(query_overlap(example.query, collection)[1:].argmax())]


def _split_long(edges: np.ndarray, offsets: np.ndarray, room: int) -> np.ndarray:
    """Sentence edges, with more between the words of any sentence that the encoder cannot hold."""
    too_long = np.flatnonzero(np.diff(offsets[edges]) > room)
    extra = [edges[i] + _even_cuts(offsets[edges[i] : edges[i + 1] + 1], room) for i in too_long]
    return np.unique(np.concatenate([edges, *extra]))


def _last_cut(offsets: np.ndarray, limit: int) -> int:
    """The last index within `limit` that ends a piece. A word with none is part of a later word's."""
    return int(np.searchsorted(offsets, offsets[np.searchsorted(offsets, limit, side="right") - 1]))


def _even_cuts(offsets: np.ndarray, room: int) -> np.ndarray:
    """Indices into rising `offsets` that cut them into parts of similar size, within `room` where possible."""
    if offsets[-1] - offsets[0] <= room:
        return np.array([0, len(offsets) - 1])
    cuts = [0]
    while cuts[-1] < len(offsets) - 1:
        start = offsets[cuts[-1]]
        remaining = offsets[-1] - start
        even = np.searchsorted(offsets, start + math.ceil(remaining / math.ceil(remaining / room)))
        furthest = _last_cut(offsets, start + room)
        cuts.append(max(int(min(even, furthest)), cuts[-1] + 1))
    return np.array(cuts)

"""Which sentences of a document the model is given."""

from lightning_rationales.lexical import query_overlap
from lightning_rationales.records import Example, Reading, Span

_STRIDE = 5
_DEFAULT_TFIDF_SENTENCES = 20


def choose_sentences(example: Example, reading: Reading) -> Span:
    """A run of sentences, by index. Gold is never consulted."""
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

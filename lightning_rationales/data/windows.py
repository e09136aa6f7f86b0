"""Which sentences of a document the model is given."""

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
    from sklearn.feature_extraction.text import TfidfVectorizer

    last = len(example.sentences) - size
    starts = [*range(0, last, _STRIDE), last]
    spans = (example.characters((example.sentences[s, 0], example.sentences[s + size - 1, 1])) for s in starts)
    try:
        vectors = TfidfVectorizer().fit_transform([example.query, *(example.text[a:b] for a, b in spans)])
    except ValueError:  # not one term anywhere
        return 0
    return starts[int((vectors[1:] @ vectors[0].T).toarray().argmax())]

"""From documents to explanations, in memory that does not grow with their number."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from lightning_rationales.backbones import Backbone
from lightning_rationales.backbones.memory import forget_texts
from lightning_rationales.data.batching import collate, evaluation_batches
from lightning_rationales.data.documents import Document, Origin
from lightning_rationales.data.encoding import Encoded, encode
from lightning_rationales.data.ignoring import segment_around
from lightning_rationales.data.vocabulary import MOST_ILLEGIBLE, Vocabulary
from lightning_rationales.errors import InputError, require
from lightning_rationales.inference.explanations import (
    AFTER_THE_FACT,
    Against,
    Explanation,
    LabelSpan,
    TextSpan,
    TextUnit,
)
from lightning_rationales.masks import Amount
from lightning_rationales.network.network import Network
from lightning_rationales.network.post_hoc import PostHocNetwork
from lightning_rationales.records import Example, Prediction, Rationale, Span, Task
from lightning_rationales.reports.passages import Passage

log = logging.getLogger(__name__)

# Texts are sorted by length within a pool of this size, and nothing outside it is in memory.
_POOL_TEXTS, _POOL_PIECES = 512, 200_000
_BATCH_SIZE, _BATCH_SIZE_IF_SPARSE = 32, 256  # a pass over sparse features costs little but its overhead
_UNKNOWN = "The encoder cannot read {:.0%} of the text's letters, so the answer may mean little."
_EMPTY = "The text is empty: there is no prediction."


@dataclass
class Explaining:
    """A model with the settings of one call."""

    model: Network
    vocabulary: Vocabulary
    sparsity: float | None = None
    min_confidence: float | None = None
    batch_size: int | None = None
    _has_warned: bool = False

    def __post_init__(self) -> None:
        if self.sparsity is not None:
            Amount(sparsity=self.sparsity)  # refuses a bad one
        size = self.batch_size
        require(size is None or size >= 1, f"batch_size must be 1 or more, got {size}.")
        if (least := self.min_confidence) is not None:
            require(0 <= least <= 1, f"min_confidence is a probability, in 0..1; got {least}.")
            require(self.model.task.labels, "min_confidence needs classes: a regression model gives no confidence.")

    def explanations(self, documents: Iterable[Document]) -> Iterator[Explanation]:
        """In order. A document that is refused raises only after all those before it have been given."""
        pool: list[tuple[Document, Encoded | None]] = []
        pieces = 0
        try:
            for document in documents:
                encoded = self.encoded(document)
                pool.append((document, encoded))
                pieces += len(encoded or ())
                if len(pool) >= _POOL_TEXTS or pieces >= _POOL_PIECES:
                    full, pool, pieces = pool, [], 0
                    yield from self._explained(full)
                    forget_texts(self.model)
        except InputError:
            yield from self._explained(pool)
            raise
        yield from self._explained(pool)

    def predictions(self, rows: Sequence[Encoded]) -> list[Prediction]:
        predictions: dict[int, Prediction] = {}
        is_sparse = not any(part.dense_size for part in self.model.modules() if isinstance(part, Backbone))
        size = self.batch_size or (_BATCH_SIZE_IF_SPARSE if is_sparse else _BATCH_SIZE)
        for indices in evaluation_batches(np.array([len(row) for row in rows]), size):
            batch = self.model.featurise(collate([rows[index] for index in indices], self.model.task.labels, indices))
            with torch.inference_mode():
                answers = self.model.predict(batch.to(self.model.predictor.head.weight.device), self.sparsity)
            predictions.update(zip(indices, answers, strict=True))
        return [predictions[index] for index in range(len(rows))]

    def encoded(self, document: Document) -> Encoded | None:
        """None for a text with no words."""
        task, place = self.model.task, document.origin.place
        reading, parts = task.reading, document.origin.parts
        text, words, sentences = segment_around(reading.ignore, document.text, reading.language, place, parts)
        if not len(words):
            return None
        example = Example(place, text, words, sentences, query_for(task, document.query, place))
        return self.encode(example)

    def encode(self, example: Example) -> Encoded:
        if isinstance(self.model, PostHocNetwork):
            example = self.model.within_reach(example)
        return encode(example, self.vocabulary, self.model.task.reading)

    def _explained(self, pool: Sequence[tuple[Document, Encoded | None]]) -> Iterator[Explanation]:
        predictions = iter(self.predictions([encoded for _, encoded in pool if encoded is not None]))
        for (text, query, origin), encoded in pool:
            if encoded is None:
                yield Explanation(text, query.strip(), None, {}, [], (0, len(text)), _EMPTY, origin=origin)
            else:
                item = _explanation(encoded, next(predictions), self._notes(encoded), origin)
                yield _abstaining(item, self.min_confidence or 0)

    def _notes(self, encoded: Encoded) -> list[str]:
        notes, words = [], len(encoded.example.words)
        if unread := words - (encoded.window[1] - encoded.window[0]):
            notes.append(f"{unread:,} of {words:,} words lay outside the model's window, and were not read.")
        if not len(encoded.example_units):
            notes.append("Every word is one that the model ignores, so the answer rests on nothing.")
        if encoded.query_was_cut:
            notes.append("The query was too long, and its middle was not read.")
        unknown = self.vocabulary.illegible_share([encoded.read.text])
        if unknown > MOST_ILLEGIBLE:
            notes.append(_UNKNOWN.format(unknown))
            if not self._has_warned:
                self._has_warned = True
                log.warning("%s: %s Any other such text has it in its note.", encoded.example.id, notes[-1])
        return notes


def query_for(task: Task, given: str, place: str) -> str:
    """The query that the model is to read with a text."""
    query = given.strip()
    require(task.has_queries or not query, f"{place} has a query, but this model was trained without any.")
    if not query and task.default_query is None:
        raise InputError(f"{place} has no query, and this model was trained with one for every text.")
    return query or task.default_query or ""


def _abstaining(item: Explanation, least: float) -> Explanation:
    if item.confidence is None or item.confidence >= least:
        return item
    reason = f"The model abstains: its confidence, {item.confidence:.3f}, is below {least:g}."
    return replace(item, label=None, withheld=item.label, note=f"{reason} {item.note or ''}".strip())


def _explanation(encoded: Encoded, prediction: Prediction, notes: Sequence[str], origin: Origin) -> Explanation:
    example, (rationale,) = encoded.example, prediction.rationales.values()
    assert rationale.word_scores is not None
    spans = _spans(example, rationale.spans, rationale)
    if prediction.by_label:
        spans = [
            LabelSpan(**vars(span), label=label)
            for label, own in prediction.by_label.items()
            for span in _spans(example, own.spans, own)
        ]
    units = _units(encoded, rationale.word_scores, example.word_mask(rationale.spans))
    window = Passage.of(example, [], encoded.window).window
    if prediction.holds is not None:
        notes = [*notes, AFTER_THE_FACT[prediction.holds]]
    note, scores = " ".join(notes) or None, prediction.scores or {}
    item = Explanation(example.text, example.query, prediction.label, scores, spans, window, note, units, origin)
    item.holds, item.contested = prediction.holds, bool(prediction.contested)
    if against := prediction.against:
        item.against = Against(against.label, against.confidence, _spans(example, against.spans, rationale))
    return item


def _spans(example: Example, of_words: Iterable[Span] | None, scored: Rationale) -> list[TextSpan]:
    assert scored.word_scores is not None
    spans = []
    for first, last in of_words or ():
        start, end = example.characters((first, last))
        spans.append(TextSpan(start, end, example.text[start:end], float(scored.word_scores[first:last].mean())))
    return spans


def _units(encoded: Encoded, word_scores: np.ndarray, is_selected: np.ndarray) -> list[TextUnit]:
    example = encoded.example
    first, last = encoded.example_units.T
    columns = (example.words[first, 0], example.words[last - 1, 1], word_scores[first], is_selected[first])
    return [
        TextUnit(start, end, example.text[start:end], score, selected)
        for start, end, score, selected in zip(*(column.tolist() for column in columns), strict=True)
    ]

"""Sentences to insert into a document, all made from the user's own training examples."""

from collections import Counter
from dataclasses import replace

import numpy as np

from lightning_rationales.audit.evidence import Sample
from lightning_rationales.audit.linear import LinearModel
from lightning_rationales.audit.terms import words_in
from lightning_rationales.data.text import find_words
from lightning_rationales.metrics.answers import as_matrix, groups_of
from lightning_rationales.records import Example, Span

_SHORTEST = 4  # words; less is seldom a sentence
_TRIES = 100


class Inserts:
    """Gives an example a sentence of each kind.

    `unrelated` and `opposed` come from a training text with another label: the sentence that says least to the
    linear model, and the one that speaks most for that label. `query` is the query with its rarest word swapped for
    another query's, so that it looks like an answer and is about something else.
    """

    def __init__(self, train: Sample, linear: LinearModel, rng: np.random.Generator) -> None:
        self.train, self.linear, self.rng = train, linear, rng
        self.queries = sorted({example.query for example in train.examples if words_in(example.query)})
        self.frequency = Counter(word.lower() for query in self.queries for word in words_in(query))

    def __call__(self, example: Example) -> dict[str, str]:
        return self._from_another_class(example) | self._from_the_query(example)

    def _from_another_class(self, example: Example) -> dict[str, str]:
        task = self.linear.task
        drawn = self.rng.integers(len(self.train.examples), size=_TRIES)
        own = groups_of(task, example.label)
        row = next((row for row in drawn if groups_of(task, self.train.examples[row].label) != own), None)
        if row is None:
            return {}
        donor, text = self.train.examples[row], self.train.texts[row]
        sentences = [(start, end) for start, end in donor.sentences.tolist()]
        sentences = [(start, end) for start, end in sentences if end - start >= _SHORTEST] or sentences
        of_nothing, *votes = self.linear.votes([text.only(slice(*span)) for span in [(0, 0), *sentences]])
        pulls = np.array(votes) - of_nothing
        theirs, ours = as_matrix(task, [donor.label, example.label])
        chosen = {"unrelated": np.abs(pulls).max(1).argmin(), "opposed": (pulls @ (theirs - ours)).argmax()}
        return {kind: donor.text[slice(*donor.characters(sentences[index]))] for kind, index in chosen.items()}

    def _from_the_query(self, example: Example) -> dict[str, str]:
        if len(self.queries) < 2 or not words_in(example.query):
            return {}
        start, end = self._rarest(example.query)
        for index in self.rng.integers(len(self.queries), size=_TRIES):
            other = self.queries[index][slice(*self._rarest(self.queries[index]))]
            if other.lower() not in example.query.lower():
                return {"query": example.query[:start] + other + example.query[end:]}
        return {}

    def _rarest(self, query: str) -> Span:
        def rank(span: list[int]) -> tuple[bool, int]:
            word = query[slice(*span)]
            return not word[0].isalnum(), self.frequency[word.lower()]

        start, end = min(find_words(query).tolist(), key=rank)
        return start, end


def with_sentence(example: Example, sentence: str, before: int) -> tuple[Example, Span]:
    """The example with `sentence` put before its sentence of that index, or at the end; and the new words' span."""
    added = find_words(sentence)
    is_last = before == len(example.sentences)
    word = len(example.words) if is_last else int(example.sentences[before, 0])
    character = len(example.text) if is_last else int(example.words[word, 0])
    inserted = f" {sentence} "
    span = (word, word + len(added))

    def shifted(start: int, end: int) -> list[Span]:
        """A span that the sentence falls inside is cut in two."""
        parts = [(start, min(end, word)), (max(start, word) + len(added), end + len(added))]
        return [(first, last) for first, last in parts if first < last]

    def moved(edge: int) -> int:
        return edge + len(added) if edge > word or edge == len(example.words) else edge

    changed = replace(
        example,
        text=example.text[:character] + inserted + example.text[character:],
        words=np.concatenate([example.words[:word], added + character + 1, example.words[word:] + len(inserted)]),
        sentences=np.concatenate([example.sentences[:before], [span], example.sentences[before:] + len(added)]),
        gold=example.gold and [part for gold in example.gold for part in shifted(*gold)],
        documents={docid: (moved(first), moved(last)) for docid, (first, last) in example.documents.items()},
    )
    return changed, span

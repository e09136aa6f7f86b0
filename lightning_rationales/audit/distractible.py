"""`distractible`: an inserted sentence gets selected and changes answers (AddText; Chen et al., 2022)."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lightning_rationales.audit.evidence import Evidence, Predict, Sample
from lightning_rationales.audit.findings import Finding
from lightning_rationales.audit.linear import LinearModel, Text
from lightning_rationales.audit.terms import words_in
from lightning_rationales.data.text import find_words
from lightning_rationales.metrics import ratio
from lightning_rationales.metrics.answers import as_matrix, groups_of, score_name, task_score
from lightning_rationales.records import Example, Prediction, Span, Task

# The share of the right answers that a selected insert turns wrong, beyond the share that it turns for the linear
# model of the whole text. That one stands for how much the insert really changes the evidence: a second verdict in a
# short review leaves any reader in doubt. Below a tenth, answers that were near ties explain it.
_MANY = 0.1
_STANDARD_ERRORS = 2  # and beyond what chance puts between two such shares
_FEWEST = 5
_MOST_ROWS = 300  # the model reads each once for every kind of insert; this many tell a share to about ±0.04
_SHORTEST = 4  # words; less is seldom a sentence
_TRIES = 100
_KINDS = {
    "unrelated": "An unrelated sentence from another text",
    "opposed": "One sentence from a text with another label",
    "query": "A sentence that echoes the query",
}


@dataclass
class _Trial:
    row: int
    example: Example  # with the insert
    insert: Span


def check(evidence: Evidence, linear: LinearModel, predict: Predict) -> tuple[dict[str, float], list[Finding]]:
    """The scores before and after each kind of insert, and a finding for each kind that misleads."""
    task = evidence.task
    scores, findings = {}, []
    for kind, trials in _trials(evidence, linear).items():
        examples = [trial.example for trial in trials]
        predictions = predict(examples)
        labels = [example.label for example in examples]
        before = [evidence.judged[trial.row][1].label for trial in trials]
        after = [prediction.label for prediction in predictions]
        selected = np.array([_is_selected(*pair) for pair in zip(trials, predictions, strict=True)])
        scores[f"addtext_{kind}_{score_name(task)}_before"] = task_score(task, labels, before)
        scores[f"addtext_{kind}_{score_name(task)}_after"] = task_score(task, labels, after)
        scores[f"addtext_{kind}_selected"] = float(selected.mean())

        linear_before = [evidence.linear_answers[evidence.split][trial.row] for trial in trials]
        linear_after = linear.answers([Text.of(example) for example in examples])
        scores[f"addtext_{kind}_linear_score_after"] = task_score(task, labels, linear_after)
        turned = _turned_wrong(task, labels, before, after, selected)
        of_linear = _turned_wrong(task, labels, linear_before, linear_after, True)
        if turned.sum() < _FEWEST:
            continue
        ours, theirs = turned.mean(), ratio(of_linear.sum(), len(of_linear))
        if ours - theirs >= _MANY + _STANDARD_ERRORS * np.sqrt(2 * theirs * (1 - theirs) / len(turned)):
            message = (
                f"{_KINDS[kind]}, once inserted, is selected in {selected.mean():.0%} of the texts, and turns "
                f"{ours:.0%} of the right answers wrong. For a linear model of the whole text it is {theirs:.0%}."
            )
            findings.append(Finding("distractible", message))
    return scores, findings


def _trials(evidence: Evidence, linear: LinearModel) -> dict[str, list[_Trial]]:
    """Each insert goes between two sentences, anywhere in the window that the model read."""
    rng = np.random.default_rng(0)
    inserts = _Inserts(evidence.train, linear, rng)
    trials = defaultdict(list)
    for row in rng.permutation(len(evidence.judged))[:_MOST_ROWS].tolist():
        example, prediction = evidence.judged[row]
        first, last = np.searchsorted(example.sentences[:, 0], prediction.window_in(example))
        for kind, sentence in inserts(example).items():
            before = int(rng.integers(first, last, endpoint=True))
            trials[kind].append(_Trial(row, *with_sentence(example, sentence, before)))
    return trials


def _is_selected(trial: _Trial, prediction: Prediction) -> bool:
    return bool(trial.example.word_mask(prediction.spans_in(trial.example))[slice(*trial.insert)].any())


def _turned_wrong(
    task: Task, labels: Sequence[Any], before: Sequence[Any], after: Sequence[Any], counts: np.ndarray | bool
) -> np.ndarray:
    """For each answer that was right, whether it no longer is. A number is right on the right side of the mean."""

    def are_right(answers: Sequence[Any]) -> np.ndarray:
        pairs = zip(labels, answers, strict=True)
        return np.array([groups_of(task, label) == groups_of(task, answer) for label, answer in pairs])

    return (~are_right(after) & counts)[are_right(before)]


class _Inserts:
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

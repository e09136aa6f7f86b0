"""The model that a careful user would otherwise build: TF-IDF of words, or of words and pairs, under a linear head."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_matrix, hstack
from scipy.special import logit, softmax
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from lightning_rationales.audit.terms import TEXTS_AT_ONCE, Terms, TfIdf, word_codes, words_and_pairs, words_in
from lightning_rationales.metrics.answers import as_matrix
from lightning_rationales.metrics.calibration import Thresholds
from lightning_rationales.records import Example, Task
from lightning_rationales.solvers.linear import Loss
from lightning_rationales.solvers.penalties import fit_head
from lightning_rationales.solvers.rows import Rows, Shards

_MOST_TERMS = 200_000
_MOST_WEIGHTS = 10_000_000  # so many classes get fewer terms
_LEAST_PROBABILITY = 1e-12


@dataclass
class Text:
    """What a linear model is given of an example: the codes of some of its words, and of its query's."""

    words: np.ndarray
    query: np.ndarray
    label: Any

    @classmethod
    def of(cls, example: Example) -> "Text":
        return cls(word_codes(example.word_texts()), word_codes(words_in(example.query)), example.label)

    def only(self, kept: np.ndarray | slice) -> "Text":
        return Text(self.words[kept], self.query, self.label)


class _Candidate:
    """The best head on one kind of terms."""

    def __init__(self, task: Task, terms: Terms, train: Sequence[Text], val: Sequence[Text]) -> None:
        self.task = task
        outputs = len(task.labels) or 1
        most = min(_MOST_TERMS, _MOST_WEIGHTS // outputs)
        # Each has its own, or a long text would drown its query.
        parts = ("words", "query") if any(len(text.query) for text in train) else ("words",)
        self.tfidf = {part: TfIdf([getattr(text, part) for text in train], terms, most) for part in parts}
        self.solution = fit_head(self._shards(train), self._shards(val), _loss(task, train), outputs)

    def features(self, texts: Sequence[Text]) -> list[csr_matrix]:
        blocks = [tfidf([getattr(text, part) for text in texts]) for part, tfidf in self.tfidf.items()]
        return [hstack(blocks, format="csr")]

    def _shards(self, texts: Sequence[Text]) -> Shards:
        shards = Shards()
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            some = texts[start : start + TEXTS_AT_ONCE]
            targets = as_matrix(self.task, [text.label for text in some])
            if self.task.is_regression:
                low, high = self.task.target_range
                targets = (targets - low) / (high - low)
            shards.add(Rows(self.features(some), torch.from_numpy(targets).float()))
        return shards


def _loss(task: Task, train: Sequence[Text]) -> Loss:
    """That of ridge regression, of logistic regression for each label, or of one over the classes."""
    if task.is_regression:
        return lambda outputs, targets: (outputs - targets).square().sum(1) / 2
    counts = torch.from_numpy(as_matrix(task, [text.label for text in train]).sum(0)).float().clamp(min=1)
    weights = counts.mean() / counts if task.balance_classes else None

    def of_labels(outputs: Tensor, targets: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(outputs, targets, pos_weight=weights, reduction="none").sum(1)

    def of_classes(outputs: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(outputs, targets, weights, reduction="none")

    return of_labels if task.multilabel else of_classes


class LinearModel:
    """Trained on `train`, with the kind of terms and the penalty that do best on `val`, or on folds of `train`."""

    def __init__(
        self,
        task: Task,
        train: Sequence[Text],
        val: Sequence[Text] = (),
        kinds: Sequence[Terms] = (np.asarray, words_and_pairs),
    ) -> None:
        self.task = task
        candidates = (_Candidate(task, terms, train, val) for terms in kinds)
        self._best = min(candidates, key=lambda candidate: candidate.solution.held_out_loss)
        self._thresholds = Thresholds(1.0, np.zeros(len(task.labels)), 0.5)
        if task.multilabel and val:
            self._thresholds = Thresholds.fit(self.votes(val), as_matrix(task, [text.label for text in val]))

    def votes(self, texts: Sequence[Text]) -> np.ndarray:
        """`[texts, classes]` of log odds, or `[texts, 1]` of numbers."""
        outputs = self._best.solution.head(self._best.features(texts)).double().numpy()
        if self.task.is_regression:
            low, high = self.task.target_range
            return low + (high - low) * outputs
        if self.task.multilabel:
            return outputs
        return logit(softmax(outputs, axis=1).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))

    def answers(self, texts: Sequence[Text]) -> list[Any]:
        votes = self.votes(texts)
        if self.task.is_regression:
            return votes[:, 0].clip(*self.task.target_range).tolist()
        if self.task.multilabel:
            given = self._thresholds.probabilities(votes) >= self._thresholds.least
            return [tuple(compress(self.task.labels, row)) for row in given]
        return [self.task.labels[index] for index in votes.argmax(1)]

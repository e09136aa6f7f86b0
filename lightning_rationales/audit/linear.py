"""The model that one would otherwise build: TF-IDF of words and word pairs, under logistic regression or ridge."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, hstack
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import normalize

from lightning_rationales.audit.terms import TermCounter, word_codes, words_and_pairs, words_in
from lightning_rationales.metrics.answers import as_matrix, task_score
from lightning_rationales.metrics.label_sets import Thresholds
from lightning_rationales.records import Example, Task

_PENALTIES = (1.0, 0.1, 0.01)  # the first wins a tie, and serves where there is nothing to validate on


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


class _TfIdf:
    def __init__(self, texts: Sequence[np.ndarray]) -> None:
        self.count = TermCounter([words_and_pairs(text) for text in texts], least=2)
        self.rarity = 1 + np.log((1 + len(texts)) / (1 + self.count.documents))

    def __call__(self, texts: Sequence[np.ndarray]) -> csr_matrix:
        matrix = self.count(map(words_and_pairs, texts))
        matrix.data = (1 + np.log(matrix.data)) * self.rarity[matrix.indices]
        return normalize(matrix, copy=False)


class LinearModel:
    """Trained on `train`, with the penalty that does best on `val`."""

    def __init__(self, task: Task, train: Sequence[Text], val: Sequence[Text] = ()) -> None:
        self.task = task
        self._val_targets = as_matrix(task, [text.label for text in val])
        self._thresholds = Thresholds(1.0, np.zeros(len(task.labels)), 0.5)
        self._of_words = _TfIdf([text.words for text in train])
        self._of_queries = _TfIdf([text.query for text in train])  # apart, or a long text would drown its query
        features = self._features(train)
        targets = as_matrix(task, [text.label for text in train])
        if not val:
            self._weights = self._fit(features, targets, _PENALTIES[0])
            return
        held_out = self._features(val)

        def merit(weights: np.ndarray) -> float:
            votes = _apply(weights, held_out)
            self._choose_thresholds(votes)
            score = task_score(task, [text.label for text in val], self._decide(votes))
            return -score if task.is_regression else score

        self._weights = max((self._fit(features, targets, penalty) for penalty in _PENALTIES), key=merit)
        self._choose_thresholds(_apply(self._weights, held_out))

    def _choose_thresholds(self, val_votes: np.ndarray) -> None:
        if self.task.multilabel:
            self._thresholds = Thresholds.fit(val_votes, self._val_targets)

    def votes(self, texts: Sequence[Text]) -> np.ndarray:
        """`[texts, classes]` of log odds, or `[texts, 1]` of numbers."""
        return _apply(self._weights, self._features(texts))

    def answers(self, texts: Sequence[Text]) -> list[Any]:
        return self._decide(self.votes(texts))

    def _decide(self, votes: np.ndarray) -> list[Any]:
        if self.task.is_regression:
            return votes[:, 0].clip(*self.task.target_range).tolist()
        if self.task.multilabel:
            given = self._thresholds.probabilities(votes) >= self._thresholds.least
            return [tuple(compress(self.task.labels, row)) for row in given]
        return [self.task.labels[index] for index in votes.argmax(1)]

    def _features(self, texts: Sequence[Text]) -> csr_matrix:
        words = self._of_words([text.words for text in texts])
        queries = self._of_queries([text.query for text in texts])
        return hstack([words, queries], format="csr")

    def _fit(self, features: csr_matrix, targets: np.ndarray, penalty: float) -> np.ndarray:
        """`[features + 1, columns]`: each class against the rest. The last row is the intercept."""
        if targets.shape[1] == 2 and (targets.sum(1) == 1).all():
            second = self._fit_column(features, targets[:, 1], penalty)
            return np.stack([-second, second], axis=1)
        return np.stack([self._fit_column(features, column, penalty) for column in targets.T], axis=1)

    def _fit_column(self, features: csr_matrix, column: np.ndarray, penalty: float) -> np.ndarray:
        if self.task.is_regression:
            model = Ridge(3 * penalty, tol=1e-3)
        elif column.min() == column.max():  # a class that every row has, or none
            return np.append(np.zeros(features.shape[1]), 20 * column[0] - 10)
        else:
            weights = "balanced" if self.task.balance_classes else None
            settings = {"solver": "liblinear", "dual": True, "tol": 0.1, "max_iter": 30, "random_state": 0}
            model = LogisticRegression(C=1 / penalty, class_weight=weights, **settings)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(features, column)
        return np.append(model.coef_, model.intercept_)


def _apply(weights: np.ndarray, features: csr_matrix) -> np.ndarray:
    return features @ weights[:-1] + weights[-1]

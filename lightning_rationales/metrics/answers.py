"""Labels and answers as matrices, so that one formula serves classes and numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_rationales.metrics.bootstrap import resample_weights
from lightning_rationales.records import Task, classes_in

_WRONG_BY = 0.1  # of the targets' range: what counts as an error in regression


def groups_of(task: Task, label: Any) -> tuple[str, ...]:
    """Like `classes_in`, but numbers make two classes, on either side of the training mean."""
    if not task.is_regression:
        return classes_in(label)
    middle = task.constant if isinstance(task.constant, float) else sum(task.target_range) / 2
    return (f"{'above' if label > middle else 'up to'} {middle:.3g}",)


def as_matrix(task: Task, labels: Sequence[Any]) -> np.ndarray:
    """`[rows, classes]` of 0 and 1, or `[rows, 1]` of numbers."""
    if task.is_regression:
        return np.array(labels, float).reshape(-1, 1)
    column = {name: index for index, name in enumerate(task.labels)}
    matrix = np.zeros((len(labels), len(column)))
    for row, label in enumerate(labels):
        matrix[row, [column[name] for name in classes_in(label)]] = 1
    return matrix


def tolerance(task: Task) -> float:
    """How far from its target a number may be, and still count as right."""
    low, high = task.target_range
    return _WRONG_BY * (high - low)


def is_right(task: Task, label: Any, answer: Any) -> bool:
    return bool(abs(label - answer) <= tolerance(task) if task.is_regression else label == answer)


def score_name(task: Task) -> str:
    """The score by which a model is set beside its baselines."""
    if task.multilabel:
        return "task_f1_micro"
    return "mse" if task.is_regression else "task_f1"


def task_score(task: Task, labels: Sequence[Any], answers: Sequence[Any]) -> float:
    """The score that `score_name` names."""
    once_each = np.ones((1, len(labels)))
    return float(_scores(task, as_matrix(task, labels), as_matrix(task, answers), once_each)[0])


def resampled_task_scores(task: Task, labels: Sequence[Any], answers: Sequence[Any]) -> np.ndarray:
    """`task_score` on each bootstrap resample. Calls with as many rows get the same resamples."""
    true, given = as_matrix(task, labels), as_matrix(task, answers)
    return np.concatenate([_scores(task, true, given, weights) for weights in resample_weights(len(labels))])


def _scores(task: Task, true: np.ndarray, given: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A score for each row of `weights`, which says how many times each example counts."""
    if task.is_regression:
        return weights @ (given - true)[:, 0] ** 2 / weights.sum(1)
    hits = weights @ (true * given)
    support = weights @ true
    if task.multilabel:
        return 2 * hits.sum(1) / np.maximum(support.sum(1) + (weights @ given).sum(1), 1)
    f1 = 2 * hits / np.maximum(support + weights @ given, 1)
    return (f1 * support).sum(1) / np.maximum(support.sum(1), 1)


def correlation(task: Task, labels: Sequence[Any], answers: Sequence[Any]) -> float:
    """Pearson's, averaged over the classes (for which it is Matthews'). Any way of guessing gives 0."""
    true, given = as_matrix(task, labels), as_matrix(task, answers)
    covariance = ((true - true.mean(0)) * (given - given.mean(0))).mean(0)
    by_column = covariance / np.maximum(true.std(0) * given.std(0), 1e-12)
    varies = true.std(0) > 0
    return float(by_column[varies].mean()) if varies.any() else 0.0

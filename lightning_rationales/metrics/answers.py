"""How right the answers are: from each example's counts, and from matrices of all the labels and answers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_rationales.metrics import Counts, f1, mean, one_observation, ratio
from lightning_rationales.records import Label, Task, classes_in, is_multilabel

_WRONG_BY = 0.1  # of the targets' range: what counts as an error in regression


def answer_counts(true: Label, given: Label, constant: Label | None = None) -> Counts:
    """Of several labels, each is a question of its own. One that is missed, or wrongly given, is confused with None."""
    if isinstance(true, tuple) or isinstance(given, tuple):
        ours, theirs = ({name: name for name in classes_in(label)} for label in (true, given))
        counts: Counts = {("confusion", ours.get(name), theirs.get(name)): 1 for name in ours | theirs}
        return counts | one_observation("same labels", ours == theirs)
    if isinstance(given, str):
        return {("confusion", str(true), given): 1}
    error = given - float(true)
    counts = one_observation("mse", error**2) | one_observation("mae", abs(error))
    if isinstance(constant, int | float):  # not from sums of squares, which cancel where the targets are large
        counts |= one_observation("constant's mse", (constant - float(true)) ** 2)
    return counts


def confusion(totals: Counts) -> dict[tuple[str, str], float]:
    """By (true, given), where each example has one class."""
    return {} if ("count", "same labels") in totals else _pairs(totals)


def _pairs(totals: Counts) -> dict[Any, float]:
    return {key[1:]: count for key, count in totals.items() if key[0] == "confusion" and count}


def by_class(totals: Counts) -> dict[str, dict[str, float]]:
    """For each class that was true or given, a row as in scikit-learn's classification report. A number has none."""
    pairs = _pairs(totals)
    true: Counts = defaultdict(float)
    given: Counts = defaultdict(float)
    for (label, answer), count in pairs.items():
        true[label] += count
        given[answer] += count
    rows = {}
    for name in sorted({*true, *given} - {None}):
        hits, support = pairs.get((name, name), 0), true[name]
        precision, recall = ratio(hits, given[name]), ratio(hits, support)
        rows[name] = {"precision": precision, "recall": recall, "f1-score": f1(precision, recall), "support": support}
    return rows


def averages(rows: dict[str, dict[str, float]]) -> tuple[dict[str, float], dict[str, float]]:
    """The plain mean of `by_class`, and the mean weighted by support."""
    size = sum(row["support"] for row in rows.values())
    macro, weighted = {"support": size}, {"support": size}
    for name in ("precision", "recall", "f1-score"):
        macro[name] = ratio(sum(row[name] for row in rows.values()), len(rows))
        weighted[name] = ratio(sum(row["support"] * row[name] for row in rows.values()), size)
    return macro, weighted


def class_scores(totals: Counts) -> dict[str, float]:
    """With one label an example, or several."""
    pairs, same_labels = _pairs(totals), mean(totals, "same labels")
    if not pairs and same_labels is None:
        return {}
    macro, weighted = averages(by_class(totals))
    scores = {"task_f1": weighted["f1-score"], "task_f1_macro": macro["f1-score"]}
    hits = sum(count for (true, given), count in pairs.items() if true == given)
    if same_labels is None:
        return scores | {"accuracy": hits / macro["support"]}
    return scores | {"task_f1_micro": ratio(2 * hits, hits + sum(pairs.values())), "accuracy": same_labels}


def constant_score(totals: Counts, answer: Label) -> float | None:
    """The micro F1, the weighted F1 or the squared error, of always giving `answer`."""
    support = {name: row["support"] for name, row in by_class(totals).items()}
    hits, size = sum(support.get(name, 0) for name in classes_in(answer)), sum(support.values())
    if is_multilabel(answer):
        return ratio(2 * hits, size + len(answer) * totals.get(("count", "same labels"), 0))
    return hits * f1(hits / size, 1.0) / size if size else mean(totals, "constant's mse")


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
    return float(weighted_scores(task, as_matrix(task, labels), as_matrix(task, answers), once_each)[0])


def weighted_scores(task: Task, true: np.ndarray, given: np.ndarray, weights: np.ndarray) -> np.ndarray:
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

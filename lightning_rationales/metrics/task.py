"""Classification and regression scores."""

from typing import Any

from lightning_rationales.metrics.counts import Counts, f1, mean, one_observation, ratio
from lightning_rationales.metrics.label_sets import by_label, constant_micro_f1, label_set_counts
from lightning_rationales.records import Label, classes_in

Confusion = dict[tuple[str, str], float]  # by (true, predicted)


def task_counts(true: Label, predicted: Label, constant: Label | None = None) -> Counts:
    if isinstance(true, tuple) or isinstance(predicted, tuple):
        return label_set_counts(classes_in(true), classes_in(predicted))
    if isinstance(predicted, str):
        return {("confusion", str(true), predicted): 1}
    error = predicted - float(true)
    counts = one_observation("mse", error**2) | one_observation("mae", abs(error))
    if isinstance(constant, int | float):  # not from sums of squares, which cancel where the targets are large
        counts |= one_observation("constant's mse", (constant - float(true)) ** 2)
    return counts


def confusion(totals: Counts) -> Confusion:
    return {key[1:]: count for key, count in totals.items() if key[0] == "confusion" and count}


def classification_report(matrix: Confusion) -> dict[str, Any]:
    """Laid out as scikit-learn's, whose per-label rows are under "labels" here."""
    rows = {}
    for label in sorted({label for pair in matrix for label in pair}):
        hits = matrix.get((label, label), 0)
        support = sum(count for (true, _), count in matrix.items() if true == label)
        precision = ratio(hits, sum(count for (_, answer), count in matrix.items() if answer == label))
        recall = ratio(hits, support)
        rows[label] = {"precision": precision, "recall": recall, "f1-score": f1(precision, recall), "support": support}
    size = sum(matrix.values())

    def average(weights: list[float]) -> dict[str, float]:
        return {"support": size} | {
            name: sum(w * row[name] for w, row in zip(weights, rows.values(), strict=True)) / sum(weights)
            for name in ("precision", "recall", "f1-score")
        }

    return {
        "labels": rows,
        "accuracy": sum(matrix.get((label, label), 0) for label in rows) / size,
        "macro avg": average([1.0] * len(rows)),
        "weighted avg": average([row["support"] for row in rows.values()]),
    }


def by_class(totals: Counts) -> dict[str, dict[str, float]]:
    """Each class's precision, recall, F1 and support, with one label a row or several. A number has none."""
    matrix = confusion(totals)
    return classification_report(matrix)["labels"] if matrix else by_label(totals)


def constant_score(totals: Counts, answer: Label) -> float | None:
    """The weighted F1, the micro F1 or the squared error, of always giving `answer`."""
    if isinstance(answer, tuple):
        return constant_micro_f1(totals, answer)
    if not isinstance(answer, str):
        return mean(totals, "constant's mse")
    matrix: Confusion = {}
    for (true, _), count in confusion(totals).items():
        matrix[true, answer] = matrix.get((true, answer), 0) + count
    return classification_report(matrix)["weighted avg"]["f1-score"] if matrix else None

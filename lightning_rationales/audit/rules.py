"""How well rules that learn nothing match the gold rationales, when they select as many units as the model did."""

from collections.abc import Callable, Sequence

import numpy as np

from lightning_rationales.lexical import query_overlap, unit_texts
from lightning_rationales.metrics import Counts, total
from lightning_rationales.metrics.selections import Choice
from lightning_rationales.metrics.spans import iou_macro, micro, span_counts
from lightning_rationales.network.predictions import spans_of
from lightning_rationales.records import Example, Task

_SALT = 398764591  # any number would do, but stored scores were drawn with this one
# Each unit's score, from an example, its units' word spans, and its place among the examples.
_RULES: dict[str, Callable[[Example, np.ndarray, int], np.ndarray]] = {
    "first": lambda example, units, place: -units[:, 0],
    "last": lambda example, units, place: units[:, 0],
    "random": lambda example, units, place: np.random.default_rng([_SALT, place]).random(len(units)),
    "longest": lambda example, units, place: units[:, 1] - units[:, 0],
    "overlap": lambda example, units, place: query_overlap(example.query, unit_texts(example, units)),
}


def rule_scores(task: Task, examples: Sequence[Example], choices: Sequence[Choice]) -> dict[str, float]:
    pairs = zip(examples, choices, strict=True)
    annotated = [(example, choice) for example, choice in pairs if example.gold is not None]
    applies = {"longest": task.reading.unit == "sentence", "overlap": task.has_queries}
    scores = {}
    for name, rule in _RULES.items():
        if applies.get(name, True):
            totals = total(
                _agreement(task, example, choice, rule(example, choice.units, place))
                for place, (example, choice) in enumerate(annotated)
            )
            scores[f"rule_{name}_token_f1"] = micro(totals, "token")["f1"]
            scores[f"rule_{name}_iou_f1_0.1"] = iou_macro(totals, 0.1)["f1"]
    return scores


def _agreement(task: Task, example: Example, choice: Choice, ranking: np.ndarray) -> Counts:
    """With the gold, of as many of the best units as the model chose. Ties go to the earlier."""
    is_chosen = np.zeros(len(choice), bool)
    is_chosen[np.argsort(-ranking, kind="stable")[: choice.selected.sum()]] = True
    selected = example.by_document(spans_of(example, choice.units, is_chosen, task.reading.unit))
    gold = example.by_document(example.gold or ())
    return total(span_counts(gold[docid], selected[docid], (0.1,)) for docid in gold)

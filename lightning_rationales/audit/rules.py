"""How well rules that learn nothing match the gold rationales, when they select as many units as the model did."""

from collections.abc import Callable, Sequence

import numpy as np

from lightning_rationales.lexical import query_overlap, unit_texts
from lightning_rationales.metrics.counts import Counts, total
from lightning_rationales.metrics.selections import Choice
from lightning_rationales.metrics.spans import iou_macro, micro, span_counts
from lightning_rationales.records import Example, Span, Task

Ranking = Callable[[Example, np.ndarray], np.ndarray]  # a score for each of the units


def _rules(task: Task) -> dict[str, Ranking]:
    rng = np.random.default_rng(0)
    rules: dict[str, Ranking] = {
        "first": lambda example, units: -units[:, 0],
        "last": lambda example, units: units[:, 0],
        "random": lambda example, units: rng.random(len(units)),
    }
    if task.has_queries:
        rules["overlap"] = lambda example, units: query_overlap(example.query, unit_texts(example, units))
    return rules


def rule_scores(task: Task, examples: Sequence[Example], choices: Sequence[Choice]) -> dict[str, float]:
    annotated = [pair for pair in zip(examples, choices, strict=True) if pair[0].gold is not None]
    scores = {}
    for name, rank in _rules(task).items():
        totals = total(_agreement(example, _select(task, example, choice, rank)) for example, choice in annotated)
        scores[f"rule_{name}_token_f1"] = micro(totals, "token")["f1"]
        scores[f"rule_{name}_iou_f1_0.1"] = iou_macro(totals, 0.1)["f1"]
    return scores


def _select(task: Task, example: Example, choice: Choice, rank: Ranking) -> list[Span]:
    best = np.argsort(-rank(example, choice.units), kind="stable")[: choice.selected.sum()]
    spans = [(start, end) for start, end in choice.units[best].tolist()]
    if task.reading.unit == "sentence":
        return spans
    edges = np.flatnonzero(np.diff(example.word_mask(spans), prepend=False, append=False))
    return [(start, end) for start, end in edges.reshape(-1, 2).tolist()]  # a run of words is one span


def _agreement(example: Example, spans: Sequence[Span]) -> Counts:
    gold, selected = example.by_document(example.gold or ()), example.by_document(spans)
    return total(span_counts(gold[docid], selected[docid], (0.1,)) for docid in gold)

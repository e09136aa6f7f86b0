"""How well rules that learn nothing match the gold rationales, when they select as many units as the model did."""

from collections.abc import Sequence

import numpy as np
import torch

from lightning_rationales.data.text import runs_in
from lightning_rationales.lexical import query_overlap, unit_texts
from lightning_rationales.metrics.counts import Counts, total
from lightning_rationales.metrics.selections import Choice
from lightning_rationales.metrics.spans import iou_macro, micro, span_counts
from lightning_rationales.records import Example, Span, Task, UnitScores
from lightning_rationales.samplers import FirstUnits, LastUnits, LongestUnits, MaskSampler, OverlapUnits, RandomUnits


def rule_scores(task: Task, examples: Sequence[Example], choices: Sequence[Choice]) -> dict[str, float]:
    pairs = zip(examples, choices, strict=True)
    annotated = [(example, choice) for example, choice in pairs if example.gold is not None]
    scores = {}
    for name, rule in _rules(task).items():
        offered = (_scores(rule, example, choice, seed) for seed, (example, choice) in enumerate(annotated))
        masks = (rule.decode(of_units).mask[0].bool().numpy() for of_units in offered)
        totals = total(
            _agreement(example, _spans(task, example, choice.units[mask]))
            for (example, choice), mask in zip(annotated, masks, strict=True)
        )
        scores[f"rule_{name}_token_f1"] = micro(totals, "token")["f1"]
        scores[f"rule_{name}_iou_f1_0.1"] = iou_macro(totals, 0.1)["f1"]
    return scores


def _rules(task: Task) -> dict[str, MaskSampler]:
    with torch.random.fork_rng([]):  # the same draw in every run
        torch.default_generator.manual_seed(0)
        rules: dict[str, MaskSampler] = {"first": FirstUnits(), "last": LastUnits(), "random": RandomUnits()}
    if task.reading.unit == "sentence":
        rules["longest"] = LongestUnits()
    if task.has_queries:
        rules["overlap"] = OverlapUnits()
    return rules


def _scores(rule: MaskSampler, example: Example, choice: Choice, seed: int) -> UnitScores:
    """What a rule is given of one document, with the model's own length as its budget."""
    prior = np.log(choice.units[:, 1] - choice.units[:, 0])
    if rule.reads_prior == "overlap":
        prior = query_overlap(example.query, unit_texts(example, choice.units))
    logits = torch.from_numpy(prior)[None]
    valid, budget = torch.ones_like(logits, dtype=torch.bool), torch.tensor([choice.selected.sum()])
    return UnitScores(logits, valid, logits[..., None], budget / len(choice), budget, torch.tensor([seed]))


def _spans(task: Task, example: Example, units: np.ndarray) -> list[Span]:
    spans = [(start, end) for start, end in units.tolist()]
    return spans if task.reading.unit == "sentence" else runs_in(example.word_mask(spans))


def _agreement(example: Example, spans: Sequence[Span]) -> Counts:
    gold, selected = example.by_document(example.gold or ()), example.by_document(spans)
    return total(span_counts(gold[docid], selected[docid], (0.1,)) for docid in gold)

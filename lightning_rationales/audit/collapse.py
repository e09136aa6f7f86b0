"""`collapse`: one answer for everything, or all or no units."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from lightning_rationales.audit.evidence import Evidence
from lightning_rationales.audit.findings import Finding

# The answers vary a twentieth as much as the labels, or less. It is relative to the labels so that a model of a
# rare class is not blamed, and above 0 so that one stray answer does not hide a collapse.
_LEAST_VARIETY = 0.05
_FEWEST_MISSED = 2  # one row of another class, answered wrongly, is just an error
_ALMOST_ALL = 0.98
_ALMOST_NONE = 0.05  # of the documents, since a few words can be a sound rationale of a long text
_REMEDIES = "See docs/methods.md, under Collapse."


def check(evidence: Evidence) -> Iterator[Finding]:
    for fault in (_one_number(evidence) if evidence.task.is_regression else _one_class(evidence), _units(evidence)):
        if fault:
            yield Finding("collapse", fault)


def _one_class(evidence: Evidence) -> str | None:
    rows = len(evidence.judged)
    answer, times = Counter(evidence.answers).most_common(1)[0]
    of_other_classes = rows - max(Counter(evidence.labels).values())
    if of_other_classes < _FEWEST_MISSED or rows - times > _LEAST_VARIETY * of_other_classes:
        return None
    return f"The model answers {answer!r} for {times:,} of the {rows:,} {evidence.rows_name}. {_REMEDIES}"


def _one_number(evidence: Evidence) -> str | None:
    if np.std(evidence.answers) >= _LEAST_VARIETY * np.std(evidence.labels):
        return None
    return f"The model answers about {np.mean(evidence.answers):.3g} for all the {evidence.rows_name}. {_REMEDIES}"


def _units(evidence: Evidence) -> str | None:
    if not evidence.learns_selection:
        return None
    choices, unit = evidence.choices[evidence.split], evidence.task.reading.unit
    empty = sum(not choice.selected.any() for choice in choices)
    if len(choices) - empty <= _ALMOST_NONE * len(choices):
        return f"Nothing is selected in {empty:,} of the {len(choices):,} {evidence.rows_name}. {_REMEDIES}"
    share = np.concatenate([choice.selected for choice in choices]).mean()
    if share < _ALMOST_ALL:
        return None
    are_single = unit == "sentence" and np.median([len(choice) for choice in choices]) == 1
    remedy = "Most texts are one sentence: try --data.unit word." if are_single else _REMEDIES
    return f"{share:.0%} of the {unit}s are selected, so the rationales explain nothing. {remedy}"

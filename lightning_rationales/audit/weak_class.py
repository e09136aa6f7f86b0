"""What a fair overall score hides: a class that is often wrong (`weak_class`), or hardly tested (`small_test`)."""

from collections.abc import Iterator, Sequence

from lightning_rationales.audit.evidence import Evidence
from lightning_rationales.audit.findings import Finding
from lightning_rationales.metrics.task import by_class

_WEAK = 0.6  # under this, the model is wrong about the class nearly as often as it is right
_FEWEST_ROWS = 10  # with fewer, the 95% interval of a recall of 0.8 reaches below one half
_MOST_NAMED = 5


def check(evidence: Evidence) -> Iterator[Finding]:
    scores = by_class(evidence.totals[evidence.split])
    measured = [name for name, rows in _rows_by_class(evidence).items() if rows >= _FEWEST_ROWS]
    weak = []
    for name in sorted(measured, key=lambda name: scores[name]["f1-score"]):
        precision, recall = scores[name]["precision"], scores[name]["recall"]
        if recall < _WEAK:
            weak.append(f"the model finds only {recall:.0%} of the rows of {name!r}")
        elif precision < _WEAK:
            weak.append(f"the answer {name!r} is right only {precision:.0%} of the time")
    if weak:
        yield Finding("weak_class", f"On the {evidence.rows_name}, {_listed(weak)}.")


def unmeasured(evidence: Evidence) -> str | None:
    rows = _rows_by_class(evidence)
    few = [f"{name!r} has {rows[name]}" for name in sorted(rows, key=rows.__getitem__) if rows[name] < _FEWEST_ROWS]
    if not few:
        return None
    return f"A class with under {_FEWEST_ROWS} {evidence.rows_name} is unmeasured: {_listed(few)}."


def _rows_by_class(evidence: Evidence) -> dict[str, int]:
    scores = by_class(evidence.totals[evidence.split])
    return {name: int(scores[name]["support"]) if name in scores else 0 for name in evidence.task.labels}


def _listed(items: Sequence[str]) -> str:
    others = len(items) - _MOST_NAMED
    return "; ".join(items[:_MOST_NAMED]) + (f"; and likewise for {others} more" if others > 0 else "")

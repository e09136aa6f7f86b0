"""`collapse`: one answer for everything, or all or no units."""

from collections.abc import Iterator

from lightning_rationales.audit.evidence import Evidence
from lightning_rationales.audit.findings import Finding
from lightning_rationales.metrics.collapse import all_or_nothing, one_answer


def check(evidence: Evidence) -> Iterator[Finding]:
    faults = [one_answer(evidence.task, evidence.judged, evidence.rows_name)]
    if evidence.learns_selection:
        faults.append(all_or_nothing(evidence.choices[evidence.split], evidence.task.reading.unit, evidence.rows_name))
    yield from (Finding("collapse", fault) for fault in faults if fault)

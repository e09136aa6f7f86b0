"""The checks that follow every run, and the slower ones of `lr-cli audit`."""

from lightning_rationales.audit import (
    below_baseline,
    collapse,
    distractible,
    encodes_label,
    near_duplicates,
    position,
    shortcut,
    small_test,
)
from lightning_rationales.audit.evidence import Evidence
from lightning_rationales.audit.findings import Finding
from lightning_rationales.errors import InputError

_GRAVEST_FIRST = (collapse, shortcut, near_duplicates, below_baseline, position, small_test)


def quick_checks(evidence: Evidence) -> list[Finding]:
    if not evidence.answered:
        return [Finding("small_test", "No row was scored, so nothing is known about this model.")]
    return [finding for module in _GRAVEST_FIRST for finding in module.check(evidence)]


def slow_checks(evidence: Evidence) -> tuple[dict[str, float], list[Finding]]:
    """Their scores, named like those of `metrics.json`, and their findings."""
    if evidence.linear is None or not evidence.answered:
        raise InputError("An audit needs training examples, and a run that scored some validation or test rows.")
    assert evidence.predict is not None
    of_evalx, encodes = encodes_label.check(evidence)
    of_addtext, distracts = distractible.check(evidence, evidence.linear, evidence.predict)
    scores = {f"{evidence.split}/{name}": value for name, value in (of_evalx | of_addtext).items()}
    return scores, [*encodes, *distracts]

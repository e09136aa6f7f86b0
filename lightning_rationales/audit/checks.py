"""The checks that follow every run, and the slower ones of `lr-cli audit`."""

from lightning_rationales.audit import (
    below_baseline,
    collapse,
    distractible,
    encodes_label,
    near_duplicates,
    position,
    shortcut,
    weak_class,
)
from lightning_rationales.audit.evidence import Evidence
from lightning_rationales.audit.findings import Finding
from lightning_rationales.errors import InputError

_GRAVEST_FIRST = (collapse, shortcut, near_duplicates, weak_class, below_baseline, position)
# With fewer, the 95% interval of an accuracy of 0.8 is wider than ±0.11: more than lies between a good model
# and a poor one.
_FEWEST_ROWS = 50


def quick_checks(evidence: Evidence) -> list[Finding]:
    if not evidence.answered:
        return [Finding("small_test", "No row was scored, so nothing is known about this model.")]
    findings = [finding for module in _GRAVEST_FIRST for finding in module.check(evidence)]
    if doubts := [doubt for doubt in (_too_little_tested(evidence), weak_class.unmeasured(evidence)) if doubt]:
        findings.append(Finding("small_test", " ".join(doubts)))
    return findings


def _too_little_tested(evidence: Evidence) -> str | None:
    if evidence.split != "test":
        return (
            "No test row was scored. These scores are of the validation rows, which also choose the checkpoint, "
            "so expect worse on new text."
        )
    if (rows := len(evidence.judged)) >= _FEWEST_ROWS:
        return None
    counted = "1 test row" if rows == 1 else f"{rows} test rows"
    return f"The scores rest on {counted}, and may be far from those on new text. Test on {_FEWEST_ROWS} or more."


def slow_checks(evidence: Evidence) -> tuple[dict[str, float], list[Finding]]:
    """Their scores, named like those of `metrics.json`, and their findings."""
    if evidence.linear is None or not evidence.answered:
        raise InputError("An audit needs training examples, and a run that scored some validation or test rows.")
    assert evidence.predict is not None
    of_evalx, encodes = encodes_label.check(evidence)
    of_addtext, distracts = distractible.check(evidence, evidence.linear, evidence.predict)
    scores = {f"{evidence.split}/{name}": value for name, value in (of_evalx | of_addtext).items()}
    return scores, [*encodes, *distracts]

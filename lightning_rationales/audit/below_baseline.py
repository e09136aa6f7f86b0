"""`below_baseline`: a linear model on the whole text is clearly better, or a rule's rationales are as good."""

from collections.abc import Iterator

from lightning_rationales.audit.evidence import Evidence
from lightning_rationales.audit.findings import Finding
from lightning_rationales.metrics.answers import resampled_task_scores, score_name
from lightning_rationales.metrics.bootstrap import interval
from lightning_rationales.reports.glossary import RULES

# "Clearly" means that the paired 95% interval of the gap excludes 0, and that the gap is this share of the linear
# model's score. A large test split can prove a gap that is too small to care about.
_LEAST_GAP = 0.02
_FEWEST_ROWS = 10  # resamples of fewer understate the doubt


def check(evidence: Evidence) -> Iterator[Finding]:
    if len(evidence.judged) < _FEWEST_ROWS:
        return
    for fault in (_below_linear(evidence), _below_a_rule(evidence)):
        if fault:
            yield Finding("below_baseline", fault)


def _below_linear(evidence: Evidence) -> str | None:
    task, split = evidence.task, evidence.split
    if split not in evidence.linear_answers:
        return None
    key, name, sign = ("mse", "a mean squared error", -1) if task.is_regression else (score_name(task), "an F1", 1)
    ours, theirs = evidence.scores[f"{split}/{key}"], evidence.scores[f"{split}/linear_score"]
    if sign * (theirs - ours) <= _LEAST_GAP * theirs:
        return None
    our_resamples = resampled_task_scores(task, evidence.labels, evidence.answers)
    their_resamples = resampled_task_scores(task, evidence.labels, evidence.linear_answers[split])
    least_gap, _ = interval(sign * (their_resamples - our_resamples))
    if least_gap <= 0:
        return None
    return (
        f"A linear model of the whole text's words is clearly better: it has {name} of {theirs:.3g}, "
        f"and this model {ours:.3g}."
    )


def _below_a_rule(evidence: Evidence) -> str | None:
    """A tie counts: a learned explainer has to beat what needs no learning."""
    scores, split = evidence.scores, evidence.split
    rules = {name: scores[key] for name in RULES if (key := f"{split}/rule_{name}_token_f1") in scores}
    if not rules or not evidence.learns_selection:
        return None
    best = max(rules, key=rules.__getitem__)
    ours = scores[f"{split}/token_f1"]
    if rules[best] < ours:
        return None
    return (
        f"Taking {RULES[best].format(unit=evidence.task.reading.unit)} matches the gold rationales at least as well: "
        f"that has a token F1 of {rules[best]:.3g}, and this model {ours:.3g}."
    )

"""What a comparison's finished runs say: tuning, means, spreads and intervals."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lightning_rationales.audit.checks import quick_checks
from lightning_rationales.audit.findings import Finding
from lightning_rationales.compare.plan import Comparison
from lightning_rationales.compare.rows import Job, Row, Settings, describe
from lightning_rationales.data.results import read_answered
from lightning_rationales.metrics.bootstrap import difference_intervals, resampled_scores
from lightning_rationales.metrics.scoring import count
from lightning_rationales.metrics.selections import Choice, agreement
from lightning_rationales.reports.passages import Case
from lightning_rationales.runs import review
from lightning_rationales.runs.folder import read_json

_USUAL_SCORES = ("task_f1_micro", "task_f1", "mse", "iou_f1_0.1", "iou_f1", "token_f1", "selected")
_OF_THE_PREDICTOR = ("task_f1", "accuracy", "mse", "ece", "comprehensiveness", "sufficiency")  # how their names begin


@dataclass
class Result:
    """A row's finished runs, at its chosen settings."""

    row: Row
    tuned: Settings
    jobs: list[Job]
    planned: int
    values: dict[str, list[float]] = field(default_factory=dict)  # by score, one for each seed
    resamples: dict[int, np.ndarray] = field(default_factory=dict)  # by seed
    cases: list[Case] = field(default_factory=list)  # of the first seed
    differences: dict[str, tuple[float, float, float]] = field(default_factory=dict)  # with the interval's ends
    findings: list[list[Finding]] = field(default_factory=list)  # for each seed
    agreement: tuple[float, float] | None = None  # between the seeds' rationales, and what chance gives

    @property
    def is_complete(self) -> bool:
        """Whether every run has finished, those that only tuned included."""
        return len(self.jobs) == self.planned and all(job.folder.is_finished for job in self.row.jobs_due)

    @property
    def seeds_with(self) -> Counter[str]:
        """For each kind of finding, how many seeds have it."""
        return Counter(kind for findings in self.findings for kind in dict.fromkeys(f.kind for f in findings))

    @property
    def title(self) -> str:
        """The row's name, with the mark of a collapse, which would otherwise pass for a poor score."""
        collapsed = self.seeds_with["collapse"]
        share = f" in {collapsed} of {len(self.jobs)} seeds" if collapsed < len(self.jobs) else ""
        return f"{self.row.name} (collapsed{share})" if collapsed else self.row.name

    @property
    def examples(self) -> list[tuple[str | int, int]]:
        return [(case.id, hash(case.passage.text)) for case in self.cases]

    def record(self, scores: Sequence[str]) -> dict[str, Any]:
        """The row as flat, unrounded data."""
        record: dict[str, Any] = {"variant": self.row.variant, "settings": describe(self.row.point)}
        record |= {"tuned": describe(self.tuned), "monitor": self.row.monitor if self.row.is_trained else ""}
        record |= {"seeds": len(self.jobs), "failed": self.planned - len(self.jobs)}
        for name in scores:
            values = self.values.get(name, [])
            record[f"{name} mean"] = statistics.fmean(values) if values else None
            record[f"{name} std"] = statistics.stdev(values) if len(values) > 1 else None
            record |= {f"{name} min": min(values, default=None), f"{name} max": max(values, default=None)}
            difference = self.differences.get(name, (None, None, None))
            record |= dict(zip((f"{name} diff", f"{name} diff low", f"{name} diff high"), difference, strict=True))
        record["seed agreement"], record["seed agreement by chance"] = self.agreement or (None, None)
        record["findings"] = "; ".join(f"{kind} ({n} of {len(self.jobs)})" for kind, n in self.seeds_with.items())
        return record


def summarise(comparison: Comparison, rows: Sequence[Row]) -> tuple[list[Result], list[str]]:
    """A result for each row, and the names of the scores to show."""
    results = list(map(_result_of, rows))
    usual = [f"test/{name}" for name in _USUAL_SCORES if any(f"test/{name}" in r.values for r in results)]
    scores = comparison.scores or usual
    tested = [name for name in scores if name.startswith("test/")] if comparison.baseline else []
    for result in results:
        _read_examples(result, [name.removeprefix("test/") for name in tested])
    baselines = [result for result in results if result.row.variant == comparison.baseline and result.jobs]
    for result in (result for result in results if result.resamples and result.row.variant != comparison.baseline):
        point = result.row.point
        peers = (other for other in baselines if all(point.get(k, v) == v for k, v in other.row.point.items()))
        if (baseline := next(peers, None)) and result.examples == baseline.examples:
            _add_differences(result, baseline, tested)
    return results, scores


def _result_of(row: Row) -> Result:
    tuned, planned = row.chosen()
    result = Result(row, tuned, [job for job in planned if job.folder.is_finished], len(planned))
    for job in result.jobs:
        scores, findings = read_json(job.folder.metrics), review.stored_findings(job.folder) if row.is_trained else []
        if findings is None:  # a run from before there were any is checked now, and left as it is
            data = job.setup.data()
            evidence = review.gather_evidence(data, review.stored_answers(job.folder, data), job.setup.parts["sampler"])
            scores, findings = evidence.scores | scores, quick_checks(evidence)
        result.findings.append(findings)
        for name, value in scores.items():
            if row.is_trained or not name.partition("/")[2].startswith(_OF_THE_PREDICTOR):
                result.values.setdefault(name, []).append(value)
    return result


def _read_examples(result: Result, resampled: Sequence[str]) -> None:
    tested = [job for job in result.jobs if job.folder.results("test").exists()]  # a trainer may test no batches
    if not tested:
        return
    data = tested[0].setup.data()
    examples, choices = list(data.examples("test")), []
    for job in tested:
        answered = read_answered(job.folder.results("test"), examples)
        choices.append([Choice.of(*pair, data.task.reading.unit) for pair in answered])
        if resampled:
            counts = [count(example.annotation(), prediction) for example, prediction in answered]
            result.resamples[job.config["seed_everything"]] = resampled_scores(counts, resampled)
        if not result.cases:
            cases = (Case.of(example, prediction) for example, prediction in answered)
            result.cases = [c if result.row.is_trained else replace(c, answer=None, confidence=None) for c in cases]
    if len(choices) > 1:
        result.agreement = agreement(choices)


def _add_differences(result: Result, baseline: Result, scores: Sequence[str]) -> None:
    for name, (low, high) in zip(scores, difference_intervals(result.resamples, baseline.resamples), strict=True):
        if name in result.values and name in baseline.values and not math.isnan(low):
            change = statistics.fmean(result.values[name]) - statistics.fmean(baseline.values[name])
            result.differences[name] = (change, float(low), float(high))

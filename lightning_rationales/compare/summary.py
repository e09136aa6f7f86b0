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
from lightning_rationales.compare.comparison import Comparison
from lightning_rationales.compare.rows import Job, Row, Settings, describe
from lightning_rationales.data.results import read_answered
from lightning_rationales.metrics.bootstrap import difference_intervals, resampled_scores
from lightning_rationales.metrics.scoring import count
from lightning_rationales.metrics.selections import Choice, agreement
from lightning_rationales.reports.passages import Case
from lightning_rationales.runs import review

_USUAL_SCORES = ("task_f1_micro", "task_f1", "mse", "iou_f1_0.1", "iou_f1", "token_f1", "selected")
_OF_THE_PREDICTOR = (
    "task_f1",
    "task_f1_macro",
    "task_f1_micro",
    "accuracy",
    "mse",
    "ece",
    "comprehensiveness",
    "sufficiency",
)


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
        return len(self.jobs) == self.planned and all(job.folder.metrics.exists() for job in self.row.jobs_due)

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
    results = [_tuned(row) for row in rows]
    for result in results:
        for job in result.jobs:
            stored, findings = _judgement(job) if result.row.is_trained else (job.folder.scores(), [])
            result.findings.append(findings)
            for name, value in stored.items():
                if result.row.is_trained or name.partition("/")[2] not in _OF_THE_PREDICTOR:
                    result.values.setdefault(name, []).append(value)
    usual = [f"test/{name}" for name in _USUAL_SCORES if any(f"test/{name}" in r.values for r in results)]
    scores = comparison.scores or usual
    tested = [name for name in scores if name.startswith("test/")]
    for result in results:
        _read_examples(result, [name.removeprefix("test/") for name in tested] if comparison.baseline else [])
    baselines = [result for result in results if result.row.variant == comparison.baseline and result.jobs]
    for result in results:
        point = result.row.point
        peers = (other for other in baselines if all(point.get(k, v) == v for k, v in other.row.point.items()))
        baseline = next(peers, None)
        if (
            result.resamples
            and baseline
            and result.row.variant != comparison.baseline
            and result.examples == baseline.examples
        ):
            for name, (low, high) in zip(
                tested, difference_intervals(result.resamples, baseline.resamples), strict=True
            ):
                if name in result.values and name in baseline.values and not math.isnan(low):
                    change = statistics.fmean(result.values[name]) - statistics.fmean(baseline.values[name])
                    result.differences[name] = (change, float(low), float(high))
    return results, scores


def _judgement(job: Job) -> tuple[dict[str, float], list[Finding]]:
    """A run's scores and findings. One that predates findings is checked now, and left as it is."""
    if (findings := review.stored_findings(job.folder)) is not None:
        return job.folder.scores(), findings
    data = job.setup.data()
    evidence = review.gather_evidence(data, review.stored_answers(job.folder, data), job.setup.parts["sampler"])
    return evidence.scores | job.folder.scores(), quick_checks(evidence)


def _tuned(row: Row) -> Result:
    tuned, jobs = row.chosen()
    return Result(row, tuned, [job for job in jobs if job.folder.metrics.exists()], len(jobs))


def _read_examples(result: Result, resampled: Sequence[str]) -> None:
    if not result.jobs:
        return
    data = result.jobs[0].setup.data()
    examples = list(data.examples("test"))
    choices = []
    for job in result.jobs:
        if not job.folder.results("test").exists():  # the trainer was told to test no batches
            continue
        answered = read_answered(job.folder.results("test"), examples)
        choices.append([Choice.of(*pair, data.task.reading.unit) for pair in answered])
        if resampled:
            result.resamples[job.seed] = resampled_scores([count(e.annotation(), p) for e, p in answered], resampled)
        if not result.cases:
            cases = (Case.of(example, prediction) for example, prediction in answered)
            result.cases = [c if result.row.is_trained else replace(c, answer=None, confidence=None) for c in cases]
    if len(choices) > 1:
        result.agreement = agreement(choices)

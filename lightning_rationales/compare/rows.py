"""A comparison's rows, the runs behind each, and which of them tuning chooses."""

from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lightning_rationales.metrics.scoring import lower_is_better
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.setup import Setup

Settings = dict[str, Any]
AMOUNTS = ("model.sparsity", "model.budget", "model.length")  # each says how much is selected, in place of the others


@dataclass
class Job:
    """One run."""

    command: str
    setup: Setup
    folder: RunFolder
    seed: int
    origins: dict[str, str]  # of its code and encoder, when the comparison was planned

    @property
    def config(self) -> Path:
        """What its process is given. It is beside the folder, as the log is."""
        return self.folder.path.with_suffix(".yaml")

    @property
    def output(self) -> Path:
        return self.folder.path.with_suffix(".log")


@dataclass
class Row:
    """One line of the table: a variant at one point of the grid."""

    variant: str
    point: Settings
    monitor: str = ""
    candidates: list[tuple[Settings, list[Job]]] = field(default_factory=list)  # one, unless it is tuned
    is_trained: bool = True
    criterion: str = ""  # the score that chooses among the candidates
    tuning_seeds: int | None = None  # how many seeds each has; the chosen one has them all

    @property
    def name(self) -> str:
        return f"{self.variant} ({describe(self.point)})" if self.point else self.variant

    def line_over(self, keys: Container[str]) -> str:
        """The name of the line in a plot that joins the rows which differ only in these keys."""
        return Row(self.variant, {key: value for key, value in self.point.items() if key not in keys}).name

    @property
    def jobs(self) -> list[Job]:
        return [job for _, jobs in self.candidates for job in jobs]

    @property
    def jobs_due(self) -> list[Job]:
        """The runs that tune and, once those have finished, the other seeds of the chosen candidate."""
        if len(self.candidates) == 1:
            return self.jobs
        tuning = [job for _, jobs in self.candidates for job in jobs[: self.tuning_seeds]]
        if self.tuning_seeds is None or not all(job.folder.metrics.exists() for job in tuning):
            return tuning
        return tuning + self.chosen()[1][self.tuning_seeds :]

    def chosen(self) -> tuple[Settings, list[Job]]:
        """The candidate with the best mean validation score, among those with the most finished runs."""
        sign = -1 if lower_is_better(self.criterion) else 1

        def merit(candidate: tuple[Settings, list[Job]]) -> tuple[int, float]:
            finished = [job for job in candidate[1][: self.tuning_seeds] if job.folder.metrics.exists()]
            return len(finished), sign * sum(job.folder.scores()[self.criterion] for job in finished)

        return max(self.candidates, key=merit) if len(self.candidates) > 1 else self.candidates[0]


def describe(settings: Settings) -> str:
    return ", ".join(f"{key.rpartition('.')[2]}={value}" for key, value in settings.items())

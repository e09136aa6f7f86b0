"""A comparison's rows: the runs behind each, which of them tuning chooses, and that each is what its label says."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from lightning_rationales.compare.worker import Launch
from lightning_rationales.config.files import Config
from lightning_rationales.errors import require
from lightning_rationales.files import write_text
from lightning_rationales.metrics.scoring import lower_is_better
from lightning_rationales.parts import PACKAGE
from lightning_rationales.runs.environment import CODE
from lightning_rationales.runs.folder import RunFolder, read_json
from lightning_rationales.runs.setup import Setup

Settings = dict[str, Any]
AMOUNTS = ("model.sparsity", "model.budget", "model.length")  # each says how much is selected, in place of the others


@dataclass
class Job:
    """One run."""

    command: str
    setup: Setup
    config: Config  # the setup's, with this run's seed and W&B name
    folder: RunFolder
    origins: dict[str, str]  # of its code and encoder, when the comparison was planned

    @property
    def config_file(self) -> Path:
        """What its process is given. It is beside the folder, as the log is."""
        return self.folder.path.with_suffix(".yaml")

    @property
    def output(self) -> Path:
        return self.folder.path.with_suffix(".log")

    def prepare(self) -> Launch:
        """Write its config, and say how to start it."""
        write_text(self.config_file, yaml.safe_dump(self.config, sort_keys=False))
        arguments = ["-m", PACKAGE, self.command, "--config", str(self.config_file), "--run_dir", str(self.folder.path)]
        return Launch(arguments, self.output, self.folder.lock, self.folder.metrics)

    def changes(self) -> list[str]:
        """What differs between it and the run in its folder."""
        folder = self.folder
        if not (folder.is_finished or folder.last.exists()):
            return []  # it starts afresh
        if not folder.was_made_by(self.config, ignoring=("wandb",)):
            return ["the settings"]
        changes = ["the data"] if folder.had_other_data(self.setup.data()) else []
        recorded = read_json(folder.environment).get("origins", {})
        for name, current in self.origins.items():
            is_known = name in recorded or name.startswith(CODE)  # code with no record cannot be taken on trust
            if is_known and recorded.get(name) != current:
                changes.append(name)
        return changes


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
        if self.tuning_seeds is None or not all(job.folder.is_finished for job in tuning):
            return tuning
        return tuning + self.chosen()[1][self.tuning_seeds :]

    def chosen(self) -> tuple[Settings, list[Job]]:
        """The candidate with the best mean validation score, among those with the most finished runs."""
        sign = -1 if lower_is_better(self.criterion) else 1

        def merit(candidate: tuple[Settings, list[Job]]) -> tuple[int, float]:
            finished = [job for job in candidate[1][: self.tuning_seeds] if job.folder.is_finished]
            return len(finished), sign * sum(read_json(job.folder.metrics)[self.criterion] for job in finished)

        return max(self.candidates, key=merit) if len(self.candidates) > 1 else self.candidates[0]


def describe(settings: Settings) -> str:
    return ", ".join(f"{key.rpartition('.')[2]}={value}" for key, value in settings.items())


def require_no_stale_runs(rows: Sequence[Row]) -> None:
    """Before the runs, and again before the tables, since anything may be edited while the runs go on."""
    stale = {job.folder.path: changes for row in rows for job in row.jobs if (changes := job.changes())}
    what = " and ".join(dict.fromkeys(change for changes in stale.values() for change in changes))
    require(
        not stale,
        f"These runs cannot stand in their rows, as {what} changed: {', '.join(map(str, stale))}.\n"
        "They are left as they are. Move those folders away, and the same command makes them again; "
        "or undo the change; or choose another --run_dir.",
    )

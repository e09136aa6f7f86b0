"""How one run of a comparison is started. It imports no torch, since it also stays beside the run on a cluster."""

import sys
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

SRUN_ADVICE = "The `srun` command is available"  # Lightning's warning wherever SLURM is installed


@dataclass(frozen=True)
class Launch:
    arguments: list[str]  # Python's
    output: Path
    lock: Path
    metrics: Path

    @property
    def command(self) -> list[str]:
        return [sys.executable, *self.arguments]

    def is_needed(self) -> bool:
        """Whether the run is unfinished, once any process that holds its folder has ended."""
        if self.lock.exists():
            with FileLock(self.lock):  # a run outlives a comparison that was killed
                pass
        return not self.metrics.exists()


def heading(job_id: str) -> str:
    """What a run's log says each time that this job starts it."""
    return f"Job {job_id} starts"


def last_error(output: str) -> str | None:
    return next((line.strip() for line in reversed(output.splitlines()) if "rror" in line), None)

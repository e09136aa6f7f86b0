"""Where jobs are sent, through submitit: SLURM, or this machine standing in for it."""

import io
import os
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any, NamedTuple

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from lightning_rationales.compare.launch import Launch
from lightning_rationales.compare.sbatch import Request
from lightning_rationales.compare.worker import SECONDS_OF_NOTICE, Worker
from lightning_rationales.errors import InputError, TrainingError, require

_MOST_TIME_LIMITS = 20  # so that a run which never gets as far as a checkpoint is given up
_ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}


class State(NamedTuple):
    stage: str  # "queued", "running" or "ended"
    reason: str = ""


class Queue(ABC):
    name: str
    seconds_between_looks: float
    room: int | None = None  # how many jobs it can be given at a time; None if it holds the rest back itself

    def __init__(self, request: Request, at_a_time: int | None) -> None:
        self.request = request
        self.at_a_time = at_a_time

    @abstractmethod
    def submit(self, launches: Sequence[Launch], folder: Path, title: str) -> list[str]:
        """The id of each one's job. submitit's own files go to `folder`."""

    @abstractmethod
    def states(self) -> dict[str, State]:
        """By id. A job that ended some time ago is missing."""


class Slurm(Queue):
    name = "slurm"
    seconds_between_looks = 30

    def __init__(self, request: Request, at_a_time: int | None) -> None:
        super().__init__(request, at_a_time)
        for program in ("sbatch", "squeue", "srun"):
            require(shutil.which(program), f"--cluster slurm needs {program}, which is not on the PATH here.")

    def submit(self, launches: Sequence[Launch], folder: Path, title: str) -> list[str]:
        executor = submitit.SlurmExecutor(folder, max_num_timeout=_MOST_TIME_LIMITS)
        options = {name.replace("-", "_"): value for name, value in self.request.options.items()}
        executor.update_parameters(
            job_name=title,
            time=self.request.minutes,
            signal_delay_s=SECONDS_OF_NOTICE,
            stderr_to_stdout=True,
            wckey=None,
            additional_parameters={"ntasks": 1, "requeue": True} | options,
        )
        if self.at_a_time is not None:
            executor.update_parameters(array_parallelism=self.at_a_time)
        try:
            with _outside_any_job(), redirect_stderr(io.StringIO()):  # submitit prints the refusal that it raises
                jobs = executor.submit_array(_workers(launches))
        except (FailedJobError, FailedSubmissionError) as error:
            raise InputError(f"SLURM refused the jobs, so none was submitted: {error}") from None
        return [job.job_id for job in jobs]

    def states(self) -> dict[str, State]:
        """From squeue. submitit would ask sacct, which needs accounting and lags behind a requeue."""
        command = ["squeue", f"--user={os.getuid()}", "--all", "--array", "--states=all", "--noheader"]
        unfiltered = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
        answer = subprocess.run([*command, "--format=%i|%T|%r"], capture_output=True, text=True, env=unfiltered)
        if answer.returncode:
            raise TrainingError(f"SLURM does not say which jobs are in its queue: {answer.stderr.strip()}")
        lines = (line.split("|", 2) for line in answer.stdout.splitlines() if "|" in line)
        return {job_id: _state(name, reason) for job_id, name, reason in lines}


def _state(name: str, reason: str) -> State:
    if name in _ENDED:
        return State("ended", name)
    if name in ("RUNNING", "COMPLETING"):
        return State("running")
    if name == "PENDING":
        return State("queued", "" if reason == "None" else reason)
    return State("queued", name)


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """New jobs would inherit the variables of a job that submits them."""
    if "SLURM_JOB_ID" not in os.environ:
        yield
        return
    of_the_site = {name: value for name, value in os.environ.items() if name.startswith(("SLURM_CONF", "SBATCH_"))}
    with submitit.helpers.clean_env():
        os.environ.update(of_the_site)
        yield


class Local(Queue):
    name = "local"
    seconds_between_looks = 0.2

    def __init__(self, request: Request, at_a_time: int | None) -> None:
        super().__init__(request, at_a_time)
        require(not request.options, f"--cluster local has a time, but no {', '.join(request.options)}.")
        self.room = at_a_time or 1
        self._jobs: list[submitit.Job[Any]] = []

    def submit(self, launches: Sequence[Launch], folder: Path, title: str) -> list[str]:
        executor = submitit.LocalExecutor(folder, max_num_timeout=_MOST_TIME_LIMITS)
        executor.update_parameters(
            timeout_min=self.request.minutes, signal_delay_s=SECONDS_OF_NOTICE, stderr_to_stdout=True
        )
        jobs = executor.submit_array(_workers(launches))
        self._jobs += jobs
        return [job.job_id for job in jobs]

    def states(self) -> dict[str, State]:
        return {job.job_id: State("ended" if job.done() else "running") for job in self._jobs}


def _workers(launches: Sequence[Launch]) -> list[Worker]:
    return [Worker(launch, Path.cwd()) for launch in launches]

"""SLURM, through submitit: what each job asks for in sbatch's own words, and how it stands in the queue."""

import io
import math
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from lightning_rationales.compare.worker import SECONDS_OF_NOTICE, Launch, Worker
from lightning_rationales.errors import InputError, TrainingError, require

_DEFAULT_TIME = "2:00:00"
_LEAST_MINUTES = 3  # a job is told to stop up to two and a half minutes before its limit
_OPTION = re.compile(r"(?P<name>[a-z][\w-]+)(=(?P<value>.+))?")
_TIME = re.compile(r"((?P<days>\d+)-)?(?P<clock>\d+(:\d+){0,2})")
_RESERVED = {
    "the runs are the array, and --jobs says how many go on at a time": ("array", "array-parallelism"),
    "each run is one task on one node": ("nodes", "ntasks", "ntasks-per-node", "ntasks-per-gpu"),
    "each run's log is beside its folder": ("output", "error", "open-mode"),
    "a job could not be requeued": ("signal", "no-requeue"),
    "the jobs could not be followed": ("clusters", "parsable", "quiet", "test-only", "wait", "wrap"),
}

_MOST_TIME_LIMITS = 20  # so that a run which never gets as far as a checkpoint is given up
# In SLURM 22.05 to 23.02, srun does not inherit cpus-per-task, and would bind the run to one core.
_PASS_ON_THE_CORES = '[ -z "$SLURM_CPUS_PER_TASK" ] || export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"'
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


@dataclass(frozen=True)
class Request:
    minutes: int
    options: dict[str, str | bool]  # all but the time; True for one that takes no value


def read_request(items: Sequence[str]) -> Request:
    """Which names there are is left to sbatch, as they differ between its versions and sites."""
    options: dict[str, str | bool] = {}
    for item in items:
        match = _OPTION.fullmatch(item)
        if match is None:
            raise InputError(f"--sbatch {item!r}: expected sbatch's long name and a value, such as partition=gpu.")
        name = match["name"].replace("_", "-")
        for reason, names in _RESERVED.items():
            require(name not in names, f"--sbatch cannot set {name}: {reason}.")
        options[name] = match["value"] or True
    return Request(_minutes(str(options.pop("time", _DEFAULT_TIME))), options)


def _minutes(time: str) -> int:
    match = _TIME.fullmatch(time)
    if match is None:
        raise InputError(f"--sbatch time={time}: expected minutes, hours:minutes:seconds or days-hours.")
    numbers = [int(number) for number in match["clock"].split(":")]
    begins_with_hours = match["days"] is not None or len(numbers) == 3
    units = (3600, 60, 1) if begins_with_hours else (60, 1)
    seconds = sum(number * unit for number, unit in zip(numbers, units, strict=False))
    minutes = int(match["days"] or 0) * 24 * 60 + math.ceil(seconds / 60)
    require(
        minutes >= _LEAST_MINUTES,
        f"--sbatch time={time} is {minutes} min, and a job needs {_LEAST_MINUTES} or more. Two hours are 2:00:00.",
    )
    return minutes


class State(NamedTuple):
    stage: str  # "queued", "running" or "ended"
    reason: str = ""


class Slurm:
    def __init__(self, request: Request, at_a_time: int | None) -> None:
        self.request = request
        self.at_a_time = at_a_time
        for program in ("sbatch", "squeue", "srun"):
            require(shutil.which(program), f"--cluster slurm needs {program}, which is not on the PATH here.")

    def submit(self, launches: Sequence[Launch], folder: Path, title: str) -> list[str]:
        """The id of each one's job. submitit's own files go to `folder`."""
        executor = submitit.SlurmExecutor(folder, max_num_timeout=_MOST_TIME_LIMITS)
        options = {name.replace("-", "_"): value for name, value in self.request.options.items()}
        executor.update_parameters(
            job_name=title,
            time=self.request.minutes,
            signal_delay_s=SECONDS_OF_NOTICE,
            stderr_to_stdout=True,
            wckey=None,
            setup=[_PASS_ON_THE_CORES],
            additional_parameters={"ntasks": 1, "requeue": True} | options,
        )
        if self.at_a_time is not None:
            executor.update_parameters(array_parallelism=self.at_a_time)
        try:
            with _outside_any_job(), redirect_stderr(io.StringIO()):  # submitit prints the refusal that it raises
                jobs = executor.submit_array([Worker(launch, Path.cwd()) for launch in launches])
        except (FailedJobError, FailedSubmissionError) as error:
            raise InputError(f"SLURM refused the jobs, so none was submitted: {error}") from None
        return [job.job_id for job in jobs]

    def states(self) -> dict[str, State]:
        """By id, for all but jobs that ended some time ago. submitit would ask sacct, which lags behind a requeue."""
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

"""A comparison's runs as jobs on SLURM: what each asks for, which to submit, and how each stands."""

import io
import json
import logging
import math
import os
import re
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import submitit
import yaml
from submitit.core.utils import FailedJobError, FailedSubmissionError

from lightning_rationales.compare.rows import Job
from lightning_rationales.compare.worker import SECONDS_OF_NOTICE, Launch, Worker, heading, last_error
from lightning_rationales.config.recorded import same_settings
from lightning_rationales.errors import InputError, TrainingError, require
from lightning_rationales.files import read_text, write_json
from lightning_rationales.runs.folder import RunFolder

log = logging.getLogger(__name__)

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
_MOST_AT_A_TIME = 256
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
_SECONDS_BETWEEN_LOOKS = 30
_STAGES = ("finished", "running", "queued", "failed", "not submitted")


def read_request(items: Sequence[str]) -> dict[str, Any]:
    """sbatch's options, with the time in minutes. Which there are is left to sbatch, as they differ between sites."""
    options: dict[str, Any] = {}
    for item in items:
        match = _OPTION.fullmatch(item)
        if match is None:
            raise InputError(f"--sbatch {item!r}: expected sbatch's long name and a value, such as partition=gpu.")
        name = match["name"].replace("_", "-")
        for reason, names in _RESERVED.items():
            require(name not in names, f"--sbatch cannot set {name}: {reason}.")
        options[name] = match["value"] or True
    return options | {"time": _minutes(str(options.get("time", _DEFAULT_TIME)))}


def _minutes(given: str) -> int:
    match = _TIME.fullmatch(given)
    if match is None:
        raise InputError(f"--sbatch time={given}: expected minutes, hours:minutes:seconds or days-hours.")
    numbers = [int(number) for number in match["clock"].split(":")]
    begins_with_hours = match["days"] is not None or len(numbers) == 3
    units = (3600, 60, 1) if begins_with_hours else (60, 1)
    seconds = sum(number * unit for number, unit in zip(numbers, units, strict=False))
    minutes = int(match["days"] or 0) * 24 * 60 + math.ceil(seconds / 60)
    require(
        minutes >= _LEAST_MINUTES,
        f"--sbatch time={given} is {minutes} min, and a job needs {_LEAST_MINUTES} or more. Two hours are 2:00:00.",
    )
    return minutes


class Slurm:
    """Its queue, through submitit."""

    def __init__(self, request: dict[str, Any], at_a_time: int | None) -> None:
        self.request = request
        self.at_a_time = at_a_time
        for program in ("sbatch", "squeue", "srun"):
            require(shutil.which(program), f"--cluster slurm needs {program}, which is not on the PATH here.")

    def submit(self, launches: Sequence[Launch], folder: Path, title: str) -> list[str]:
        """The id of each one's job. submitit's own files go to `folder`."""
        executor = submitit.SlurmExecutor(folder, max_num_timeout=_MOST_TIME_LIMITS)
        options = {name.replace("-", "_"): value for name, value in self.request.items()}
        executor.update_parameters(
            job_name=title,
            time=options.pop("time"),
            signal_delay_s=SECONDS_OF_NOTICE,
            array_parallelism=self.at_a_time or _MOST_AT_A_TIME,
            stderr_to_stdout=True,
            wckey=None,
            setup=[_PASS_ON_THE_CORES],
            additional_parameters={"ntasks": 1, "requeue": True} | options,
        )
        try:
            with _outside_any_job(), redirect_stderr(io.StringIO()):  # submitit prints the refusal that it raises
                jobs = executor.submit_array([Worker(launch, Path.cwd()) for launch in launches])
        except (FailedJobError, FailedSubmissionError) as error:
            raise InputError(f"SLURM refused the jobs, so none was submitted: {error}") from None
        return [job.job_id for job in jobs]

    def states(self) -> dict[str, tuple[str, str]]:
        """Each recent job's stage and the reason, by id. submitit would ask sacct, which lags behind a requeue."""
        command = ["squeue", f"--user={os.getuid()}", "--all", "--array", "--states=all", "--noheader"]
        unfiltered = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
        answer = subprocess.run([*command, "--format=%i|%T|%r"], capture_output=True, text=True, env=unfiltered)
        if answer.returncode:
            raise TrainingError(f"SLURM does not say which jobs are in its queue: {answer.stderr.strip()}")
        lines = (line.split("|", 2) for line in answer.stdout.splitlines() if "|" in line)
        return {job_id: _state(name, reason) for job_id, name, reason in lines}


def _state(name: str, reason: str) -> tuple[str, str]:
    if name in ("RUNNING", "COMPLETING"):
        return "running", ""
    if name == "PENDING":
        return "queued", "" if reason == "None" else reason
    return "failed" if name in _ENDED else "queued", name  # a job that has ended has failed, unless its run finished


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


@dataclass
class Standing:
    job: Job
    stage: str  # one of _STAGES
    job_id: str = ""
    reason: str = ""

    @property
    def is_in_queue(self) -> bool:
        return self.stage in ("queued", "running")

    def __str__(self) -> str:
        details = ": ".join(filter(None, [self.job_id and f"job {self.job_id}", self.reason]))
        return f"{self.job.folder.path}: {self.stage}" + (f" ({details})" if details else "")


class Submissions:
    """The runs of a comparison, and the record of the job that each was last given to."""

    def __init__(self, queue: Slurm, folder: Path, jobs: Sequence[Job]) -> None:
        self.queue = queue
        self.folder = folder
        self.jobs = jobs
        self._files = folder / "cluster"
        self._record = self._files / "slurm.json"

    def carry_out(self, wait: bool) -> bool:
        """Submit each run that is neither finished nor in the queue. Returns whether all the jobs have ended."""
        RunFolder(self._files).make()
        standings = self.standings()
        for standing in standings:
            if standing.is_in_queue:
                _require_same_settings(standing)
                log.info("%s", standing)
            elif standing.stage == "failed":
                log.warning("%s", standing)
        if due := [standing for standing in standings if standing.stage in ("failed", "not submitted")]:
            self._submit(due)
        if wait:
            self._wait(standings)
            return True
        log.info("%s", _tally(standings))
        return not any(standing.is_in_queue for standing in standings)

    def _submit(self, due: Sequence[Standing]) -> None:
        job_ids = self.queue.submit([s.job.prepare() for s in due], self._files, self.folder.resolve().name)
        record = self._read_record()
        for standing, job_id in zip(due, job_ids, strict=True):
            standing.stage, standing.job_id, standing.reason = "queued", job_id, ""
            record[self._key(standing.job)] = job_id
        write_json(self._record, record)
        arrays = dict.fromkeys(job_id.partition("_")[0] for job_id in job_ids)
        log.info("Submitted %d of %d runs as job %s.", len(due), len(self.jobs), ", ".join(arrays))

    def _wait(self, standings: list[Standing]) -> None:
        said = ""
        while True:
            if (tally := _tally(standings)) != said:
                log.info("%s", tally)
                said = tally
            awaited = {s.job.folder.path for s in standings if s.is_in_queue}
            if not awaited:
                return
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            try:
                standings = self.standings()
            except TrainingError as error:  # a busy controller does not answer at times
                log.warning("%s", error)
                continue
            for standing in standings:
                if standing.stage == "failed" and standing.job.folder.path in awaited:
                    log.warning("%s", standing)

    def standings(self) -> list[Standing]:
        record = self._read_record()
        job_ids = [record.get(self._key(job), "") for job in self.jobs]
        # The queue before the folders, or a job that finished between the two looks would seem to have failed.
        states = self.queue.states() if any(job_ids) else {}
        return [self._standing(job, job_id, states) for job, job_id in zip(self.jobs, job_ids, strict=True)]

    def _standing(self, job: Job, job_id: str, states: Mapping[str, tuple[str, str]]) -> Standing:
        if job.folder.is_finished:
            return Standing(job, "finished")
        if not job_id:
            return Standing(job, "not submitted")
        stage, reason = states.get(job_id, ("failed", ""))
        if stage == "failed":
            reason = "; ".join(filter(None, [reason, self._cause(job, job_id)]))
        return Standing(job, stage, job_id, reason)

    def _cause(self, job: Job, job_id: str) -> str:
        output = job.output.read_text(errors="replace") if job.output.exists() else ""
        _, began, since = output.rpartition(heading(job_id))
        if began and (error := last_error(since)):
            return f"{error}; see {job.output}"
        of_the_job = self._files / f"{job_id}_0_log.out"
        if began:
            return f"see {job.output} and {of_the_job}"
        return f"the run did not start; see {of_the_job}" if of_the_job.exists() else "the job did not start"

    def _key(self, job: Job) -> str:
        return job.folder.path.relative_to(self.folder).as_posix()

    def _read_record(self) -> dict[str, str]:
        try:
            return json.loads(read_text(self._record, "utf-8")) if self._record.exists() else {}
        except json.JSONDecodeError as error:
            raise InputError(f"{self._record} is damaged ({error}). Remove it once its jobs have ended.") from None


def _require_same_settings(standing: Standing) -> None:
    job = standing.job
    require(
        same_settings(yaml.safe_load(read_text(job.config_file, "utf-8")), job.config),
        f"{job.folder.path} is {standing.stage} with other settings, as job {standing.job_id}. "
        "Cancel that, or choose another --run_dir.",
    )


def _tally(standings: Sequence[Standing]) -> str:
    counts = Counter(standing.stage for standing in standings)
    stages = ", ".join(f"{counts[stage]} {stage}" for stage in _STAGES if counts[stage])
    return f"Runs: {stages}."

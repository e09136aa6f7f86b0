"""A comparison's runs as jobs on a cluster: which to submit, and how each stands."""

import json
import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from lightning_rationales.compare.rows import Job
from lightning_rationales.compare.schedule import prepare
from lightning_rationales.compare.slurm import Slurm, State
from lightning_rationales.compare.worker import heading, last_error
from lightning_rationales.config.recorded import same_settings
from lightning_rationales.errors import InputError, TrainingError, require
from lightning_rationales.files import read_text, write_json
from lightning_rationales.runs.folder import RunFolder

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LOOKS = 30
_STAGES = ("finished", "running", "queued", "failed", "not submitted")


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

    def listing(self) -> list[str]:
        return [str(standing) for standing in self._look()]

    def carry_out(self, wait: bool) -> bool:
        """Submit each run that is neither finished nor in the queue. Returns whether all the jobs have ended."""
        standings = self._submit_missing()
        if wait:
            self._wait(standings)
            return True
        log.info("%s", _tally(standings))
        return not any(standing.is_in_queue for standing in standings)

    def _submit_missing(self) -> list[Standing]:
        RunFolder(self._files).make(exist_ok=True)
        standings = self._look()
        for standing in standings:
            if standing.is_in_queue:
                _require_same_settings(standing)
                log.info("%s", standing)
            elif standing.stage == "failed":
                log.warning("%s", standing)
        self._submit(standings)
        return standings

    def _submit(self, standings: Sequence[Standing]) -> None:
        due = [s for s in standings if s.stage in ("failed", "not submitted")]
        if not due:
            return
        job_ids = self.queue.submit([prepare(s.job) for s in due], self._files, self.folder.resolve().name)
        record = self._read_record()
        for standing, job_id in zip(due, job_ids, strict=True):
            standing.stage, standing.job_id, standing.reason = "queued", job_id, ""
            record[self._key(standing.job)] = job_id
        write_json(self._record, record)
        arrays = dict.fromkeys(job_id.partition("_")[0] for job_id in job_ids)
        log.info("Submitted %d of %d runs as job %s.", len(due), len(standings), ", ".join(arrays))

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
                standings = self._look()
            except TrainingError as error:  # a busy controller does not answer at times
                log.warning("%s", error)
                continue
            for standing in standings:
                if standing.stage == "failed" and standing.job.folder.path in awaited:
                    log.warning("%s", standing)

    def _look(self) -> list[Standing]:
        record = self._read_record()
        job_ids = [record.get(self._key(job), "") for job in self.jobs]
        # The queue before the folders, or a job that finished between the two looks would seem to have failed.
        states = self.queue.states() if any(job_ids) else {}
        return [self._standing(job, job_id, states.get(job_id)) for job, job_id in zip(self.jobs, job_ids, strict=True)]

    def _standing(self, job: Job, job_id: str, state: State | None) -> Standing:
        if job.folder.metrics.exists():
            return Standing(job, "finished")
        if not job_id:
            return Standing(job, "not submitted")
        if state is not None and state.stage != "ended":
            return Standing(job, state.stage, job_id, state.reason)
        causes = [state and state.reason, self._cause(job, job_id)]
        return Standing(job, "failed", job_id, "; ".join(filter(None, causes)))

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
        same_settings(yaml.safe_load(read_text(job.config, "utf-8")), job.setup.config),
        f"{job.folder.path} is {standing.stage} with other settings, as job {standing.job_id}. "
        "Cancel that, or choose another --run_dir.",
    )


def _tally(standings: Sequence[Standing]) -> str:
    counts = Counter(standing.stage for standing in standings)
    stages = ", ".join(f"{counts[stage]} {stage}" for stage in _STAGES if counts[stage])
    return f"Runs: {stages}."

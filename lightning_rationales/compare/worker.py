"""How one run of a comparison is started, and the job that keeps it going on a cluster.

The job has its run save before it is taken away. It stays beside the run, so this file imports no torch.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import submitit
from filelock import FileLock

from lightning_rationales.errors import TrainingError

SRUN_ADVICE = "The `srun` command is available"  # Lightning's warning wherever SLURM is installed

SECONDS_OF_NOTICE = 90  # before the time limit
_SECONDS_TO_SAVE = 60  # which leaves the rest for queueing again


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


class Worker:
    def __init__(self, launch: Launch, working_folder: Path) -> None:
        self.launch = launch
        self.working_folder = working_folder  # the comparison's paths may be relative to it
        self._process: subprocess.Popen[bytes] | None = None
        self._received_sigterm = False

    def __call__(self) -> None:
        signal.signal(signal.SIGTERM, self._pass_on)
        with chdir(self.working_folder):
            while self.launch.is_needed():
                self._received_sigterm = False
                status = self._run()
                # After SIGTERM the run goes on until it is killed: SLURM does not requeue a job that ends by itself.
                if not self._received_sigterm and not self.launch.metrics.exists():
                    with self.launch.output.open("a") as stream:
                        print(f"The run ended with exit status {status}.", file=stream)
                    raise TrainingError(f"The run failed. See {self.launch.output}.")

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """What to queue again. submitit asks for it shortly before the time limit, and on notice of pre-emption."""
        _ignore_notice()  # SLURM may send it twice
        if self._process is not None:
            self._process.terminate()
            try:
                self._process.wait(_SECONDS_TO_SAVE)
            except subprocess.TimeoutExpired:
                self._process.kill()
        return submitit.helpers.DelayedSubmission(Worker(self.launch, self.working_folder))

    def _pass_on(self, *_: Any) -> None:
        self._received_sigterm = True
        if self._process is not None:
            self._process.terminate()

    def _run(self) -> int:
        job_id = submitit.JobEnvironment().job_id
        with self.launch.output.open("a") as stream:
            print(f"{heading(job_id)} on {socket.gethostname()}, {time.ctime()}.", file=stream, flush=True)
            self._process = subprocess.Popen(
                self.launch.command,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                env=run_environment(),
                preexec_fn=_ignore_notice,  # it may reach every process, and would end the run before it has saved
            )
        while (status := self._process.poll()) is None:  # `wait` holds a lock that `checkpoint` would need
            time.sleep(0.1)
        return status


def _ignore_notice() -> None:
    signal.signal(signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"], signal.SIG_IGN)


def run_environment() -> dict[str, str]:
    """The job's, as if on a machine of its own: Lightning then neither requeues nor expects a task for each GPU."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_NTASKS")}
    environment.pop("SLURM_PROCID", None)
    ignored = [environment.get("PYTHONWARNINGS"), f"ignore:{SRUN_ADVICE}"]
    environment["PYTHONWARNINGS"] = ",".join(filter(None, ignored))
    if cores := environment.get("SLURM_CPUS_PER_TASK") or environment.get("SLURM_CPUS_ON_NODE"):
        environment["OMP_NUM_THREADS"] = cores
    return environment

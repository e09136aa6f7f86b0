"""A job on a cluster: it keeps one run going in a process of its own, and has it save before the job is taken away."""

import os
import signal
import socket
import subprocess
import time
from contextlib import chdir
from pathlib import Path
from typing import Any

import submitit

from lightning_rationales.compare.launch import SRUN_ADVICE, Launch, heading
from lightning_rationales.errors import TrainingError

SECONDS_OF_NOTICE = 90  # before the time limit
_SECONDS_TO_SAVE = 60  # which leaves the rest for queueing again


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

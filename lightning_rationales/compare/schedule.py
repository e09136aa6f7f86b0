"""Carrying out a comparison's runs, each in a process of its own."""

import logging
import os
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import torch

from lightning_rationales.compare.rows import Job
from lightning_rationales.compare.worker import last_error
from lightning_rationales.errors import require

log = logging.getLogger(__name__)
Environment = dict[str, str]


def slots(jobs: int | None, gpus: str | None) -> list[Environment]:
    """The environment of each run that may go on at the same time: its GPU, and its share of the cores."""
    devices: list[Environment] = [{}]
    if gpus is not None:
        present = [str(index) for index in range(torch.cuda.device_count())]
        chosen = present if gpus == "all" else gpus.split(",")
        require(chosen and set(chosen) <= set(present), f"--gpus {gpus}: this machine's GPUs are {present or 'none'}.")
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(present)).split(",")
        devices = [{"CUDA_VISIBLE_DEVICES": visible[int(index)]} for index in chosen]
    count = jobs or len(devices)
    threads = {"OMP_NUM_THREADS": str(max(torch.get_num_threads() // count, 1))}
    return [devices[index % len(devices)] | threads for index in range(count)]


def run_all(jobs: Sequence[Job], environments: Sequence[Environment]) -> None:
    """Skip the finished runs, resume the broken ones, and start the rest."""
    waiting = [job for job in jobs if not job.folder.is_finished]
    log.info("%d runs: %d finished, %d to do.", len(jobs), len(jobs) - len(waiting), len(waiting))
    free: SimpleQueue[Environment] = SimpleQueue()
    for environment in environments:
        free.put(environment)

    def run_when_free(number: int, job: Job) -> None:
        environment = free.get()
        try:
            _run(job, environment, f"[{number}/{len(waiting)}]")
        finally:
            free.put(environment)

    pool = ThreadPoolExecutor(len(environments))
    try:
        list(pool.map(run_when_free, range(1, len(waiting) + 1), waiting))
    finally:
        pool.shutdown(cancel_futures=True)


def _run(job: Job, environment: Environment, progress: str) -> None:
    launch = job.prepare()
    if not launch.is_needed():
        return
    log.info("%s %s %s", progress, "Resuming" if job.folder.last.exists() else "Starting", job.folder.path)
    with job.output.open("ab") as stream:
        status = subprocess.call(
            launch.command, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream, env=os.environ | environment
        )
    if status:
        cause = last_error(job.output.read_text(errors="replace")) or f"exit status {status}"
        log.warning("%s %s failed: %s (see %s)", progress, job.folder.path, cause, job.output)

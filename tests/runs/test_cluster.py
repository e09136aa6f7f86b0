import os
import subprocess
import time
from pathlib import Path

import pytest
import submitit
import yaml

from lightning_rationales.cli.main import main
from lightning_rationales.compare import schedule, worker
from lightning_rationales.compare.cluster import Slurm, read_request
from lightning_rationales.compare.worker import SECONDS_OF_NOTICE, Launch, Worker
from tests.support import ROOT, read_json

SBATCH = """#!/bin/sh
if grep -q partiton "$1"; then echo "sbatch: unrecognized option '--partiton=gpu'" >&2; exit 255; fi
echo >> submissions
cp "$1" script
echo "$SLURM_JOB_ID,$SLURM_CONF,$SBATCH_ACCOUNT" > inherited
echo "Submitted batch job $(grep -c '' submissions)"
"""


@pytest.fixture
def compare(tiny):
    Path("c.yaml").write_text("{seeds: [1], rules: none, baseline: a, variants: {a: null, b: reinforce}}")
    return ["compare", "--config", "c.yaml", *tiny, "--run_dir", "out"]


@pytest.fixture
def slurm(compare, monkeypatch):
    """The command, with stand-ins for SLURM's programs. They start nothing, and squeue prints the file `queue`."""
    Path("bin").mkdir()
    for name, text in {"sbatch": SBATCH, "squeue": "#!/bin/sh\ncat queue\n", "srun": "#!/bin/sh\n"}.items():
        Path("bin", name).write_text(text)
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)
    return [*compare, "--cluster", "slurm"]


def submissions():
    return len(Path("submissions").read_text())


def do_the_run(variant):
    assert main(["fit", "-c", f"out/runs/{variant}/seed-1.yaml", "--run_dir", f"out/runs/{variant}/seed-1"]) == 0


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def work_through(launch, folder):
    """The job that SLURM would be given, under submitit's local executor. Returns its id when it has ended."""
    executor = submitit.LocalExecutor(folder, max_num_timeout=2)
    executor.update_parameters(timeout_min=60, signal_delay_s=SECONDS_OF_NOTICE, stderr_to_stdout=True)
    job = executor.submit(Worker(launch, Path.cwd()))
    wait_until(job.done)
    return job.job_id


def test_a_requeued_job_resumes_and_the_table_is_that_of_a_local_run(compare, slurm, cli, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(schedule.subprocess, "call", lambda command, **_: main(command[3:]))
    command = [*compare, "--trainer.callbacks+", "tests.runs.stall.Preempt"]
    cli(*command, "--run_dir", "here", "--cluster", "local", "--wait", "--sbatch", "time=10")
    Path("out/runs").mkdir(parents=True)
    Path("here/runs/b").rename("out/runs/b")  # a second job would only take time
    Path("preempt").touch()
    monkeypatch.setattr(Slurm, "submit", lambda _, launches, folder, title: [work_through(*launches, folder)])
    assert "Submitted 1 of 2 runs" in cli(*command, "--cluster", "slurm").err
    Path("queue").touch()
    cli(*command, "--cluster", "slurm")
    first, second = Path("out/runs/a/seed-1.log").read_text().split("Job ")[1:]
    assert "Stopped by SIGTERM" in first
    assert "Resuming" in second
    assert "Epoch 0" not in second
    assert "Requeued job" in next(Path("out/cluster").glob("*.out")).read_text()
    for name in ("table.md", "table.csv", "runs/a/seed-1/metrics.csv", "runs/a/seed-1/test_results.jsonl"):
        assert Path("out", name).read_text() == Path("here", name).read_text()


def test_the_runs_are_one_array_and_need_no_gpu_where_they_are_submitted(slurm, cli):
    options = ["partition=gpu", "time=1-2", "gpus_per_node=2", "exclusive", "job-name=mine"]
    cli(*slurm, "--trainer.accelerator", "gpu", "--trainer.devices", 2, "--jobs", 1, "--sbatch", *options)
    asked = [line.removeprefix("#SBATCH --") for line in Path("script").read_text().splitlines()]
    assert {"array=0-1%1", "partition=gpu", "time=1560", "gpus-per-node=2", "exclusive", "requeue"} <= set(asked)
    assert [line for line in asked if line.startswith("job-name")] == ["job-name=mine"]
    assert read_json("out/cluster/slurm.json") == {"runs/a/seed-1": "1_0", "runs/b/seed-1": "1_1"}
    trainer = yaml.safe_load(Path("out/runs/a/seed-1.yaml").read_text())["trainer"]
    assert trainer["accelerator"] == "gpu"


def test_the_same_command_submits_only_what_has_left_the_queue_unfinished(slurm, cli, refusal):
    cli(*slurm)
    assert "SLURM does not say" in cli(*slurm, status=1).err
    Path("queue").write_text("1_0|RUNNING|None\n1_1|PENDING|Resources\n")
    said = cli(*slurm).err
    assert "b/seed-1: queued (job 1_1: Resources)" in said
    assert "Runs: 1 running, 1 queued." in said
    assert "running with other settings" in refusal(*slurm, "--model.sparsity", 0.3)

    Path("queue").write_text("1_0|SUSPENDED|None\n")
    Path("out/runs/b/seed-1.log").write_text("Job 0_1 starts\nOldError\nJob 1_1 starts\nlr-cli: error: no room\n")
    assert "b/seed-1: failed (job 1_1: lr-cli: error: no room" in cli(*slurm, "--check").out
    assert submissions() == 1
    assert "Submitted 1 of 2 runs as job 2." in cli(*slurm).err
    assert read_json("out/cluster/slurm.json") == {"runs/a/seed-1": "1_0", "runs/b/seed-1": "2"}
    assert not Path("out/table.md").exists()


def test_waiting_outlasts_a_silent_controller_and_tabulates_what_finished(slurm, cli, monkeypatch):
    def end_the_jobs():
        do_the_run("a")
        Path("queue").write_text("1_0|COMPLETED|None\n1_1|OUT_OF_MEMORY|None\n")

    events = iter([lambda: None, end_the_jobs])
    clock = type("Clock", (), {"sleep": lambda _: next(events)()})
    monkeypatch.setattr("lightning_rationales.compare.cluster.time", clock)
    said = cli(*slurm, "--trainer.max_epochs", 1, "--wait", status=1).err
    assert "SLURM does not say" in said
    assert "failed (job 1_1: OUT_OF_MEMORY" in said
    assert "1 of 2 runs failed" in said
    assert Path("out/table.md").exists()
    do_the_run("b")
    assert "Runs: 2 finished." in cli(*slurm, "--trainer.max_epochs", 1).err
    assert submissions() == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--sbatch", "partiton=gpu"], "unrecognized option '--partiton=gpu'"),
        (["--sbatch", "time=4h"], "expected minutes"),
        (["--sbatch", "time=2:00"], "is 2 min"),
        (["--sbatch", "mem="], "a value"),
        (["--sbatch", "array_parallelism=4"], "--jobs"),
        (["--sbatch", "nodes=2"], "one node"),
        (["--trainer.num_nodes", "2"], "one node"),
        (["--gpus", "all"], "gpus-per-node"),
    ],
)
def test_a_bad_request_submits_nothing(flags, cause, slurm, refusal):
    assert cause in refusal(*slurm, *flags)
    assert not Path("out/cluster/slurm.json").exists()


def test_a_cluster_must_be_named_and_be_there(compare, refusal, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "needs sbatch" in refusal(*compare, "--cluster", "slurm")
    assert "need --cluster" in refusal(*compare, "--sbatch", "partition=gpu")


def test_jobs_submitted_from_a_job_inherit_only_the_sites_variables(slurm, monkeypatch):
    for name, value in {"SLURM_JOB_ID": "7", "SLURM_CONF": "site.conf", "SBATCH_ACCOUNT": "lab"}.items():
        monkeypatch.setenv(name, value)
    Slurm(read_request([]), None).submit([Launch([], Path("log"), Path("lock"), Path("done"))], Path("jobs"), "")
    assert Path("inherited").read_text() == ",site.conf,lab\n"
    assert os.environ["SLURM_JOB_ID"] == "7"


@pytest.mark.parametrize(("given", "expected"), [({"SLURM_CPUS_PER_TASK": "4"}, "4\n"), ({}, "unset\n")])
def test_srun_is_told_the_jobs_cores(given, expected, slurm):
    Slurm(read_request([]), None).submit([Launch([], Path("log"), Path("lock"), Path("done"))], Path("jobs"), "")
    Path("bin/srun").write_text('#!/bin/sh\necho "${SRUN_CPUS_PER_TASK-unset}"\n')
    assert subprocess.check_output(["bash", "script"], env=os.environ | given, text=True) == expected


def test_times_are_read_as_sbatch_reads_them():
    minutes = {"90": 90, "90:01": 91, "4:30:00": 270, "2-0": 2880, "1-2:30": 1590, "0-1:00:30": 61}
    assert {time: read_request([f"time={time}"])["time"] for time in minutes} == minutes


def test_lightning_sees_no_slurm_in_a_run(monkeypatch):
    from pytorch_lightning.plugins.environments import SLURMEnvironment

    for name, value in {"NTASKS": "1", "NTASKS_PER_NODE": "1", "PROCID": "0", "CPUS_PER_TASK": "6"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert SLURMEnvironment.detect()
    monkeypatch.setattr(os, "environ", worker.run_environment())
    assert not SLURMEnvironment.detect()
    assert os.environ["OMP_NUM_THREADS"] == "6"


def test_a_job_outlives_sigterm_and_fails_with_its_run(monkeypatch):
    """SLURM would take a job that ended on the notice of pre-emption for a failed one, and not requeue it."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    script = (
        "import os, pathlib, signal, time\n"
        "os.kill(os.getpid(), signal.SIGUSR2)\n"
        "if pathlib.Path('told').exists(): raise SystemExit(3)\n"
        "pathlib.Path('told').touch()\n"
        "os.kill(os.getppid(), signal.SIGTERM)\n"
        "time.sleep(60)\n"
    )
    job_id = work_through(Launch(["-c", script], Path("log"), Path("lock"), Path("metrics")), Path("jobs"))
    assert Path("log").read_text().count(f"Job {job_id} starts") == 2
    assert "exit status 3" in Path("log").read_text()
    assert "The run failed" in Path(f"jobs/{job_id}_0_log.out").read_text()

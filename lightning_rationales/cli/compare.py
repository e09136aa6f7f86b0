"""`compare`."""

import argparse
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from lightning_rationales.config import files
from lightning_rationales.errors import TrainingError, require
from lightning_rationales.reports import terminal

log = logging.getLogger(__name__)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "lr-cli compare",
        description="Run methods by settings by seeds, and write tables, plots and a page. Started again, "
        "it skips finished runs and resumes broken ones. Any flag of `fit`, such as --data.source, goes to every run.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("-c", "--config", action="append", required=True, help="the comparison, and then any overlays for its base")
    add("--run_dir", type=Path, help="default: runs/<the comparison's name>")
    add("--gpus", help="spread the runs over these GPUs, one each: `all`, or a list such as 0,1")
    add("--jobs", type=int, help="runs at a time (default: one, or one for each GPU; on SLURM, 256)")
    add("--check", action="store_true", help="check every variant and list the runs, but train nothing")
    add = parser.add_argument_group("on a cluster").add_argument
    add(
        "--cluster",
        choices=("slurm", "local"),
        help="submit the runs as a job array, and return; the same command later reports on them, and writes "
        "the tables when all have finished. `local`, the default, makes them on this machine",
    )
    add(
        "--sbatch",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=VALUE",
        help="sbatch's options for each run, such as partition=gpu time=4:00:00 gpus-per-node=1 cpus-per-task=4 "
        "mem=32G account=lab (default: time=2:00:00)",
    )
    add("--wait", action="store_true", help="stay until the jobs have ended, and write the tables")
    return parser


def run(command: str, arguments: Sequence[str]) -> None:
    options, flags = _parser().parse_known_args(arguments)
    require(options.jobs is None or options.jobs >= 1, f"--jobs must be 1 or more, got {options.jobs}.")
    require(options.cluster or not (options.sbatch or options.wait), "--sbatch and --wait need --cluster slurm.")

    from lightning_rationales.compare import cluster, outputs, plan, schedule, summary
    from lightning_rationales.compare.rows import require_no_stale_runs
    from lightning_rationales.compare.worker import SRUN_ADVICE
    from lightning_rationales.runs.folder import RunFolder

    request, slurm = cluster.read_request(options.sbatch), None
    if options.cluster == "slurm":
        require(options.gpus is None, "--gpus names this machine's GPUs. On a cluster, give --sbatch gpus-per-node=1.")
        slurm = cluster.Slurm(request, options.jobs)
    elif options.sbatch:
        log.warning("The runs are made on this machine, where --sbatch has no effect.")
    path = files.find(options.config[0])
    folder = options.run_dir or Path("runs") / path.stem
    comparison, slots = plan.read_comparison(path), schedule.slots(options.jobs, options.gpus)
    log.info("Checking every variant.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", SRUN_ADVICE)
        rows = plan.plan(comparison, path, options.config[1:], flags, folder, slurm is not None)
    jobs = [job for row in rows for job in row.jobs_due]
    if options.check:
        require_no_stale_runs(rows)
        lines = cluster.Submissions(slurm, folder, jobs).standings() if slurm else [job.folder.path for job in jobs]
        print(*lines, sep="\n")
        return
    outputs.require_own(folder)
    with RunFolder(folder).held():
        require_no_stale_runs(rows)
        while True:  # twice, where tuning decides which further seeds to run
            if slurm is None:
                schedule.run_all(jobs, slots)
            elif not cluster.Submissions(slurm, folder, jobs).carry_out(options.wait):
                print("The same command reports on the runs, and writes the tables when all are done. --wait waits.")
                return
            require_no_stale_runs(rows)
            tried, jobs = jobs, [job for row in rows for job in row.jobs_due]
            if len(jobs) == len(tried):
                break
        results, scores = summary.summarise(comparison, rows)
        table = outputs.write_outputs(folder, comparison, results, scores)
    console = Console()
    terminal.print_table(console, *table)
    terminal.print_findings(console, outputs.list_doubts(results))
    print(f"Tables, plots and report.html: {folder}")
    if failed := [job for job in jobs if not job.folder.is_finished]:
        raise TrainingError(f"{len(failed)} of {len(jobs)} runs failed. The same command tries them again.")

"""`compare`."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from lightning_rationales.errors import TrainingError
from lightning_rationales.experiments import configs
from lightning_rationales.reports import terminal

log = logging.getLogger(__name__)


def run(command: str, arguments: Sequence[str]) -> int:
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
    add("--jobs", type=int, help="runs at a time (default: one, or one for each GPU)")
    add("--check", action="store_true", help="check every variant and list the runs, but train nothing")
    options, flags = parser.parse_known_args(arguments)

    from lightning_rationales.experiments.compare import outputs, plan, schedule, summary, wording
    from lightning_rationales.experiments.setup import split_arguments

    path = configs.find(options.config[0])
    folder = options.run_dir or Path("runs") / path.stem
    comparison, slots = plan.read_comparison(path), schedule.slots(options.jobs, options.gpus)
    log.info("Checking every variant.")
    rows = plan.plan(comparison, path, options.config[1:], split_arguments(flags)[1], folder)
    jobs = [job for row in rows for job in row.jobs]
    if options.check:
        print("\n".join(str(job.folder.path) for job in jobs))
        return 0
    failed = schedule.run_all(jobs, slots)
    results, scores = summary.summarise(comparison, rows)
    console = Console()
    terminal.print_table(console, *outputs.write_outputs(folder, comparison, results, scores))
    terminal.print_findings(console, wording.doubts(results))
    print(f"Tables, plots and report.html: {folder}")
    if failed:
        raise TrainingError(f"{len(failed)} of {len(jobs)} runs failed. The same command tries them again.")
    return 0

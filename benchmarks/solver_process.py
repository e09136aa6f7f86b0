"""Measure the solver of any checkout in a process of its own. Times are CPU seconds, on one thread."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch

import lightning_rationales as lr

HERE = Path(__file__).resolve().parents[1]
ROWS = 2


def checkouts(description: str | None) -> list[Path]:
    """This checkout, and the one given on the command line."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="another checkout of this project")
    other = parser.parse_args().against
    if other and not (other / "lightning_rationales").is_dir():
        parser.error(f"{other} is not a checkout of this project")
    return [HERE, other.resolve()] if other else [HERE]


def measure_in(checkout: Path, job: str, *arguments: Any, **variables: str) -> Any:
    """Call the function of this file that `job` names, with that checkout's package and these variables set."""
    command = [sys.executable, __file__, job, json.dumps(arguments)]
    environment = os.environ | variables | {"PYTHONPATH": str(checkout)}
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def step(operator: str, length: int, deviation: float = 1.0, transition: float = 2.0, seed: int = 0) -> float:
    """One call with an exact budget of 15%, and its backward pass if it has one. A first call includes the imports."""
    scores, upstream = torch.randn(2, ROWS, length, generator=torch.Generator().manual_seed(seed))
    scores = (deviation * scores).requires_grad_()
    start = time.process_time()
    mask = getattr(lr, operator)(scores, round(0.15 * length), transition, exact_budget=True)
    if mask.requires_grad:
        (mask * upstream).sum().backward()
    return time.process_time() - start


def long_rows(operator: str, length: int, regimes: list[tuple[float, float]]) -> tuple[list[float], float]:
    """Each regime's median seconds a row over up to five batches, and the megabytes that they add to the peak."""
    step(operator, 64)
    step(operator, 4000, deviation=10.0)  # loads the loops for long rows, where there are any
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, medians = _peak_megabytes(), []
    for regime in regimes:
        times: list[float] = []
        while len(times) < 5 and sum(times) < 0.3:
            times.append(step(operator, length, *regime, seed=len(times)))
        medians.append(statistics.median(times) / ROWS)
    return medians, _peak_megabytes() - before


def _peak_megabytes() -> float:
    """On Linux."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**10


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps({"step": step, "long_rows": long_rows}[sys.argv[1]](*json.loads(sys.argv[2]))))

"""Time `lr-cli score` beside ERASER's own scorer, and check that the two agree.

    python benchmarks/scorer.py DATA_FOLDER SPLIT RESULTS

The official scorer (`rationale_benchmark`, from github.com/jayded/eraserbenchmark) must be on PYTHONPATH.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from timing import interleaved, print_header, print_row

COMMANDS = {"official": ["rationale_benchmark.metrics"], "ours": ["lightning_rationales", "score"]}


def agree(ours: Any, theirs: Any) -> bool:
    if isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(agree(ours[key], theirs[key]) for key in theirs)
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(agree, ours, theirs))
    return ours is None if theirs is None else math.isclose(ours, theirs, abs_tol=1e-6)


def score(name: str, flags: list[str], folder: Path, _: int) -> None:
    command = [sys.executable, "-m", *COMMANDS[name], *flags, "--score_file", str(folder / name)]
    subprocess.run(command, check=True, capture_output=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for argument in ("data_dir", "split", "results"):
        parser.add_argument(argument)
    flags = [f"--{name}={value}" for name, value in vars(parser.parse_args()).items()] + [
        "--iou_thresholds",
        "0.1",
        "0.5",
    ]
    if find_spec("rationale_benchmark") is None:
        sys.exit("The official scorer is not on PYTHONPATH.")
    with tempfile.TemporaryDirectory() as scratch:
        times = interleaved({name: partial(score, name, flags, Path(scratch)) for name in COMMANDS}, 1, rounds=1)
        if not agree(*(json.loads(Path(scratch, name).read_text()) for name in ("ours", "official"))):
            sys.exit("The two scorers disagree.")
    print_header("Whole commands, which agree to 1e-6", "Official, s", "Ours, s", "Ratio")
    print_row(f"{times['official']:.1f}", f"{times['ours']:.1f}", f"{times['official'] / times['ours']:.1f}")

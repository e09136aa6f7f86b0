"""`score`."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from lightning_rationales.errors import require
from lightning_rationales.files import write_text
from lightning_rationales.metrics.scoring import AOPC_THRESHOLDS
from lightning_rationales.runs.score import score_file


def run(command: str, arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("lr-cli score", description="Score a results file, as ERASER's scorer does.")
    add = parser.add_argument
    add("--data_dir", type=Path, required=True, help="an ERASER or Beer folder or archive, or a run's config.yaml")
    add("--split", required=True, help="train, val or test")
    add("--results", type=Path, required=True, help="predictions in ERASER's results format, gzipped or not")
    add("--iou_thresholds", type=float, nargs="+", default=[0.5], metavar="T", help="default: %(default)s")
    add("--aopc_thresholds", type=float, nargs="+", default=AOPC_THRESHOLDS, metavar="T", help="default: %(default)s")
    add("--score_file", type=Path, help="also write the scores to this JSON file")
    add("--strict", action="store_true", help="refuse results that have no classifications")
    options = parser.parse_args(arguments)
    thresholds = options.iou_thresholds, options.aopc_thresholds
    require(all(0 <= t <= 1 for given in thresholds for t in given), "Every threshold must be in 0..1.")
    if options.score_file and options.score_file.exists():
        for flag, source in {"--results": options.results, "--data_dir": options.data_dir}.items():
            require(
                not options.score_file.resolve().is_relative_to(source.resolve()),
                f"--score_file would replace {options.score_file}, which belongs to {flag}. Name another file.",
            )
    scores = score_file(options.data_dir, options.split, options.results, *thresholds, options.strict)
    text = json.dumps(scores, indent=4, sort_keys=True)
    if options.score_file:
        write_text(options.score_file, text + "\n")
    print(text)
    return 0

"""`audit`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from lightning_rationales.reports import terminal


def run(command: str, arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "lr-cli audit",
        description="Check a finished run in two slower ways: whether an independent reader gets the label from the "
        "rationales (EVAL-X), and whether one inserted sentence misleads the model (AddText). It needs the run's data, "
        "rewrites findings.json and the report, and writes its scores to audit.json.",
    )
    parser.add_argument("run", metavar="RUN", type=Path, help="the folder that `fit` wrote")
    parser.add_argument("--device", default="cpu", help="such as cuda (default: cpu)")
    options = parser.parse_args(arguments)

    from lightning_rationales.runs.auditing import audit_run
    from lightning_rationales.runs.review import REPORT, titled

    review = audit_run(options.run.expanduser(), options.device)
    console = Console()
    terminal.print_scores(console, review.audit_scores)
    terminal.print_findings(console, titled(review.findings or []))
    print(f"\nReport: {options.run / REPORT}")
    return 0

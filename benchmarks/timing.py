"""What the benchmarks share: interleaved timing, a training step, and Markdown tables."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

import lightning_rationales as lr
from lightning_rationales.training.step import phase_losses

ENCODER = "google/bert_uncased_L-2_H-128_A-2"


def options(description: str | None, tables: Sequence[str], *more: argparse.ArgumentParser) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=description, parents=more, formatter_class=argparse.RawTextHelpFormatter
    )
    if tables:
        parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)}; by default all")
    parser.set_defaults(tables=[])
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds <task>.tar.gz and beer/")
    parser.add_argument("--download", action="store_true", help="fetch an ERASER task that --data does not hold")
    parser.add_argument("--encoder", default=ENCODER)
    parser.add_argument("--before", type=Path, help="a checkout of another commit, to measure first")
    given = parser.parse_args()
    if unknown := set(given.tables) - set(tables):
        parser.error(f"no table named {', '.join(sorted(unknown))}")
    given.tables = given.tables or list(tables)
    if given.before and "MEASURING_BEFORE" not in os.environ:
        print(f"Before, in {given.before}:", flush=True)
        other = {"PYTHONPATH": str(given.before.resolve()), "MEASURING_BEFORE": "1"}
        subprocess.run([sys.executable, *sys.argv], env=os.environ | other, check=True)
        print("\nToday:")
    return given


def skip_without(given: argparse.Namespace) -> None:
    if not (given.data.is_dir() or given.download):
        print(f"Skipped: there is no data in {given.data}. Pass --data, or --download.")
        raise SystemExit(0)


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def interleaved(work: Mapping[str, Callable[[int], Any]], batches: int, rounds: int = 3) -> dict[str, float]:
    """Seconds for all batches. The rivals take turns on each, so that a busy moment slows them alike."""
    times: dict[str, list[list[float]]] = {name: [[] for _ in range(batches)] for name in work}
    for call in work.values():
        call(0)
    for _ in range(rounds):
        for batch in range(batches):
            for name, call in work.items():
                start = now()
                call(batch)
                times[name][batch].append(now() - start)
    return {name: sum(map(statistics.median, each)) for name, each in times.items()}


def stepper(model: torch.nn.Module, loss: Callable[[int], torch.Tensor]) -> Callable[[int], None]:
    """A training step. Every rival gets the same optimiser and clipping."""
    optimizer = torch.optim.AdamW(model.train().parameters(), 2e-4, fused=True)

    def step(batch: int) -> None:
        optimizer.zero_grad()
        loss(batch).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    return step


def our_loss(model: lr.Rationalizer, batch: Any) -> torch.Tensor:
    losses, _ = phase_losses(model, batch, model.method.phases(model)[0])
    return torch.stack([loss.mean() for loss in losses.values()]).sum()


def our_stepper(model: lr.Rationalizer, batches: Sequence[Any]) -> Callable[[int], None]:
    return stepper(model, lambda n: our_loss(model, batches[n]))


def print_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n|{'---:|' * len(columns)}")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)

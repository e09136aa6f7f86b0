"""What the benchmarks share: interleaved timing, a training step, and Markdown tables."""

import argparse
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

import lightning_rationales as lr

ENCODER = "google/bert_uncased_L-2_H-128_A-2"


def options(description: str | None, tables: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)}; by default all")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds <task>.tar.gz and beer/")
    parser.add_argument("--encoder", default=ENCODER)
    given = parser.parse_args()
    if unknown := set(given.tables) - set(tables):
        parser.error(f"no table named {', '.join(sorted(unknown))}")
    given.tables = given.tables or list(tables)
    return given


def skip_without(data: Path) -> None:
    if not data.is_dir():
        print(f"Skipped: there is no data in {data}. Pass --data.")
        raise SystemExit(0)


def interleaved(work: Mapping[str, Callable[[int], Any]], batches: int, rounds: int = 3) -> dict[str, float]:
    """Seconds for all batches. The rivals take turns on each, so that a busy moment slows them alike."""
    times: dict[str, list[list[float]]] = {name: [[] for _ in range(batches)] for name in work}
    for call in work.values():
        call(0)
    for _ in range(rounds):
        for batch in range(batches):
            for name, call in work.items():
                start = time.perf_counter()
                call(batch)
                times[name][batch].append(time.perf_counter() - start)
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


def our_stepper(model: lr.Rationalizer, batches: Sequence[Any]) -> Callable[[int], None]:
    return stepper(model, lambda n: torch.stack([loss.mean() for loss in model.losses(batches[n])[0].values()]).sum())


def print_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n|{'---:|' * len(columns)}")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)

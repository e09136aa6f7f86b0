"""How time and memory grow with the input, on synthetic text. Each measurement has a process of its own.

python benchmarks/scaling.py [document] [table]
"""

import csv
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

from timing import options, print_header, print_row

import lightning_rationales as lr
from lightning_rationales.cli.main import main
from lightning_rationales.data.synthetic import reviews
from lightning_rationales.experiments.environment import peak_memory_gb


def write_table(folder: Path, rows: int) -> Path:
    with (path := folder / f"{rows}.csv").open("w", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["text", "label"])
        table.writerows([review.text, review.label] for review in reviews("any", rows, 0))
    return path


def prepare(folder: Path, encoder: str, rows: int) -> float:
    data = lr.TableDataModule(str(write_table(folder, rows)), encoder=encoder)
    data.vocabulary.pieces(["loaded"])
    start = time.perf_counter()
    data.prepare_data()
    return time.perf_counter() - start


def explain_table(folder: Path, encoder: str, rows: int) -> float:
    lr.load(folder / "model").explain("Warm up.")
    table, start = write_table(folder, rows), time.perf_counter()
    assert main(["explain", str(folder / "model"), str(table), "--output", str(folder / "out.jsonl")]) == 0
    return time.perf_counter() - start


def explain_document(folder: Path, encoder: str, words: int) -> float:
    model = lr.load(folder / "model")
    model.explain("Warm up.")
    text = " ".join(islice((word for review in reviews("any", words, 0) for word in review.text.split()), words))
    start = time.perf_counter()
    assert model.explain(text)[0].window == (0, len(text))
    return time.perf_counter() - start


def measured(work: Callable[[Path, str, int], float], folder: Path, encoder: str, size: int) -> list[str]:
    return [f"{work(folder, encoder, size):.2f}", f"{peak_memory_gb():.2f}"]


if __name__ == "__main__":
    plans = {
        "document": [(explain_document, (10_000, 100_000, 400_000))],
        "table": [(prepare, (5_000, 50_000)), (explain_table, (2_000, 20_000))],
    }
    given = options(__doc__, list(plans))
    # A spawned process would start with this one's peak memory as its own.
    processes = ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as scratch, processes:
        os.environ["LIGHTNING_RATIONALES_CACHE"], folder = scratch, Path(scratch)
        small = lr.TableDataModule(str(write_table(folder, 100)), encoder=given.encoder)
        lr.TrainedModel(lr.Rationalizer(small.task, given.encoder), small.vocabulary).save(folder / "model")
        print_header("GumbelBernoulli on sentences, the whole window", "Work", "Words or rows", "Seconds", "Peak GB")
        for work, sizes in (plan for name in given.tables for plan in plans[name]):
            for size in sizes:
                print_row(
                    work.__name__, f"{size:,}", *processes.submit(measured, work, folder, given.encoder, size).result()
                )

"""How time and memory grow with the input, on synthetic text. Each measurement has a process of its own.

python benchmarks/scaling.py [document] [table] [memory]
"""

import csv
import multiprocessing
import os
import resource
import sys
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

STREAMED_ROWS = (10_000, 100_000)


def peak_memory_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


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


def explain_document(folder: Path, encoder: str, words: int) -> float:
    model = lr.load(folder / "model")
    model.explain("Warm up.")
    text = " ".join(islice((word for review in reviews("any", words, 0) for word in review.text.split()), words))
    start = time.perf_counter()
    assert model.explain(text)[0].window == (0, len(text))
    return time.perf_counter() - start


def explain_table(model: Path, table: Path) -> tuple[float, float]:
    """Seconds, and peak GB."""
    start = time.perf_counter()
    assert main(["explain", str(model), str(table), "--output", str(table.with_suffix(".jsonl"))]) == 0
    return time.perf_counter() - start, peak_memory_gb()


def streaming(folder: Path, encoder: str, processes: ProcessPoolExecutor) -> None:
    """Every row is different, and has a word of its own, so that a cache would show."""
    tables = [folder / f"short-{rows}.csv" for rows in STREAMED_ROWS]
    for table, rows in zip(tables, STREAMED_ROWS, strict=True):
        table.write_text("text\n" + "".join(f"Review r{n} is long. It was {n} times better.\n" for n in range(rows)))
    data = lr.DemoDataModule(encoder=encoder)
    columns = [f"{rows:,} rows: {what}" for rows in STREAMED_ROWS for what in ("seconds", "peak GB")]
    print_header("Explaining a table", "Backbones", *columns, "Ratio of the peaks")
    for name, backbone in {"Transformer": None, "NGrams and Unitwise": [lr.NGrams(), lr.Unitwise()]}.items():
        model = lr.Rationalizer(data.task, encoder, backbone=backbone, shared_encoder=True)
        lr.TrainedModel(model, data.vocabulary).save(folder / name)
        few, many = (processes.submit(explain_table, folder / name, table).result() for table in tables)
        print_row(name, *(f"{value:.2f}" for value in (*few, *many, many[1] / few[1])))


def measured(work: Callable[[Path, str, int], float], folder: Path, encoder: str, size: int) -> list[str]:
    return [f"{work(folder, encoder, size):.2f}", f"{peak_memory_gb():.2f}"]


if __name__ == "__main__":
    plans = {
        "document": [(explain_document, (10_000, 100_000, 400_000))],
        "table": [(prepare, (5_000, 50_000))],
        "memory": [],
    }
    given = options(__doc__, list(plans))
    # A spawned process would start with this one's peak memory as its own.
    processes = ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as scratch, processes:
        os.environ["LIGHTNING_RATIONALES_CACHE"], folder = scratch, Path(scratch)
        small = lr.TableDataModule(str(write_table(folder, 100)), encoder=given.encoder)
        lr.TrainedModel(lr.Rationalizer(small.task, given.encoder), small.vocabulary).save(folder / "model")
        if "memory" in given.tables:
            streaming(folder, given.encoder, processes)
        chosen = [plan for name in given.tables for plan in plans[name]]
        if chosen:
            title = "GumbelBernoulli on sentences, the whole window"
            print_header(title, "Work", "Words or rows", "Seconds", "Peak GB")
        for work, sizes in chosen:
            for size in sizes:
                print_row(
                    work.__name__, f"{size:,}", *processes.submit(measured, work, folder, given.encoder, size).result()
                )

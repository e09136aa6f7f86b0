"""What `table_quick` costs, in CPU time, beside the plain models that it is made of. No cache has seen the texts.

OMP_NUM_THREADS=1 python benchmarks/linear_speed.py [ngrams] [encoder] [rows] [labels]
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from timing import options, print_header, print_row, skip_without

import lightning_rationales as lr

WORD_NGRAMS = {"model.encoder": None, "model.backbone": "NGrams"}
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
VOCABULARY, SENTENCES, WORDS = 20_000, 4, 12
CUES = 20  # for each label


def seconds(work: Callable[[], Any]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def synthetic(rows: int, labels: int, each: int = 1) -> tuple[list[str], list[Any]]:
    """Words by Zipf's law. Each of a row's labels has two of its cues in one sentence."""
    rng = np.random.default_rng(rows)
    vocabulary = np.array(
        ["".join(word) for word in np.random.default_rng(0).choice(list("aeioubdklmnrst"), (VOCABULARY, 6))]
    )
    frequencies = 1 / np.arange(1, VOCABULARY + 1)
    words = rng.choice(VOCABULARY, (rows, SENTENCES, WORDS), p=frequencies / frequencies.sum())
    held = (rng.integers(labels, size=(rows, 1)) + 3 * np.arange(each)) % labels
    places = (rng.integers(SENTENCES, size=(rows, 1)) + np.arange(each)) % SENTENCES
    words[np.arange(rows)[:, None], places, 3:5] = (
        100 + CUES * held[..., None] + rng.integers(CUES, size=(rows, each, 2))
    )
    texts = [" ".join(" ".join(sentence).capitalize() + "." for sentence in vocabulary[row]) for row in words]
    names = [[f"label {label}" for label in row] for row in held]
    return texts, names if each > 1 else [name for (name,) in names]


def warm_up(settings: dict[str, Any]) -> None:
    """So that no import is timed."""
    texts, labels = synthetic(30, 2)
    lr.RationaleClassifier(settings=settings, random_state=0).fit(texts, labels).explain(texts[:2])


def ngrams(given: argparse.Namespace) -> None:
    skip_without(given)
    reviews = pandas.read_csv(
        next(given.data.glob("beer/reviews.aspect1.train*")), sep="\t", header=None, quoting=3, nrows=5000
    )
    texts, labels = reviews[1].tolist(), [float(ratings.split()[1]) > 0.6 for ratings in reviews[0]]
    warm_up(WORD_NGRAMS)
    theirs = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression())
    ours = lr.RationaleClassifier(settings=WORD_NGRAMS, random_state=0)
    print_header("Word n-grams, on Beer reviews", "Work", "Ours, s", "scikit-learn, s", "Ratio")
    compare(
        "fit, 4,000 rows",
        *(seconds(lambda model=model: model.fit(texts[:4000], labels[:4000])) for model in (ours, theirs)),
    )
    compare(
        "explain, 1,000 rows",
        seconds(lambda: ours.explain(texts[4000:])),
        seconds(lambda: theirs.predict(texts[4000:])),
    )


def encoder(given: argparse.Namespace) -> None:
    from sentence_transformers import SentenceTransformer

    skip_without(given)
    table = pandas.read_csv(given.data / "tables/complaints.csv.gz")
    known, new = table[table.split != "test"], table[table.split == "test"].text.tolist()
    warm_up({})
    theirs = SentenceTransformer(SENTENCE_ENCODER, device="cpu")
    ours = lr.RationaleClassifier(random_state=0)

    def encoding(texts: list[str]) -> float:
        examples = [lr.Example(0, *lr.segment(text)) for text in texts]
        sentences = [each.text[slice(*each.characters(span))] for each in examples for span in each.sentences]
        return seconds(lambda: theirs.encode(sentences))

    print_header("table_quick, on complaints", "Work", "Ours, s", "sentence-transformers, s", "Ratio")
    fitting = seconds(lambda: ours.fit(known.text.tolist(), known.label.tolist()))
    compare(f"fit, {len(known)} rows", fitting, encoding(known.text.tolist()))
    compare(f"explain, {len(new)} rows", seconds(lambda: ours.explain(new)), encoding(new))


def compare(work: str, ours: float, theirs: float) -> None:
    print_row(work, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}")


def fit_alone(rows: int, labels: int, each: int) -> tuple[float, float]:
    """The seconds, and the process's peak memory in GB."""
    warm_up(WORD_NGRAMS)
    texts, names = synthetic(rows, labels, each)
    taken = seconds(lambda: lr.RationaleClassifier(settings=WORD_NGRAMS, random_state=0).fit(texts, names))
    return taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def growth(title: str, *sizes: tuple[int, int, int]) -> None:
    print_header(title, "Rows", "Labels", "Seconds", "Against the first", "Peak GB")
    times = []
    for size in sizes:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            taken, memory = process.submit(fit_alone, *size).result()
        times.append(taken)
        print_row(f"{size[0]:,}", size[1], f"{taken:.1f}", f"{taken / times[0]:.1f}", f"{memory:.2f}")


TABLES: dict[str, Callable[[argparse.Namespace], None]] = {
    "ngrams": ngrams,
    "encoder": encoder,
    "rows": lambda _: growth("Word n-grams, on synthetic rows", (20_000, 5, 1), (200_000, 5, 1)),
    "labels": lambda _: growth("Word n-grams, with two labels a synthetic row", (500, 10, 2), (500, 100, 2)),
}

if __name__ == "__main__":
    chosen = options(__doc__, list(TABLES))
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LIGHTNING_RATIONALES_CACHE"] = str(Path(cache))
        for name in chosen.tables:
            TABLES[name](chosen)

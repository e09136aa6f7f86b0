"""What a rationale costs on real batches, as ratios within one run.

    python benchmarks/cost.py [classifier] [padding] [solver] [peer]

`peer` needs pyhighlights 0.14, installed outside this project's environment and put on PYTHONPATH.
"""

import argparse
import logging
import time
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from typing import Any
from unittest import mock

import torch
from timing import interleaved, options, our_stepper, print_header, print_row, skip_without, stepper
from torch.nn import functional
from transformers import AutoModel, AutoModelForSequenceClassification

import lightning_rationales as lr
from lightning_rationales.pretrained import fetching
from lightning_rationales.records import PADDING, Batch
from lightning_rationales.runs.setup import parse
from lightning_rationales.solvers import transfer

BATCHES = 6


def load(given: argparse.Namespace, recipe: str, *flags: str) -> tuple[lr.Rationalizer, list[Batch]]:
    task = recipe.partition("_")[0]
    archive = given.data / f"{task}.tar.gz"
    source = [] if given.download and not archive.exists() else ["--data.source", str(archive)]
    if task == "beer":
        source = ["--data.source", str(given.data / "beer"), "--data.aspect", "aroma"]
    setup = parse("fit", ["-c", recipe, "-c", "cpu", *source, "--model.encoder", given.encoder, *flags])
    data = setup.data()
    return setup.model(), list(islice(data.train_dataloader(), BATCHES))


def stock(kind: Any, name: str, **settings: Any) -> Any:
    with fetching(name):
        return kind.from_pretrained(name, attention_probs_dropout_prob=0.0, **settings)


def classifier(given: argparse.Namespace) -> None:
    columns = "Data", "Work", "Ours, ms", "Against transformers' classifier", "Against our own FullText"
    print_header("A batch of 16 at π = 0.2, against a plain classifier", *columns)
    for recipe in ("movies_sib", "beer_sparsemap"):
        for row in _against_classifiers(given, recipe):
            print_row(recipe, *row)


def _against_classifiers(given: argparse.Namespace, recipe: str) -> list[list[str]]:
    ours, batches = load(given, recipe, "--model.sampler", "SparseMAP", "--model.sparsity", "0.2")
    full, _ = load(given, recipe, "-c", "full")
    plain = stock(AutoModelForSequenceClassification, given.encoder, num_labels=ours.target.size)

    def plain_output(n: int, **labels: Any) -> Any:
        return plain(batches[n].pieces, batches[n].unit != PADDING, batches[n].segments, **labels)

    steps = {"ours": our_stepper(ours, batches), "full": our_stepper(full, batches)}
    steps["plain"] = stepper(plain, lambda n: plain_output(n, labels=batches[n].targets).loss)
    times = {"SparseMAP training step": interleaved(steps, BATCHES)}
    for model in (ours, full, plain):
        model.eval()
    with torch.inference_mode():
        passes = {"ours": lambda n: ours(batches[n]), "full": lambda n: full(batches[n]), "plain": plain_output}
        times["Evaluation"] = interleaved(passes, BATCHES, rounds=5)
    return [
        [work, f"{1000 * t['ours'] / BATCHES:.0f}", *(f"{t['ours'] / t[other]:.2f}" for other in ("plain", "full"))]
        for work, t in times.items()
    ]


class PaddedSparseIB(torch.nn.Module):
    """The same model on stock encoders, with both passes over inputs padded to 512."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.explainer, self.predictor = (stock(AutoModel, name) for _ in range(2))
        size = self.explainer.config.hidden_size
        self.score, self.classify = torch.nn.Linear(2 * size, 1), torch.nn.Linear(size, 2)

    def forward(self, batch: Batch, ours: lr.Rationalizer, template: lr.UnitScores) -> torch.Tensor:
        extra = (0, 512 - batch.pieces.shape[1])
        pieces, segments = functional.pad(batch.pieces, extra), functional.pad(batch.segments, extra)
        unit = functional.pad(batch.unit, extra, value=PADDING)
        states = self.explainer(pieces, unit != PADDING, segments).last_hidden_state
        ends = batch.unit_sizes.cumsum(1) + (unit == 0).int().argmax(1, keepdim=True)
        rows = torch.arange(len(batch))[:, None]
        features = torch.cat([states[rows, ends - batch.unit_sizes], states[rows, ends - 1]], -1)
        scores = replace(template, logits=self.score(features).squeeze(-1))
        selection = ours.sampler.sample(scores)
        gates = torch.where(unit >= 0, selection.mask.gather(1, unit.clamp(min=0)), (unit != PADDING).float())
        read = self.predictor(pieces, gates.clamp(min=1e-20).log()[:, None, None], segments).last_hidden_state
        assert ours.objective is not None
        penalty = ours.objective(selection, scores).mean()
        return functional.cross_entropy(self.classify(read[:, 0]), batch.targets) + penalty


def padding(given: argparse.Namespace) -> None:
    ours, batches = load(given, "fever_sib")
    padded = PaddedSparseIB(given.encoder)
    with torch.no_grad():
        scores = [ours.score_units(batch) for batch in batches]
    steps = {
        "ours": our_stepper(ours, batches),
        "padded": stepper(padded, lambda n: padded(batches[n], ours, scores[n])),
    }
    times = interleaved(steps, BATCHES, rounds=2)
    print_header("Sparse IB on FEVER, the first steps of a shuffled epoch", "Ours, s", "Padded to 512, s", "Ratio")
    print_row(f"{times['ours']:.2f}", f"{times['padded']:.2f}", f"{times['padded'] / times['ours']:.1f}")


def solver(given: argparse.Namespace) -> None:
    print_header("The solver's share of a training step on Beer", "Recipe", "Step, ms", "Solver, ms", "Share")
    spent: list[float] = []

    def timed(function: Any) -> Any:
        def call(*arguments: Any, **keywords: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments, **keywords)
            spent.append(time.perf_counter() - start)
            return result

        return call

    for recipe in ("beer_sparsemap", "beer_best"):
        model, batches = load(given, recipe)
        step = our_stepper(model, batches)
        step(0)
        spent.clear()
        with (
            mock.patch.object(model.sampler, "sample", timed(model.sampler.sample)),
            mock.patch.object(transfer._Solved, "backward", timed(transfer._Solved.backward)),
        ):
            start = time.perf_counter()
            for batch in range(BATCHES):
                step(batch)
            total = time.perf_counter() - start
        assert len(spent) == 2 * BATCHES, "a forward or a backward pass was not timed"
        print_row(recipe, *(f"{1000 * t / BATCHES:.1f}" for t in (total, sum(spent))), f"{sum(spent) / total:.1%}")


def peer(given: argparse.Namespace) -> None:
    if find_spec("pyhighlights") is None:
        print("\nSkipped the peer: pyhighlights cannot be imported.")
        return
    from cost_peer import folded_rationalizer

    like_peer = ["--model.shared_encoder", "true", "--model.pooling", "mean", "--model.predictor_pooling", "mean"]
    models = {
        "movies_sib": [],
        "Like FR, GumbelBernoulli": ["--data.unit", "word", *like_peer],
        "Like FR, SparseMAP": ["--data.unit", "word", *like_peer, "--model.sampler", "SparseMAP"],
    }
    title = "Examples a second on Movies, at π = 0.2, on the same batches"
    print_header(title, "Our model", "Work", "Ours", "pyhighlights' FR", "Ratio")
    for name, flags in models.items():
        for row in _against_peer(*load(given, "movies_sib", "--model.sparsity", "0.2", *flags), folded_rationalizer):
            print_row(name, *row)


def _against_peer(ours: lr.Rationalizer, batches: list[Batch], build: Any) -> list[list[str]]:
    theirs, inputs = build(ours.settings.encoder, batches)
    their_step = stepper(theirs, lambda n: theirs.compute_loss(inputs[n], theirs(inputs[n]))[0])
    times = {"Training": interleaved({"ours": our_stepper(ours, batches), "theirs": their_step}, BATCHES, rounds=1)}
    ours.eval(), theirs.eval()
    with torch.inference_mode():
        passes = {"ours": lambda n: ours(batches[n]), "theirs": lambda n: theirs(inputs[n])}
        times["Evaluation"] = interleaved(passes, BATCHES)
    examples = sum(map(len, batches))
    return [
        [work, f"{examples / t['ours']:.1f}", f"{examples / t['theirs']:.1f}", f"{t['theirs'] / t['ours']:.2f}"]
        for work, t in times.items()
    ]


if __name__ == "__main__":
    tables = {table.__name__: table for table in (classifier, padding, solver, peer)}
    arguments = options(__doc__, list(tables))
    skip_without(arguments)
    torch.set_flush_denormal(True)  # as the command line does
    logging.disable(logging.INFO)  # Lightning would announce its seed in the middle of a table
    print(f"{arguments.encoder}, {torch.get_num_threads()} thread(s), no attention dropout on any side.")
    for name in arguments.tables:
        tables[name](arguments)

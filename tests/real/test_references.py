"""Against independent programs and published figures, on the research data."""

import json
from collections import defaultdict
from dataclasses import replace

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import lightning_rationales as lr
from lightning_rationales import sparsemap
from lightning_rationales.data.encoding import choose_sentences, encode
from lightning_rationales.data.vocabulary import Vocabulary
from lightning_rationales.metrics import total
from lightning_rationales.metrics.spans import iou_macro, span_counts
from lightning_rationales.records import Reading
from tests.support import SHARED, flattened, needs_shared, read_json

pytestmark = [pytest.mark.real, needs_shared]


def source(task):
    return SHARED / "data" / ("beer" if task == "beer" else f"{task}.tar.gz")


def test_sparsemap_matches_every_reference_case_alone_and_in_padded_batches():
    groups = defaultdict(list)
    for case in read_json(SHARED / "reference" / "sparsemap_cases.json"):
        alone = sparsemap(
            torch.tensor([case["scores"]]), case["budget"], case["transition"], exact_budget=case["exact_budget"]
        )
        assert alone[0].tolist() == pytest.approx(case["marginals"], abs=1e-4)
        groups[case["exact_budget"]].append(case)
    assert len(groups) == 2
    for exact, cases in groups.items():
        scores, expected = (
            pad_sequence([torch.tensor(c[key]) for c in cases], True) for key in ("scores", "marginals")
        )
        budgets, transitions = (torch.tensor([case[key] for case in cases]) for key in ("budget", "transition"))
        lengths = [len(case["scores"]) for case in cases]
        found = sparsemap(scores, budgets, transitions, lengths=lengths, exact_budget=exact)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("path", sorted(SHARED.glob("reference/*_scores.json")), ids=lambda path: path.stem)
def test_score_matches_the_official_scorer(path, cli):
    task, split, _ = path.stem.split("_")
    results = path.with_name(f"{task}_{split}_results.jsonl.gz")
    said = cli(
        "score", "--data_dir", source(task), "--split", split, "--results", results, "--iou_thresholds", 0.1, 0.5
    )
    assert flattened(json.loads(said.out)) == pytest.approx(flattened(read_json(path)), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("task", "published"), [("movies", 46.3), ("fever", 36.2), ("multirc", 29.2), ("beer", 37.8)])
def test_selecting_the_whole_window_gives_the_papers_full_row(task, published, cli):
    configs = ["-c", f"{task}_sib", "-c", "cpu", "-c", "full"]
    cli("predict", *configs, "--data.source", source(task), "--run_dir", "run")
    assert 100 * read_json("run/metrics.json")["test/iou_f1_0.1"] == pytest.approx(published, abs=0.4)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["fever_sib", "multirc_sib", "boolq_sib", "movies_best", "beer_best"])
def test_each_task_trains_and_tests(recipe, cli):
    limits = [f"--trainer.limit_{stage}_batches=2" for stage in ("train", "val", "test")]
    data = ["--data.source", source(recipe.partition("_")[0])]
    cli("fit", "-c", recipe, "-c", "cpu", *data, *limits, "--trainer.max_epochs", 1, "--run_dir", "run")
    assert 0 < read_json("run/metrics.json")["test/selected"] < 0.6


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["-c mcd", "-c three_player", "-c fresh", "--model.backbone GRU"])
@pytest.mark.parametrize("task", ["movies", "beer"])
def test_methods_and_backbones_stack_on_the_papers_recipes(task, flags, cli):
    limits = [f"--trainer.limit_{stage}_batches=2" for stage in ("train", "val", "test")]
    data = ["--data.source", source(task), "--data.eval_batch_size=4", *["--data.aspect=aroma"] * (task == "beer")]
    cli(
        "fit",
        "-c",
        f"{task}_sib",
        "-c",
        "cpu",
        *flags.split(),
        *data,
        *limits,
        "--trainer.max_epochs=1",
        "--run_dir=run",
    )
    assert len(lr.load("run").explain("It smells of pine. We had it on Friday.")[0].spans) == 1


def test_the_papers_full_row_on_evidence_inference_compares_two_places():
    """Its scripts count gold from the TF-IDF window's start, and then read the document's head."""
    vocabulary = Vocabulary.of_encoder("google/bert_uncased_L-2_H-128_A-2")
    window = Reading(window="tfidf", max_sentences=20)
    head = Reading(window="head", max_sentences=20, max_length=512 - 24)  # their queries are padded to 24 pieces
    ours, theirs = [], []
    for split, example in lr.EvidenceInferenceDataModule(source("evidence_inference")).read().examples:
        if split == "test":
            first, last = choose_sentences(example, window)
            start, end = example.sentences[first, 0], example.sentences[last - 1, 1]
            shifted = [(a - start, b - start) for a, b in example.gold if start <= a and b <= end]
            read = encode(example, vocabulary, window).units.tolist()
            ours.append(span_counts(example.gold, list(map(tuple, read)), [0.1]))
            read = encode(replace(example, query=""), vocabulary, head).units.tolist()
            theirs.append(span_counts(shifted, list(map(tuple, read)), [0.1]))
    assert [round(100 * iou_macro(total(counts), 0.1)["f1"], 1) for counts in (ours, theirs)] == [7.5, 9.5]

"""What `explain` leaves unimported, and what it keeps in memory."""

import subprocess
import sys

import pytest

import lightning_rationales as lr
from lightning_rationales.inference import explaining

FOR_TRAINING = {"pytorch_lightning", "lightning_fabric", "torchmetrics", "datasets", "wandb", "matplotlib", "numba"}
PROGRAM = """
import sys
import lightning_rationales as lr
from lightning_rationales.cli.main import main

for folder in sys.argv[1:]:
    assert main(["explain", folder, "--text", "The film was superb.", "--output", "out.jsonl"]) == 0
    assert lr.load(folder).explain("The film was superb.")[0].spans
    print(*sys.modules)
"""


@pytest.fixture(scope="module")
def ngrams(reviews):
    data = lr.MoviesDataModule(reviews, encoder=None)
    model = lr.Rationalizer(data.task, None, backbone=lr.NGrams(size=200), shared_encoder=True).eval()
    model.predictor.encoder.prepare(data.train_dataloader())
    return lr.TrainedModel(model, data.vocabulary)


def test_explaining_imports_only_what_the_model_needs(ngrams, finished_run):
    ngrams.save("ngrams")
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, "ngrams", finished_run], text=True)
    after_ngrams, after_transformer = (set(line.split()) for line in output.splitlines())
    assert "transformers" in after_transformer - after_ngrams
    assert not after_transformer & FOR_TRAINING


def test_a_stream_remembers_no_more_than_a_pool_of_texts(ngrams, monkeypatch):
    monkeypatch.setattr(explaining, "_POOL_TEXTS", 4)
    remembered = ngrams._model.predictor.encoder._counted
    remembered.clear()  # of the training texts
    assert max(len(remembered) for _ in ngrams.stream(f"Film number {n}." for n in range(20))) == 4

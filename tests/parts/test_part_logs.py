"""`self.log` in a part. tests/runs/two_ranks.py has it under DDP."""

from pathlib import Path

import pytest
import torch
from pytorch_lightning.loggers import CSVLogger

import lightning_rationales as lr
from lightning_rationales.runs.logs import read_curves
from tests.support import plain_trainer, read_json


class Sampler(lr.GumbelBernoulli):
    def on_progress(self, step, epoch):
        self.log("step", step)

    def decode(self, scores):
        self.log("rows", len(scores.logits))
        return super().decode(scores)


class Objective(lr.KLPrior):
    def forward(self, selection, scores):
        self.log("train/each", torch.tensor([1.0, 2.0], requires_grad=True))
        return super().forward(selection, scores)


class Term(lr.Continuity):
    def forward(self, step):
        self.log("term", 3)
        return super().forward(step)


class Method(lr.MCD):
    def phases(self, model):
        self.log("twice", 4)
        self.log("twice", 6)
        return super().phases(model)


def test_every_kind_of_part_reaches_every_logger_and_the_loss_can_be_monitored(encoder, reviews):
    data = lr.MoviesDataModule(reviews, encoder=encoder, batch_size=24, eval_batch_size=4)
    model = lr.Rationalizer(data.task, encoder, Sampler(), Objective(), [Term()], method=Method(), head_lr=0.01)
    settings = {"max_epochs": 2, "log_every_n_steps": 1, "enable_progress_bar": False}
    lr.fit(model, data, "run", monitor="val/loss", logger=CSVLogger(".", "own", 0), **settings)
    for path in ("run/metrics.csv", "own/version_0/metrics.csv"):
        rows = read_curves(Path(path))
        logged = [[row[f"train/{name}"] for name in ("step", "each", "term", "twice")] for row in rows[:2]]
        assert logged == [[0, 1.5, 3, 5], [1, 1.5, 3, 5]]
        assert rows[2]["val/rows"] == pytest.approx((4 * 4 + 4 * 4 + 1) / 9)
    losses = [row["val/loss"] for row in read_curves(Path("run/metrics.csv")) if "val/loss" in row]
    assert read_json("run/metrics.json")["val/loss"] == pytest.approx(min(losses))


def test_a_part_cannot_replace_a_value_of_the_models(encoder, reviews):
    class Clashing(lr.GumbelBernoulli):
        def on_progress(self, step, epoch):
            self.log("loss", 0)

    data = lr.MoviesDataModule(reviews, encoder=encoder)
    with pytest.raises(lr.InputError, match="A part logs loss"):
        plain_trainer().fit(lr.Rationalizer(data.task, encoder, Clashing()), data)

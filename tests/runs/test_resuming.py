"""Whatever stops a run, and at whatever step, it resumes as an unbroken run."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from pytorch_lightning import Callback

import lightning_rationales as lr
from lightning_rationales.runs import resuming
from lightning_rationales.runs.logs import read_curves


class Snapshots(Callback):
    """Copies the run before each step, which is what SIGTERM or a kill would leave of it."""

    def __init__(self):
        self.folders = []

    def on_train_batch_start(self, trainer, module, batch, index):
        if trainer.global_step and index % trainer.accumulate_grad_batches == 0:
            self.folders.append(shutil.copytree("run", f"stopped {trainer.global_step}"))


@pytest.fixture
def fit(encoder, reviews, monkeypatch):
    """Trains, and returns the last and the best weights, and the curves."""
    # All that comes after training follows from the weights.
    monkeypatch.setattr("lightning_rationales.runs.run.Run._finish", lambda *_: SimpleNamespace(scores={}))
    monkeypatch.setattr("lightning_rationales.runs.run.Run._evaluate", lambda *_: {})
    data = lr.MoviesDataModule(reviews, encoder=encoder, batch_size=4, max_length=24)

    def call(folder, method=lr.Joint, **settings):
        torch.manual_seed(0)
        arguments = {"backbone": lr.NGrams(size=100), "head_lr": 0.3, "lr_schedule": settings.pop("schedule", "linear")}
        model = lr.Rationalizer(data.task, encoder, objective=lr.KLPrior(), method=method(), **arguments)
        usual = {"max_epochs": 2, "limit_train_batches": 4, "limit_val_batches": 1, "log_every_n_steps": 1}
        lr.fit(model, data, folder, monitor="val/loss", enable_progress_bar=False, **usual | settings)
        weights = [torch.load(f"{folder}/checkpoints/{name}.ckpt")["state_dict"] for name in ("last", "best")]
        return weights, read_curves(Path(folder, "metrics.csv"))

    return call


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"val_check_interval": 0.5}, 8),
        ({"method": lr.MCD, "accumulate_grad_batches": 2, "val_check_interval": 3, "check_val_every_n_epoch": None}, 4),
        ({"max_epochs": None, "max_steps": 5, "limit_train_batches": 2, "check_val_every_n_epoch": 2}, 5),
        ({"method": lr.Convex, "limit_train_batches": 2, "val_check_interval": 1}, 4),
    ],
    ids=["two validations an epoch", "phases and accumulation", "a limit of steps", "solved heads"],
)
def test_a_run_resumes_from_every_step(settings, steps, fit, monkeypatch):
    monkeypatch.setattr(resuming, "SECONDS_BETWEEN_SAVES", 0)
    snapshots = Snapshots()
    weights, curves = fit("run", callbacks=[snapshots], patience=99, **settings)
    assert len(snapshots.folders) == steps - 1
    for step, folder in enumerate(snapshots.folders, start=1):
        assert torch.load(f"{folder}/checkpoints/last.ckpt")["global_step"] == step
        resumed_weights, resumed_curves = fit(folder, patience=99, **settings)
        assert resumed_curves == curves, step
        torch.testing.assert_close(resumed_weights, weights, atol=0, rtol=0)


def test_a_run_that_max_steps_ended_within_an_epoch_goes_on_from_that_batch(fit):
    fit("run", max_steps=3, schedule="constant")
    (extended, _), _ = fit("run", schedule="constant", ckpt_path="run/checkpoints/last.ckpt")
    (unbroken, _), _ = fit("unbroken", schedule="constant")
    torch.testing.assert_close(extended, unbroken, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("settings", "validated"),
    [({"check_val_every_n_epoch": 2, "max_epochs": 3}, [7, 11]), ({"val_check_interval": 3}, [2, 6, 7])],
)
def test_the_last_step_is_validated_and_can_be_the_best(settings, validated, fit):
    _, curves = fit("run", **settings)
    losses = {row["step"]: row["val/loss"] for row in curves if "val/loss" in row}
    assert list(losses) == validated
    assert torch.load("run/checkpoints/best.ckpt")["global_step"] - 1 == min(losses, key=losses.get)

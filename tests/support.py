"""What several test files share."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from pytorch_lightning import Trainer

import lightning_rationales as lr
from lightning_rationales.masks import budget_for
from lightning_rationales.training.step import phase_losses

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the research data in ../shared")
LR_CLI = [sys.executable, "-m", "lightning_rationales"]

_STUB = (ROOT / "lightning_rationales/__init__.pyi").read_text()
SAMPLERS = {name: getattr(lr, name) for name in re.findall(r"\.samplers\.\w+ import (\w+)", _STUB)} | {
    "straight-through Gumbel": lambda: lr.GumbelBernoulli(straight_through=True),
    "leave-one-out": lambda: lr.Reinforce("leave_one_out", num_samples=3),
    "learned sigma": lambda: lr.GaussianSparseMAP(learn_sigma=True),
    "correlated": lambda: lr.GaussianSparseMAP(correlation_length=3.0),
    "at-most budget": lambda: lr.SparseMAP(exact_budget=False),
    "noisy softmax": lambda: lr.StructuredSoftmax(scale=0.5),
    "sigmoid surrogate": lambda: lr.StraightThroughMAP("sigmoid"),
    "SparseMAP surrogate": lambda: lr.StraightThroughMAP("sparsemap"),
}
OBJECTIVES = {name: getattr(lr, name) for name in ("KLPrior", "L0", "ControlledL0", "SparsityContinuity")} | {
    "summed KL": lambda: lr.KLPrior(reduction="sum"),
    "Lagrangian": lambda: lr.ControlledL0(0.0, multiplier_lr=0.1),
}
METHODS = {"Joint": lr.Joint, "MCD": lr.MCD, "ThreePlayer": lr.ThreePlayer, "FRESH": lambda: lr.FRESH(teacher_epochs=1)}
METHODS |= {name: getattr(lr, name) for name in ("DR", "MRD", "MGR", "A2R", "NoiseInjection", "BestSentence")}
METHODS |= {"BertMCD": lambda: lr.BertMCD(1), "DAR": lambda: lr.DAR(1), "GRAT": lambda: lr.GRAT(1, decay=0.2)}
METHODS["Convex"] = lr.Convex


def with_method(name):
    """The model's arguments for one of `METHODS`."""
    frozen = {"backbone": lr.NGrams(size=200)} if name == "Convex" else {}
    return {"method": METHODS[name](), **frozen}


def first_losses(model, batch):
    """Each named loss of the method's first phase."""
    return phase_losses(model, batch, model.method.phases(model)[0])[0]


class Call(NamedTuple):
    out: str
    err: str


def fit_arguments(encoder, source):
    settings = {
        "config": "movies_sib",
        "data.source": source,
        "data.batch_size": 8,
        "data.eval_batch_size": 4,
        "model.encoder": encoder,
        "model.explainer_lr": 0.01,
        "model.predictor_lr": 0.01,
        "model.head_lr": 0.01,
        "trainer.max_epochs": 2,
        "trainer.accelerator": "cpu",
        "trainer.enable_progress_bar": "false",
        "trainer.log_every_n_steps": 2,
    }
    return [item for name, value in settings.items() for item in (f"--{name}", str(value))]


def plain_trainer(**settings):
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return Trainer(**{"accelerator": "cpu", "max_epochs": 1, "num_sanity_val_steps": 0} | quiet | settings)


def unit_scores(logits, lengths=None, sparsity=0.4):
    logits = torch.as_tensor(logits)
    lengths = torch.tensor(lengths or [logits.shape[1]] * len(logits))
    valid = torch.arange(logits.shape[1]) < lengths[:, None]
    shares, seeds = torch.full(lengths.shape, sparsity), torch.arange(len(logits))
    return lr.UnitScores(logits, valid, torch.ones(*logits.shape, 2), shares, budget_for(sparsity, lengths), seeds)


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def flattened(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, inner in items for name, leaf in flattened(inner, f"{path}/{key}").items()}


@contextmanager
def process_group(*command):
    """Run a command with all its children, and SIGKILL whatever is left of them at the end."""
    process = subprocess.Popen(list(map(str, command)), start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_for(path, process):
    deadline = time.monotonic() + 240
    while not Path(path).exists():
        assert process.poll() is None, f"the process ended without making {path}"
        assert time.monotonic() < deadline, f"{path} did not appear"
        time.sleep(0.05)

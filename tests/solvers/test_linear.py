"""The linear solver, against scikit-learn's."""

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import cross_entropy

from lightning_rationales.solvers import linear, penalties, rows
from lightning_rationales.solvers.linear import Linear, spread
from lightning_rationales.solvers.rows import Rows, Shards


def loss(outputs, targets):
    return cross_entropy(outputs, targets, reduction="none")


def fit_head(blocks, labels, training_rows, shares=None):
    every = Rows(blocks, torch.from_numpy(labels))
    training, validation = np.split(np.arange(len(labels)), [training_rows])
    in_batches = Shards(*(every[batch] for batch in np.array_split(training, 6)))
    return penalties.fit_head(in_batches, Shards(every[validation]), loss, 3, shares)


@pytest.mark.parametrize("way", ["tall", "wide", "from disk"])
def test_a_head_is_scikit_learns_logistic_regression(way, monkeypatch):
    monkeypatch.setattr(penalties, "_PENALTIES", [0.5])
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=80)
    dense = (7 + 3 * rng.normal(size=(80, 4)) + labels[:, None]).astype(np.float32)
    counts = sparse.csr_matrix(rng.poisson(0.3, (80, 10 if way == "tall" else 200)).astype(np.float32))
    sampled = np.arange(80)
    if way == "from disk":
        monkeypatch.setattr(rows, "_SHARD_BYTES", 0)
        monkeypatch.setattr(rows, "_SHARDS_IN_MEMORY", 1)
        monkeypatch.setattr(penalties, "_MOST_TRAINING_ROWS", 30)
        sampled = np.append(np.linspace(0, 59, 30).round().astype(int), np.arange(60, 80))
    head = fit_head([counts, dense], labels, 60, np.array([0.2, 0.8])).head
    scaled = np.hstack(
        [counts.toarray() * 0.2**0.5 / spread(counts[sampled]), dense * 0.8**0.5 / spread(dense[sampled])]
    )
    expected = LogisticRegression(C=2, tol=1e-6, max_iter=1000).fit(scaled[:60], labels[:60]).predict_proba(scaled)
    np.testing.assert_allclose(head([counts, dense]).softmax(-1), expected, atol=3e-3)


@pytest.mark.parametrize("most_rows", [2000, 40], ids=["on all rows", "on a sample"])
def test_the_block_that_tells_the_label_gets_the_larger_share(most_rows, monkeypatch):
    monkeypatch.setattr(penalties, "_MOST_TRAINING_ROWS", most_rows)
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=90)
    noise, signal = rng.normal(size=(2, 90, 30)).astype(np.float32)
    signal[np.arange(90), labels] += 3
    assert fit_head([noise, signal], labels, 70).shares == pytest.approx([0.1, 0.9])


def test_a_hard_problem_is_solved_to_the_end_or_said_not_to_be(monkeypatch, caplog):
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(200, 60)) * np.geomspace(1, 0.01, 60)).astype(np.float32)
    weights = rng.normal(size=(60, 1)).astype(np.float32)
    shards = Shards(Rows([features], torch.from_numpy(features @ weights)))

    def error():
        head = linear.solve(shards, lambda ours, true: (ours - true).square() / 2, 1e-5, Linear.zeros(60, 1))
        return np.abs(head.weight.numpy() - weights).max()

    assert error() < 0.02
    assert not caplog.records
    monkeypatch.setattr(linear, "_MOST_STEPS", 100)
    assert error() > 0.02
    assert "had not converged after 100 steps" in caplog.text

"""The values of what is measured beside a prediction, each against a calculation of its own."""

import math

import numpy as np
import pytest
import torch

import lightning_rationales as lr
from lightning_rationales.metrics import total
from lightning_rationales.metrics.scoring import count, run_scores
from lightning_rationales.players.explainer import PositionBias
from lightning_rationales.records import Annotation, Prediction
from lightning_rationales.training import evaluation
from tests.support import unit_scores


def test_the_position_bias_interpolates_its_heights_over_each_documents_own_length():
    bias = PositionBias()
    bias.heights.data = torch.randn(bias.KNOTS)
    found = bias(torch.arange(7) < torch.tensor([[7], [2]]))
    for row, length in enumerate((7, 2)):
        middles = (np.arange(length) + 0.5) / length
        expected = bias.GAIN * np.interp(middles, np.linspace(0, 1, bias.KNOTS), bias.heights.detach())
        assert found[row, :length].tolist() == pytest.approx(expected, abs=1e-5)


def test_faithfulness_erases_the_rationale_and_then_the_top_ranked_units():
    worth = torch.tensor([0.4, 0.3, 0.2, 0.1, 0.5])  # the last is padding
    selection = lr.Selection(torch.tensor([[0.0, 1, 1, 0, 0]]), torch.tensor([[0.1, 0.6, 0.9, 0.3, 1.0]]))
    prediction = Prediction("a", {}, "yes", {"yes": 0.5})

    def answer(mask):
        return [("yes", {"yes": round(float(mask[0] @ worth), 5)})]

    evaluation.add_faithfulness([prediction], selection, torch.arange(5)[None] < 4, answer, [0.75, 0.1, 0.25])
    assert (prediction.erasure.without, prediction.erasure.alone) == ({"yes": 0.5}, {"yes": 0.5})
    found = {share: (erased.without["yes"], erased.alone["yes"]) for share, erased in prediction.erasure_at.items()}
    assert found == {0.1: (0.8, 0.2), 0.25: (0.8, 0.2), 0.75: (0.4, 0.6)}


def test_sampled_sparsity_has_the_mean_and_variance_of_the_keep_probability():
    keep, units, examples = 0.3, 10, 150
    scores = unit_scores(torch.full((examples, units + 5), math.log(keep / (1 - keep))), lengths=[units] * examples)
    predictions = [Prediction(number, {}) for number in range(examples)]
    evaluation.add_sampled_shares(predictions, lr.GumbelBernoulli(), scores)
    found = run_scores(total(count(Annotation(p.id, None, None), p) for p in predictions))
    assert found["sampled_sparsity"] == pytest.approx(keep, abs=0.01)
    assert found["sampled_sparsity_var"] == pytest.approx(keep * (1 - keep) / units, rel=0.1)

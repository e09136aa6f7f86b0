import math
from itertools import product

import pytest
import torch

import lightning_rationales as lr
from lightning_rationales.masks import budget_for, fit_to_limit
from lightning_rationales.samplers import gumbel_like, uniform_like
from lightning_rationales.samplers.gaussian_sparsemap import correlate
from tests.support import unit_scores

LOGITS = [[-1.0, 0.0, 1.5]]


def test_budgets_are_exact_ceilings():
    counts = torch.arange(1001)
    for percent in (10, 15, 20, 25, 40, 70):
        assert budget_for(percent / 100, counts).tolist() == [-(-percent * n // 100) for n in range(1001)]


def test_decoding_breaks_ties_towards_the_earlier_unit_and_ignores_padding():
    scores = unit_scores([[1.0, 2.0, 1.0, 1.0, 9.0]], lengths=[4], sparsity=0.5)
    assert lr.GumbelBernoulli().decode(scores).mask.tolist() == [[1, 1, 0, 0, 0]]


def test_a_selection_over_the_limit_keeps_its_best_units():
    mask, ranking = torch.tensor([[1.0, 1.0, 0.0, 1.0]]), torch.tensor([[0.5, 0.9, 1.0, 0.7]])
    assert fit_to_limit(mask, ranking, torch.full((1, 4), 4), torch.tensor([9])).tolist() == [[0, 1, 0, 1]]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [(lr.FirstUnits, [1, 1, 0, 0, 0, 0]), (lr.LastUnits, [0, 0, 0, 1, 1, 0]), (lr.FullText, [1, 1, 1, 1, 1, 0])],
)
def test_rules(rule, expected):
    assert rule().decode(unit_scores(torch.randn(1, 6), [5])).mask.tolist() == [expected]


def test_random_units_are_uniform_and_keep_the_budget():
    mask = lr.RandomUnits().decode(unit_scores(torch.zeros(3000, 5))).mask
    assert (mask.sum(1) == 2).all()
    torch.testing.assert_close(mask.mean(0), torch.full((5,), 0.4), atol=0.03, rtol=0)


@pytest.mark.parametrize(("sampler", "opens_above"), [(lr.GumbelBernoulli(), 0.5), (lr.HardKuma(), 0.0)])
def test_gates_open_as_often_as_probs_says(sampler, opens_above):
    selection = sampler.sample(unit_scores(LOGITS).repeat(40_000))
    torch.testing.assert_close((selection.mask > opens_above).float().mean(0), selection.probs[0], atol=0.01, rtol=0)


@pytest.mark.parametrize("baseline", ["moving_average", "leave_one_out"])
def test_reinforce_has_the_exact_gradient_on_average(baseline):
    def cost(mask):
        return (mask @ torch.tensor([1.0, -2.0, 0.5]) + 0.3).square()

    logits = torch.tensor(LOGITS, requires_grad=True)
    masks = torch.tensor(list(product((0.0, 1.0), repeat=3)))
    chances = torch.distributions.Bernoulli(logits=logits).log_prob(masks).sum(1).exp()
    (exact,) = torch.autograd.grad(chances @ cost(masks), logits)

    sampler = lr.Reinforce(baseline, num_samples=4)
    for _ in range(2):  # the second time, the moving average is not zero
        selection = sampler.sample(unit_scores(logits).repeat(200_000))
        (estimate,) = torch.autograd.grad(sampler.surrogate_loss(selection, cost(selection.mask)).mean(), logits)
        torch.testing.assert_close(estimate, exact, atol=0.01, rtol=0)


def test_a_baseline_cancels_a_constant_cost():
    sampler, cost = lr.Reinforce(), torch.full((5,), 7.0)
    selection = sampler.sample(unit_scores(LOGITS).repeat(5))
    assert sampler.surrogate_loss(selection, cost).all()
    assert not sampler.surrogate_loss(selection, cost).any()


def test_correlated_noise_has_the_stated_covariance():
    distances = (torch.arange(5)[:, None] - torch.arange(5)).abs()
    covariance = correlate(torch.randn(60_000, 5), 2.0).T.cov()
    torch.testing.assert_close(covariance, torch.exp(-distances / 2.0), atol=0.02, rtol=0)


def test_sigma_is_the_deviation_of_the_noise():
    sampler = lr.GaussianSparseMAP(0.1, temperature=1.0, transition=0.0, exact_budget=False)
    mask = sampler.sample(unit_scores([[0.5]]).repeat(20_000)).mask  # inside 0..1, the solver is the identity
    assert (mask.mean().item(), mask.std().item()) == pytest.approx((0.5, 0.1), abs=0.003)


def test_temperature_divides_the_logits_and_the_transition():
    scores = unit_scores(0.1 * torch.randn(2, 10))
    expected = lr.sparsemap(scores.logits * 4, 4, 0.2, exact_budget=True)
    torch.testing.assert_close(lr.SparseMAP(0.25, 0.05).sample(scores).mask, expected)


@pytest.mark.parametrize("edge", [0.0, 1.0])
def test_noise_is_finite_at_the_ends_of_the_uniform(edge, monkeypatch):
    monkeypatch.setattr(torch, "rand_like", lambda like, dtype: torch.full_like(like, edge, dtype=dtype))
    like = torch.zeros(1, dtype=torch.float16)
    assert math.isfinite(gumbel_like(like) + uniform_like(like).logit())

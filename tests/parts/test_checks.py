from types import SimpleNamespace

import pytest
import torch

import lightning_rationales as lr
from lightning_rationales.testing import check_objective, check_sampler
from tests.support import OBJECTIVES, SAMPLERS


@pytest.mark.parametrize("name", SAMPLERS)
def test_every_built_in_sampler_passes(name):
    assert check_sampler(SAMPLERS[name]()) is None


@pytest.mark.parametrize("name", OBJECTIVES)
def test_every_built_in_objective_passes(name):
    assert check_objective(OBJECTIVES[name]()) is None


def gates(scores):
    return scores.logits.sigmoid() * scores.valid


def sampler_with(mask=gates, **members):
    def sample(self, scores):
        return lr.Selection(mask(scores), gates(scores))

    return type("Broken", (lr.MaskSampler,), {"sample": sample} | members)()


class Forgetful(lr.MaskSampler):
    def __init__(self, temperature=1.0):
        super().__init__()
        self.tau = temperature

    def sample(self, scores):
        return lr.Selection(gates(scores), gates(scores))


class Annealed(lr.MaskSampler):
    def setup(self, feature_size):
        self.seen = SimpleNamespace(calls=0)  # state that is no plain data

    def sample(self, scores):
        self.seen.calls += 1
        return lr.Selection(gates(scores) ** (1 + self.seen.calls / 100), gates(scores))


def straight_through(scores):
    return gates(scores).round().detach() + (gates(scores) - gates(scores).detach())


def overflowing(scores):
    odds = (scores.logits / 2).exp()
    return odds / (1 + odds) * scores.valid if scores.logits.dtype == torch.float16 else gates(scores)


def decoding(mask):
    return lambda self, scores: lr.Selection(mask(scores), gates(scores))


@pytest.mark.parametrize(
    ("sampler", "rule"),
    [
        (sampler_with(lambda s: gates(s)[:, 1:]), "shapes"),
        (sampler_with(lambda s: 2 * gates(s)), "ranges"),
        (sampler_with(lambda s: s.logits.sigmoid()), "padding"),
        (sampler_with(lambda s: s.logits.softmax(-1) * s.valid), "padding"),
        (sampler_with(lambda s: gates(s).detach()), "gradients"),
        (sampler_with(lambda s: gates(s).round()), "gradients"),
        (sampler_with(straight_through, needs_gradient_at_zero=False), "gradients"),
        (sampler_with(decode=decoding(gates)), "deterministic hard decoding"),
        (sampler_with(decode=decoding(lambda s: gates(s).bernoulli())), "deterministic hard decoding"),
        (sampler_with(overflowing), "half precision"),
        (Forgetful(), "saving"),
        (Annealed(), "state round trip"),
    ],
)
def test_a_broken_sampler_is_told_its_rule(sampler, rule):
    with pytest.raises(AssertionError, match=f"breaks the rule '{rule}'"):
        check_sampler(sampler)


def objective_with(penalty):
    return type("Broken", (lr.SparsityObjective,), {"forward": lambda self, chosen, s: penalty(chosen.probs, s)})()


class Drifting(lr.SparsityObjective):
    def __init__(self):
        super().__init__()
        self.held = SimpleNamespace(weight=1.0)

    def forward(self, selection, scores):
        self.held.weight += self.training
        return self.held.weight * scores.mean(selection.probs)


@pytest.mark.parametrize(
    ("objective", "rule"),
    [
        (objective_with(lambda p, s: s.mean(p).mean()), "shapes"),
        (objective_with(lambda p, s: s.mean(p * p.log())), "ranges"),
        (objective_with(lambda p, s: p.mean(-1)), "padding"),
        (objective_with(lambda p, s: s.mean(p).detach()), "gradients"),
        (objective_with(lambda p, s: s.mean(s.logits.exp())), "half precision"),
        (Drifting(), "state round trip"),
    ],
)
def test_a_broken_objective_is_told_its_rule(objective, rule):
    with pytest.raises(AssertionError, match=f"breaks the rule '{rule}'"):
        check_objective(objective)

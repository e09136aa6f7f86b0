import math

import pytest
import torch
from torch.distributions import Bernoulli, kl_divergence

import lightning_rationales as lr
from lightning_rationales.players.targets import Regression
from tests.support import unit_scores

PROBS = torch.tensor([[0.9, 0.5, 0.4], [0.1, 0.3, 0.99]])
SCORES, SELECTION = unit_scores(PROBS.logit(), lengths=[3, 2]), lr.Selection(PROBS, PROBS)


def step(**fields):
    unused = dict.fromkeys(("gold", "has_gold", "output", "predict", "task_loss"))
    return lr.Step(SCORES, SELECTION, **{"batch": None, "divergence": lr.Target().divergence} | unused | fields)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_kl_matches_torch_distributions(reduction):
    each = kl_divergence(Bernoulli(PROBS), Bernoulli(torch.tensor(0.4)))
    expected = torch.stack([getattr(row, reduction)() for row in (each[0], each[1, :2])])
    torch.testing.assert_close(lr.KLPrior(2.0, reduction)(SELECTION, SCORES), 2 * expected)


def test_l0_penalties():
    assert lr.L0(2.0)(SELECTION, SCORES).tolist() == pytest.approx([1.2, 0.4])
    assert lr.ControlledL0(2.0)(SELECTION, SCORES).tolist() == pytest.approx([0.4, 0.0])


def test_a_learned_multiplier_holds_the_share_at_the_target():
    objective, logits = lr.ControlledL0(0.0, multiplier_lr=0.5), torch.zeros(1, 4, requires_grad=True)
    optimizer = torch.optim.SGD([logits], lr=4.0)
    for _ in range(400):
        probs = logits.sigmoid()
        optimizer.zero_grad()
        ((1 - probs).square().mean() + objective(lr.Selection(probs, probs), unit_scores(logits))).backward()
        optimizer.step()
    assert probs.mean().item() == pytest.approx(0.4, abs=0.01)


def test_continuity_counts_changes_between_real_neighbours():
    assert lr.Continuity(2.0)(step()).tolist() == pytest.approx([0.5, 0.4])


def test_supervision_is_two_sided_and_only_where_there_is_gold():
    gold = torch.tensor([[True, False, False], [True, True, False]])
    losses = lr.Supervision()(step(gold=gold, has_gold=torch.tensor([True, False])))
    assert losses.tolist() == pytest.approx([-math.log(0.9 * 0.5 * 0.6) / 3, 0.0])


def test_agreement_pulls_only_the_rationale_towards_the_full_text():
    ours, full = (torch.randn(2, 3, requires_grad=True) for _ in range(2))
    term = lr.Agreement(2.0, full_text_weight=0.0)
    losses = term(step(output=ours, predict=lambda mask: full, task_loss=lambda output: output.sum(1)))
    expected = kl_divergence(*(torch.distributions.Categorical(logits=logits) for logits in (full, ours)))
    torch.testing.assert_close(losses, 2 * expected)
    losses.sum().backward()
    assert ours.grad.any()
    assert not full.grad.any()


def test_agreement_on_regression_is_the_squared_difference_and_does_not_move_the_full_text():
    output, full = torch.tensor([0.2, 0.9], requires_grad=True), torch.tensor([0.5, 0.5], requires_grad=True)
    given = step(output=output, predict=lambda mask: full, task_loss=lambda value: (value - 1) ** 2)
    given.divergence = Regression(lr.Task(labels=())).divergence
    loss = lr.Agreement(weight=2.0, full_text_weight=3.0)(given)
    assert loss.tolist() == pytest.approx([2 * 0.09 + 3 * 0.25, 2 * 0.16 + 3 * 0.25])
    of_output, of_full = torch.autograd.grad(loss.sum(), [output, full])
    assert (of_output.tolist(), of_full.tolist()) == (pytest.approx([-1.2, 1.6]), [-3, -3])

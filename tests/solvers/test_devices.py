"""The path that a GPU takes, run on a CPU."""

import pytest
import torch

import lightning_rationales as lr
from lightning_rationales.records import UnitScores
from lightning_rationales.solvers import transfer

READS = {"numpy", "item", "tolist", "cpu", "nonzero", "__bool__", "__int__", "__float__", "__index__", "__array__"}


@pytest.fixture
def leave_the_host(monkeypatch):
    return lambda: monkeypatch.setattr(transfer, "is_on_host", lambda _tensor: False)


@pytest.fixture
def reads(monkeypatch):
    """The names of the calls that would wait for a device, in the backward pass too."""
    seen = []

    def counted(name):
        method = getattr(torch.Tensor, name)
        return lambda *args, **kwargs: seen.append(name) or method(*args, **kwargs)

    for name in READS:
        monkeypatch.setattr(torch.Tensor, name, counted(name))
    return seen


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("shape", [None, (), (5,), (5, 149)])
@pytest.mark.parametrize("operator", [lr.sparsemap, lr.gibbs_marginals])
def test_a_device_gets_the_values_and_gradients_of_the_host(operator, shape, exact, leave_the_host):
    lengths, budgets = torch.tensor([150, 128, 65, 1, 0]), torch.tensor([30, 13, 9, 1, 0], dtype=torch.int32)
    scores, upstream = torch.randn(2, 5, 150, dtype=torch.float64)
    upstream[torch.arange(150) >= lengths[:, None]] = torch.nan
    transition = 0.0 if shape is None else (0.2 + torch.rand(shape, dtype=torch.float64)).requires_grad_()
    learned = [scores.requires_grad_()] + [transition] * (shape is not None)

    def solve():
        marginals = operator(scores, budgets, transition, lengths=lengths, exact_budget=exact)
        return marginals, *torch.autograd.grad(marginals, learned, upstream)

    on_the_host = solve()
    leave_the_host()
    torch.testing.assert_close(solve(), on_the_host)
    assert on_the_host[1].any()


@pytest.mark.parametrize("shape", [(0, 4), (2, 0), (2, 1)])
def test_a_device_takes_batches_with_nothing_to_choose(shape, leave_the_host):
    leave_the_host()
    scores, transition = torch.full(shape, 5.0, requires_grad=True), torch.tensor(0.5, requires_grad=True)
    lr.sparsemap(scores, 1, transition).sum().backward()
    assert not scores.grad.any()
    assert transition.grad == 0


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        (lr.SparseMAP(), 1),
        (lr.SparseMAP(transition=0.0), 1),
        (lr.GumbelSparseMAP(), 1),
        (lr.GaussianSparseMAP(correlation_length=2.0), 1),
        (lr.StraightThroughMAP("sigmoid"), 1),
        (lr.StraightThroughMAP("sparsemap"), 1),
        (lr.StraightThroughMAP("gibbs"), 2),  # the gradient of Gibbs marginals is worked out on the host
        (lr.StructuredSoftmax(), 2),
    ],
)
def test_how_often_a_sampler_waits_for_the_device(sampler, expected, leave_the_host, reads):
    leave_the_host()
    logits = (0.3 * torch.randn(3, 20)).requires_grad_()
    valid = torch.arange(20) < torch.tensor([[20], [9], [4]])
    budget = torch.tensor([4, 2, 1])
    scores = UnitScores(logits, valid, logits[..., None], torch.full((3,), 0.2), budget, torch.arange(3))
    (sampler.sample(scores).mask * torch.randn(3, 20)).sum().backward()
    assert reads == ["numpy"] * expected
    assert logits.grad.any()

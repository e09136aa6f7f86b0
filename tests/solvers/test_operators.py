import multiprocessing

import pytest
import torch

from lightning_rationales import InputError, MaskSampler, SparseMAP, budget_map, gibbs_marginals, sparsemap
from lightning_rationales.records import UnitScores

OPERATORS = [sparsemap, gibbs_marginals, budget_map]
LENGTHS, BUDGETS = torch.tensor([7, 4, 1]), torch.tensor([3, 2, 1])


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("shape", [None, (), (3,), (3, 6)])
@pytest.mark.parametrize("operator", [sparsemap, gibbs_marginals])
def test_gradcheck(operator, shape, exact):
    scores = (0.5 * torch.randn(3, 7, dtype=torch.float64) + 0.3).requires_grad_()
    transition = 0.0 if shape is None else (0.3 * torch.rand(shape, dtype=torch.float64) + 0.05).requires_grad_()

    def solve(scores, transition):
        return operator(scores, BUDGETS, transition, lengths=LENGTHS, exact_budget=exact)

    assert torch.autograd.gradcheck(solve, (scores, transition))
    assert torch.autograd.grad(solve(scores, transition).square().sum(), scores)[0].any()


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("length", "deviation", "bonus"), [(256, 1, 0.5), (640, 1, 0.5), (200, 0.3, 0.02), (300, 0.1, 3)]
)
def test_the_gradient_of_a_long_row_matches_finite_differences(length, deviation, bonus, exact):
    """The marginals of such rows converge before the active set spans the optimal face."""
    scores, score_step, upstream = torch.randn(3, 3, length, dtype=torch.float64)
    scores, transition = deviation * scores, torch.full((3, length - 1), bonus, dtype=torch.float64)
    transition_step = torch.randn_like(transition)

    def loss(step):
        moved = scores + step * score_step, length // 5, transition + step * transition_step
        return (upstream * sparsemap(*moved, exact_budget=exact)).sum()

    step = torch.zeros((), dtype=torch.float64, requires_grad=True)
    expected = (loss(1e-7) - loss(-1e-7)) / 2e-7
    torch.testing.assert_close(torch.autograd.grad(loss(step), step)[0], expected, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("transition", [0.0, 0.7])
@pytest.mark.parametrize("operator", OPERATORS)
def test_padded_rows_equal_lone_rows_on_any_number_of_threads(operator, transition):
    lengths, budgets = torch.tensor([200, 129, 64, 0, 65] * 3), torch.tensor([30, 13, 70, 0, 9] * 3)
    scores = torch.randn(15, 200).masked_fill(torch.arange(200) >= lengths[:, None], torch.nan)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        together = operator(scores, budgets, transition, lengths=lengths)
    finally:
        torch.set_num_threads(threads)
    for row, (length, budget) in enumerate(zip(lengths, budgets, strict=True)):
        torch.testing.assert_close(together[row, :length], operator(scores[None, row, :length], budget, transition)[0])
        assert not together[row, length:].any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("operator", OPERATORS)
def test_tensors_come_back_as_they_came(operator, device, dtype):
    scores = torch.randn(2, 9).to(device, dtype).requires_grad_()
    result = operator(scores, 3, 0.5)
    torch.testing.assert_close(result, operator(scores.cpu().double(), 3, 0.5).to(device, dtype))
    if operator is not budget_map:
        assert torch.autograd.grad(result.sum(), scores)[0].dtype == dtype


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"scores": torch.tensor([[0.0, torch.nan]])}, "finite.*unit 1 of row 0"),
        ({"scores": torch.tensor([[torch.inf, 0.0]])}, "finite"),
        ({"scores": torch.zeros(3)}, r"\[batch, length\]"),
        ({"transition": -0.1}, "not negative"),
        ({"transition": torch.tensor([-0.1])}, "not negative"),
        ({"transition": 1e17}, "at most 1e"),
        ({"budget": 3, "exact_budget": True}, "exactly 3 of the 2"),
        ({"budget": 0.5}, "count"),
        ({"lengths": [3]}, "lengths"),
        ({"scores": torch.zeros(1, 400_000), "budget": 200_000}, "memory"),
    ],
)
def test_bad_problems_are_refused(operator, arguments, cause):
    with pytest.raises(InputError, match=cause):
        operator(**{"scores": torch.zeros(1, 2), "budget": 1, "transition": 0.5} | arguments)


def test_a_nan_logit_is_never_decoded_as_the_best():
    logits, valid = torch.tensor([[1.0, torch.nan, 2.0, 0.0]]), torch.ones(1, 4, dtype=torch.bool)
    scores = UnitScores(logits, valid, logits[..., None], torch.tensor([0.5]), torch.tensor([2]), torch.arange(1))
    assert MaskSampler().decode(scores).mask.tolist() == [[1, 0, 1, 0]]
    with pytest.raises(InputError, match="finite"):
        SparseMAP().decode(scores)


def test_the_step_limit_gives_a_feasible_answer_and_a_warning():
    with pytest.warns(RuntimeWarning, match="limit of 2 steps"):
        marginals = sparsemap(0.1 * torch.randn(4, 60), 10, 0.05, exact_budget=True, max_steps=2)
    torch.testing.assert_close(marginals.sum(1), torch.full((4,), 10.0))
    assert 0 <= marginals.min() <= marginals.max() <= 1


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("spread", [0.0, 1e-12, 1e-7])
def test_long_near_ties_converge_to_the_symmetric_answer(spread):
    marginals = sparsemap(0.5 + spread * torch.randn(2, 120, dtype=torch.float64), 17, 0.5, exact_budget=True)
    torch.testing.assert_close(marginals, marginals.flip(1), atol=1e-4, rtol=0)


def test_a_forked_worker_can_solve_after_its_parent_has():
    scores = torch.randn(16, 200)
    expected, context = sparsemap(scores, 30, 0.5), multiprocessing.get_context("fork")
    worker = context.Process(target=lambda: torch.testing.assert_close(sparsemap(scores, 30, 0.5), expected))
    worker.start()
    worker.join(60)
    worker.kill()
    assert worker.exitcode == 0

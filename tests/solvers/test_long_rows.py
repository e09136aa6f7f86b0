"""The shortcuts for long rows, tried on short ones beside the general solvers."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy.optimize import linprog

from lightning_rationales import InputError, budget_map, sparsemap
from lightning_rationales.solvers import active_set, decoding, relaxation
from lightning_rationales.solvers.problem import Problem, read_problem

LENGTHS, BUDGETS = torch.tensor([400, 333, 256, 64, 1, 0]), torch.tensor([60, 66, 120, 6, 1, 0])


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("mean", "deviation", "bonus"), [(0, 1, 0.5), (-2, 1, 0.5), (0, 4, 2), (0, 20, 0.02), (0, 1, 3)]
)
def test_the_relaxation_has_the_marginals_and_gradients_of_the_active_set(mean, deviation, bonus, exact, monkeypatch):
    scores, upstream = torch.randn(2, 6, 400, dtype=torch.float64)
    upstream[torch.arange(400) >= LENGTHS[:, None]] = torch.nan
    scores = (mean + deviation * scores).requires_grad_()
    transition = (2 * bonus * torch.rand(6, 399, dtype=torch.float64)).requires_grad_()

    def solve():
        marginals = sparsemap(scores, BUDGETS, transition, lengths=LENGTHS, exact_budget=exact)
        return marginals, *torch.autograd.grad(marginals, (scores, transition), upstream)

    expected = solve()
    monkeypatch.setattr(relaxation, "LONG_ROW", 10)
    monkeypatch.setattr(relaxation, "BLOCK", 12)
    torch.testing.assert_close(solve(), expected, atol=1e-6, rtol=0)
    assert relaxation.solve_relaxed(read_problem(scores, BUDGETS, transition, LENGTHS, exact)).is_solved[:3].any()


@pytest.mark.parametrize("scale", [0.0, 0.25, 1e9])
def test_the_relaxation_is_not_misled_by_ties_or_huge_scores(scale, monkeypatch):
    arguments = scale * torch.randint(-4, 4, (8, 120)).double(), 23, 0.5
    expected = sparsemap(*arguments, exact_budget=True)
    monkeypatch.setattr(relaxation, "LONG_ROW", 10)
    torch.testing.assert_close(sparsemap(*arguments, exact_budget=True), expected, atol=1e-5, rtol=0)


def can_be_mixed(marginals, sizes, is_linked):
    """By a linear program over every structure of the right size that loses no bonus."""
    every = np.array(list(product((0, 1), repeat=len(sizes))))
    loses = (np.diff(every) * np.diff(marginals) < 0) & is_linked[1:]
    allowed = every[~loses.any(1) & (every @ sizes == round(marginals @ sizes))]
    equations = np.vstack([allowed.T, np.ones(len(allowed))])
    return len(allowed) > 0 and linprog(np.zeros(len(allowed)), A_eq=equations, b_eq=[*marginals, 1]).success


@pytest.mark.parametrize("block", [2, 3, 32])
def test_mixable_marginals_are_those_that_a_linear_program_can_mix(block, monkeypatch):
    monkeypatch.setattr(relaxation, "BLOCK", block)
    random, answers = np.random.default_rng(block), []
    for _ in range(60):
        sizes, marginals = random.integers(1, random.integers(2, 5), 8), random.uniform(0.1, 0.9, 8)
        marginals *= np.floor(marginals @ sizes) / (marginals @ sizes)
        is_linked = np.append(False, random.random(7) < 0.3)
        answers.append(relaxation.is_mixable(marginals, sizes, is_linked, 10**6))
        assert answers[-1] == can_be_mixed(marginals, sizes, is_linked)
    assert 5 < sum(answers) < 55


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("mean", "levels", "bonus"), [(0, 2**12, 0.5), (-1, 2**12, 0.25), (0, 8, 1), (0, 2**12, 0), (0, 1, 4)]
)
def test_narrowing_decodes_the_same_structure_ties_included(mean, levels, bonus, exact, monkeypatch):
    scores = mean + torch.randint(-levels, levels, (6, 400)) / levels
    arguments = scores, BUDGETS, bonus * torch.randint(0, 3, (6, 399)).float()
    expected = budget_map(*arguments, lengths=LENGTHS, exact_budget=exact)
    monkeypatch.setattr(decoding, "LONG_ROW", 10)
    monkeypatch.setattr(decoding, "FIRST_OPEN", 2)
    assert budget_map(*arguments, lengths=LENGTHS, exact_budget=exact).equal(expected)


def test_a_long_row_needs_no_whole_trellis(monkeypatch):
    cells = []
    scores = torch.randn(1, 30_000)
    monkeypatch.setattr(Problem, "sparsemap_threads", lambda problem, _steps: cells.append(problem.cells) or 1)
    monkeypatch.setattr(decoding, "_decoder", lambda size: cells.append(size) or decoding._compiled_decoder())
    for operator in (sparsemap, budget_map):
        assert operator(scores, 6000, 1.0, exact_budget=True).sum().item() == pytest.approx(6000)
    assert max(cells) < 30_000 * 6000 / 100


def test_flat_scores_under_a_strong_transition_are_solved_in_small_blocks(monkeypatch):
    items, solve = [], active_set.solve_mixtures
    monkeypatch.setattr(active_set, "solve_mixtures", lambda *args: items.append(args[0].longest) or solve(*args))
    problem = read_problem(0.5 * torch.randn(2, 20_000), 4000, 2.0, None, True)
    assert relaxation.solve_relaxed(problem).is_solved.all()
    assert max(items) < 500  # of 2,000 groups


def test_only_rows_that_need_the_active_set_count_towards_its_memory(monkeypatch):
    scores = torch.randn(40, 2000)
    monkeypatch.setattr("lightning_rationales.solvers.problem.MEMORY_LIMIT", 45 * 2**20)  # enough for 15 such rows
    torch.testing.assert_close(sparsemap(scores, 400, 0.5, exact_budget=True).sum(1), torch.full((40,), 400.0))
    problem = read_problem(scores, 400, 0.5, None, True)
    assert problem.without(list(range(1, 40))).sparsemap_threads() == 1
    with pytest.raises(InputError, match="40 row"):
        problem.sparsemap_threads()


def test_a_full_mixture_gives_a_feasible_answer_and_a_warning(monkeypatch):
    monkeypatch.setattr("lightning_rationales.solvers.problem.MOST_ATOMS", 3)
    with pytest.warns(RuntimeWarning, match="structures"):
        marginals = sparsemap(0.1 * torch.randn(2, 60), 10, 0.05, exact_budget=True)
    torch.testing.assert_close(marginals.sum(1), torch.full((2,), 10.0))

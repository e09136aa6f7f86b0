from itertools import product

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from lightning_rationales import budget_map, gibbs_marginals, sparsemap


@st.composite
def problems(draw):
    """Scores from a coarse grid, so that ties are common, with or without a nudge that makes near-ties."""
    steps = draw(st.lists(st.integers(-6, 6), min_size=1, max_size=8))
    scale, nudge = draw(st.sampled_from([0.05, 0.25, 1.0, 1e6])), draw(st.sampled_from([0.0, 1e-9, 0.1]))
    scores = [scale * step + nudge * (7 * unit % 5) for unit, step in enumerate(steps)]
    exact = draw(st.booleans())
    budget = draw(st.integers(0, len(steps) + 2 * (not exact)))
    return scores, budget, draw(st.sampled_from([0.0, 0.02, 0.25, 1.0, 10.0])), exact


def enumerate_structures(scores, budget, transition, exact):
    every = torch.tensor(list(product((0.0, 1.0), repeat=len(scores))), dtype=torch.float64)
    kept = every[every.sum(1) == budget if exact else every.sum(1) <= budget]
    return kept, kept @ scores + transition * (kept[:, 1:] * kept[:, :-1]).sum(1)


def optimality_gap(marginals, structures, values):
    """An upper bound on ½‖μ − μ*‖². A linear program finds the best mixture that has these marginals."""
    from scipy.optimize import linprog

    gains = values - values.max() - structures @ marginals
    relevant = gains > gains.max() - 1e3  # the others cannot be in a solution, and would swamp the program
    equations = torch.cat([structures[relevant].T, torch.ones(1, int(relevant.sum()))])
    shortfalls = gains.max() - gains[relevant]
    mixture = linprog(shortfalls.numpy(), A_eq=equations.numpy(), b_eq=[*marginals.tolist(), 1.0])
    assert mixture.success, "no mixture of good structures has these marginals"
    return mixture.fun


@given(problems())
@example(([0.5] * 8, 3, 1.0, False))
@example(([0.0] * 7, 3, 0.0, True))
@example(([1e6] * 6, 2, 0.25, True))
@example(([0.3], 1, 1.0, False))
@example(([1.0, 2.0], 0, 1.0, False))
@example(([0.2, 0.7, 0.1], 9, 0.25, False))
def test_sparsemap_leaves_no_optimality_gap(problem):
    scores, budget, transition, exact = torch.tensor(problem[0], dtype=torch.float64), *problem[1:]
    structures, values = enumerate_structures(scores, budget, transition, exact)
    for given_as in (transition, torch.tensor(transition, dtype=torch.float64)):  # a plain 0 has a closed form
        marginals = sparsemap(scores[None], budget, given_as, exact_budget=exact)[0]
        assert optimality_gap(marginals, structures, values) < 1e-6


def test_the_gap_notices_a_wrong_answer():
    scores = torch.tensor([0.5, 0.4, 0.1], dtype=torch.float64)
    wrong = sparsemap(scores[None], 2, 0.05)[0]
    assert optimality_gap(wrong, *enumerate_structures(scores, 2, 0.25, False)) > 1e-3


@given(problems())
def test_map_is_the_best_structure(problem):
    scores, budget, transition, exact = torch.tensor(problem[0], dtype=torch.float64), *problem[1:]
    structures, values = enumerate_structures(scores, budget, transition, exact)
    chosen = budget_map(scores[None], budget, transition, exact_budget=exact)
    assert values[(structures == chosen).all(1)].item() == pytest.approx(values.max().item(), rel=1e-13, abs=1e-13)


@given(problems())
def test_gibbs_marginals_are_a_softmax_over_structures(problem):
    scores, budget, transition, exact = torch.tensor(problem[0], dtype=torch.float64), *problem[1:]
    structures, values = enumerate_structures(scores, budget, transition, exact)
    marginals = gibbs_marginals(scores[None], budget, transition, exact_budget=exact)[0]
    torch.testing.assert_close(marginals, values.softmax(0) @ structures, atol=1e-6, rtol=0)


@given(problems(), st.data())
def test_huge_scores_do_not_drown_the_others(problem, data):
    """Beside the same row with leads of 200, which decide as much and leave the sums exact."""
    scores, budget, transition, exact = torch.tensor([problem[0]], dtype=torch.float64).clamp(-6, 6), *problem[1:]
    signs = torch.tensor([data.draw(st.lists(st.sampled_from([0, 0, 1, -1]), min_size=8, max_size=8))])
    leads = (signs * torch.arange(1, 9))[:, : scores.shape[1]].double()

    def solve(operator, size):
        row = torch.where(leads == 0, scores, size * leads).requires_grad_()
        answer = operator(row, budget, transition, exact_budget=exact)
        if operator is budget_map:  # its score, as rounding may break a tie either way
            pairs = (answer[:, 1:] * answer[:, :-1]).sum()
            return (answer * torch.where(leads == 0, scores, 200 * leads)).sum() + transition * pairs
        return (answer, torch.autograd.grad(answer.square().sum(), row)) if operator is gibbs_marginals else answer

    for operator in (sparsemap, budget_map, gibbs_marginals):
        torch.testing.assert_close(solve(operator, 1e17), solve(operator, 200), atol=1e-4, rtol=0)


def test_one_huge_score_leaves_the_best_pair_beside_it():
    scores = torch.tensor([[1e17, -2, -2, 3, 3, -2]])
    for operator in (sparsemap, budget_map):
        assert operator(scores, 3, 1.0, exact_budget=True).tolist() == [[1, 0, 0, 1, 1, 0]]


def test_ties_go_to_the_earlier_unit():
    assert budget_map(torch.ones(1, 5), 2, exact_budget=True).tolist() == [[1, 1, 0, 0, 0]]

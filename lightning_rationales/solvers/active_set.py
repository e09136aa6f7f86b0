"""SparseMAP by Wolfe's active-set method, and its backward pass on the host.

The solution is a mixture of a few structures (see `mixture`), anchored at the MAP structure. Each step asks
Viterbi for the best structure under the scores less the marginals. If that beats the atoms it joins them,
and the weights are found again; if not, the mixture is optimal.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.solvers import mixture as mix
from lightning_rationales.solvers.compiler import (
    LANES,
    Pointer,
    count_ones,
    inner_kernel,
    kernel,
    larger,
    row_of,
    take_ticket,
)
from lightning_rationales.solvers.mixture import Mixture, add_at, dot, shifted, sum_at
from lightning_rationales.solvers.oracle import Oracle, prepare, propose, stripe_width
from lightning_rationales.solvers.problem import NO_LIMIT, Problem, run_rows
from lightning_rationales.solvers.transfer import Array, Gradients, to_host, to_tensor

SMALL_BATCH = 100_000  # trellis cells; up to here, a batch of easy rows is done before a thread has woken
EASY_ROW = 4  # atoms
THREADED_WORK = 30_000  # Gram entries that are worth a second thread
_NO_RULES = np.empty((0, 0, 2), np.int64)

LEAST_GAIN = 1e-10  # a structure that beats the atoms by less than this is not added
ROUNDING = 1e-15  # the relative error allowed for in a sum of scores
IDLE_STEPS = 16  # steps in a row whose gain is lost in rounding; ending there rules out a cycle

FEW_ATOMS = 8  # so short a search cannot have closed in on the optimum without spanning its face
OFF_SPAN = 1e-3  # a squared distance: about 1 for a new dimension, and rounding error otherwise
NUDGE = 1e-6  # far above the gains that the solver leaves, and far below the lead of the face over other structures
_MULTIPLIER, _INCREMENT, _LOW_BITS = np.uint64(6364136223846793005), np.uint64(1442695040888963407), np.uint64(40)


class Mixtures(NamedTuple):
    """Each row's solution."""

    marginals: Array  # [batch, length]
    atoms: Array  # [batch, places, words]: bit sets. A row's first `sizes` say where a structure differs from its last
    sizes: Array  # [batch]
    threads: int


def solve_mixtures(problem: Problem, max_steps: int, rules: Array = _NO_RULES) -> tuple[Mixtures, int]:
    """The solutions, and how many stopped short of the optimum. With `rules`, the oracle is `oracle._knapsack`."""
    batch, threads = len(problem.lengths), problem.sparsemap_threads(max_steps)
    capacity, words = problem.atom_table(max_steps)
    atoms = np.empty((batch, capacity + 1, words), np.int64)
    found = Mixtures(np.zeros(problem.scores.shape), atoms, np.empty(batch, np.int64), threads)
    tickets = np.zeros(1, np.int64)

    def solve(allowance: int = NO_LIMIT) -> int:
        table = np.empty(problem.cells + LANES * problem.longest)
        by_unit = np.empty((4, LANES * (2 * problem.longest + 1)))
        return solve_rows(tickets, problem, rules, max_steps, found, allowance, (table, by_unit, *_scratch(capacity)))

    unfinished = 0
    if threads > 1 and batch * problem.cells <= SMALL_BATCH:
        unfinished += solve(EASY_ROW * batch)
    if tickets[0] < batch:
        unfinished += sum(run_rows(solve, threads))
    return found, unfinished


def _scratch(capacity: int) -> tuple[Array, Array]:
    """A thread's space for one `Mixture`."""
    return np.empty((capacity, capacity)), np.empty((6, capacity))


@kernel
def solve_rows(
    tickets: Array, problem: Problem, rules: Array, max_steps: int, found: Mixtures, allowance: int, scratch: tuple
) -> int:
    """Solve rows until none is left, or their solutions hold `allowance` atoms. Returns how many stopped early."""
    table, by_unit, factor, by_atom = scratch
    unfinished = 0
    while allowance > 0:
        row = take_ticket(tickets)
        if row >= len(problem.scores):
            break
        length, budget = row_of(problem.lengths, row)[0], row_of(problem.budgets, row)[0]
        oracle = Oracle(
            row_of(problem.scores, row),
            row_of(problem.bonus, row),
            length,
            budget,
            problem.exact,
            len(rules) > 0,
            row_of(rules, row),
            stripe_width(length, budget, problem.exact),
            row_of(table, 0),
            row_of(by_unit, 0),
            row_of(by_unit, 1),
            row_of(by_unit, 2),
        )
        mixture = mix.of_row(found.atoms, row, factor, by_atom)
        size, finished = _solve(oracle, mixture, max_steps)
        if finished:
            size = _span_face(oracle, mixture, size, row_of(by_unit, 3))
        _write_marginals(mixture, size, row_of(found.marginals, row), length)
        row_of(found.sizes, row)[0] = size
        unfinished += not finished
        allowance -= size
    return unfinished


@inner_kernel
def _solve(oracle: Oracle, mixture: Mixture, max_steps: int) -> tuple[int, bool]:
    """Leave one row's solution in `mixture`. Returns its size, and whether it is optimal."""
    prepare(oracle)
    for word in range(mixture.words):
        mixture.anchor[word] = mixture.atoms[word] = 0
    propose(oracle, mixture, mixture.capacity)  # the place after the last is the anchor's

    size, level, objective, idle = 1, -1.0, -1.0, 0
    mixture.weights[0] = mixture.factor[0] = mixture.half_ones[0] = 1.0
    mixture.values[0] = mixture.half_values[0] = 0.0
    for step in range(max_steps + 1):
        mix.subtract_marginals(oracle.scores, oracle.length, mixture, mixture.weights, size, oracle.residual)
        mixture.values[size], error = _value(oracle, mixture, propose(oracle, mixture, size))
        mix.fill_column(mixture, size)
        gain = mixture.values[size] - dot(mixture.column, mixture.weights, size) - level
        if gain <= LEAST_GAIN + error or idle == IDLE_STEPS:
            return size, True
        is_full = size + 1 == mixture.capacity and size <= oracle.length
        if step == max_steps or is_full:
            break
        size, level = mix.reweight(mixture, mix.admit(mixture, size))
        reached = dot(mixture.values, mixture.weights, size) + level  # twice the objective
        idle = 0 if reached > objective else idle + 1
        objective = larger(objective, reached)
    return size, False


@inner_kernel
def _value(oracle: Oracle, mixture: Mixture, flips: Pointer) -> tuple[float, float]:
    """An atom's value, as `mixture` defines it, and the rounding error to expect in it."""
    scores, bonus = oracle.scores, oracle.bonus
    gained, lost, dropped = 0.0, 0.0, 0
    kept_before, base_before = 0, 0
    for word in range(mixture.words):
        base = mixture.anchor[word]
        kept = base ^ flips[word]
        base_pairs, kept_pairs = base & shifted(base, base_before), kept & shifted(kept, kept_before)
        gained += sum_at(scores, word, kept & ~base) + sum_at(bonus, word, kept_pairs & ~base_pairs)
        lost += sum_at(scores, word, base & ~kept) + sum_at(bonus, word, base_pairs & ~kept_pairs)
        dropped += count_ones(base & ~kept)
        kept_before, base_before = kept, base
    return gained - lost + dropped, ROUNDING * (abs(gained) + abs(lost))


@inner_kernel
def _write_marginals(mixture: Mixture, size: int, marginals: Pointer, length: int) -> None:
    mix.spread(mixture, size, mixture.weights, marginals)
    for word in range(mixture.words):
        always = (mixture.atoms[word] ^ mixture.anchor[word]) & ~mix.varying_units(mixture, size, word)
        add_at(marginals, word, always, 1.0)
    for unit in range(length):
        if marginals[unit] > 1.0:
            marginals[unit] = 1.0


@inner_kernel
def _span_face(oracle: Oracle, mixture: Mixture, size: int, direction: Pointer) -> int:
    """Add atoms of weight 0 to a solved mixture until it spans the face, and return the new size.

    The *face* is all the best structures under `scores − μ`, which the Jacobian needs.
    On a face of some 50 dimensions or more, the marginals converge before the atoms span it. So nudge the
    scores in a direction orthogonal to the atoms' span: if the face is wider, a structure outside the span wins.
    """
    if size <= FEW_ATOMS:
        return size
    while size + 1 < mixture.capacity:
        _draw(direction, oracle.length, size)  # anew each time, as a new atom takes much of the last one into the span
        for atom in range(size):
            flips, along = mix.flips_of(mixture, atom), 0.0
            for word in range(mixture.words):
                along += sum_at(direction, word, flips[word] ^ mixture.anchor[word])
            mixture.half_values[atom] = along
        mix.solve_transposed(mixture, size, mixture.half_values)
        mix.solve_weights(mixture, size, 0.0)
        for atom in range(size):
            mixture.target[atom] = mixture.weights[atom] + NUDGE * mixture.target[atom]
        mix.subtract_marginals(oracle.scores, oracle.length, mixture, mixture.target, size, oracle.residual)
        mix.subtract_multiple(oracle.residual, -NUDGE, direction, oracle.length)
        newcomer = propose(oracle, mixture, size)

        for word in range(mixture.words):
            if (newcomer[word] ^ mixture.atoms[word]) & ~mix.varying_units(mixture, size, word):
                return size  # a tie with a unit that is exactly 0 or 1, which gets no gradient
        mix.fill_column(mixture, size)
        squared_pivot = mix.pivot(mixture, size)
        if squared_pivot < OFF_SPAN:
            break
        mixture.weights[size] = mixture.values[size] = 0.0
        mix.append(mixture, size, squared_pivot)
        size += 1
    return size


@inner_kernel
def _draw(direction: Pointer, length: int, seed: int) -> None:
    """Numbers in −1..1, from a generator of our own (Knuth's MMIX), so that a row always gets the same."""
    state = np.uint64(seed)
    for unit in range(length):
        state = state * _MULTIPLIER + _INCREMENT
        direction[unit] = (state >> _LOW_BITS) / 2.0**23 - 1.0


def gradients(found: Mixtures, upstream: Tensor, with_edges: bool) -> Gradients:
    """The backward pass, for a gradient that is on the host."""
    (of_marginals,) = to_host(upstream)
    of_scores, of_bonus = np.zeros(upstream.shape), np.zeros(upstream.shape if with_edges else (0, 0))
    tickets, largest = np.zeros(1, np.int64), max(found.sizes.tolist(), default=1)
    threads = found.threads if found.threads > 1 and found.sizes @ found.sizes > THREADED_WORK else 1
    run_rows(lambda: backward_rows(tickets, of_marginals, found, of_scores, of_bonus, _scratch(largest)), threads)
    return to_tensor(of_scores, upstream), torch.from_numpy(of_bonus[:, 1:]) if with_edges else None


@kernel
def backward_rows(
    tickets: Array, upstream: Array, found: Mixtures, of_scores: Array, of_bonus: Array, scratch: tuple[Array, Array]
) -> None:
    """Add the gradients of the rows drawn from `tickets` to `of_scores`, and to `of_bonus` unless it is empty.

    With the atoms fixed, the weights are linear in the atoms' values. So the gradient in the values solves
    the same symmetric system as the weights do, for `upstream · atom` and a total of 0.
    """
    while True:
        row = take_ticket(tickets)
        if row >= len(upstream):
            return
        mixture, size = mix.of_row(found.atoms, row, *scratch), row_of(found.sizes, row)[0]
        if size > 1:
            _gradient_in_values(row_of(upstream, row), mixture, size)
            mix.spread(mixture, size, mixture.target, row_of(of_scores, row))
            if len(of_bonus):
                _spread_over_pairs(mixture, size, row_of(of_bonus, row))


@inner_kernel
def _gradient_in_values(upstream: Pointer, mixture: Mixture, size: int) -> None:
    """Leaves it in `mixture.target`. R is built anew, as keeping every row's would take far more memory."""
    for atom in range(size):
        mixture.values[atom] = 0.0
    for word in range(mixture.words):
        varying = mix.varying_units(mixture, size, word)
        for atom in range(size):
            kept = mix.flips_of(mixture, atom)[word] ^ mixture.anchor[word]
            mixture.values[atom] += sum_at(upstream, word, kept & varying)
    for atom in range(size):
        mix.fill_column(mixture, atom)
        mix.append(mixture, atom, mix.pivot(mixture, atom))
    mix.solve_weights(mixture, size, 0.0)


@inner_kernel
def _spread_over_pairs(mixture: Mixture, size: int, of_bonus: Pointer) -> None:
    for atom in range(size):
        flips, before = mix.flips_of(mixture, atom), 0
        for word in range(mixture.words):
            kept = flips[word] ^ mixture.anchor[word]
            add_at(of_bonus, word, kept & shifted(kept, before), mixture.target[atom])
            before = kept

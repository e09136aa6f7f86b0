"""SparseMAP by Wolfe's active-set method.

The solution is a mixture of a few structures (see `mixture`), anchored at the MAP structure. Each step asks
Viterbi for the best structure under the scores less the marginals. If that beats the atoms it joins them,
and the weights are found again; if not, the mixture is optimal.
"""

import numpy as np

from lightning_rationales.solvers import mixture as mix
from lightning_rationales.solvers.bitsets import add_at, shifted, sum_at
from lightning_rationales.solvers.cholesky import dot
from lightning_rationales.solvers.compiled import Array, count_ones, inner_kernel, kernel, take_ticket
from lightning_rationales.solvers.jacobian import span_face
from lightning_rationales.solvers.lanes import LANES
from lightning_rationales.solvers.mixture import Mixture
from lightning_rationales.solvers.viterbi import best_structure, pad, stripe, stripe_width

LEAST_GAIN = 1e-10  # a structure that beats the atoms by less than this is not added
ROUNDING = 1e-15  # the relative error allowed for in a sum of scores
IDLE_STEPS = 16  # steps in a row whose gain is lost in rounding; ending there rules out a cycle


@kernel
def solve_rows(
    tickets: Array,
    scores: Array,
    bonus: Array,
    lengths: Array,
    budgets: Array,
    exact: bool,
    longest: int,
    cells: int,
    max_steps: int,
    marginals: Array,
    atoms: Array,
    sizes: Array,
    allowance: int,
) -> int:
    """Solve the rows drawn from `tickets`, and return how many of them hit the step limit.

    Fills `marginals` [batch, length], which come zeroed, `sizes` [batch] with the number of atoms, and
    `atoms` [batch, capacity + 1, words] with their bit sets. A row's last bit set is its anchor.
    Stops drawing rows once their solutions hold `allowance` atoms in all.
    """
    mixture = mix.allocate(atoms.shape[1] - 1)
    table = np.empty(cells + LANES * longest)
    scratch = np.empty((4, LANES * (2 * longest + 1)))
    unfinished = 0
    while allowance > 0:
        row = take_ticket(tickets)
        if row >= len(scores):
            break
        sizes[row], finished = _solve(
            scores[row, : lengths[row]], bonus[row], budgets[row], exact, max_steps, mixture, atoms[row], table, scratch
        )
        _write_marginals(atoms[row], mixture.weights, sizes[row], marginals[row])
        unfinished += not finished
        allowance -= sizes[row]
    return unfinished


@inner_kernel
def _solve(
    scores: Array,
    bonus: Array,
    budget: int,
    exact: bool,
    max_steps: int,
    mixture: Mixture,
    atoms: Array,
    table: Array,
    scratch: Array,
) -> tuple[int, bool]:
    """Leave one row's solution in `mixture` and `atoms`. Returns its size, and whether it is optimal."""
    length, anchor = len(scores), atoms[-1]
    residual, striped_scores, striped_bonus = scratch[0], scratch[1], scratch[2]
    width = stripe_width(length, budget, exact)
    pad(bonus, length, LANES * width + budget, 0.0, residual)
    stripe(residual, budget, width, striped_bonus)
    pad(scores, length, LANES * width + budget, -np.inf, residual)
    stripe(residual, budget, width, striped_scores)
    for word in range(len(anchor)):
        anchor[word] = atoms[0, word] = 0
    best_structure(striped_scores, striped_bonus, budget, width, exact, table, anchor)

    size, level, objective, idle = 1, -1.0, -1.0, 0
    mixture.weights[0] = mixture.factor[0, 0] = mixture.half_ones[0] = 1.0
    mixture.values[0] = mixture.half_values[0] = 0.0
    for step in range(max_steps + 1):
        mix.subtract_marginals(scores, atoms, mixture.weights, size, residual)
        stripe(residual, budget, width, striped_scores)
        newcomer = atoms[size]
        for word in range(len(anchor)):
            newcomer[word] = anchor[word]
        best_structure(striped_scores, striped_bonus, budget, width, exact, table, newcomer)

        mixture.values[size], error = _value(newcomer, anchor, scores, bonus)
        mix.fill_column(mixture, atoms, size)
        gain = mixture.values[size] - dot(mixture.column, mixture.weights, size) - level
        if gain <= LEAST_GAIN + error or idle == IDLE_STEPS:
            return span_face(scores, budget, width, exact, mixture, atoms, size, table, scratch), True
        if step < max_steps:
            size, level = mix.reweight(mixture, atoms, mix.admit(mixture, atoms, size))
            reached = dot(mixture.values, mixture.weights, size) + level  # twice the objective
            idle = 0 if reached > objective else idle + 1
            objective = max(objective, reached)
    return size, False


@inner_kernel
def _value(flips: Array, anchor: Array, scores: Array, bonus: Array) -> tuple[float, float]:
    """An atom's value, as `mixture` defines it, and the rounding error to expect in it."""
    gained, lost, dropped = 0.0, 0.0, 0
    kept_before, base_before = 0, 0
    for word in range(len(anchor)):
        base, kept = anchor[word], anchor[word] ^ flips[word]
        base_pairs, kept_pairs = base & shifted(base, base_before), kept & shifted(kept, kept_before)
        gained += sum_at(scores, word, kept & ~base) + sum_at(bonus, word, kept_pairs & ~base_pairs)
        lost += sum_at(scores, word, base & ~kept) + sum_at(bonus, word, base_pairs & ~kept_pairs)
        dropped += count_ones(base & ~kept)
        kept_before, base_before = kept, base
    return gained - lost + dropped, ROUNDING * (abs(gained) + abs(lost))


@inner_kernel
def _write_marginals(atoms: Array, weights: Array, size: int, marginals: Array) -> None:
    for word in range(atoms.shape[1]):
        varying, base = mix.varying_units(atoms, size, word), atoms[-1, word]
        add_at(marginals, word, (atoms[0, word] ^ base) & ~varying, 1.0)
        for atom in range(size):
            add_at(marginals, word, (atoms[atom, word] ^ base) & varying, weights[atom])
    for unit in range(len(marginals)):
        marginals[unit] = min(marginals[unit], 1.0)

"""SparseMAP by Wolfe's active-set method.

The solution is a mixture of a few structures (see `mixture`), anchored at the MAP structure. Each step asks
Viterbi for the best structure under the scores less the marginals. If that beats the atoms it joins them,
and the weights are found again; if not, the mixture is optimal.
"""

from lightning_rationales.solvers.kernels import mixture as mix
from lightning_rationales.solvers.kernels.bitsets import add_at, shifted, sum_at
from lightning_rationales.solvers.kernels.cholesky import dot
from lightning_rationales.solvers.kernels.compiler import Array, inner_kernel, kernel
from lightning_rationales.solvers.kernels.face import span_face
from lightning_rationales.solvers.kernels.intrinsics import count_ones, larger, take_ticket
from lightning_rationales.solvers.kernels.mixture import Mixture
from lightning_rationales.solvers.kernels.oracle import Oracle, prepare, propose
from lightning_rationales.solvers.kernels.pointers import Pointer, row_of
from lightning_rationales.solvers.kernels.viterbi import stripe_width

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
    rules: Array,
    max_steps: int,
    marginals: Array,
    atoms: Array,
    sizes: Array,
    allowance: int,
    table: Array,
    by_unit: Array,
    factor: Array,
    by_atom: Array,
) -> int:
    """Solve the rows drawn from `tickets`, and return how many of them stopped early.

    Fills `marginals` [batch, length], which come zeroed, `sizes` [batch] with the number of atoms, and
    `atoms` [batch, capacity + 1, words] with their bit sets. A row's last bit set is its anchor.
    Stops drawing rows once their solutions hold `allowance` atoms in all.
    `rules` are those of `knapsack`, or empty. The last four arrays are this thread's scratch space.
    """
    unfinished = 0
    while allowance > 0:
        row = take_ticket(tickets)
        if row >= len(scores):
            break
        length, budget = row_of(lengths, row)[0], row_of(budgets, row)[0]
        oracle = Oracle(
            row_of(scores, row),
            row_of(bonus, row),
            length,
            budget,
            exact,
            len(rules) > 0,
            row_of(rules, row),
            stripe_width(length, budget, exact),
            row_of(table, 0),
            row_of(by_unit, 0),
            row_of(by_unit, 1),
            row_of(by_unit, 2),
        )
        mixture = mix.of_row(atoms, row, factor, by_atom)
        size, finished = _solve(oracle, mixture, max_steps)
        if finished:
            size = span_face(oracle, mixture, size, row_of(by_unit, 3))
        _write_marginals(mixture, size, row_of(marginals, row), length)
        row_of(sizes, row)[0] = size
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

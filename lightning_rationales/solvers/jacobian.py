"""SparseMAP's Jacobian: the projection onto the optimal *face*, which the best structures under `scores − μ` span."""

from lightning_rationales.solvers import cholesky
from lightning_rationales.solvers import mixture as mix
from lightning_rationales.solvers.bitsets import add_at, shifted, sum_at
from lightning_rationales.solvers.compiled import Array, inner_kernel, kernel, take_ticket, unsigned
from lightning_rationales.solvers.mixture import Mixture
from lightning_rationales.solvers.viterbi import best_structure, stripe

FEW_ATOMS = 8  # so short a search cannot have closed in on the optimum without spanning its face
OFF_SPAN = 1e-3  # a squared distance: about 1 for a new dimension, and rounding error otherwise
NUDGE = 1e-6  # far above the gains that the solver leaves, and far below the lead of the face over other structures


@inner_kernel
def span_face(
    scores: Array,
    budget: int,
    width: int,
    exact: bool,
    mixture: Mixture,
    atoms: Array,
    size: int,
    table: Array,
    scratch: Array,
) -> int:
    """Add atoms of weight 0 to a solved mixture until it spans the face, and return the new size.

    On a face of some 50 dimensions or more, the marginals converge before the atoms span it. So nudge the
    scores in a direction orthogonal to the atoms' span: if the face is wider, a structure outside the span wins.
    """
    if size <= FEW_ATOMS:
        return size
    residual, striped_scores, striped_bonus, direction = scratch[0], scratch[1], scratch[2], scratch[3]
    while size + 1 < len(mixture.weights):
        _draw(direction, len(scores), size)  # anew each time, as a new atom takes much of the last one into the span
        for atom in range(size):
            mixture.half_values[atom] = 0.0
            for word in range(atoms.shape[1]):
                mixture.half_values[atom] += sum_at(direction, word, atoms[atom, word] ^ atoms[-1, word])
        cholesky.solve_transposed(mixture.factor, size, mixture.half_values)
        mix.solve_weights(mixture, size, 0.0)
        for atom in range(size):
            mixture.target[atom] = mixture.weights[atom] + NUDGE * mixture.target[atom]
        mix.subtract_marginals(scores, atoms, mixture.target, size, residual)
        for unit in range(len(scores)):
            residual[unit] += NUDGE * direction[unit]
        stripe(residual, budget, width, striped_scores)
        for word in range(atoms.shape[1]):
            atoms[size, word] = atoms[-1, word]
        best_structure(striped_scores, striped_bonus, budget, width, exact, table, atoms[size])

        for word in range(atoms.shape[1]):
            if (atoms[size, word] ^ atoms[0, word]) & ~mix.varying_units(atoms, size, word):
                return size  # a tie with a unit that is exactly 0 or 1, which gets no gradient
        mix.fill_column(mixture, atoms, size)
        squared_pivot = mix.pivot(mixture, size)
        if squared_pivot < OFF_SPAN:
            break
        mixture.weights[size] = mixture.values[size] = 0.0
        mix.append(mixture, size, squared_pivot)
        size += 1
    return size


@inner_kernel
def _draw(direction: Array, length: int, seed: int) -> None:
    """Numbers in −1..1, from a generator of our own (Knuth's MMIX), so that a row always gets the same."""
    state = unsigned(seed)
    for unit in range(length):
        state = state * unsigned(6364136223846793005) + unsigned(1442695040888963407)
        direction[unit] = (state >> unsigned(40)) / 2.0**23 - 1.0


@kernel
def backward_rows(
    tickets: Array, upstream: Array, atoms: Array, sizes: Array, of_scores: Array, of_bonus: Array
) -> None:
    """Add the gradients of the rows drawn from `tickets` to `of_scores`, and to `of_bonus` unless it is empty.

    With the atoms fixed, the weights are linear in the atoms' values. So the gradient in the values solves
    the same symmetric system as the weights do, for `upstream · atom` and a total of 0.
    """
    largest = 1
    for size in sizes:
        largest = max(largest, size)
    mixture = mix.allocate(largest)
    while True:
        row = take_ticket(tickets)
        if row >= len(upstream):
            return
        if sizes[row] > 1:
            _gradient_in_values(upstream[row], mixture, atoms[row], sizes[row])
            _spread(mixture.target, atoms[row], sizes[row], of_scores[row])
            if len(of_bonus):
                _spread_over_pairs(mixture.target, atoms[row], sizes[row], of_bonus[row])


@inner_kernel
def _gradient_in_values(upstream: Array, mixture: Mixture, atoms: Array, size: int) -> None:
    """Leaves it in `mixture.target`. R is built anew, as keeping every row's would take far more memory."""
    for atom in range(size):
        mixture.values[atom] = 0.0
    for word in range(atoms.shape[1]):
        varying, base = mix.varying_units(atoms, size, word), atoms[-1, word]
        for atom in range(size):
            mixture.values[atom] += sum_at(upstream, word, (atoms[atom, word] ^ base) & varying)
    for atom in range(size):
        mix.fill_column(mixture, atoms, atom)
        mix.append(mixture, atom, mix.pivot(mixture, atom))
    mix.solve_weights(mixture, size, 0.0)


@inner_kernel
def _spread(of_values: Array, atoms: Array, size: int, of_scores: Array) -> None:
    for word in range(atoms.shape[1]):
        varying, base = mix.varying_units(atoms, size, word), atoms[-1, word]
        for atom in range(size):
            add_at(of_scores, word, (atoms[atom, word] ^ base) & varying, of_values[atom])


@inner_kernel
def _spread_over_pairs(of_values: Array, atoms: Array, size: int, of_bonus: Array) -> None:
    for atom in range(size):
        before = 0
        for word in range(atoms.shape[1]):
            kept = atoms[atom, word] ^ atoms[-1, word]
            add_at(of_bonus, word, kept & shifted(kept, before), of_values[atom])
            before = kept

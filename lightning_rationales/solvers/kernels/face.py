"""Complete a solution to the optimal *face*: all the best structures under `scores − μ`, which the Jacobian needs."""

import numpy as np

from lightning_rationales.solvers.kernels import cholesky
from lightning_rationales.solvers.kernels import mixture as mix
from lightning_rationales.solvers.kernels.bitsets import sum_at
from lightning_rationales.solvers.kernels.compiler import inner_kernel
from lightning_rationales.solvers.kernels.mixture import Mixture
from lightning_rationales.solvers.kernels.oracle import Oracle, propose
from lightning_rationales.solvers.kernels.pointers import Pointer

FEW_ATOMS = 8  # so short a search cannot have closed in on the optimum without spanning its face
OFF_SPAN = 1e-3  # a squared distance: about 1 for a new dimension, and rounding error otherwise
NUDGE = 1e-6  # far above the gains that the solver leaves, and far below the lead of the face over other structures
_MULTIPLIER, _INCREMENT, _LOW_BITS = np.uint64(6364136223846793005), np.uint64(1442695040888963407), np.uint64(40)


@inner_kernel
def span_face(oracle: Oracle, mixture: Mixture, size: int, direction: Pointer) -> int:
    """Add atoms of weight 0 to a solved mixture until it spans the face, and return the new size.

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
        cholesky.solve_transposed(mixture.factor, mixture.capacity, size, mixture.half_values)
        mix.solve_weights(mixture, size, 0.0)
        for atom in range(size):
            mixture.target[atom] = mixture.weights[atom] + NUDGE * mixture.target[atom]
        mix.subtract_marginals(oracle.scores, oracle.length, mixture, mixture.target, size, oracle.residual)
        cholesky.subtract_multiple(oracle.residual, -NUDGE, direction, oracle.length)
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

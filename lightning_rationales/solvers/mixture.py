"""A mixture of structures, the *atoms*, and the linear algebra that finds its best weights.

An atom is stored as the bit set x of the units where it differs from a fixed structure, the *anchor*. Up to
a constant, the SparseMAP objective of weights p is then `Σ p_a value_a − ½ ‖Σ p_a x_a‖²`, with

    value = score(atom) − score(anchor) + the number of the anchor's units that the atom drops.

These numbers stay small however large the scores are, and a Gram entry is a count of common bits. The Gram
matrix G has 1 added to every entry, so that it is regular exactly when the atoms are affinely independent.
The weights that are best among those summing to 1 solve `G p = values − level`, for one number `level`.
"""

import math
from typing import NamedTuple

import numpy as np

from lightning_rationales.solvers import cholesky
from lightning_rationales.solvers.bitsets import add_at, shifted
from lightning_rationales.solvers.cholesky import dot
from lightning_rationales.solvers.compiled import Array, count_ones, inner_kernel, kernel

LEAST_WEIGHT = 1e-12  # an atom with less is dropped, so that the zeros of the answer are exact
LEAST_PIVOT = 1e-10  # relative; below it a new atom lies in the affine hull of the others


class Mixture(NamedTuple):
    """Arrays with an entry an atom. The first `size` are in use, and the next holds a newcomer."""

    factor: Array  # R, with RᵀR = G
    weights: Array
    values: Array
    half_values: Array  # R⁻ᵀ · values
    half_ones: Array  # R⁻ᵀ · 1
    column: Array  # the newcomer's column of G
    target: Array  # scratch


@kernel
def allocate(capacity: int) -> Mixture:
    vectors = np.empty((6, capacity))
    factor = np.empty((capacity, capacity))
    return Mixture(factor, vectors[0], vectors[1], vectors[2], vectors[3], vectors[4], vectors[5])


@inner_kernel
def fill_column(mixture: Mixture, atoms: Array, size: int) -> None:
    """Work out the newcomer's column of G."""
    for atom in range(size + 1):
        common = 1
        for word in range(atoms.shape[1]):
            common += count_ones(atoms[atom, word] & atoms[size, word])
        mixture.column[atom] = common


@inner_kernel
def pivot(mixture: Mixture, size: int) -> float:
    """Turn `column` into the newcomer's column of R, and return the square of its last entry."""
    cholesky.solve_transposed(mixture.factor, size, mixture.column)
    return mixture.column[size] - dot(mixture.column, mixture.column, size)


@inner_kernel
def append(mixture: Mixture, size: int, squared_pivot: float) -> None:
    """Extend R by the newcomer, after `pivot`."""
    factor, _, values, half_values, half_ones, column, _ = mixture
    for atom in range(size):
        factor[atom, size] = column[atom]
    factor[size, size] = math.sqrt(squared_pivot)
    half_values[size] = (values[size] - dot(column, half_values, size)) / factor[size, size]
    half_ones[size] = (1.0 - dot(column, half_ones, size)) / factor[size, size]


@inner_kernel
def solve_weights(mixture: Mixture, size: int, total: float) -> float:
    """Solve `G · target = values − level` with `Σ target = total`, and return the level."""
    factor, _, _, half_values, half_ones, _, target = mixture
    level = (dot(half_values, half_ones, size) - total) / dot(half_ones, half_ones, size)
    for atom in range(size):
        target[atom] = half_values[atom] - level * half_ones[atom]
    cholesky.solve(factor, size, target)
    return level


@inner_kernel
def admit(mixture: Mixture, atoms: Array, size: int) -> int:
    """Add the newcomer, whose `column` and value are filled in, and return the new size.

    The bonus is not linear in the units, so a newcomer can improve on the mixture though it is an affine
    combination of the atoms. Weight then moves from that combination to it, which leaves the marginals as
    they are, until an atom has none left and gives up its place.
    """
    weights, column = mixture.weights, mixture.column
    weights[size] = 0.0
    while True:
        squared_pivot = pivot(mixture, size)
        if squared_pivot > LEAST_PIVOT * column[size] and size + 1 < len(weights):
            append(mixture, size, squared_pivot)
            return size + 1
        cholesky.solve(mixture.factor, size, column)
        leaving, step = 0, np.inf
        for atom in range(size):
            if column[atom] > 1e-9 and weights[atom] < step * column[atom]:
                leaving, step = atom, weights[atom] / column[atom]
        for atom in range(size):
            weights[atom] = max(weights[atom] - step * column[atom], 0.0)
        weights[size] += step
        _remove(mixture, atoms, size, leaving)
        size -= 1
        fill_column(mixture, atoms, size)


@inner_kernel
def reweight(mixture: Mixture, atoms: Array, size: int) -> tuple[int, float]:
    """Move to the best weights, dropping the atoms that reach 0 on the way. Returns the size and level."""
    weights, target = mixture.weights, mixture.target
    while True:
        level = solve_weights(mixture, size, 1.0)
        leaving, step = -1, np.inf
        for atom in range(size):
            if target[atom] < LEAST_WEIGHT:
                reach = weights[atom] / (weights[atom] - target[atom]) if target[atom] < 0.0 else 1.0
                if reach < step:
                    leaving, step = atom, reach
        if leaving < 0:
            for atom in range(size):
                weights[atom] = target[atom]
            return size, level
        for atom in range(size):
            weights[atom] = max(weights[atom] + step * (target[atom] - weights[atom]), 0.0)
        _remove(mixture, atoms, size, leaving)
        size -= 1


@inner_kernel
def _remove(mixture: Mixture, atoms: Array, size: int, leaving: int) -> None:
    """Drop an atom. Those after it move up, the newcomer too."""
    factor, weights, values, half_values, half_ones, _, _ = mixture
    cholesky.delete_column(factor, size, leaving, half_values, half_ones)
    for atom in range(leaving, size):
        weights[atom], values[atom] = weights[atom + 1], values[atom + 1]
        for word in range(atoms.shape[1]):
            atoms[atom, word] = atoms[atom + 1, word]


@inner_kernel
def subtract_marginals(scores: Array, atoms: Array, weights: Array, size: int, residual: Array) -> None:
    """`residual = scores − μ`, with μ summed up from its jumps: an atom has far fewer runs than units."""
    length = len(scores)
    for unit in range(length):  # a jump just past the end lands on the padding, which stays −inf
        residual[unit] = 0.0
    for atom in range(size):
        before = 0
        for word in range(atoms.shape[1]):
            kept = atoms[atom, word] ^ atoms[-1, word]
            after = shifted(kept, before)
            add_at(residual, word, kept & ~after, weights[atom])
            add_at(residual, word, after & ~kept, -weights[atom])
            before = kept
    marginal = 0.0
    for unit in range(length):
        marginal += residual[unit]
        residual[unit] = scores[unit] - marginal


@inner_kernel
def varying_units(atoms: Array, size: int, word: int) -> int:
    """The units of a word on which the atoms disagree. All others are exactly 0 or 1, with no gradient."""
    bits = 0
    for atom in range(1, size):
        bits |= atoms[atom, word] ^ atoms[0, word]
    return bits

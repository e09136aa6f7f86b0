"""A mixture of structures, the *atoms*, and the linear algebra that finds its best weights.

An atom is stored as the bit set x of the units where it differs from a fixed structure, the *anchor*. Up to
a constant, the SparseMAP objective of weights p is then `Σ p_a value_a − ½ ‖Σ p_a x_a‖²`, with

    value = score(atom) − score(anchor) + the number of the anchor's units that the atom drops.

These numbers stay small however large the scores are, and a Gram entry is a count of common bits. The Gram
matrix G has 1 added to every entry, so that it is regular exactly when the atoms are affinely independent.
The weights that are best among those summing to 1 solve `G p = values − level`, for one number `level`.

A bit set is a row of int64 words: unit i is bit `i % 64` of word `i // 64`.
"""

import math
from typing import NamedTuple

import numpy as np

from lightning_rationales.solvers.compiler import (
    LANES,
    Pointer,
    add,
    advance,
    count_ones,
    inner_kernel,
    larger,
    load,
    lowest_one,
    multiply,
    pack,
    row_of,
    unpack,
)
from lightning_rationales.solvers.transfer import Array

LEAST_WEIGHT = 1e-12  # an atom with less is dropped, so that the zeros of the answer are exact
LEAST_PIVOT = 1e-10  # relative; below it a new atom lies in the affine hull of the others


class Mixture(NamedTuple):
    """Places for `capacity` atoms. The first `size` are in use, and the next holds a newcomer."""

    capacity: int
    words: int  # of each bit set
    atoms: Pointer
    anchor: Pointer
    factor: Pointer  # the upper-triangular R, with RᵀR = G; its rows lie `capacity` entries apart
    weights: Pointer
    values: Pointer
    half_values: Pointer  # R⁻ᵀ · values
    half_ones: Pointer  # R⁻ᵀ · 1
    column: Pointer  # the newcomer's column of G
    target: Pointer  # scratch


@inner_kernel
def of_row(atoms: Array, row: int, factor: Array, by_atom: Array) -> Mixture:
    """A mixture that lives in `atoms[row]`, whose last bit set is the anchor, and in the two scratch arrays."""
    capacity, words = len(factor), atoms.shape[2]
    bit_sets = row_of(atoms, row)
    return Mixture(
        capacity,
        words,
        bit_sets,
        advance(bit_sets, (atoms.shape[1] - 1) * words),
        row_of(factor, 0),
        row_of(by_atom, 0),
        row_of(by_atom, 1),
        row_of(by_atom, 2),
        row_of(by_atom, 3),
        row_of(by_atom, 4),
        row_of(by_atom, 5),
    )


@inner_kernel
def flips_of(mixture: Mixture, atom: int) -> Pointer:
    return advance(mixture.atoms, atom * mixture.words)


@inner_kernel
def fill_column(mixture: Mixture, size: int) -> None:
    """Work out the newcomer's column of G."""
    newcomer = flips_of(mixture, size)
    for atom in range(size + 1):
        flips, common = flips_of(mixture, atom), 1
        for word in range(mixture.words):
            common += count_ones(flips[word] & newcomer[word])
        mixture.column[atom] = common


@inner_kernel
def pivot(mixture: Mixture, size: int) -> float:
    """Turn `column` into the newcomer's column of R, and return the square of its last entry."""
    solve_transposed(mixture, size, mixture.column)
    return mixture.column[size] - dot(mixture.column, mixture.column, size)


@inner_kernel
def append(mixture: Mixture, size: int, squared_pivot: float) -> None:
    """Extend R by the newcomer, after `pivot`."""
    column, half_values, half_ones = mixture.column, mixture.half_values, mixture.half_ones
    column[size] = math.sqrt(squared_pivot)
    for atom in range(size + 1):
        mixture.factor[atom * mixture.capacity + size] = column[atom]
    half_values[size] = (mixture.values[size] - dot(column, half_values, size)) / column[size]
    half_ones[size] = (1.0 - dot(column, half_ones, size)) / column[size]


@inner_kernel
def solve_weights(mixture: Mixture, size: int, total: float) -> float:
    """Solve `G · target = values − level` with `Σ target = total`, and return the level."""
    half_values, half_ones, target = mixture.half_values, mixture.half_ones, mixture.target
    level = (dot(half_values, half_ones, size) - total) / dot(half_ones, half_ones, size)
    for atom in range(size):
        target[atom] = half_values[atom] - level * half_ones[atom]
    _solve(mixture, size, target)
    return level


@inner_kernel
def admit(mixture: Mixture, size: int) -> int:
    """Add the newcomer, whose `column` and value are filled in, and return the new size.

    The bonus is not linear in the units, so a newcomer can improve on the mixture though it is an affine
    combination of the atoms. Weight then moves from that combination to it, which leaves the marginals as
    they are, until an atom has none left and gives up its place.
    """
    weights, column = mixture.weights, mixture.column
    weights[size] = 0.0
    while True:
        squared_pivot = pivot(mixture, size)
        if squared_pivot > LEAST_PIVOT * column[size] and size + 1 < mixture.capacity:
            append(mixture, size, squared_pivot)
            return size + 1
        _solve(mixture, size, column)
        leaving, step = 0, np.inf
        for atom in range(size):
            if column[atom] > 1e-9 and weights[atom] < step * column[atom]:
                leaving, step = atom, weights[atom] / column[atom]
        for atom in range(size):
            weights[atom] = larger(weights[atom] - step * column[atom], 0.0)
        weights[size] += step
        _remove(mixture, size, leaving)
        size -= 1
        fill_column(mixture, size)


@inner_kernel
def reweight(mixture: Mixture, size: int) -> tuple[int, float]:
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
            weights[atom] = larger(weights[atom] + step * (target[atom] - weights[atom]), 0.0)
        _remove(mixture, size, leaving)
        size -= 1


@inner_kernel
def _remove(mixture: Mixture, size: int, leaving: int) -> None:
    """Drop an atom. Those after it move up, the newcomer too."""
    _delete_column(mixture, size, leaving)
    for atom in range(leaving, size):
        mixture.weights[atom] = mixture.weights[atom + 1]
        mixture.values[atom] = mixture.values[atom + 1]
    for word in range(leaving * mixture.words, size * mixture.words):
        mixture.atoms[word] = mixture.atoms[word + mixture.words]


@inner_kernel
def solve_transposed(mixture: Mixture, size: int, vector: Pointer) -> None:
    """Overwrite `vector` with R⁻ᵀ · vector."""
    for i in range(size):
        diagonal = advance(mixture.factor, i * mixture.capacity + i)
        vector[i] *= 1.0 / diagonal[0]
        subtract_multiple(advance(vector, i + 1), vector[i], advance(diagonal, 1), size - i - 1)


@inner_kernel
def _solve(mixture: Mixture, size: int, vector: Pointer) -> None:
    """Overwrite `vector` with R⁻¹ · vector."""
    for solved in range(size):
        i = size - 1 - solved
        diagonal = advance(mixture.factor, i * mixture.capacity + i)
        vector[i] = (vector[i] - dot(advance(diagonal, 1), advance(vector, i + 1), solved)) * (1.0 / diagonal[0])


@inner_kernel
def _delete_column(mixture: Mixture, size: int, column: int) -> None:
    """Remove a column of R, and restore the triangle by Givens rotations. The same keep the `half_` vectors true."""
    factor, stride = mixture.factor, mixture.capacity
    for i in range(size):
        row = advance(factor, i * stride)
        for j in range(larger(column, i - 1), size - 1):
            row[j] = row[j + 1]
    for i in range(column, size - 1):
        upper, lower = advance(factor, i * stride), advance(factor, (i + 1) * stride)
        norm = math.sqrt(upper[i] * upper[i] + lower[i] * lower[i])
        cos, sin = upper[i] / norm, lower[i] / norm
        for j in range(i, size - 1):
            _rotate(advance(upper, j), advance(lower, j), cos, sin)
        _rotate(advance(mixture.half_values, i), advance(mixture.half_values, i + 1), cos, sin)
        _rotate(advance(mixture.half_ones, i), advance(mixture.half_ones, i + 1), cos, sin)


@inner_kernel
def _rotate(upper: Pointer, lower: Pointer, cos: float, sin: float) -> None:
    above, below = upper[0], lower[0]
    upper[0] = cos * above + sin * below
    lower[0] = cos * below - sin * above


@inner_kernel
def dot(first: Pointer, second: Pointer, size: int) -> float:
    sums, i = pack(0.0, 0.0, 0.0, 0.0), 0
    while i + LANES <= size:
        sums = add(sums, multiply(load(first, i), load(second, i)))
        i += LANES
    a, b, c, d = unpack(sums)
    total = (a + b) + (c + d)
    for rest in range(size & (LANES - 1)):
        total += first[i + rest] * second[i + rest]
    return total


@inner_kernel
def subtract_multiple(vector: Pointer, multiple: float, other: Pointer, size: int) -> None:
    for i in range(size):
        vector[i] -= multiple * other[i]


@inner_kernel
def subtract_marginals(
    scores: Pointer, length: int, mixture: Mixture, weights: Pointer, size: int, residual: Pointer
) -> None:
    """`residual = scores − μ`, with μ summed up from its jumps: an atom has far fewer runs than units."""
    for unit in range(length):  # a jump just past the end lands on the padding, which stays −inf
        residual[unit] = 0.0
    for atom in range(size):
        flips, weight, before = flips_of(mixture, atom), weights[atom], 0
        for word in range(mixture.words):
            kept = flips[word] ^ mixture.anchor[word]
            after = shifted(kept, before)
            add_at(residual, word, kept & ~after, weight)
            add_at(residual, word, after & ~kept, -weight)
            before = kept
    marginal = 0.0
    for unit in range(length):
        marginal += residual[unit]
        residual[unit] = scores[unit] - marginal


@inner_kernel
def varying_units(mixture: Mixture, size: int, word: int) -> int:
    """The units of a word on which the atoms disagree. All others are exactly 0 or 1, with no gradient."""
    bits = 0
    for atom in range(1, size):
        bits |= flips_of(mixture, atom)[word] ^ mixture.atoms[word]
    return bits


@inner_kernel
def spread(mixture: Mixture, size: int, amounts: Pointer, totals: Pointer) -> None:
    """Add each atom's amount to the `totals` of the varying units that it keeps."""
    for word in range(mixture.words):
        varying, base = varying_units(mixture, size, word), mixture.anchor[word]
        for atom in range(size):
            add_at(totals, word, (flips_of(mixture, atom)[word] ^ base) & varying, amounts[atom])


@inner_kernel
def sum_at(values: Pointer, word: int, bits: int) -> float:
    """The sum of `values` over the units in `bits`, which is word number `word` of a set."""
    total = 0.0
    while bits:
        total += values[64 * word + lowest_one(bits)]
        bits &= bits - 1
    return total


@inner_kernel
def add_at(values: Pointer, word: int, bits: int, amount: float) -> None:
    """Add `amount` to `values` at the units in `bits`, which is word number `word` of a set."""
    while bits:
        values[64 * word + lowest_one(bits)] += amount
        bits &= bits - 1


@inner_kernel
def shifted(bits: int, word_before: int) -> int:
    """The units that come right after a unit of the set, in the word `bits`."""
    return bits << 1 | (word_before >> 63) & 1

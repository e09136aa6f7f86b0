"""An upper-triangular factor R of a Gram matrix RᵀR, kept up to date as columns come and go."""

import math

from lightning_rationales.solvers.compiled import Array, inner_kernel, unsigned
from lightning_rationales.solvers.lanes import LANES, add, load, multiply, pack, unpack


@inner_kernel
def dot(first: Array, second: Array, size: int) -> float:
    whole = size - size % LANES
    sums = pack(0.0, 0.0, 0.0, 0.0)
    for i in range(0, whole, LANES):
        sums = add(sums, multiply(load(first, i), load(second, i)))
    a, b, c, d = unpack(sums)
    total = (a + b) + (c + d)
    for i in range(unsigned(whole), unsigned(size)):
        total += first[i] * second[i]
    return total


@inner_kernel
def solve_transposed(factor: Array, size: int, vector: Array) -> None:
    """Overwrite `vector` with R⁻ᵀ · vector."""
    for i in range(size):
        entry = vector[i] = vector[i] * (1.0 / factor[i, i])
        for j in range(unsigned(i + 1), unsigned(size)):
            vector[j] -= entry * factor[i, j]


@inner_kernel
def solve(factor: Array, size: int, vector: Array) -> None:
    """Overwrite `vector` with R⁻¹ · vector."""
    for i in range(size - 1, -1, -1):
        vector[i] = (vector[i] - dot(factor[i, i + 1 :], vector[i + 1 :], size - i - 1)) * (1.0 / factor[i, i])


@inner_kernel
def delete_column(factor: Array, size: int, column: int, first: Array, second: Array) -> None:
    """Remove a column and restore the triangle by Givens rotations.

    `first` and `second` are vectors of the form R⁻ᵀ · v, which the same rotations keep so.
    """
    for i in range(size):
        for j in range(max(column, i - 1), size - 1):
            factor[i, unsigned(j)] = factor[i, unsigned(j + 1)]
    for i in range(column, size - 1):
        norm = math.sqrt(factor[i, i] ** 2 + factor[i + 1, i] ** 2)
        cos, sin = factor[i, i] / norm, factor[i + 1, i] / norm
        for j in range(unsigned(i), unsigned(size - 1)):
            upper, lower = factor[i, j], factor[i + 1, j]
            factor[i, j], factor[i + 1, j] = cos * upper + sin * lower, cos * lower - sin * upper
        first[i], first[i + 1] = cos * first[i] + sin * first[i + 1], cos * first[i + 1] - sin * first[i]
        second[i], second[i + 1] = (cos * second[i] + sin * second[i + 1], cos * second[i + 1] - sin * second[i])

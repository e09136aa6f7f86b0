"""An upper-triangular factor R of a Gram matrix RᵀR, kept up to date as columns come and go."""

import math

from lightning_rationales.solvers.compiled import Array, algebra_kernel, unsigned


@algebra_kernel
def solve_transposed(factor: Array, size: int, vector: Array) -> None:
    """Overwrite `vector` with R⁻ᵀ · vector."""
    for i in range(size):
        entry = vector[i] = vector[i] / factor[i, i]
        for j in range(unsigned(i + 1), unsigned(size)):
            vector[j] -= entry * factor[i, j]


@algebra_kernel
def solve(factor: Array, size: int, vector: Array) -> None:
    """Overwrite `vector` with R⁻¹ · vector."""
    for i in range(size - 1, -1, -1):
        known = 0.0
        for j in range(unsigned(i + 1), unsigned(size)):
            known += factor[i, j] * vector[j]
        vector[i] = (vector[i] - known) / factor[i, i]


@algebra_kernel
def dot(first: Array, second: Array, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += first[i] * second[i]
    return total


@algebra_kernel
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
        second[i], second[i + 1] = (
            cos * second[i] + sin * second[i + 1],
            cos * second[i + 1] - sin * second[i],
        )

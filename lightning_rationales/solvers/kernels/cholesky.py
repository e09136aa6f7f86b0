"""An upper-triangular factor R of a Gram matrix RᵀR, kept up to date as columns come and go.

The rows of `factor` lie `stride` entries apart.
"""

import math

from lightning_rationales.solvers.kernels.compiler import inner_kernel
from lightning_rationales.solvers.kernels.intrinsics import (
    LANES,
    Pointer,
    add,
    advance,
    larger,
    load,
    multiply,
    pack,
    unpack,
)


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
def solve_transposed(factor: Pointer, stride: int, size: int, vector: Pointer) -> None:
    """Overwrite `vector` with R⁻ᵀ · vector."""
    for i in range(size):
        diagonal = advance(factor, i * stride + i)
        vector[i] *= 1.0 / diagonal[0]
        subtract_multiple(advance(vector, i + 1), vector[i], advance(diagonal, 1), size - i - 1)


@inner_kernel
def solve(factor: Pointer, stride: int, size: int, vector: Pointer) -> None:
    """Overwrite `vector` with R⁻¹ · vector."""
    for solved in range(size):
        i = size - 1 - solved
        diagonal = advance(factor, i * stride + i)
        vector[i] = (vector[i] - dot(advance(diagonal, 1), advance(vector, i + 1), solved)) * (1.0 / diagonal[0])


@inner_kernel
def delete_column(factor: Pointer, stride: int, size: int, column: int, first: Pointer, second: Pointer) -> None:
    """Remove a column and restore the triangle by Givens rotations.

    `first` and `second` are vectors of the form R⁻ᵀ · v, which the same rotations keep so.
    """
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
        _rotate(advance(first, i), advance(first, i + 1), cos, sin)
        _rotate(advance(second, i), advance(second, i + 1), cos, sin)


@inner_kernel
def _rotate(upper: Pointer, lower: Pointer, cos: float, sin: float) -> None:
    above, below = upper[0], lower[0]
    upper[0] = cos * above + sin * below
    lower[0] = cos * below - sin * above

"""SparseMAP by Wolfe's active-set method, and its Jacobian.

The solution is a mixture of a few structures, the *atoms*. Each step asks Viterbi for the structure that
would improve the mixture most, adds it, and finds the best weights again, dropping atoms that lose theirs.

An atom is stored as the bit set x of the units where it differs from the *anchor*, the MAP structure. Up to
a constant, the objective of weights p is then `Σ p_a value_a − ½ ‖Σ p_a x_a‖²`, with

    value = score(atom) − score(anchor) + the number of the anchor's units that the atom drops.

These numbers stay small however large the scores are, and a Gram entry is a count of common bits. The Gram
matrix has 1 added to every entry, so that it is regular exactly when the atoms are affinely independent.
"""

import math

import numpy as np

from lightning_rationales.solvers import cholesky
from lightning_rationales.solvers.compiled import Array, count_ones, kernel, lowest_one, take_ticket, unsigned
from lightning_rationales.solvers.viterbi import best_structure

LEAST_GAIN = 1e-10  # a structure that promises less than this is not added
ROUNDING = 1e-15  # relative error allowed for in a sum of scores
LEAST_WEIGHT = 1e-12  # an atom with less is dropped, so that the zeros of the answer are exact
LEAST_PIVOT = 1e-10  # relative; below it a new atom lies in the affine hull of the others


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
) -> int:
    """Solve the rows drawn from `tickets`, and return how many of them hit the step limit.

    Fills `marginals` [batch, length], `sizes` [batch] with the number of atoms, and `atoms`
    [batch, capacity + 1, words] with their bit sets. A row's last bit set is its anchor.
    """
    capacity = atoms.shape[1] - 1
    table, factor = np.empty(2 * cells), np.empty((capacity, capacity))
    vectors, residual, units = np.empty((6, capacity)), np.empty(longest), np.empty(longest, np.int64)
    weights, values, half_values, half_ones, column, target = (
        vectors[0], vectors[1], vectors[2], vectors[3], vectors[4], vectors[5],
    )  # fmt: skip
    unfinished = 0
    while True:
        row = take_ticket(tickets)
        if row >= len(scores):
            break
        length, budget = lengths[row], budgets[row]
        row_scores, row_bonus, row_atoms, mean = scores[row], bonus[row], atoms[row], marginals[row]
        words = (length + 63) // 64
        anchor = row_atoms[capacity]
        anchor[:] = 0
        count = best_structure(row_scores, row_bonus, length, budget, exact, table, units)
        _flip(anchor, units, count)
        row_atoms[0] = 0
        size = 1
        weights[0], values[0], factor[0, 0], half_values[0], half_ones[0] = 1.0, 0.0, 1.0, 0.0, 1.0

        for step in range(max_steps + 1):
            _mix(row_atoms, weights, size, words, mean)
            for unit in range(length):
                kept = 1.0 - mean[unit] if _has(anchor, unit) else mean[unit]
                residual[unit] = row_scores[unit] - kept
            count = best_structure(residual, row_bonus, length, budget, exact, table, units)
            new = row_atoms[size]
            for word in range(words):
                new[word] = anchor[word]
            _flip(new, units, count)
            value, magnitude = _value(new, anchor, row_scores, row_bonus, length)
            _gram_column(row_atoms, size, words, column)
            gain = value - (cholesky.dot(column, weights, size) - 1.0)
            gain -= cholesky.dot(values, weights, size) - cholesky.dot(mean, mean, length)
            if gain <= LEAST_GAIN + ROUNDING * magnitude:
                break
            if step == max_steps:
                unfinished += 1
                break
            values[size], weights[size] = value, 0.0
            size = _add_atom(
                row_atoms, size, words, factor, weights, values, half_values, half_ones, column, target
            )
            size, stalled = _reweight(
                row_atoms, size, factor, weights, values, half_values, half_ones, target
            )
            if stalled:
                _mix(row_atoms, weights, size, words, mean)
                break
        sizes[row] = size
        _settle_constant_units(row_atoms, size, words, mean, 1.0)
        for unit in range(length):
            mean[unit] = min(mean[unit], 1.0)
            if _has(anchor, unit):
                mean[unit] = 1.0 - mean[unit]
    return unfinished


@kernel
def _has(bits: Array, unit: int) -> bool:
    return (bits[unsigned(unit >> 6)] >> (unit & 63)) & 1 == 1


@kernel
def _flip(bits: Array, units: Array, count: int) -> None:
    for i in range(count):
        bits[unsigned(units[i] >> 6)] ^= 1 << (units[i] & 63)


@kernel
def _mix(atoms: Array, weights: Array, size: int, words: int, mean: Array) -> None:
    mean[:] = 0.0
    for atom in range(size):
        weight = weights[atom]
        for word in range(words):
            bits = atoms[atom, word]
            while bits:
                mean[unsigned(64 * word + lowest_one(bits))] += weight
                bits &= bits - 1


@kernel
def _settle_constant_units(atoms: Array, size: int, words: int, mean: Array, value: float) -> None:
    for word in range(words):
        bits = -1
        for atom in range(size):
            bits &= atoms[atom, word]
        while bits:
            mean[64 * word + lowest_one(bits)] = value
            bits &= bits - 1


@kernel
def _value(flips: Array, anchor: Array, scores: Array, bonus: Array, length: int) -> tuple[float, float]:
    value, magnitude, dropped = 0.0, 0.0, 0
    carry, anchor_carry = 0, 0
    for word in range((length + 63) // 64):
        base, bits = anchor[word], flips[word]
        kept = base ^ bits
        dropped += count_ones(base & bits)
        while bits:
            bit = lowest_one(bits)
            score = scores[unsigned(64 * word + bit)]
            value += score * (2 * ((kept >> bit) & 1) - 1)
            magnitude += abs(score)
            bits &= bits - 1
        pairs = kept & (kept << 1 | carry)
        bits = pairs ^ (base & (base << 1 | anchor_carry))
        while bits:
            bit = lowest_one(bits)
            score = bonus[unsigned(64 * word + bit)]
            value += score * (2 * ((pairs >> bit) & 1) - 1)
            magnitude += score
            bits &= bits - 1
        carry, anchor_carry = (kept >> 63) & 1, (base >> 63) & 1
    return value + dropped, magnitude


@kernel
def _gram_column(atoms: Array, new: int, words: int, column: Array) -> None:
    for atom in range(new + 1):
        column[atom] = 1.0
    for word in range(words):
        bits = atoms[new, word]
        if bits:
            for atom in range(new + 1):
                column[atom] += count_ones(atoms[atom, word] & bits)


@kernel
def _add_atom(
    atoms: Array,
    size: int,
    words: int,
    factor: Array,
    weights: Array,
    values: Array,
    half_values: Array,
    half_ones: Array,
    column: Array,
    target: Array,
) -> int:
    while True:
        cholesky.solve_transposed(factor, size, column)
        pivot = column[size] - cholesky.dot(column, column, size)
        if pivot > LEAST_PIVOT * column[size] and size < len(factor) - 1:
            break
        cholesky.solve(factor, size, column)
        leaving, step = 0, np.inf
        for atom in range(size):
            if column[atom] > 1e-9 and weights[atom] < step * column[atom]:
                leaving, step = atom, weights[atom] / column[atom]
        for atom in range(size):
            weights[atom] = max(weights[atom] - step * column[atom], 0.0)
        weights[size] += step
        cholesky.delete_column(factor, size, leaving, half_values, half_ones)
        _close_gap(atoms, size + 1, leaving, weights, values)
        size -= 1
        _gram_column(atoms, size, words, column)
    pivot = math.sqrt(pivot)
    for atom in range(size):
        factor[atom, size] = column[atom]
    factor[size, size] = pivot
    half_values[size] = (values[size] - cholesky.dot(column, half_values, size)) / pivot
    half_ones[size] = (1.0 - cholesky.dot(column, half_ones, size)) / pivot
    return size + 1


@kernel
def _close_gap(atoms: Array, size: int, leaving: int, weights: Array, values: Array) -> None:
    for atom in range(leaving, size - 1):
        weights[atom], values[atom] = weights[atom + 1], values[atom + 1]
        for word in range(atoms.shape[1]):
            atoms[atom, word] = atoms[atom + 1, word]


@kernel
def _reweight(
    atoms: Array,
    size: int,
    factor: Array,
    weights: Array,
    values: Array,
    half_values: Array,
    half_ones: Array,
    target: Array,
) -> tuple[int, bool]:
    stalled = False
    while True:
        level = (cholesky.dot(half_values, half_ones, size) - 1.0) / cholesky.dot(half_ones, half_ones, size)
        for atom in range(size):
            target[atom] = half_values[atom] - level * half_ones[atom]
        cholesky.solve(factor, size, target)
        leaving, step = -1, np.inf
        for atom in range(size):
            if target[atom] < LEAST_WEIGHT:
                reach = weights[atom] / (weights[atom] - target[atom]) if target[atom] < 0.0 else 1.0
                if reach < step:
                    leaving, step = atom, reach
        if leaving < 0:
            for atom in range(size):
                weights[atom] = target[atom]
            return size, stalled
        for atom in range(size):
            weights[atom] = max(weights[atom] + step * (target[atom] - weights[atom]), 0.0)
        stalled = stalled or (leaving == size - 1 and step == 0.0)
        cholesky.delete_column(factor, size, leaving, half_values, half_ones)
        _close_gap(atoms, size, leaving, weights, values)
        size -= 1


@kernel
def backward_rows(
    tickets: Array,
    upstream: Array,
    lengths: Array,
    atoms: Array,
    sizes: Array,
    score_gradient: Array,
    bonus_gradient: Array,
) -> int:
    largest = 1
    for size in sizes:
        largest = max(largest, size)
    factor, vectors = np.empty((largest, largest)), np.empty((3, largest))
    column, half_ones, change = vectors[0], vectors[1], vectors[2]
    while True:
        row = take_ticket(tickets)
        if row >= len(upstream):
            break
        size, length, row_atoms, gradient = sizes[row], lengths[row], atoms[row], score_gradient[row]
        if size == 1:
            continue
        words, anchor = (length + 63) // 64, row_atoms[-1]
        for unit in range(length):
            gradient[unit] = -upstream[row, unit] if _has(anchor, unit) else upstream[row, unit]
        _settle_constant_units(row_atoms, size, words, gradient, 0.0)
        for atom in range(size):
            _gram_column(row_atoms, atom, words, column)
            cholesky.solve_transposed(factor, atom, column)
            for other in range(atom):
                factor[other, atom] = column[other]
            factor[atom, atom] = math.sqrt(column[atom] - cholesky.dot(column, column, atom))
            half_ones[atom], change[atom] = 1.0, 0.0
            for word in range(words):
                bits = row_atoms[atom, word]
                while bits:
                    change[atom] += gradient[64 * word + lowest_one(bits)]
                    bits &= bits - 1
        cholesky.solve_transposed(factor, size, half_ones)
        cholesky.solve_transposed(factor, size, change)
        level = cholesky.dot(change, half_ones, size) / cholesky.dot(half_ones, half_ones, size)
        for atom in range(size):
            change[atom] -= level * half_ones[atom]
        cholesky.solve(factor, size, change)
        _mix(row_atoms, change, size, words, gradient)
        for unit in range(length):
            if _has(anchor, unit):
                gradient[unit] = -gradient[unit]
        _settle_constant_units(row_atoms, size, words, gradient, 0.0)
        if len(bonus_gradient):
            for unit in range(1, length):
                total, joined = 0.0, 0
                for atom in range(size):
                    bits = row_atoms[atom]
                    if _has(bits, unit) != _has(anchor, unit) and _has(bits, unit - 1) != _has(
                        anchor, unit - 1
                    ):
                        total += change[atom]
                        joined += 1
                bonus_gradient[row, unit] = total if joined < size else 0.0
    return 0

"""What the active-set method asks at each step: which structure is best under the scores less the marginals?

Viterbi answers, four cells at a time. Items with weights, and rules in place of a bonus, are a knapsack problem.

Cell (kept, skipped) of the trellis holds the best score of `kept + 1` units of which the last is unit
`kept + skipped`. That unit either extends a run, or follows any earlier unit:

    cell[kept, skipped] = score + max(cell[kept − 1, skipped] + bonus, max(cell[kept − 1, : skipped + 1]))

The running maximum along a layer would defeat SIMD. So a layer is cut into four *stripes* that advance side
by side, each starting from the greatest value of the stripes before it, which the last layer has left.
"""

from typing import NamedTuple

import numpy as np

from lightning_rationales.solvers.compiler import (
    LANES,
    Pointer,
    add,
    advance,
    inner_kernel,
    larger,
    load,
    maximum,
    pack,
    store,
    unpack,
)
from lightning_rationales.solvers.mixture import Mixture, flips_of


class Oracle(NamedTuple):
    """One row's problem, and the space to search it in."""

    scores: Pointer
    bonus: Pointer
    length: int
    budget: int
    exact: bool
    has_rules: bool  # whether the structures are those of `_knapsack`, and not of `_viterbi`
    rules: Pointer
    width: int  # of a stripe
    table: Pointer
    residual: Pointer  # the scores that `propose` searches under
    striped_scores: Pointer
    striped_bonus: Pointer


@inner_kernel
def prepare(oracle: Oracle) -> None:
    """Start a row, with its own scores as the residual."""
    end = oracle.length
    if not oracle.has_rules:
        end = LANES * oracle.width + oracle.budget
        _pad(oracle.bonus, oracle.length, end, 0.0, oracle.residual)
        _stripe(oracle.residual, oracle.budget, oracle.width, oracle.striped_bonus)
    _pad(oracle.scores, oracle.length, end, -np.inf, oracle.residual)


@inner_kernel
def propose(oracle: Oracle, mixture: Mixture, place: int) -> Pointer:
    """Store the best structure under `residual` as atom number `place`, and return that."""
    flips, budget, width = flips_of(mixture, place), oracle.budget, oracle.width
    for word in range(mixture.words):
        flips[word] = mixture.anchor[word]
    if oracle.has_rules:
        _knapsack(oracle.residual, oracle.rules, oracle.length, budget, oracle.table, flips)
    else:
        striped = oracle.striped_scores
        _stripe(oracle.residual, budget, width, striped)
        _viterbi(striped, oracle.striped_bonus, budget, width, oracle.exact, oracle.table, flips)
    return flips


@inner_kernel
def stripe_width(length: int, budget: int, exact: bool) -> int:
    """A quarter of a layer. An exact budget rules out skipping more than `length − budget` units."""
    return ((length - budget + 1 if exact else length) + LANES - 1) // LANES


@inner_kernel
def _stripe(padded: Pointer, budget: int, width: int, striped: Pointer) -> None:
    """Lay out the first `4 · width + budget` values so that `striped[4 · i + lane]` is unit `lane · width + i`."""
    for i in range(width + budget):
        first, second = padded[i], padded[width + i]
        third, fourth = padded[2 * width + i], padded[3 * width + i]
        store(striped, LANES * i, pack(first, second, third, fourth))


@inner_kernel
def _pad(values: Pointer, length: int, end: int, padding: float, padded: Pointer) -> None:
    for unit in range(length):
        padded[unit] = values[unit]
    for unit in range(length, end):
        padded[unit] = padding


@inner_kernel
def _viterbi(
    scores: Pointer, bonus: Pointer, budget: int, width: int, exact: bool, table: Pointer, bits: Pointer
) -> None:
    """Flip the bits of the best structure's units in the bit set `bits`.

    `scores` and `bonus` are striped, and padded with −inf and 0. `table` is scratch space for
    `4 · width · budget` cells.
    """
    if budget == 0:
        return
    layer = LANES * width
    nothing = pack(-np.inf, -np.inf, -np.inf, -np.inf)
    peaks = nothing
    for step in range(width):
        cell = load(scores, LANES * step)
        store(table, LANES * step, cell)
        peaks = maximum(peaks, cell)

    count, top = 0, 0.0
    for kept in range(1, budget + 1):
        first, second, third, fourth = unpack(peaks)
        second = larger(first, second)
        peak = larger(second, larger(third, fourth))
        if exact or peak > top:
            count, top = kept, peak
        if kept == budget:
            break
        running, peaks = pack(-np.inf, first, second, larger(second, third)), nothing
        below_start, unit_start = (kept - 1) * layer, LANES * kept
        for step in range(width):
            at = LANES * step
            below = load(table, below_start + at)
            running = maximum(running, below)
            before = maximum(running, add(below, load(bonus, unit_start + at)))
            cell = add(before, load(scores, unit_start + at))
            store(table, below_start + layer + at, cell)
            peaks = maximum(peaks, cell)

    _trace_back(scores, bonus, count, top, width, table, bits)


@inner_kernel
def _trace_back(
    scores: Pointer, bonus: Pointer, count: int, top: float, width: int, table: Pointer, bits: Pointer
) -> None:
    """Find each cell's predecessor by repeating the sum that made it, which gives the very same float."""
    lane, step = LANES - 1, width - 1
    wanted, last_score, last_bonus = top, 0.0, 0.0
    for kept in range(count - 1, -1, -1):
        start = kept * LANES * width
        if table[start + LANES * step + lane] + last_bonus + last_score != wanted:
            while table[start + LANES * step + lane] + last_score != wanted:
                step -= 1
                if step < 0:
                    lane, step = lane - 1, width - 1
        unit, at = kept + lane * width + step, LANES * (kept + step) + lane
        bits[unit >> 6] ^= 1 << (unit & 63)
        wanted, last_score, last_bonus = table[start + LANES * step + lane], scores[at], bonus[at]


@inner_kernel
def _knapsack(scores: Pointer, rules: Pointer, length: int, budget: int, table: Pointer, bits: Pointer) -> None:
    """Flip the bits of the best items that weigh exactly `budget`. If there are no such items, flip none.

    `rules` holds two numbers an item: its weight, and the forbidden pair `2 · z[item − 1] + z[item]`, or −1.
    `table` is scratch space for `2 · (length + 1)` layers of `budget + 1` cells. Layer `2 · n + z` holds the best
    score of the first n items for each weight, given that the last has the value z.
    """
    cells = budget + 1
    for cell in range(2 * cells):
        table[cell] = -np.inf
    table[0] = 0.0
    for layer in range(2, 2 * (length + 1)):
        item, kept = (layer >> 1) - 1, layer & 1
        weight, score, forbidden = kept * rules[2 * item], kept * scores[item], rules[2 * item + 1]
        first = advance(table, (2 * item + (forbidden == kept)) * cells)
        second = advance(table, (2 * item + (forbidden != 2 + kept)) * cells)  # the same, if only one is allowed
        for cell in range(cells if weight > cells else weight):
            table[layer * cells + cell] = -np.inf
        reached = advance(table, layer * cells + weight)
        for cell in range(cells - weight):
            reached[cell] = larger(first[cell], second[cell]) + score

    if larger(table[(2 * length + 1) * cells - 1], table[(2 * length + 2) * cells - 1]) == -np.inf:
        return
    kept, forbidden = 0, -1
    for done in range(length):
        item = length - 1 - done
        off = -np.inf if forbidden == kept else table[(2 * item + 2) * cells + budget]
        on = -np.inf if forbidden == 2 + kept else table[(2 * item + 3) * cells + budget]
        kept, forbidden = 1 if on > off else 0, rules[2 * item + 1]
        bits[item >> 6] ^= kept << (item & 63)
        budget -= kept * rules[2 * item]

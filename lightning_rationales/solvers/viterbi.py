"""The active-set method's oracle: the best structure of a chain, four cells at a time.

Cell (kept, skipped) of the trellis holds the best score of `kept + 1` units of which the last is unit
`kept + skipped`. That unit either extends a run, or follows any earlier unit:

    cell[kept, skipped] = score + max(cell[kept − 1, skipped] + bonus, max(cell[kept − 1, : skipped + 1]))

The running maximum along a layer would defeat SIMD. So a layer is cut into four *stripes* that advance side
by side, each starting from the greatest value of the stripes before it, which the last layer has left.
"""

import numpy as np

from lightning_rationales.solvers.compiled import Array, inner_kernel, unsigned
from lightning_rationales.solvers.lanes import LANES, add, load, maximum, pack, store, unpack


@inner_kernel
def stripe_width(length: int, budget: int, exact: bool) -> int:
    """A quarter of a layer. An exact budget rules out skipping more than `length − budget` units."""
    return ((length - budget + 1 if exact else length) + LANES - 1) // LANES


@inner_kernel
def stripe(padded: Array, budget: int, width: int, striped: Array) -> None:
    """Lay out the first `4 · width + budget` values so that `striped[4 · i + lane]` is unit `lane · width + i`."""
    for i in range(width + budget):
        first, second = padded[unsigned(i)], padded[unsigned(width + i)]
        third, fourth = padded[unsigned(2 * width + i)], padded[unsigned(3 * width + i)]
        store(striped, LANES * i, pack(first, second, third, fourth))


@inner_kernel
def pad(values: Array, length: int, end: int, padding: float, padded: Array) -> None:
    for unit in range(length):
        padded[unit] = values[unit]
    for unit in range(unsigned(length), unsigned(end)):
        padded[unit] = padding


@inner_kernel
def best_structure(
    scores: Array, bonus: Array, budget: int, width: int, exact: bool, table: Array, bits: Array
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
    for at in range(0, layer, LANES):
        store(table, at, load(scores, at))
        peaks = maximum(peaks, load(scores, at))

    count, top = 0, 0.0
    for kept in range(1, budget + 1):
        first, second, third, fourth = unpack(peaks)
        second = max(first, second)
        peak = max(second, max(third, fourth))
        if exact or peak > top:
            count, top = kept, peak
        if kept == budget:
            break
        running, peaks = pack(-np.inf, first, second, max(second, third)), nothing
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
def _trace_back(scores: Array, bonus: Array, count: int, top: float, width: int, table: Array, bits: Array) -> None:
    """Find each cell's predecessor by repeating the sum that made it, which gives the very same float."""
    lane, step = LANES - 1, width - 1
    wanted, last_score, last_bonus = top, 0.0, 0.0
    for kept in range(count - 1, -1, -1):
        start = kept * LANES * width
        if table[unsigned(start + LANES * step + lane)] + last_bonus + last_score != wanted:
            while table[unsigned(start + LANES * step + lane)] + last_score != wanted:
                step -= 1
                if step < 0:
                    lane, step = lane - 1, width - 1
        unit, at = kept + lane * width + step, unsigned(LANES * (kept + step) + lane)
        bits[unsigned(unit >> 6)] ^= 1 << (unit & 63)
        wanted, last_score, last_bonus = table[unsigned(start + LANES * step + lane)], scores[at], bonus[at]

"""The active-set method's oracle: the best structure of a chain, four cells at a time.

Cell (kept, skipped) of the trellis holds the best score of `kept + 1` units of which the last is unit
`kept + skipped`. That unit either extends a run, or follows any earlier unit:

    cell[kept, skipped] = score + max(cell[kept − 1, skipped] + bonus, max(cell[kept − 1, : skipped + 1]))

The running maximum along a layer would defeat SIMD. So a layer is cut into four *stripes* that advance side
by side, each starting from the greatest value of the stripes before it, which the last layer has left.
"""

import numpy as np

from lightning_rationales.solvers.kernels.compiler import inner_kernel
from lightning_rationales.solvers.kernels.intrinsics import larger
from lightning_rationales.solvers.kernels.lanes import LANES, add, load, maximum, pack, store, unpack
from lightning_rationales.solvers.kernels.pointers import Pointer


@inner_kernel
def stripe_width(length: int, budget: int, exact: bool) -> int:
    """A quarter of a layer. An exact budget rules out skipping more than `length − budget` units."""
    return ((length - budget + 1 if exact else length) + LANES - 1) // LANES


@inner_kernel
def stripe(padded: Pointer, budget: int, width: int, striped: Pointer) -> None:
    """Lay out the first `4 · width + budget` values so that `striped[4 · i + lane]` is unit `lane · width + i`."""
    for i in range(width + budget):
        first, second = padded[i], padded[width + i]
        third, fourth = padded[2 * width + i], padded[3 * width + i]
        store(striped, LANES * i, pack(first, second, third, fourth))


@inner_kernel
def pad(values: Pointer, length: int, end: int, padding: float, padded: Pointer) -> None:
    for unit in range(length):
        padded[unit] = values[unit]
    for unit in range(length, end):
        padded[unit] = padding


@inner_kernel
def best_structure(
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

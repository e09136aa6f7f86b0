"""The active-set method's oracle: the best structure of a chain, written for speed."""

import numpy as np

from lightning_rationales.solvers.compiled import Array, kernel, unsigned


@kernel
def best_structure(
    scores: Array, bonus: Array, length: int, budget: int, exact: bool, table: Array, units: Array
) -> int:
    """Write the best structure's units into `units`, in order, and return how many there are.

    Cell (kept, skipped) of the trellis stands for keeping unit `kept + skipped` after keeping `kept` earlier
    ones. It holds `ending`, the best score of a structure that ends there, and `best`, the greatest `ending`
    of its layer so far:

        ending[kept, skipped] = score + max(best[kept - 1, skipped], ending[kept - 1, skipped] + bonus)

    `table` is scratch space of `2 · (budget + 1) · (length + 1)` floats. There are no back-pointers: the way
    back repeats the few comparisons that it needs.
    """
    width = length - budget + 1 if exact else length
    layer = 2 * width
    for skipped in range(width):
        table[2 * skipped], table[2 * skipped + 1] = -np.inf, 0.0
    count, top = 0, 0.0
    for kept in range(budget):
        running = -np.inf
        for skipped in range(width if exact else length - kept):
            unit, below = unsigned(kept + skipped), kept * layer + 2 * skipped
            value = max(table[unsigned(below + 1)], table[unsigned(below)] + bonus[unit]) + scores[unit]
            running = max(running, value)
            table[unsigned(below + layer)], table[unsigned(below + layer + 1)] = value, running
        if exact or running > top:
            count, top = kept + 1, running

    skipped, in_run = length - count, False
    for kept in range(count - 1, -1, -1):
        here = (kept + 1) * layer + 2 * skipped
        if not in_run:
            while skipped > 0 and table[unsigned(here - 1)] == table[unsigned(here + 1)]:
                skipped -= 1
                here -= 2
        units[kept] = kept + skipped
        in_run = table[here - layer] + bonus[kept + skipped] > table[here - layer + 1]
    return count

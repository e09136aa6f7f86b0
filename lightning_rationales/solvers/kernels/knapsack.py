"""The best structure of a chain of items that have weights, and rules for neighbours in place of a bonus.

`rules` holds two numbers an item: its weight, and the forbidden pair `2 · z[item − 1] + z[item]`, or −1.
"""

import numpy as np

from lightning_rationales.solvers.kernels.compiler import inner_kernel
from lightning_rationales.solvers.kernels.intrinsics import larger
from lightning_rationales.solvers.kernels.pointers import Pointer, advance


@inner_kernel
def best_structure(scores: Pointer, rules: Pointer, length: int, budget: int, table: Pointer, bits: Pointer) -> None:
    """Flip the bits of the best items that weigh exactly `budget`. If there are no such items, flip none.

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

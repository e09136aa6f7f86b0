"""Viterbi with two bits of memory a cell. It runs with or without numba, so this file does not import that."""

import numpy as np

Array = np.ndarray
unsigned = np.uint64  # numba checks every signed index for wrap-around


def decode_rows(
    first: int,
    stride: int,
    scores: Array,
    bonus: Array,
    lengths: Array,
    budgets: Array,
    exact: bool,
    layers: Array,
    choices: Array,
    masks: Array,
) -> None:
    """The recurrence of `oracle._viterbi`, keeping one layer of values and every cell's choices.

    A cell's low bit says that its unit extends a run; its high bit, that it beats all earlier cells.
    """
    ending, best = layers[0], layers[1]
    for row in range(first, len(scores), stride):
        length, budget, row_scores, row_bonus = lengths[row], budgets[row], scores[row], bonus[row]
        width = length - budget + 1 if exact else length
        words = (width + 31) // 32
        for cell in range(width):
            ending[cell], best[cell] = -np.inf, 0.0
        count, top = 0, 0.0
        for kept in range(budget):
            cells = width if exact else length - kept
            running = -np.inf
            for start in range(0, cells, 32):
                word = 0
                for offset in range(min(32, cells - start)):
                    skipped, unit = unsigned(start + offset), unsigned(kept + start + offset)
                    extended = ending[skipped] + row_bonus[unit]
                    value = max(best[skipped], extended) + row_scores[unit]
                    word |= ((extended > best[skipped]) + 2 * (value > running)) << (2 * offset)
                    running = max(running, value)
                    ending[skipped], best[skipped] = value, running
                choices[kept * words + start // 32] = word
            if exact or running > top:
                count, top = kept + 1, running

        cell, in_run = length - count, False
        for kept in range(count - 1, -1, -1):
            while not in_run and not (choices[kept * words + cell // 32] >> (2 * (cell % 32))) & 2:
                cell -= 1
            masks[row, kept + cell] = 1.0
            in_run = (choices[kept * words + cell // 32] >> (2 * (cell % 32))) & 1 == 1

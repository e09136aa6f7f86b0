"""Can structures that all have the same size give these marginals to a chain's groups, at no loss of bonus?

A structure loses no bonus if it keeps each group whole, and keeps the less likely of two linked groups only with the
other. Cut the chain into *blocks*, and ask that the count up to each cut is its mean, rounded down or up. The choice
between the two is a *carry*: one more item, which the blocks on both sides hold. They also both hold the group before
the cut, and tie it to the carry in the same way. So their mixtures agree on what they share, and join into one.
Each block is a small problem for the active-set method.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lightning_rationales.solvers.mixtures import solve_mixtures
from lightning_rationales.solvers.problem import Problem
from lightning_rationales.solvers.transfer import Array

BLOCK = 32  # groups: enough for some of their sizes to add up to whatever is needed
TOLERANCE = 1e-7  # in a marginal
STEPS_PER_ITEM = 30

# A rule of `kernels.knapsack` forbids a pair of neighbours. Each is named by their values.
_NOTHING, _OFF_OFF, _OFF_ON, _ON_OFF, _ON_ON = range(-1, 4)


class _Block(NamedTuple):
    marginals: Array  # [items]
    rules: Array  # [items, 2]
    budget: int


def is_mixable(marginals: Array, sizes: Array, is_linked: Array, most_cells: int) -> bool:
    """Whether it could be shown. `is_linked` says that a bonus joins a group to the one before."""
    if not len(marginals):
        return True
    forbidden = np.where(is_linked, np.where(np.roll(marginals, 1) >= marginals, _OFF_ON, _ON_OFF), _NOTHING)
    # An empty group comes first, to stand before the first cut.
    marginals = np.append(0.0, marginals)
    rules = np.stack([np.append(0, sizes), np.append(_NOTHING, forbidden)], axis=1)
    counts = (marginals * rules[:, 0]).cumsum()

    cuts = np.linspace(0, len(sizes), max(len(sizes) // BLOCK, 1) + 1).astype(int)
    shown: set[tuple[int, int]] = set()
    reach = 1
    while True:
        spans = [span for span in pairwise(cuts) if span not in shown]
        found = _are_found([_block(marginals, rules, counts, *span) for span in spans], most_cells)
        if found.all() or len(cuts) == 2:
            return bool(found.all())
        shown.update(span for span, is_found in zip(spans, found, strict=True) if is_found)
        # A block that fails takes in its neighbours, and more of them each time.
        stays = np.ones(len(cuts), bool)
        for place, span in enumerate(pairwise(cuts)):
            if span not in shown:
                stays[max(place + 1 - reach, 1) : min(place + 1 + reach, len(cuts) - 1)] = False
        cuts, reach = cuts[stays], 2 * reach


def _block(marginals: Array, rules: Array, counts: Array, start: int, end: int) -> _Block:
    """The carry at `start`, the groups from there to `end`, and the opposite of the carry at `end`."""
    floor_in, carry_in = divmod(counts[start], 1)
    floor_out, carry_out = divmod(counts[end], 1)
    opening = [(1, _NOTHING), (0, _OFF_ON if carry_in >= marginals[start] else _ON_OFF)]
    closing = [(1, _OFF_OFF if marginals[end] >= carry_out else _ON_ON)]
    return _Block(
        np.concatenate([[carry_in], marginals[start : end + 1], [1 - carry_out]]),
        np.concatenate([opening, rules[start + 1 : end + 1], closing]),
        int(floor_out - floor_in) + 1,
    )


def _are_found(blocks: list[_Block], most_cells: int) -> Array:
    """With no bonus, SparseMAP gives the nearest marginals that a mixture can have."""
    lengths = np.array([len(block.marginals) for block in blocks], np.int64)
    budgets = np.array([block.budget for block in blocks], np.int64)
    longest, cells = int(lengths.max()), int((2 * (lengths + 1) * (budgets + 1)).max())
    if cells > most_cells:
        return np.zeros(len(blocks), bool)
    wanted, rules = np.zeros((len(blocks), longest)), np.zeros((len(blocks), longest, 2), np.int64)
    for row, block in enumerate(blocks):
        wanted[row, : lengths[row]], rules[row, : lengths[row]] = block.marginals, block.rules
    problem = Problem(wanted, np.zeros_like(wanted), lengths, budgets, True, longest, cells)
    nearest = solve_mixtures(problem, STEPS_PER_ITEM * longest, rules).marginals
    return np.abs(nearest - wanted).max(1) <= TOLERANCE

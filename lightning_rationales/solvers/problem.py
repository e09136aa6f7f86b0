"""A caller's tensors, checked and turned into the arrays that the kernels read, and what solving them takes."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.errors import InputError
from lightning_rationales.solvers.transfer import Array, to_host

Counts = int | Sequence[int] | Array | Tensor

MEMORY_LIMIT = 4 * 2**30  # bytes that one call may need, in the worst case
LARGEST_SCORE = 1e100  # sums of these stay far from overflow
LARGEST_TRANSITION = 1e9  # beside a larger one, float64 would lose the scores
ORDINARY_SCORE = 1e5  # a larger one would blur the others in a sum
DECISIVE = 1000.0  # a lead that leaves the other unit no weight under any operator: exp(-1000) is 0
NO_LIMIT = 2**62
MOST_ATOMS = 8192  # in a mixture; a row that needs more would take days
CELLS_PER_THREAD = 5_000  # a smaller share of the trellis is done before a thread has woken
_BAD_TRANSITION = f"transition must be at most {LARGEST_TRANSITION:g} and not negative"


class Problem(NamedTuple):
    """A checked batch on the CPU."""

    scores: Array  # [batch, length], float64
    bonus: Array  # [batch, length], float64: bonus[:, i] joins units i - 1 and i, and is 0 at i = 0
    lengths: Array  # [batch], int64
    budgets: Array  # [batch], int64, at most `lengths`
    exact: bool
    longest: int  # the greatest length
    cells: int  # the greatest (budget + 1) · (length + 1): the size of a row's trellis

    @classmethod
    def of_size(cls, length: int, budget: int) -> "Problem":
        """One row without its scores, to ask whether it would fit."""
        empty = np.empty((1, 0))
        return cls(empty, empty, np.array([length]), np.array([budget]), False, length, (budget + 1) * (length + 1))

    @classmethod
    def of_row(cls, scores: Array, bonus: Array, budget: int, exact: bool) -> "Problem":
        sized = cls.of_size(len(scores), min(int(budget), len(scores)))
        return sized._replace(scores=scores[None], bonus=bonus[None], exact=exact)

    def row(self, index: int) -> "Problem":
        """One row alone, without its padding."""
        length = self.lengths[index]
        return self.of_row(self.scores[index, :length], self.bonus[index, :length], self.budgets[index], self.exact)

    def rows_over(self, cells: int) -> list[int]:
        """The rows whose trellis is larger than that."""
        return np.flatnonzero((self.budgets + 1) * (self.lengths + 1) > cells).tolist()

    def without(self, rows: Array | list[int]) -> "Problem":
        """The same batch, with these rows left empty."""
        lengths, budgets = self.lengths.copy(), self.budgets.copy()
        lengths[rows] = budgets[rows] = 0
        cells = int(((budgets + 1) * (lengths + 1)).max())
        return self._replace(lengths=lengths, budgets=budgets, longest=int(lengths.max()), cells=cells)

    def map_threads(self) -> int:
        return self._threads(bytes_each=self.cells // 4 + 32 * (self.longest + 1))

    def gibbs_threads(self) -> int:
        return self._threads(bytes_each=24 * self.cells)

    def sparsemap_threads(self, max_steps: int = NO_LIMIT) -> int:
        capacity, words = self.atom_table(max_steps)
        atoms = int(np.count_nonzero(self.lengths)) * (capacity + 1) * words  # an empty row's pages stay untouched
        return self._threads(bytes_each=8 * (self.cells + capacity**2), bytes_shared=8 * atoms)

    def atom_table(self, max_steps: int) -> tuple[int, int]:
        """How many structures a row's mixture may hold, and the 64-bit words of each."""
        # At most length + 1 structures are affinely independent; one more place holds a newcomer.
        return min(self.longest, max_steps, MOST_ATOMS) + 2, max((self.longest + 63) // 64, 1)

    def _threads(self, bytes_each: int, bytes_shared: int = 0) -> int:
        """How many threads to use, if each needs `bytes_each`. Refuses a problem that fits on none."""
        fitting = (MEMORY_LIMIT - bytes_shared) // bytes_each
        batch = len(self.lengths)
        if fitting < 1:
            raise InputError(
                f"{np.count_nonzero(self.lengths)} row(s) of up to {self.longest} units with a budget of up to "
                f"{self.budgets.max()} may need {(bytes_each + bytes_shared) / 2**30:.1f} GiB of memory, and the "
                f"solver's limit is {MEMORY_LIMIT / 2**30:g} GiB: use a shorter window, sentences as units, or a "
                "smaller budget"
            )
        return max(1, min(torch.get_num_threads(), batch, fitting, batch * self.cells // CELLS_PER_THREAD))


def read_problem(
    scores: Tensor, budget: Counts, transition: float | Tensor, lengths: Counts | None, exact_budget: bool
) -> Problem:
    """Check the arguments that all the operators share. Padding is never looked at."""
    if not isinstance(scores, Tensor):
        raise InputError(f"scores must be a float tensor [batch, length], got {type(scores).__name__}")
    if scores.ndim != 2 or not scores.is_floating_point():
        raise InputError(f"scores must be a float tensor [batch, length], got {scores.dtype} {list(scores.shape)}")
    batch, length = scores.shape
    _check_transition(transition, batch, length)
    lengths = length if lengths is None else lengths
    _check_counts("lengths", lengths, batch)
    _check_counts("budget", budget, batch)

    values, bonuses, lengths, budget = to_host(scores, transition, lengths, budget)
    sizes, budgets, longest, cells = _read_counts(lengths, budget, batch, length, bool(exact_budget))
    bonus = np.empty((batch, length))
    bonus[:, 1:] = bonuses[:, None] if getattr(bonuses, "ndim", 0) == 1 else bonuses
    bonus[:, :1] = 0.0

    if isinstance(transition, Tensor) and (fault := _first_outside(bonus, 0.0, LARGEST_TRANSITION, sizes)):
        raise InputError(f"{_BAD_TRANSITION}, got {bonus[fault]} in row {fault[0]}")
    problem = Problem(values, bonus, sizes, budgets, bool(exact_budget), longest, cells)
    if _first_outside(values, -ORDINARY_SCORE, ORDINARY_SCORE, sizes):
        if fault := _first_outside(values, -LARGEST_SCORE, LARGEST_SCORE, sizes):
            row, unit = fault
            raise InputError(
                f"scores must be finite (within ±{LARGEST_SCORE:g}), got {values[fault]} at unit {unit} of row {row}"
            )
        for row in np.flatnonzero(sizes).tolist():
            values[row, : sizes[row]] = _drawn_in(problem.row(row))
    return problem


def _drawn_in(row: Problem) -> Array:
    """Scores of an ordinary size that give a lone row the same answer and the same gradient.

    A unit far above the last one that fits the budget is always kept, and one far below it never, however far. Where
    the budget is always spent, only the differences between scores count.
    """
    scores, budget = row.scores[0], max(row.budgets[0], 1)
    reach = DECISIVE + 2 * row.bonus.max()
    last = np.sort(scores)[-budget]
    if row.exact:
        return (scores - last).clip(-reach, reach)
    last = max(last, 0.0)
    return (scores - last).clip(-reach, reach) + min(last, reach)


def _check_transition(transition: float | Tensor, batch: int, length: int) -> None:
    if isinstance(transition, Tensor):
        edges = max(length - 1, 0)
        if transition.shape not in ((), (batch,), (batch, edges)):
            raise InputError(
                f"a transition tensor must have shape [], [{batch}] or [{batch}, {edges}], got {list(transition.shape)}"
            )
    elif not isinstance(transition, (float, int, np.floating, np.integer)):
        raise InputError(f"transition must be a number or a tensor, got {type(transition).__name__}")
    elif not 0 <= float(transition) <= LARGEST_TRANSITION:
        raise InputError(f"{_BAD_TRANSITION}, got {transition}")


def _check_counts(name: str, counts: Counts, batch: int) -> None:
    if type(counts) is int:
        return
    if isinstance(counts, Tensor):
        are_integers = not (counts.is_floating_point() or counts.is_complex() or counts.dtype is torch.bool)
    else:
        counts = np.asarray(counts)
        are_integers = counts.dtype.kind in "iu" or not counts.size
    if not are_integers:
        raise InputError(f"{name} must be a count of units, in integers, got {counts.dtype}")
    if counts.shape not in ((), (batch,)):
        raise InputError(f"{name} must be one count, or one a row ({batch}), got shape {list(counts.shape)}")


def _read_counts(lengths: Any, budget: Any, batch: int, length: int, exact: bool) -> tuple[Array, Array, int, int]:
    """`Problem`'s lengths, budgets, longest and cells. For a batch's few rows, a plain loop is quicker than numpy."""
    rows = 1 if type(lengths) is int and type(budget) is int and batch else batch
    sizes, budgets = _as_list(lengths, rows), _as_list(budget, rows)
    cells = 1
    for row, (size, count) in enumerate(zip(sizes, budgets, strict=True)):
        if not 0 <= size <= length:
            raise InputError(f"lengths must be in 0..{length}, got {size:.0f} in row {row}")
        if count < 0:
            raise InputError(f"budget must not be negative, got {count:.0f} in row {row}")
        if count > size:
            if exact:
                raise InputError(f"cannot keep exactly {count:.0f} of the {size:.0f} units of row {row}")
            count = budgets[row] = size
        if (count + 1) * (size + 1) > cells:
            cells = (count + 1) * (size + 1)
    per_row = np.empty((2, batch), np.int64)
    per_row[:] = sizes, budgets
    return per_row[0], per_row[1], int(max(sizes, default=0)), int(cells)


def _as_list(counts: Any, rows: int) -> list[Any]:
    if type(counts) is int:
        return [max(-NO_LIMIT, min(counts, NO_LIMIT))] * rows
    listed = np.asarray(counts).tolist()
    return listed if isinstance(listed, list) else [listed] * rows


def _first_outside(values: Array, least: float, most: float, sizes: Array) -> tuple[int, int] | None:
    """The row and unit of the first real value that is not in `least..most`."""
    if not values.size or least <= values.flat[values.argmin()] <= values.flat[values.argmax()] <= most:
        return None
    real = np.arange(values.shape[1]) < sizes[:, None]
    faults = np.argwhere(real & ~((least <= values) & (values <= most)))
    return tuple(faults[0]) if len(faults) else None


def run_rows(solve: Callable[[], Any], threads: int) -> list[Any]:
    """Call `solve` on up to `threads` threads, this one included, and list the results.

    Each call draws rows from one counter, the *tickets*, until none is left. So a slow row holds up no other, and
    a thread that wakes late is not waited for. The kernels release the GIL. numba's own parallel back ends are
    avoided: its OpenMP one aborts in a forked child, and its work queue aborts when two threads call at once.
    """
    others = [_pool().submit(solve) for _ in range(threads - 1)]
    return [solve()] + [other.result() for other in others if not other.cancel()]


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="solver")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pool but not its threads

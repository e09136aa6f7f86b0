"""Check a caller's tensors, turn them into the arrays that the kernels read, and turn results back."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.errors import InputError
from lightning_rationales.solvers.compiled import Array, kernel

Counts = int | Sequence[int] | Array | Tensor

MEMORY_LIMIT = 4 * 2**30  # bytes that one call may need, in the worst case
LARGEST_SCORE = 1e100  # sums of these stay far from overflow
CELLS_PER_THREAD = 5_000  # a smaller share of the trellis is done before a thread has woken

_NO_FAULT, _BAD_LENGTH, _NEGATIVE_BUDGET, _IMPOSSIBLE_BUDGET, _BAD_SCORE, _BAD_TRANSITION = range(6)


class Problem(NamedTuple):
    """A checked batch on the CPU. The kernels take these fields in this order."""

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

    def threads(self, bytes_each: int, bytes_shared: int = 0) -> int:
        """How many threads to use, if each needs `bytes_each`. Refuses a problem that fits on none."""
        fitting = (MEMORY_LIMIT - bytes_shared) // bytes_each
        batch = len(self.lengths)
        if fitting < 1:
            raise InputError(
                f"{batch} row(s) of up to {self.longest} units with a budget of up to {self.budgets.max()} "
                f"may need {(bytes_each + bytes_shared) / 2**30:.1f} GiB of memory, and the solver's limit is "
                f"{MEMORY_LIMIT / 2**30:g} GiB: use a shorter window, sentences as units, or a smaller budget"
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
    values = to_array(scores)
    bonus = _read_bonus(transition, batch, length)
    sizes = _read_counts("lengths", length if lengths is None else lengths, batch)
    budgets = _read_counts("budget", budget, batch)
    exact = bool(exact_budget)

    fault, row, unit, longest, cells = _check_rows(values, bonus, sizes, budgets, exact)
    if fault == _NO_FAULT:
        return Problem(values, bonus, sizes, budgets, exact, longest, cells)
    if fault == _BAD_LENGTH:
        raise InputError(f"lengths must be in 0..{length}, got {sizes[row]} in row {row}")
    if fault == _NEGATIVE_BUDGET:
        raise InputError(f"budget must not be negative, got {budgets[row]} in row {row}")
    if fault == _IMPOSSIBLE_BUDGET:
        raise InputError(f"cannot keep exactly {budgets[row]} of the {sizes[row]} units of row {row}")
    if fault == _BAD_SCORE:
        raise InputError(
            f"scores must be finite (within ±{LARGEST_SCORE:g}), got {values[row, unit]} at unit {unit} of row {row}"
        )
    raise InputError(f"transition must be finite and not negative, got {bonus[row, unit]} in row {row}")


def to_array(tensor: Tensor) -> Array:
    """A float64 copy on the CPU."""
    if tensor.dtype is torch.bfloat16:  # numpy has no such type
        tensor = tensor.detach().float()
    return tensor.numpy(force=True).astype(np.float64, order="C")


def to_tensor(array: Array, like: Tensor) -> Tensor:
    """The way back, to the type and device of `like`. The cast comes first: some devices have no float64."""
    if like.dtype is torch.float32:
        tensor = torch.from_numpy(array.astype(np.float32))
    else:
        tensor = torch.from_numpy(array).to(like.dtype)
    return tensor if like.is_cpu else tensor.to(like.device)


def first_order_only(backward: Callable[[Any, Tensor], Any]) -> Callable[[Any, Tensor], Any]:
    """torch's `once_differentiable`, less its cost in an ordinary backward pass."""
    guarded = torch.autograd.function.once_differentiable(backward)
    return lambda ctx, upstream: (guarded if torch.is_grad_enabled() else backward)(ctx, upstream)


def transition_gradient(bonus_gradient: Array, transition: Tensor) -> Tensor:
    """Sum the gradient of `Problem.bonus` over the edges that share an entry of `transition`."""
    edges = bonus_gradient[:, 1:]
    summed = edges.sum(axis=((0, 1), (1,), ())[transition.ndim])
    return to_tensor(np.asarray(summed), transition)


def _read_bonus(transition: float | Tensor, batch: int, length: int) -> Array:
    bonus = np.empty((batch, length))
    if isinstance(transition, Tensor):
        edges = max(length - 1, 0)
        if transition.shape not in ((), (batch,), (batch, edges)):
            raise InputError(
                f"a transition tensor must have shape [], [{batch}] or [{batch}, {edges}], got {list(transition.shape)}"
            )
        values = to_array(transition)
        bonus[:, 1:] = values[:, None] if values.ndim == 1 else values
    elif isinstance(transition, (float, int, np.floating, np.integer)):
        if not 0 <= float(transition) <= LARGEST_SCORE:
            raise InputError(f"transition must be finite and not negative, got {transition}")
        bonus.fill(transition)
    else:
        raise InputError(f"transition must be a number or a tensor, got {type(transition).__name__}")
    return bonus


def _read_counts(name: str, counts: Counts, batch: int) -> Array:
    """One int64 a row, in a new array."""
    per_row = np.empty(batch, np.int64)
    if type(counts) is int:
        per_row.fill(max(-(2**62), min(counts, 2**62)))
        return per_row
    if isinstance(counts, Tensor):
        if counts.is_floating_point():
            raise InputError(f"{name} must be a count of units, in integers, got {counts.dtype}")
        counts = counts.numpy(force=True)
    values = np.asarray(counts)
    if values.size and values.dtype.kind not in "iu":
        raise InputError(f"{name} must be a count of units, in integers, got {values.dtype}")
    if values.shape not in ((), (batch,)):
        raise InputError(f"{name} must be one count, or one a row ({batch}), got shape {list(values.shape)}")
    per_row[:] = values
    return per_row


@kernel
def _check_rows(
    scores: Array, bonus: Array, lengths: Array, budgets: Array, exact: bool
) -> tuple[int, int, int, int, int]:
    """Return (fault, its row, its unit, longest, cells). Caps `budgets` and zeroes `bonus[:, 0]` in place."""
    longest, cells = 0, 1
    for row in range(len(scores)):
        length = lengths[row]
        if not 0 <= length <= scores.shape[1]:
            return _BAD_LENGTH, row, 0, 0, 0
        if budgets[row] < 0:
            return _NEGATIVE_BUDGET, row, 0, 0, 0
        if exact and budgets[row] > length:
            return _IMPOSSIBLE_BUDGET, row, 0, 0, 0
        budgets[row] = min(budgets[row], length)
        if length > 0:
            bonus[row, 0] = 0.0
        for unit in range(length):
            if not abs(scores[row, unit]) <= LARGEST_SCORE:
                return _BAD_SCORE, row, unit, 0, 0
            if not 0.0 <= bonus[row, unit] <= LARGEST_SCORE:
                return _BAD_TRANSITION, row, unit, 0, 0
        longest = max(longest, length)
        cells = max(cells, (budgets[row] + 1) * (length + 1))
    return _NO_FAULT, 0, 0, longest, cells

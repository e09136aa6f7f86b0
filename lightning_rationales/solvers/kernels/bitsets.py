"""Sets of units as int64 words: unit i is bit `i % 64` of word `i // 64`."""

from lightning_rationales.solvers.kernels.compiler import inner_kernel
from lightning_rationales.solvers.kernels.intrinsics import lowest_one
from lightning_rationales.solvers.kernels.pointers import Pointer


@inner_kernel
def sum_at(values: Pointer, word: int, bits: int) -> float:
    """The sum of `values` over the units in `bits`, which is word number `word` of a set."""
    total = 0.0
    while bits:
        total += values[64 * word + lowest_one(bits)]
        bits &= bits - 1
    return total


@inner_kernel
def add_at(values: Pointer, word: int, bits: int, amount: float) -> None:
    """Add `amount` to `values` at the units in `bits`, which is word number `word` of a set."""
    while bits:
        values[64 * word + lowest_one(bits)] += amount
        bits &= bits - 1


@inner_kernel
def shifted(bits: int, word_before: int) -> int:
    """The units that come right after a unit of the set, in the word `bits`."""
    return bits << 1 | (word_before >> 63) & 1

"""The machine instructions that numba does not expose."""

from typing import Any

import numba
from numba import extending

intrinsic: Any = extending.intrinsic  # its stub expects callers to pass a typing context


@intrinsic
def count_ones(_typing: Any, word: Any) -> Any:
    """The number of set bits in an int64."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return numba.int64(numba.int64), generate


@intrinsic
def lowest_one(_typing: Any, word: Any) -> Any:
    """The position of the lowest set bit of an int64."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], context.get_constant(numba.boolean, False))

    return numba.int64(numba.int64), generate


@intrinsic
def take_ticket(_typing: Any, counter: Any) -> Any:
    """Return `counter[0]` and add one to it, atomically."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        return builder.atomic_rmw("add", array.data, context.get_constant(numba.int64, 1), "monotonic")

    return numba.int64(counter), generate


@intrinsic
def larger(_typing: Any, first: Any, second: Any) -> Any:
    """`max` of two int64 or two float64, which numba would compile as a function of its own."""
    kind = numba.types.unliteral(first)

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        compare = builder.fcmp_ordered if kind == numba.float64 else builder.icmp_signed
        return builder.select(compare(">", args[1], args[0]), args[1], args[0])

    return kind(kind, kind), generate

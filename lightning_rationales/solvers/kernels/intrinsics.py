"""What the kernels need of the machine and numba does not expose: bit counts, bare pointers and SIMD vectors.

Inner kernels get their data as a `Pointer`. Indexing an array checks for a negative index, and passing one passes seven
numbers, which makes far more code to compile and keeps loops from being vectorised. Nothing checks a pointer's bounds.

*Lanes* are four float64, which LLVM maps to the SIMD registers of whatever CPU it is on. numba vectorises only long,
simple loops by itself, and the solver's are short, or carry a running maximum.
"""

from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba import extending
from numba.extending import models, register_model

intrinsic: Any = extending.intrinsic  # its stub expects callers to pass a typing context

Pointer: TypeAlias = Any

LANES = 4
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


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


@intrinsic
def row_of(_typing: Any, array: Any, index: Any) -> Any:
    """Where `array[index]` starts. The caller keeps the array alive."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        fields = context.make_array(signature.args[0])(context, builder, args[0])
        offset = args[1]
        for axis in range(1, array.ndim):
            offset = builder.mul(offset, builder.extract_value(fields.shape, axis))
        return builder.gep(fields.data, [offset])

    return (numba.types.CPointer(array.dtype)(array, numba.intp), generate) if array.layout == "C" else None


@intrinsic
def advance(_typing: Any, pointer: Any, count: Any) -> Any:
    """The pointer `count` entries further on."""
    return pointer(pointer, numba.intp), lambda _context, builder, _signature, args: builder.gep(args[0], [args[1]])


class _LanesType(numba.types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_lanes = _LanesType()


def _address(builder: Any, args: Any) -> Any:
    return builder.bitcast(builder.gep(args[0], [args[1]]), _VECTOR.as_pointer())


@intrinsic
def load(_typing: Any, pointer: Any, start: Any) -> Any:
    """`pointer[start : start + 4]`, for a pointer to float64."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(_address(builder, args), align=8)

    return _lanes(pointer, numba.intp), generate


@intrinsic
def store(_typing: Any, pointer: Any, start: Any, vector: Any) -> Any:
    """`pointer[start : start + 4] = vector`."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[2], _address(builder, args), align=8)

    return numba.void(pointer, numba.intp, _lanes), generate


@intrinsic
def pack(_typing: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        vector = _VECTOR(ir.Undefined)
        for lane, value in enumerate(args):
            vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
        return vector

    return _lanes(*[numba.float64] * LANES), generate


@intrinsic
def unpack(_typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [builder.extract_element(args[0], ir.IntType(32)(lane)) for lane in range(LANES)]
        return context.make_tuple(builder, signature.return_type, values)

    return numba.types.UniTuple(numba.float64, LANES)(_lanes), generate


def _lane_by_lane(operation: Any) -> Any:
    @intrinsic
    def apply(_typing: Any, first: Any, second: Any) -> Any:
        return _lanes(_lanes, _lanes), lambda _context, builder, _signature, args: operation(builder, *args)

    return apply


add = _lane_by_lane(lambda builder, a, b: builder.fadd(a, b))
multiply = _lane_by_lane(lambda builder, a, b: builder.fmul(a, b))
maximum = _lane_by_lane(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))

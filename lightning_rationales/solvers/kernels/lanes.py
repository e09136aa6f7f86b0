"""A vector of four float64 for kernels, which LLVM maps to the SIMD registers of whatever CPU it is on.

numba vectorises only long, simple loops by itself. The solver's are short, or carry a running maximum.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import models, register_model

from lightning_rationales.solvers.kernels.intrinsics import intrinsic

LANES = 4
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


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

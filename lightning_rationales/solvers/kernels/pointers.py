"""Bare pointers into contiguous arrays, which is how inner kernels get their data.

Indexing an array checks for a negative index, and passing one passes seven numbers. That makes for far more code
to compile, and keeps loops from being vectorised. A pointer has no length, and nothing checks its bounds.
"""

from typing import Any, TypeAlias

import numba

from lightning_rationales.solvers.kernels.intrinsics import intrinsic

Pointer: TypeAlias = Any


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

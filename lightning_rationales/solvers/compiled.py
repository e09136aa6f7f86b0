"""How the loops are compiled, and the machine instructions that numba does not expose."""

from typing import Any

import numba
import numpy as np
from numba import extending

Array = np.ndarray

# numba's stubs omit some options, and expect callers to pass an intrinsic its typing context.
_njit: Any = numba.njit
intrinsic: Any = extending.intrinsic

# numba keys a cached kernel on its own file alone: after editing a kernel that another file calls,
# delete this folder's __pycache__.
kernel = numba.njit(cache=True, nogil=True, error_model="numpy")
# For kernels that only other kernels call, and that allocate nothing. Without numba's runtime they skip the
# atomic reference counts of their arrays, and without a Python entry point they compile faster.
inner_kernel = _njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)

# numba checks every signed index for wrap-around, which keeps a loop from being vectorised.
unsigned = np.uint64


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

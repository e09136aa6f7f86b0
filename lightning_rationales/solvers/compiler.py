"""How numba compiles the loops, and what they need of the machine that it does not expose.

A `kernel` is called from Python, and cached on disk. An `inner_kernel` is called only by other kernels, and
allocates nothing. numba keys its cache on the kernel's own file: after editing an inner kernel in another
file, delete this folder's __pycache__.

Inner kernels get their data as a `Pointer`. Indexing an array checks for a negative index, and passing one passes seven
numbers, which makes far more code to compile and keeps loops from being vectorised. Nothing checks a pointer's bounds.

*Lanes* are four float64, which LLVM maps to the SIMD registers of whatever CPU it is on. numba vectorises only long,
simple loops by itself, and the solver's are short, or carry a running maximum.
"""

import gc
import logging
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any, TypeAlias, TypeVar

import numba
from llvmlite import ir
from numba import extending
from numba.core import cgutils, codegen, compiler, registry

log = logging.getLogger(__name__)

Pointer: TypeAlias = Any
Function = TypeVar("Function", bound=Callable[..., Any])

LANES = 4
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)

intrinsic: Any = extending.intrinsic  # its stub expects callers to pass a typing context
_njit: Any = numba.njit  # its stub omits some options
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """For a function that allocates nothing. Without numba's runtime it is quicker both to compile and to call."""
    return _njit(**_OPTIONS, pipeline_class=_Aloud, _nrt=False)(function)


def allocating_kernel(function: Function) -> Function:
    return _njit(**_OPTIONS, pipeline_class=_Aloud)(function)


def inner_kernel(function: Function) -> Function:
    """Let kernels call `function`, which becomes machine code only as a part of them.

    Under `njit` it would be compiled again for each constant passed to it, and optimised again in each caller
    up the chain.
    """

    @extending.type_callable(function)
    def _type(_context: Any) -> Any:
        return wraps(function)(lambda *types: _translate(function, tuple(map(numba.types.unliteral, types))).signature)

    @extending.lower_builtin(function, numba.types.VarArg(numba.types.Any))
    def _call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        translated = _translate(function, signature.args)
        context.add_linking_libs([translated.library])
        return context.call_internal(builder, translated.fndesc, signature, args)

    return function


class _Aloud(compiler.Compiler):
    """numba's own pipeline, which runs only when its cache has nothing. A file's `SUBJECT` names it in the log."""

    def compile_extra(self, func: Any) -> Any:
        _announce(func.__globals__.get("SUBJECT", "the solver"))
        collecting = gc.isenabled()
        gc.disable()  # each full collection would walk all of torch's objects
        try:
            return super().compile_extra(func)
        finally:
            if collecting:
                gc.enable()


@cache
def _announce(subject: str) -> None:
    log.info("Compiling %s, which takes some seconds. Later runs load it from the disk.", subject)


class _Unfinished(codegen.JITCodeLibrary):
    """LLVM code that is only ever linked into other code, and so needs no optimising or assembling."""

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@cache
def _translate(function: Callable[..., Any], types: tuple[Any, ...]) -> Any:
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt = False  # skips the atomic reference counts of arrays
    flags.no_rewrites = True  # they serve array expressions, which need to allocate
    flags.error_model = "numpy"
    typing, target = registry.cpu_target.typing_context, registry.cpu_target.target_context
    library = _Unfinished(target.codegen(), function.__qualname__)
    return compiler.compile_extra(typing, target, function, types, None, flags, {}, library=library)


# An intrinsic gives its signature, and a function that writes its LLVM code.


def _coded(signature: Any, write: Callable[..., Any]) -> Any:
    """For code that needs only LLVM's builder and the arguments' values."""
    return signature, lambda _context, builder, _signature, values: write(builder, *values)


@intrinsic
def count_ones(_typing: Any, word: Any) -> Any:
    """The number of set bits in an int64."""
    return _coded(numba.int64(numba.int64), ir.IRBuilder.ctpop)


@intrinsic
def lowest_one(_typing: Any, word: Any) -> Any:
    """The position of the lowest set bit of an int64."""
    return _coded(numba.int64(numba.int64), lambda builder, word: builder.cttz(word, ir.IntType(1)(False)))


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

    def write(builder: Any, first: Any, second: Any) -> Any:
        compare = builder.fcmp_ordered if kind == numba.float64 else builder.icmp_signed
        return builder.select(compare(">", second, first), second, first)

    return _coded(kind(kind, kind), write)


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
    return _coded(pointer(pointer, numba.intp), lambda builder, pointer, count: builder.gep(pointer, [count]))


class _LanesType(numba.types.Type):
    pass


_lanes = _LanesType("Lanes")
extending.register_model(_LanesType)(partial(extending.models.PrimitiveModel, be_type=_VECTOR))


def _address(builder: Any, pointer: Any, start: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [start]), _VECTOR.as_pointer())


@intrinsic
def load(_typing: Any, pointer: Any, start: Any) -> Any:
    """`pointer[start : start + 4]`, for a pointer to float64."""
    return _coded(_lanes(pointer, numba.intp), lambda builder, *place: builder.load(_address(builder, *place), align=8))


@intrinsic
def store(_typing: Any, pointer: Any, start: Any, vector: Any) -> Any:
    """`pointer[start : start + 4] = vector`."""

    def write(builder: Any, pointer: Any, start: Any, vector: Any) -> None:
        builder.store(vector, _address(builder, pointer, start), align=8)

    return _coded(numba.void(pointer, numba.intp, _lanes), write)


@intrinsic
def pack(_typing: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    def write(builder: Any, *values: Any) -> Any:
        vector = _VECTOR(ir.Undefined)
        for lane, value in enumerate(values):
            vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
        return vector

    return _coded(_lanes(*[numba.float64] * LANES), write)


@intrinsic
def unpack(_typing: Any, vector: Any) -> Any:
    def write(builder: Any, vector: Any) -> Any:
        values = [builder.extract_element(vector, ir.IntType(32)(lane)) for lane in range(LANES)]
        return cgutils.pack_array(builder, values)

    return _coded(numba.types.UniTuple(numba.float64, LANES)(_lanes), write)


def _lane_by_lane(write: Callable[..., Any]) -> Any:
    return intrinsic(lambda _typing, first, second: _coded(_lanes(_lanes, _lanes), write))


add = _lane_by_lane(ir.IRBuilder.fadd)
multiply = _lane_by_lane(ir.IRBuilder.fmul)
maximum = _lane_by_lane(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))

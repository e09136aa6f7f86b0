"""How the loops are compiled.

A `kernel` is called from Python, and cached on disk. An `inner_kernel` is called only by other kernels, and
allocates nothing. numba keys its cache on the kernel's own file: after editing an inner kernel in another
file, delete this folder's __pycache__.
"""

import gc
import logging
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar

import numba
import numpy as np
from numba import extending
from numba.core import codegen, compiler, registry

log = logging.getLogger(__name__)

Array = np.ndarray
Function = TypeVar("Function", bound=Callable[..., Any])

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

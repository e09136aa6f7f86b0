"""Share the rows of a batch between threads.

The kernels release the GIL and run on plain Python threads. numba's own parallel back ends are avoided:
its OpenMP one aborts in a forked child, and its work queue aborts when two threads call at once.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="solver")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pool but not its threads


def new_tickets() -> np.ndarray:
    """A counter of the rows handed out so far."""
    return np.zeros(1, np.int64)


def run_rows(rows_kernel: Callable[..., Result], threads: int, *args: Any) -> list[Result]:
    """Call `rows_kernel(*args)` on up to `threads` threads, this one included, and list the results.

    Each call draws row numbers from the tickets among `args` until none is left, so a slow row holds up no
    other, and a thread that wakes late is not waited for.
    """
    if threads == 1:
        return [rows_kernel(*args)]
    others = [_pool().submit(rows_kernel, *args) for _ in range(threads - 1)]
    return [rows_kernel(*args)] + [other.result() for other in others if not other.cancel()]

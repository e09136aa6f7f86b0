"""Settings of the whole process that speed up training on a CPU. Only the command line applies them."""

import ctypes
import platform

import torch

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h


def tune_process() -> None:
    torch.set_flush_denormal(True)  # nearly closed gates give denormal numbers, which are slow
    if platform.libc_ver()[0] == "glibc":
        # Or glibc hands each step's activations back to the system, only to fault them in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_TRIM_THRESHOLD, 2**30)
        libc.mallopt(_MMAP_THRESHOLD, 2**25)

"""Keeping memory between steps, and running out of it."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from hiertool.errors import HiertoolError

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h
OUT_OF_MEMORY_SIGNS = (
    "out of memory",  # CUDA and MPS
    "_ALLOC_FAILED",  # cuBLAS and cuDNN
    "Invalid buffer size",  # MPS, for one tensor
    "can't allocate memory",  # the CPU on Linux and macOS
    "not enough memory",  # the CPU on Windows
    "bad allocation",
    "bad_alloc",
)


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and every step then pays to fault its pages in again.

    This lasts for the rest of the process, so it is for the command alone, never for a library call.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)


def is_out_of_memory(error: Exception) -> bool:
    return any(sign in str(error) for sign in OUT_OF_MEMORY_SIGNS)


@contextmanager
def memory_advice(remedy: str) -> Iterator[None]:
    """Turn running out of memory into a message that names what to change."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise HiertoolError(f"The device ran out of memory. {remedy}") from None

"""Process-wide settings for one short command. The Python API and the dashboard do not use them."""

import ctypes
import gc
import os
import sys
from collections.abc import Sequence

# The parameter numbers of glibc's `mallopt`, from `malloc.h`.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
# This exceeds a chunk of a file, so that chunks come from the heap and not from a new memory map.
_MAX_HEAP_ALLOCATION_BYTES = 32 << 20
_MAX_RETAINED_BYTES = 128 << 20


class _ImportBlocker:
    """Blocks optional imports of pandera and Arrow that take longer than a small check."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        if name in ("pandas", "hypothesis"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def tune_process() -> None:
    """Configure the interpreter and the allocator. Call this before a data library is imported."""
    sys.meta_path.insert(0, _ImportBlocker())
    # Imports make some 170,000 objects and no garbage.
    gc.set_threshold(300_000)
    # A thread that returns from Arrow or Polars should not wait long for the GIL.
    sys.setswitchinterval(0.0002)
    # Nothing here uses linear algebra, and OpenBLAS's idle threads busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Pydantic would look for plugins in every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    _configure_glibc_allocator()


def _configure_glibc_allocator() -> None:
    """Make all threads reuse the memory that any of them frees, if the C library is glibc.

    By default each block's memory is returned to the kernel, and the next block pays a page fault
    for every page of it.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, _MAX_HEAP_ALLOCATION_BYTES)
        mallopt(_M_TRIM_THRESHOLD, _MAX_RETAINED_BYTES)

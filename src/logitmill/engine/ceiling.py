"""Watch resident memory, because allocators keep what is freed and estimates can be wrong."""

import contextlib
import ctypes
import functools
import mmap
import os
from collections.abc import Callable

import pyarrow as pa

from logitmill.sources.blocks import LIBC, release_idle

_TRIM_AT, _SHED_AT = 0.85, 0.92  # Shares of the limit. The rest is for what is allocated between two looks.
_LEAST_GROWTH = 0.02  # Since the last trim, for another to be worth its time.
_LARGEST_KEPT_BLOCK = 16 << 20


@functools.cache
def _memory_counts(_process: int) -> int:
    """A descriptor that stays open, as opening takes several times as long as reading. A fork needs its own."""
    return os.open("/proc/self/statm", os.O_RDONLY)


def resident() -> int:
    """In bytes, or 0 where the system does not say."""
    try:
        return int(os.pread(_memory_counts(os.getpid()), 128, 0).split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0


def trim() -> None:
    """Have the allocators give back what is free."""
    release_idle()
    pa.default_memory_pool().release_unused()
    with contextlib.suppress(AttributeError):  # Only glibc has it, or needs it.
        LIBC.malloc_trim(0)


@functools.cache
def keep_freed_memory() -> None:
    """glibc hands back what is freed, and new pages are slow, unless it has once seen a large block freed."""
    LIBC.malloc.restype = ctypes.c_void_p
    LIBC.free(ctypes.c_void_p(LIBC.malloc(ctypes.c_size_t(_LARGEST_KEPT_BLOCK))))


class Ceiling:
    """A limit on what is added from now on. Holding it never changes a result, only the time."""

    def __init__(self, limit: int) -> None:
        self.limit, self._start, self._after_trim = limit, resident(), 0

    def exempt(self, nbytes: int) -> None:
        """Leave out memory that the call returns to its caller."""
        self._start += nbytes

    def hold(self, shed: Callable[[int], None]) -> None:
        """Near the limit, trim. If that is not enough, ask `shed` to free so many bytes of the cache."""
        added = resident() - self._start
        self._after_trim = min(self._after_trim, added)
        if added > max(_TRIM_AT * self.limit, self._after_trim + _LEAST_GROWTH * self.limit):
            trim()
            self._after_trim = resident() - self._start
            if (excess := self._after_trim - int(_SHED_AT * self.limit)) > 0:
                shed(excess)

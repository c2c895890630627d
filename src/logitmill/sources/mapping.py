"""Read a file where it lies in the page cache, if that is quicker than copying it.

A process that touches a mapping is killed if the file has been cut short, or if its disk fails. So a file is
mapped only while a lease makes writers wait, and only if a probe finds it in memory already.
"""

import ctypes
import fcntl
import math
import mmap
import os
import signal
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from logitmill.sources.blocks import LIBC

_REMEMBERED = 5  # Of each way. New memory and other work only add time, so it is the least that counts.
_TURNS_TO_RETRY = 16


class Pace:
    """Which way reads a source sooner. By the processor and the size of cached pages, either wins by 10 to 25%."""

    def __init__(self) -> None:
        self._turns = self._refusals = 0
        self._seconds = {was_mapped: deque[float](maxlen=_REMEMBERED) for was_mapped in (True, False)}  # For a byte.

    def favours_mapping(self) -> bool:
        """Mapping wins more often, so it goes first. Now and then the other way gets a turn."""
        self._turns += 1
        in_place, copied = (min(times.copy(), default=math.inf) for times in self._seconds.values())
        is_sooner = (in_place <= copied or in_place == math.inf) and self._refusals < _REMEMBERED
        return is_sooner != (self._turns % _TURNS_TO_RETRY == _TURNS_TO_RETRY // 2)

    def note(self, was_tried: bool, was_mapped: bool, seconds_per_byte: float) -> None:
        """Mapping is refused for a file that is not in memory, or not the user's."""
        self._seconds[was_mapped].append(seconds_per_byte)
        self._refusals = 0 if was_mapped else self._refusals + was_tried


@contextmanager
def mapped(path: str, offset: int) -> Iterator[mmap.mmap | None]:
    """The whole file, if the byte at `offset` is in memory. Linux grants leases to a file's owner."""
    with ExitStack() as stack:
        mapping = None
        with suppress(AttributeError, OSError, ValueError):
            stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # News of a writer. The default signal would kill.
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            stack.callback(_end_lease, descriptor)
            mapping = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
            if not _is_in_memory(mapping, offset):
                mapping = None
        if mapping is None:
            stack.close()  # No writer need wait for a plain read.
        yield mapping


def _is_in_memory(mapping: mmap.mmap, offset: int) -> bool:
    """A read with RWF_NOWAIT would tell too, but conda's builds of Python lack that."""
    page = np.frombuffer(mapping, np.uint8).ctypes.data + offset - offset % mmap.PAGESIZE
    answer = ctypes.c_ubyte()
    LIBC.mincore(ctypes.c_void_p(page), ctypes.c_size_t(1), ctypes.byref(answer))
    return bool(answer.value & 1)


def _end_lease(descriptor: int) -> None:
    with suppress(OSError):  # It has run out.
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)

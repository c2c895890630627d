"""Each reader's last row group stays where it is until the reader needs the room.

It then goes a few columns at a time, so that the allocator hands the same pages to their successors. The next pass
can also start with the row groups that this one ended on.
"""

import ctypes
import mmap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from logitmill.sources.blocks import LIBC

_POPULATE_WRITE = 23  # Advice to Linux, since 5.14. Other systems refuse it, which does no harm.


@dataclass(eq=False)
class Desk:
    columns: dict[str, Any] = field(default_factory=dict)
    is_complete: bool = False  # Whether the columns are all of shard `number`.
    number: int = -1
    thread: int | None = None  # The one that decoded them, if any has. The allocator has a heap for each.

    def make_room(self, count: int | None = None) -> None:
        """For so many columns, or for all."""
        self.is_complete = False
        for name in list(self.columns)[:count]:
            del self.columns[name]

    def prime(self, pool: pa.MemoryPool, count: int, nbytes: int) -> None:
        """Give a new desk stand-ins for its columns, whose pages are faulted in at once, in half the usual time."""
        for number in range(count if self.thread is None else 0):
            buffer = self.columns[str(number)] = pa.allocate_buffer(nbytes // count, pool)
            start = ctypes.c_void_p(buffer.address - buffer.address % mmap.PAGESIZE)
            LIBC.madvise(start, ctypes.c_size_t(buffer.size), _POPULATE_WRITE)

    def hold(self, columns: dict[str, Any]) -> None:
        self.columns, self.is_complete, self.thread = columns, True, threading.get_ident()


class Desks:
    """There are never more than the most readers that have worked at once."""

    def __init__(self) -> None:
        self._vacant: list[Desk] = []
        self._lock = threading.Lock()

    @property
    def numbers(self) -> set[int]:
        """The shards that need no decoding."""
        return {desk.number for desk in self._vacant if desk.is_complete}

    def clear(self) -> None:
        if self._vacant:
            with self._lock:
                self._vacant = []

    @contextmanager
    def one_for(self, number: int) -> Iterator[Desk]:
        thread = threading.get_ident()
        with self._lock:
            self._vacant.sort(key=lambda desk: (desk.number == number, desk.thread == thread))
            desk = self._vacant.pop() if self._vacant else Desk()
        desk.is_complete, desk.number = desk.is_complete and desk.number == number, number
        yield desk
        with self._lock:
            self._vacant.append(desk)

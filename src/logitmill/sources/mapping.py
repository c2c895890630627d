"""Read a file where it lies in the page cache, which saves a quarter of the time of decoding Parquet.

A process that touches a mapping is killed if the file has been cut short, or if its disk fails. So a file is
mapped only while a lease makes writers wait, and only if a probe finds it in memory already.
"""

import fcntl
import mmap
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress


@contextmanager
def mapped(path: str, offset: int) -> Iterator[mmap.mmap | None]:
    """The whole file, if the byte at `offset` is in memory. Linux grants leases to a file's owner."""
    with ExitStack() as stack:
        mapping = None
        with suppress(AttributeError, OSError, ValueError):
            stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
            os.preadv(descriptor, [bytearray(1)], offset, os.RWF_NOWAIT)
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # News of a writer. The default signal would kill.
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            stack.callback(_end_lease, descriptor)
            mapping = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        yield mapping


def _end_lease(descriptor: int) -> None:
    with suppress(OSError):  # It has run out.
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)

"""Blocks of memory that take just their own size, and that are used again.

Arrow's allocator and C's both take up to twice the size of what they hold, and keep what is freed.
A mapping of our own does neither, but touching a new one is slow, so freed ones wait for the next batch.
"""

import contextlib
import ctypes
import mmap
import weakref
from collections.abc import Iterator

import numpy as np

from logitmill.kernels.columns import Array

LIBC = ctypes.CDLL(None)
HELPER_BYTES = 16 << 20  # The least that a thread takes, if it helps to decode a shard into blocks.
_SMALLEST_MAPPING = 1 << 16
_SIZE_BITS = 6  # Sizes are rounded up to this many leading bits, so that batches of about one size share blocks.

# Finalisers run on any thread at any time, so there is no lock: each step on these is atomic.
_idle: dict[int, list[mmap.mmap]] = {}
_users: list[None] = []


def new_block(nbytes: int) -> Array:
    """Bytes with no particular content. Blocks in use and idle ones together stay near the most ever in use."""
    if nbytes < _SMALLEST_MAPPING:
        return np.empty(nbytes, np.uint8)
    unit = 1 << nbytes.bit_length() - _SIZE_BITS
    size = -(-nbytes // unit) * unit
    try:
        mapping = (_idle.get(size) or _idle[size + unit]).pop()
    except LookupError:
        release_idle(size)
        mapping = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):
            mapping.madvise(mmap.MADV_HUGEPAGE)
    block = np.frombuffer(mapping, np.uint8, nbytes)
    weakref.finalize(block, _give_back, mapping)
    return block


def _give_back(mapping: mmap.mmap) -> None:
    if _users:
        _idle.setdefault(len(mapping), []).append(mapping)


def release_idle(nbytes: int = 1 << 62) -> None:
    for mappings in list(_idle.values()):
        with contextlib.suppress(IndexError):
            while nbytes > 0 and mappings:
                nbytes -= len(mappings.pop())


@contextlib.contextmanager
def recycling() -> Iterator[None]:
    """Outside this, a freed block goes straight back to the system."""
    _users.append(None)
    try:
        yield
    finally:
        _users.pop()
        release_idle()

"""The speed of memory: a threaded read of a table's bytes that does next to nothing with them."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

STREAMS = 8  # A core's prefetchers keep more reads in flight on several streams than on one.


@numba.njit(nogil=True)
def _checksum(streams: np.ndarray) -> np.uint64:
    total = np.uint64(0)
    for position in range(streams.shape[1]):
        for stream in range(STREAMS):
            total ^= streams[stream, position]
    return total


def split(values: np.ndarray, threads: int) -> np.ndarray:
    """A view of the bytes of contiguous `values` as (threads, streams, words), less a few at the end."""
    flat = values.ravel(order="K").view(np.uint8)
    whole = len(flat) - len(flat) % (64 * threads * STREAMS)
    return flat[:whole].view(np.uint64).reshape(threads, STREAMS, -1)


def read(parts: np.ndarray, pool: ThreadPoolExecutor) -> list[int]:
    return list(pool.map(_checksum, parts))

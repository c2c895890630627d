"""Copy columns of numbers out of Arrow's allocator, while they are still in the processor's cache.

A batch's block takes just their size, in huge pages, and the next columns are decoded into the memory that they leave.
"""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.kernels.columns import CACHE_LINE, Array
from logitmill.sources.blocks import new_block

Columns = dict[str, pa.ChunkedArray]
Keep = Callable[[Columns], Columns]  # What is done with a few columns as soon as they are decoded.

_LONG_ENOUGH = 0.02  # Seconds of decoding, in which one stall does not decide.


def _pitch(nbytes: int) -> int:
    """An odd number of cache lines, so that the same rows of all columns fall in different cache sets."""
    return (-(-nbytes // CACHE_LINE) | 1) * CACHE_LINE


class Price:
    """What new memory costs, in decodings of its columns: a fraction of one, but many on some virtual machines."""

    def __init__(self) -> None:
        self.decodings = self._copying = self._decoding = 0.0

    def note(self, copying: float, decoding: float) -> None:
        self._copying, self._decoding = copying, decoding = self._copying + copying, self._decoding + decoding
        if decoding > _LONG_ENOUGH:
            self.decodings = max(self.decodings, copying / decoding)  # Blocks that are used again cost nothing.
            self._copying = self._decoding = 0.0


class _Batched(NamedTuple):
    """A column of several batches. It is cut into them as Arrow's are."""

    parts: list[Array]

    def slice(self, start: int, step: int) -> Array:
        return self.parts[start // step]


class Shelf:
    """A block for each batch of `step` rows, with a place for each of these columns. Threads may fill it at once."""

    def __init__(self, kinds: Mapping[str, pa.DataType], rows: int, step: int, keep_others: Keep) -> None:
        self._rows, self._step, self._keep_others = rows, step, keep_others
        self._starts, end = dict[str, int](), 0
        for name, kind in kinds.items():
            self._starts[name], end = end, end + _pitch(min(rows, step) * kind.byte_width)
        self._blocks = {first: new_block(end) for first in range(0, rows, step)}
        self.seconds = 0.0  # Of copying, which touches the blocks.

    def _moved(self, values: Array, start: int) -> Array | _Batched:
        places = []
        for first, block in self._blocks.items():
            part = values[first : first + self._step]
            places.append(np.ndarray(part.shape, part.dtype, block, start))
            places[-1][:] = part
        return _Batched(places) if places[1:] else places[0]

    def __call__(self, columns: Columns) -> Columns:
        """As NumPy arrays, but for those that have no place or have nulls."""
        moved, others, began = {}, {}, time.thread_time()
        for name, column in columns.items():
            if name in self._starts and len(column) == self._rows and not column.null_count:
                moved[name] = self._moved(arrow.view(arrow.single(column)), self._starts[name])
            else:
                others[name] = column
        self.seconds += time.thread_time() - began
        return moved | self._keep_others(others) if others else moved

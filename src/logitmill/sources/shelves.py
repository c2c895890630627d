"""Copy columns of numbers out of Arrow's allocator, while they are still in the processor's cache.

A batch's block takes just their size, in huge pages, and the next columns are decoded into the memory that they leave.
"""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.kernels.columns import CACHE_LINE
from logitmill.sources.blocks import new_block

Columns = dict[str, pa.ChunkedArray]


def _pitch(nbytes: int) -> int:
    """An odd number of cache lines, so that the same rows of all columns fall in different cache sets."""
    return (-(-nbytes // CACHE_LINE) | 1) * CACHE_LINE


class Shelf:
    """A block for each batch of `step` rows, with a place for each of these columns. Threads may fill it at once."""

    def __init__(self, kinds: Mapping[str, pa.DataType], rows: int, step: int) -> None:
        self._rows, self._step, self._starts, end = rows, step, dict[str, int](), 0
        for name, kind in kinds.items():
            self._starts[name], end = end, end + _pitch(min(rows, step) * kind.byte_width)
        self._blocks = [new_block(end) for _ in range(0, rows, step)]

    def _moved(self, column: pa.ChunkedArray, start: int) -> pa.ChunkedArray:
        kind, values, chunks = column.type, arrow.view(column.chunk(0)), []
        for block, first in zip(self._blocks, range(0, self._rows, self._step), strict=True):
            part = values[first : first + self._step]
            (place := np.ndarray(part.shape, part.dtype, block, start))[:] = part
            chunks.append(pa.Array.from_buffers(kind, len(part), [None, pa.py_buffer(place)]))
        return pa.chunked_array(chunks, kind)

    def take(self, keep_others: Callable[[Columns], Columns], columns: Columns) -> Columns:
        """The others have no place, or have nulls."""
        moved, others = {}, {}
        for name, column in columns.items():
            if name in self._starts and column.num_chunks == 1 and len(column) == self._rows and not column.null_count:
                moved[name] = self._moved(column, self._starts[name])
            else:
                others[name] = column
        return moved | keep_others(others) if others else moved

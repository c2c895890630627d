"""A second layout for a batch of floats, which pays for its copy if many gradient passes are to come."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.kernels.columns import Array
from logitmill.kernels.simd import LANES
from logitmill.kernels.strips import STREAMS, STRIP, can_weave, weave
from logitmill.kernels.tiles import FIRST_TERM, TILE

_STAGGER = 1088  # Bytes between streams, so that they fall in different cache sets.


@dataclass(frozen=True)
class Woven:
    streams: Array  # [streams, strips, columns, lanes]: the numbers of all whole tiles.
    bare: Batch  # All rows, without their numbers.
    rest: Batch  # The rows after the last whole tile.

    def __len__(self) -> int:
        return len(self.bare)

    @property
    def nbytes(self) -> int:
        return self.streams.nbytes + self.bare.nbytes + self.rest.nbytes

    def unwoven(self) -> Batch:
        rest, columns = self.rest, self.streams.transpose(2, 1, 0, 3).reshape(self.streams.shape[2], -1)
        numbers = np.concatenate([columns, np.column_stack(rest.numbers).T], axis=1)
        return replace(self.bare, numbers=[numbers.T], sources=rest.sources, details=rest.details)


def woven(batch: Batch, frame: Array, new_block: Callable[[int], Array]) -> Woven | Batch:
    """The batch as it is, unless all its terms are columns of one type that kernels read in place."""
    lines, rows = batch.table[FIRST_TERM:], len(batch) // TILE * TILE
    if batch.sparse or not rows or not can_weave(lines, frame):
        return batch
    dtype = batch.numbers[0].dtype
    length = rows // STREAMS * len(lines) * dtype.itemsize
    room = new_block(STREAMS * (length + _STAGGER)).reshape(STREAMS, -1)
    streams = room[:, :length].view(dtype).reshape(STREAMS, rows // STRIP, -1, LANES)
    weave(lines, streams)
    bare = replace(batch, numbers=[], sources=batch.sources[:0], details=batch.details[:0])
    return Woven(streams, bare, batch.take(np.arange(rows, len(batch))))

"""A second layout for a batch of floats, which pays for its copy if many gradient passes are to come."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from logitmill.encoding.batch import Batch
from logitmill.kernels.columns import Array
from logitmill.kernels.strips import STRIP, can_weave, weave
from logitmill.kernels.tiles import FIRST_TERM, TILE


@dataclass(frozen=True)
class Woven:
    strips: Array  # [strips, columns, rows]: the numbers of all whole tiles.
    bare: Batch  # All rows, without their numbers.
    rest: Batch  # The rows after the last whole tile.

    def __len__(self) -> int:
        return len(self.bare)

    @property
    def nbytes(self) -> int:
        return self.strips.nbytes + self.bare.nbytes + self.rest.nbytes

    def unwoven(self) -> Batch:
        (strips, columns, _), rest = self.strips.shape, self.rest
        numbers = np.empty((columns, len(self)), self.strips.dtype)
        np.copyto(numbers[:, : strips * STRIP].reshape(columns, strips, STRIP), self.strips.transpose(1, 0, 2))
        numbers[:, strips * STRIP :] = np.column_stack(rest.numbers).T
        return replace(self.bare, numbers=[numbers.T], sources=rest.sources, details=rest.details)


def woven(batch: Batch, frame: Array) -> Woven | Batch:
    """The batch as it is, unless all its terms are columns of one type that kernels read in place."""
    lines, whole = batch.table[FIRST_TERM:], len(batch) // TILE * TILE
    if batch.sparse or not whole or not can_weave(lines, frame):
        return batch
    dtype = batch.numbers[0].dtype
    # From the allocator that the columns go back to, so that no new memory is touched.
    room = pa.allocate_buffer(whole * len(lines) * dtype.itemsize)
    weave(lines, strips := np.frombuffer(room, dtype).reshape(-1, len(lines), STRIP))
    bare = replace(batch, numbers=[], sources=batch.sources[:0], details=batch.details[:0])
    return Woven(strips, bare, batch.take(np.arange(whole, len(batch))))

"""A second layout for a batch of floats, which pays for its copy if many gradient passes are to come."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from logitmill.encoding.batch import Batch
from logitmill.kernels.columns import Array
from logitmill.kernels.strips import STRIP, can_weave, weave
from logitmill.kernels.tiles import FIRST_TERM, TILE
from logitmill.lazy import lazy, without_lazy

_PIECE_BYTES = 2 << 20  # So small, from Arrow's allocator, a piece can reuse the memory of large columns.


@dataclass(frozen=True)
class Woven:
    pieces: list[Array]  # Each [tiles, strips, columns, rows]. They hold the numbers of all whole tiles.
    bare: Batch  # All rows, without their numbers.
    rest: Batch  # The rows after the last whole tile.

    def __len__(self) -> int:
        return len(self.bare)

    __getstate__ = without_lazy

    @property
    def nbytes(self) -> int:
        return sum(piece.nbytes for piece in self.pieces) + self.bare.nbytes + self.rest.nbytes

    @lazy
    def places(self) -> Array:
        """The address of each tile."""
        return np.concatenate([piece.ctypes.data + piece.strides[0] * np.arange(len(piece)) for piece in self.pieces])

    def unwoven(self) -> Batch:
        rest, parts = self.rest, [np.moveaxis(piece, 2, 0).reshape(piece.shape[2], -1) for piece in self.pieces]
        numbers = np.concatenate([*parts, np.column_stack(rest.numbers).T], axis=1)
        return replace(self.bare, numbers=[numbers.T], sources=rest.sources, details=rest.details)


def woven(batch: Batch, frame: Array) -> Woven | Batch:
    """The batch as it is, unless all its terms are columns of one type that kernels read in place."""
    lines, tiles = batch.table[FIRST_TERM:], len(batch) // TILE
    if batch.sparse or not tiles or not can_weave(lines, frame):
        return batch
    dtype, pieces = batch.numbers[0].dtype, []
    tile_bytes = TILE * len(lines) * dtype.itemsize
    for first in range(0, tiles, step := max(_PIECE_BYTES // tile_bytes, 1)):
        room = pa.allocate_buffer(min(step, tiles - first) * tile_bytes)
        pieces.append(np.frombuffer(room, dtype).reshape(-1, TILE // STRIP, len(lines), STRIP))
        weave(lines, first * TILE, pieces[-1])
    bare = replace(batch, numbers=[], sources=batch.sources[:0], details=batch.details[:0])
    return Woven(pieces, bare, batch.take(np.arange(tiles * TILE, len(batch))))

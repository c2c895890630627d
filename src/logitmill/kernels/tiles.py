"""A tile: the thousand rows that a kernel works on while they are in cache.

Coefficients live in *slots*: the intercept in slot 0, then the dense terms, then the indexed ones
(levels and sparse columns). Dense terms count from their centre: margin = b + sum w * (x - centre).
"""

from typing import NamedTuple

import numpy as np

from logitmill.kernels.columns import (
    ADDRESS,
    FLOAT32,
    FLOAT64,
    STRIDE,
    Array,
    is_packed,
    read_four,
    read_numbers,
    read_slots,
    rows_at_a_time,
    scratch,
)
from logitmill.kernels.compiling import inlined, routine, unspecialised
from logitmill.kernels.simd import LANES, Pointer, address_of, pointer, row

TILE = 1024
PITCH = TILE + 2 * LANES  # Not a power of two, so that a tile's columns fall in different cache sets.
GROUP = 4  # Dense columns are multiplied four at a time.

# A batch's table: these lines, then one for each dense term, then one for each column of codes.
LABEL, WEIGHT, OFFSET, FOLD, ROW_STARTS, SPARSE_SLOTS, SPARSE_VALUES, FIRST_TERM = range(8)
_ZEROS = FOLD + 1

# The rows of a frame, which has one column for each dense term.
CENTRE, FILL, SPREAD = range(3)

# A column used in place is centred after its products, which loses log10(centre / spread) digits.
_MOST_OFFSET_IN_PLACE = 1e3


class Tile(NamedTuple):
    numbers: Array  # Float64 copies, by line of the table.
    slots: Array  # For each column of codes, each row's slot.
    spans: Array  # For each row: the addresses of its sparse slots and values, and their count.
    dense: Array  # For float32 and for float64, each column's address, slot and bytes to the next tile.
    counts: Array  # The number of float32 and of float64 columns in `dense`, padded to whole groups.
    uncentred: Array  # For each dense term, the centre that is still to be subtracted.


def new_tile(table: Array, frame: Array) -> Tile:
    n_dense = frame.shape[1]
    return Tile(
        scratch((FIRST_TERM + n_dense, PITCH)),
        np.empty((len(table) - FIRST_TERM - n_dense, PITCH), np.int32),
        np.empty((TILE if table[ROW_STARTS, ADDRESS] else 0, 3), np.int64),
        np.empty((2, n_dense + GROUP, 3), np.int64),
        np.empty(2, np.int64),
        np.empty(n_dense),
    )


@inlined
def _enlist(tile: Tile, kind: int, address: int, slot: int, advance: int) -> None:
    place = tile.counts[kind]
    tile.dense[kind, place, 0] = address
    tile.dense[kind, place, 1] = slot
    tile.dense[kind, place, 2] = advance
    tile.counts[kind] = place + 1


@inlined
def suits_in_place(line: Pointer, frame: Array, j: int) -> bool:
    is_near = abs(frame[CENTRE, j]) <= _MOST_OFFSET_IN_PLACE * frame[SPREAD, j]
    return bool(is_near and (is_packed(line, FLOAT32, 4) or is_packed(line, FLOAT64, 8)))


@routine
def aim(tile: Tile, table: Array, frame: Array, start: int, in_place: bool) -> None:
    """Choose where each dense term is read: from the batch itself, if allowed, or from a copy."""
    tile.counts[FLOAT32] = tile.counts[FLOAT64] = 0
    for j in range(frame.shape[1]):
        line = row(table, FIRST_TERM + j)
        if in_place and suits_in_place(line, frame, j):
            kind = FLOAT32 if line[STRIDE] == 4 else FLOAT64
            _enlist(tile, kind, line[ADDRESS] + start * line[STRIDE], 1 + j, TILE * line[STRIDE])
            tile.uncentred[j] = frame[CENTRE, j]
        else:
            _enlist(tile, FLOAT64, address_of(row(tile.numbers, FIRST_TERM + j)), 1 + j, 0)
            tile.uncentred[j] = 0.0
    for i in range(PITCH):
        tile.numbers[_ZEROS, i] = 0.0
    for kind in range(2):
        while tile.counts[kind] % GROUP:
            _enlist(tile, kind, address_of(row(tile.numbers, _ZEROS)), 0, 0)


@routine
def advance(tile: Tile) -> None:
    """Move the columns that are read in place on to the next tile."""
    for kind in range(2):
        for place in range(tile.counts[kind]):
            tile.dense[kind, place, 0] += tile.dense[kind, place, 2]


@routine
def expect(tile: Tile, table: Array, start: int) -> None:
    """Say where the next tile is, if it does not simply follow, so that the products fetch the right rows."""
    for kind in range(2):
        for place in range(tile.counts[kind]):
            entry = row(tile.dense[kind], place)
            if entry[2]:
                line = row(table, FIRST_TERM + entry[1] - 1)
                entry[2] = line[ADDRESS] + start * line[STRIDE] - entry[0] or entry[2]


@inlined
def has_boolean_weights(table: Array) -> bool:
    """Whether all are 0 or 1. A weight of one byte is a boolean."""
    stride = table[WEIGHT, STRIDE]
    return bool(stride == 1 or (stride == 0 and pointer(table[WEIGHT, ADDRESS], np.float64)[0] == 1.0))


@inlined
def read_roles(numbers: Array, table: Array, start: int, count: int, at: int, is_first: bool) -> None:
    """A constant weight or offset is still there from the tile before, unless this `is_first`."""
    for line in range(FOLD + 1):
        if table[line, ADDRESS] and (table[line, STRIDE] or is_first):
            read_numbers(row(table, line), start, count, 0.0, 0.0, row(numbers[line], at))


@routine
def fill(tile: Tile, table: Array, frame: Array, start: int, count: int, at: int, is_first: bool) -> None:
    """Copy rows of a batch to position `at` of the tile, but for the columns read in place."""
    read_roles(tile.numbers, table, start, count, at, is_first)
    stretch = rows_at_a_time(table, count)
    for done in range(0, count, stretch):
        rows, unread = min(stretch, count - done), 0
        for place in range(tile.counts[FLOAT64]):
            j = tile.dense[FLOAT64, place, 1] - 1
            if j >= unread and tile.dense[FLOAT64, place, 2] == 0:
                lines, copies = table[FIRST_TERM + j : len(tile.numbers)], tile.numbers[FIRST_TERM + j :]
                if read_four(lines, start + done, rows, row(frame[CENTRE], j), copies, at + done):
                    unread = j + 4
                else:
                    out = row(copies[0], at + done)
                    read_numbers(row(lines, 0), start + done, rows, frame[CENTRE, j], frame[FILL, j], out)
    for c in range(len(tile.slots)):
        read_slots(row(table, FIRST_TERM + frame.shape[1] + c), start, count, row(tile.slots[c], at))
    if len(tile.spans):
        starts = pointer(table[ROW_STARTS, ADDRESS], np.int64)
        for i in range(count):
            first = starts[start + i]
            tile.spans[at + i, 0] = table[SPARSE_SLOTS, ADDRESS] + 4 * first
            tile.spans[at + i, 1] = table[SPARSE_VALUES, ADDRESS] + 8 * first
            tile.spans[at + i, 2] = starts[start + i + 1] - first


@routine
def pad(tile: Tile, count: int) -> None:
    """Complete the last vector with rows of zeros that weigh nothing."""
    for i in range(count, (count + LANES - 1) // LANES * LANES):
        for line in range(len(tile.numbers)):
            tile.numbers[line, i] = 0.0


@routine
def next_tile(tile: Tile, table: Array, frame: Array, first: int, start: int, stop: int, in_place: bool) -> int:
    """Load the tile at `start` in a walk from `first` to `stop`, and return its number of rows."""
    count = min(TILE, stop - start)
    if start == first or count < TILE:
        aim(tile, table, frame, start, in_place and count % LANES == 0)
    else:
        advance(tile)
    fill(tile, table, frame, start, count, unspecialised(0), start == first)
    pad(tile, count)
    return count

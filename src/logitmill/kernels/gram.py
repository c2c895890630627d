"""Weighted cross-products X' diag(w) X, from which Hessians are built."""

from typing import Any, NamedTuple

import numpy as np

from logitmill.kernels.columns import FLOAT32, FLOAT64, Array, scratch
from logitmill.kernels.compiling import inlined, kernel, routine
from logitmill.kernels.simd import (
    HAS_AVX512,
    LANES,
    REGISTER_BYTES,
    Pointer,
    address_of,
    dot_products,
    fma,
    load,
    load_register,
    pointer,
    row,
    sqrt,
    store,
    store_register,
)
from logitmill.kernels.tiles import PITCH, SPREAD, TILE, Tile, next_tile

_SIDE = 5 if HAS_AVX512 else 3  # A square of so many sums, and their operands, fit the 32 or 16 registers.
_square = dot_products([(u * PITCH, v * PITCH) for u in range(_SIDE) for v in range(_SIDE)])
_triangle = dot_products([(u * PITCH, v * PITCH) for u in range(_SIDE) for v in range(u + 1)])
_EXTREME = 1e20
_PANEL_BYTES = 1 << 18  # Of terms that stay in the second-level cache while all the others go by.


class Grams(NamedTuple):
    """Lower triangles of X' diag(w) X for several w, and the room in which they are found.

    Dense terms are centred and divided by their spread, so that float32 products neither overflow nor cancel.
    """

    sums: Array  # [weights, size, size]. If it is no larger than the dense terms, the indexed ones are left out.
    single: Array  # A tile's scaled dense terms, in the precision in which they are multiplied.
    double: Array  # The other of these two is empty.
    spare: Array  # Row 0 holds the tile's weights, and row 2 only ones.


NO_GRAMS = Grams(np.empty((0, 0, 0)), np.empty((0, 0), np.float32), np.empty((0, 0)), np.empty((0, 0)))


def new_terms(n_dense: int, dtype: Any) -> Array:
    """Room for a tile's terms, as `add_products` takes them."""
    block = scratch((1 + n_dense + _SIDE, PITCH), dtype)
    block[-_SIDE:] = 0  # Zeros complete the last square. Its sums come last.
    return block


def new_grams(n_dense: int, count: int, size: int, precision: str = "float64") -> Grams:
    block = new_terms(n_dense, precision)
    blocks = (block, NO_GRAMS.double) if precision == "float32" else (NO_GRAMS.single, block)
    return Grams(np.zeros((count, size, size)), *blocks, np.ones((3, max(PITCH, n_dense + 1))))


@inlined
def _scale_columns(tile: Tile, kind: int, dtype: Any, frame: Array, count: int, root: Pointer, block: Array) -> None:
    for place in range(tile.counts[kind]):
        values, slot = pointer(tile.dense[kind, place, 0], dtype), tile.dense[kind, place, 1]
        if slot:
            scale, out = 1.0 / frame[SPREAD, slot - 1], row(block, slot)
            shift = -tile.uncentred[slot - 1] * scale
            for i in range(0, count, LANES):
                store(out, i, fma(load(values, i), scale, shift) * load(root, i))


@inlined
def _scale_singles(tile: Tile, frame: Array, count: int, block: int) -> bool:
    """`_scale_columns` from float32 to float32 without widening, unless a column's units are too extreme for that."""
    for j in range(frame.shape[1]):
        if not 1 / _EXTREME < frame[SPREAD, j] < _EXTREME:
            return False
    root = pointer(block, np.float32)
    for place in range(tile.counts[FLOAT32]):
        values, slot = pointer(tile.dense[FLOAT32, place, 0], np.float32), tile.dense[FLOAT32, place, 1]
        if slot:
            scale, near = 1.0 / frame[SPREAD, slot - 1], np.float32(tile.uncentred[slot - 1])
            shift = (near - tile.uncentred[slot - 1]) * scale
            for i in range(0, count, REGISTER_BYTES // 4):
                scaled = fma(load_register(values, i) - near, scale, shift)
                store_register(root, slot * PITCH + i, scaled * load_register(root, i))
    return True


@routine
def _add_panel(block: Array, first: int, stop: int, size: int, count: int, units: Pointer, out: Array) -> None:
    """The products of the dense terms from `first` to `stop` with themselves and with all later ones."""
    products = row(block, len(block) - 1)
    for j in range(first, size, _SIDE):
        for k in range(first, min(j + 1, stop), _SIDE):
            if k < j:
                _square(row(block, j), row(block, k), count, products)
            else:
                _triangle(row(block, j), row(block, j), count, products)
            done = 0
            for u in range(_SIDE):  # With constant bounds, these loops are unrolled.
                for v in range(_SIDE):
                    if j + u < size and (k < j or v <= u):
                        out[j + u, k + v] += products[done] * units[j + u] * units[k + v]
                        done += 1


@inlined
def add_products(block: Array, size: int, count: int, units: Pointer, out: Array) -> None:
    """Add the lower triangle of the products of a block's first `size` rows, each times its unit."""
    panel = _PANEL_BYTES // (PITCH * block.itemsize) // _SIDE * _SIDE
    for term in range(0, size, panel):
        _add_panel(block, term, term + panel, size, count, units, out)


@routine
def _add_indexed(tile: Tile, block: Array, size: int, count: int, root: Pointer, out: Array, dense: Array) -> None:
    coded = len(tile.slots)
    for i in range(count):
        weight = root[i] * root[i]
        for j in range(size):
            dense[j] = block[j, i] * root[i]
        entries = tile.spans[i, 2] if len(tile.spans) else 0
        sparse = pointer(tile.spans[i, 0] if entries else 0, np.int32)
        values = pointer(tile.spans[i, 1] if entries else 0, np.float64)
        for e in range(coded + entries):  # A row's slots rise, so all of this is in the lower triangle.
            line = row(out, tile.slots[e, i] if e < coded else sparse[e - coded])
            value = 1.0 if e < coded else values[e - coded]
            for j in range(size):
                line[j] += value * dense[j]
            for c in range(min(e + 1, coded)):
                line[tile.slots[c, i]] += value * weight
            for f in range(e + 1 - coded):
                line[sparse[f]] += value * weight * values[f]


@inlined
def _add_in(block: Array, tile: Tile, frame: Array, count: int, spare: Array, out: Array) -> None:
    size, root, register = 1 + frame.shape[1], row(spare, 0), REGISTER_BYTES // block.itemsize
    padded = (count + register - 1) // register * register
    for i in range(0, count, LANES):
        store(row(block, 0), i, load(root, i))
    if not (block.itemsize == 4 and count == padded and _scale_singles(tile, frame, count, address_of(row(block, 0)))):
        _scale_columns(tile, FLOAT32, np.float32, frame, count, root, block)
    _scale_columns(tile, FLOAT64, np.float64, frame, count, root, block)
    for i in range(count, padded):
        for j in range(size):
            block[j, i] = 0.0
    add_products(block, size, padded, row(spare, 2), out)
    if len(out) > size:
        _add_indexed(tile, block, size, count, root, out, spare[1])


@routine
def add_tile_gram(tile: Tile, frame: Array, count: int, weight: Pointer, grams: Grams, number: int) -> None:
    """Add to grams.sums[number]. Weights are not negative, and those that complete the last vector are zero."""
    for i in range(0, count, LANES):
        store(row(grams.spare, 0), i, sqrt(load(weight, i)))
    if len(grams.single):
        _add_in(grams.single, tile, frame, count, grams.spare, grams.sums[number])
    else:
        _add_in(grams.double, tile, frame, count, grams.spare, grams.sums[number])


@kernel
def add_grams(tile: Tile, table: Array, frame: Array, start: int, weights: Array, grams: Grams) -> None:
    """For the rows from `start` on, with each row of `weights` in turn."""
    stop, weight = start + weights.shape[1], row(grams.spare, 0)
    for first in range(start, stop, TILE):
        count = next_tile(tile, table, frame, start, first, stop, len(weights) == 1)
        for number in range(len(weights)):
            for i in range(count + LANES):
                weight[i] = weights[number, first - start + i] if i < count else 0.0
            add_tile_gram(tile, frame, count, weight, grams, number)


@kernel
def _complete(lower: Array, frame: Array, out: Array) -> None:
    for number in range(len(lower)):
        for j in range(lower.shape[1]):
            own = frame[SPREAD, j - 1] if 0 < j <= frame.shape[1] else 1.0
            for k in range(j + 1):
                other = frame[SPREAD, k - 1] if 0 < k <= frame.shape[1] else 1.0
                out[number, j, k] = out[number, k, j] = lower[number, j, k] * own * other


def completed(lower: Array, frame: Array) -> Array:
    """The symmetric matrices, in centred units, from the scaled lower triangles that `Grams` holds."""
    _complete(lower, frame, full := np.empty_like(lower))
    return full

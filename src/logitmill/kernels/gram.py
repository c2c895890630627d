"""Weighted cross-products X' diag(w) X, from which Hessians are built."""

from typing import Any

import numpy as np

from logitmill.kernels.columns import FLOAT32, FLOAT64, Array
from logitmill.kernels.compiling import inlined, kernel, routine
from logitmill.kernels.simd import (
    LANES,
    REGISTER_BYTES,
    Pointer,
    fma,
    load,
    load_register,
    pointer,
    prefetch,
    row,
    sqrt,
    store,
    total,
    zero_register,
)
from logitmill.kernels.tiles import PITCH, SPREAD, TILE, Tile, next_tile

_HIGH, _WIDE = 3, 3  # Nine sums and their operands fit the sixteen registers of AVX2.
_PANEL_BYTES = 1 << 18  # Of terms that stay in the second-level cache while all the others go by.


def new_block(n_dense: int, dtype: Any) -> Array:
    """Room for a tile's scaled dense terms, in the precision in which they are to be multiplied."""
    return np.zeros((1 + n_dense + _HIGH, PITCH), dtype)


@inlined
def _scale_columns(tile: Tile, kind: int, dtype: Any, frame: Array, count: int, root: Pointer, block: Array) -> None:
    for place in range(tile.counts[kind]):
        values, slot = pointer(tile.dense[kind, place, 0], dtype), tile.dense[kind, place, 1]
        if slot:
            centre, scale, out = tile.uncentred[slot - 1], 1.0 / frame[SPREAD, slot - 1], row(block, slot)
            for i in range(0, count, LANES):
                prefetch(values, i + TILE)
                store(out, i, (load(values, i) - centre) * scale * load(root, i))


@routine
def _add_panel(block: Array, first: int, stop: int, size: int, count: int, out: Array, products: Array) -> None:
    """The products of the dense terms from `first` to `stop` with themselves and with all later ones."""
    step = REGISTER_BYTES // block.itemsize
    for j in range(first, size, _HIGH):
        left = row(block, j)
        for k in range(first, min(j + 1, stop), _WIDE):
            right = row(block, k)
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = s8 = zero_register(left)
            for i in range(0, count, step):
                a, b, c = (
                    load_register(left, i),
                    load_register(left, PITCH + i),
                    load_register(left, 2 * PITCH + i),
                )
                x = load_register(right, i)
                s0, s3, s6 = fma(a, x, s0), fma(b, x, s3), fma(c, x, s6)
                x = load_register(right, PITCH + i)
                s1, s4, s7 = fma(a, x, s1), fma(b, x, s4), fma(c, x, s7)
                x = load_register(right, 2 * PITCH + i)
                s2, s5, s8 = fma(a, x, s2), fma(b, x, s5), fma(c, x, s8)
            products[0], products[1], products[2] = total(s0), total(s1), total(s2)
            products[3], products[4], products[5] = total(s3), total(s4), total(s5)
            products[6], products[7], products[8] = total(s6), total(s7), total(s8)
            for u in range(min(_HIGH, size - j)):
                line = row(out, j + u)
                for v in range(min(_WIDE, j + u + 1 - k)):
                    line[k + v] += products[_WIDE * u + v]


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


@kernel
def add_grams(
    tile: Tile,
    table: Array,
    frame: Array,
    start: int,
    stop: int,
    step: int,
    weights: Array,
    block: Array,
    scratch: Array,
    out: Array,
) -> None:
    """For each row q of non-negative weights, add the lower triangle of X' diag(weights[q]) X to out[q].

    A tile is taken every `step` rows. Dense terms are centred and divided by their spread, so that
    float32 products neither overflow nor cancel. If `out` is no larger than the dense terms, the
    indexed ones are left out. `scratch` is [2, at least PITCH and the dense terms + 1].
    """
    size, root = 1 + frame.shape[1], row(scratch, 0)
    panel = _PANEL_BYTES // (PITCH * block.itemsize) // _WIDE * _WIDE
    for first in range(start, stop, step):
        count = next_tile(tile, table, frame, start if step == TILE else first, first, stop, len(weights) == 1)
        padded = (count + LANES - 1) // LANES * LANES
        for q in range(len(weights)):
            given = row(weights[q], first - start)
            for i in range(count):
                root[i] = given[i]
            for i in range(count, padded):
                root[i] = 0.0
            for i in range(0, count, LANES):
                store(root, i, sqrt(load(root, i)))
                store(row(block, 0), i, load(root, i))
            _scale_columns(tile, FLOAT32, np.float32, frame, count, root, block)
            _scale_columns(tile, FLOAT64, np.float64, frame, count, root, block)
            for term in range(0, size, panel):
                _add_panel(block, term, term + panel, size, padded, out[q], scratch[1])
            if out.shape[1] > size:
                _add_indexed(tile, block, size, count, root, out[q], scratch[1])

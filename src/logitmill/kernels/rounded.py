"""The survey's sweep in narrow numbers, for one output and dense terms.

Margins, the loss and the means stay in float64. One loop in float32 finds a column's gradient and variance, and rounds
it to int16 for the Hessian. Tiles are added in float64, and their rounding errors are independent.
"""

import math
from typing import NamedTuple

import numpy as np

from logitmill.kernels.columns import FLOAT32, Array, scratch
from logitmill.kernels.compiling import flag, inlined, kernel, routine, unspecialised
from logitmill.kernels.gram import add_products, new_terms
from logitmill.kernels.loss import CURVATURE, MARGIN, RESIDUAL, tile_loss
from logitmill.kernels.moments import add_moments, add_sums, extremes
from logitmill.kernels.notes import Notes, note_rows
from logitmill.kernels.products import add_to_intercept, tile_totals
from logitmill.kernels.simd import (
    LANES,
    REGISTER_BYTES,
    Pointer,
    fma,
    load,
    load_register,
    low_halves,
    minus_abs,
    pointer,
    prefetch,
    row,
    splat,
    sqrt,
    store,
    store_register,
    total,
)
from logitmill.kernels.tiles import FIRST_TERM, PITCH, SPREAD, TILE, WEIGHT, Tile, has_boolean_weights, next_tile

_STEP = REGISTER_BYTES // 4
# A rounded column's length. Below the longest, no value overflows int16, and no product of two overflows int32.
_SHORTEST, _USUAL, _LONGEST = 12_000, 25_000, 32_000
_ROUNDER = 1.5 * 2**23  # Adding it rounds a float32 to an integer, and leaves that in the lowest bits.
_SMALLEST, _LARGEST = 1e-20, 1e30  # A sum of squares between these has lost nothing to the range of float32.
_RESIDUALS, _ROOTS, _ONES, _COPY = range(4)
_SCALES, _UNITS = range(2)

type Single = np.float32


class Rounding(NamedTuple):
    pairs: Array  # Each term times the root of the curvature, as int16. They lie in pairs in int32.
    singles: Array  # The rows named above.
    factors: Array  # For each term: what the next tile should be multiplied by, and what undoes that for this one.


def new_rounding(n_dense: int) -> Rounding:
    singles = scratch((4, PITCH), np.float32)
    singles[_ONES] = 1
    return Rounding(new_terms(n_dense, np.int32), singles, np.empty((2, 1 + n_dense)))


@routine
def _read(
    values: Pointer, near: Single, scale: Single, singles: Array, pairs: Pointer, moments: Pointer, is_noted: bool
) -> tuple[float, float]:
    """Of the values less `near`: their product with the residuals, and their weighted sum of squares.

    The first is NaN if these are too small or large for float32. The values go to `pairs`, times roots and `scale`.
    """
    residuals, roots = row(singles, _RESIDUALS), row(singles, _ROOTS)
    lowest = highest = load_register(values, 0)
    nets = splat(0.0)
    squares = dots = more_dots = weighted = more_weighted = load_register(row(singles, _ONES), 0) - 1.0
    for i in range(0, TILE, 2 * _STEP):
        prefetch(values, i + TILE)
        x, y = load_register(values, i), load_register(values, i + _STEP)
        lowest, highest = extremes(y, *extremes(x, lowest, highest))
        for k in range(i, i + _STEP, LANES):
            nets = nets + (load(values, k) + load(values, k + _STEP))
        x, y = x - near, y - near
        squares = squares + fma(x, x, y * y)
        dots = fma(x, load_register(residuals, i), dots)
        more_dots = fma(y, load_register(residuals, i + _STEP), more_dots)
        x, y = x * load_register(roots, i), y * load_register(roots, i + _STEP)
        weighted, more_weighted = fma(x, x, weighted), fma(y, y, more_weighted)
        store_register(pairs, i // 2, low_halves(fma(x, scale, _ROUNDER), fma(y, scale, _ROUNDER)))
    shift, plain, curved = np.float64(near), total(squares), total(weighted + more_weighted)
    if is_noted:
        add_sums(moments, shift, TILE, total(nets) - TILE * shift, plain, lowest, highest)
    is_held = _SMALLEST < plain < _LARGEST and _SMALLEST < curved < _LARGEST
    return total(dots + more_dots) if is_held else math.nan, curved


@routine
def _add_term(
    values: Pointer, near: Single, slot: int, jitter: float, room: Rounding, moments: Pointer, is_noted: bool
) -> float:
    """Its product with the residuals. It is read again if the tile before misled about its size."""
    scale, pairs = np.float32(room.factors[_SCALES, slot]), row(room.pairs, slot)
    dot, curved = _read(values, near, scale, room.singles, pairs, moments, is_noted)
    length = math.sqrt(curved)
    if curved:
        room.factors[_SCALES, slot] = _USUAL * jitter / length
        if not _SHORTEST < scale * length < _LONGEST:
            scale = np.float32(room.factors[_SCALES, slot])
            _read(values, near, scale, room.singles, pairs, moments, flag(False))
    room.factors[_UNITS, slot] = 1 / scale if curved else 0.0
    return dot / jitter


@inlined
def _zero_if_all(values: Pointer, centre: float, dot: float) -> float:
    """In place of a NaN, since zeros are the one thing too small for float32 that loses nothing."""
    if dot == dot:
        return dot
    apart = splat(0.0)
    for i in range(0, TILE, LANES):
        apart = apart + minus_abs(load(values, i) - centre)
    return dot if total(apart) else 0.0


@inlined
def _narrow(work: Array, jitter: float, singles: Array) -> None:
    roots = row(singles, _ROOTS)
    for i in range(0, TILE, LANES):
        store(row(singles, _RESIDUALS), i, load(row(work[RESIDUAL], 0), i) * jitter)
        store(roots, i, load(row(work[CURVATURE], 0), i))
    for i in range(0, TILE, _STEP):
        store_register(roots, i, sqrt(load_register(roots, i)))


@inlined
def _add_terms(
    tile: Tile, table: Array, first: int, jitter: float, work: Array, room: Rounding, sums: Array, moments: Array
) -> None:
    """Columns of float32 are read in place. Others are centred and narrowed first, and get float64 moments."""
    residual, curvature = tile_totals(unspecialised(TILE), row(work[RESIDUAL], 0), row(work[CURVATURE], 0))
    copy, zero = row(room.singles, _COPY), np.float32(0)
    _add_term(row(room.singles, _ONES), zero, unspecialised(0), jitter, room, row(moments, 0), flag(False))
    for kind in range(2):
        for place in range(tile.counts[kind]):
            address, slot = tile.dense[kind, place, 0], tile.dense[kind, place, 1]
            if not slot:
                continue
            centre, own = tile.uncentred[slot - 1], row(moments, slot - 1)
            if kind == FLOAT32:
                singles, near = pointer(address, np.float32), np.float32(centre)
                dot = _add_term(singles, near, slot, jitter, room, own, len(moments) > 0)
                sums[slot, 0] += _zero_if_all(singles, np.float64(near), dot) + near * residual
                continue
            doubles = pointer(address, np.float64)
            for i in range(0, TILE, LANES):
                store(copy, i, load(doubles, i) - centre)
            dot = _add_term(copy, zero, slot, jitter, room, own, flag(False))
            sums[slot, 0] += _zero_if_all(doubles, centre, dot) + centre * residual
            if len(moments):
                line = FIRST_TERM + slot - 1
                add_moments(
                    table[line : line + 1], first, first + TILE, work[0, 0, :0], work[MARGIN], moments[slot - 1 :]
                )
    add_to_intercept(sums, tile.uncentred, residual, curvature)


@inlined
def _recentre(tile: Tile, frame: Array, moves: Pointer, gram: Array) -> None:
    """Columns of float32 were counted from the nearest float32 to their centre."""
    for slot in range(len(gram)):
        moves[slot] = 0.0
    for place in range(tile.counts[FLOAT32]):
        j = tile.dense[FLOAT32, place, 1] - 1
        if j >= 0:
            moves[1 + j] = (np.float32(tile.uncentred[j]) - tile.uncentred[j]) / frame[SPREAD, j]
    for j in range(1, len(gram)):
        for k in range(1, j + 1):
            gram[j, k] += moves[j] * gram[k, 0] + moves[k] * (gram[j, 0] + moves[j] * gram[0, 0])
    for j in range(1, len(gram)):
        gram[j, 0] += moves[j] * gram[0, 0]


@kernel
def sweep_rounded(
    tile: Tile,
    table: Array,
    frame: Array,
    rows: int,
    coef: Array,
    work: Array,
    loss: Array,
    sums: Array,
    gram: Array,
    room: Rounding,
    thinning: int,
    notes: Notes,
) -> bool:
    """As `sweep`, for whole tiles. If it returns False, float32 could not hold them, and nothing is of any use."""
    zero_or_one, units, noted = has_boolean_weights(table), row(room.factors, _UNITS), unspecialised(0)
    for slot in range(len(gram)):
        room.factors[_SCALES, slot] = 0.0
    for first in range(0, rows, TILE):
        count = next_tile(tile, table, frame, unspecialised(0), first, rows, flag(True))
        loss[0] += tile_loss(tile, count, coef, row(tile.numbers, WEIGHT), zero_or_one, work)
        # So that equal values round differently in each tile, and their errors cancel.
        jitter = 0.95 + 0.05 * math.sin(1e3 * math.log(loss[0] + first + 1))
        _narrow(work, jitter, room.singles)
        _add_terms(tile, table, first, jitter, work, room, sums, notes.moments)
        noted = note_rows(table[FIRST_TERM:], first, first + TILE, notes, noted)
        for slot in range(len(gram)):
            if not math.isfinite(sums[slot, 0]):
                return False
        if first // TILE % thinning == 0:
            for slot in range(len(gram)):
                units[slot] /= frame[SPREAD, slot - 1] if slot else 1.0
                gram[slot, slot] -= TILE / 12 * units[slot] ** 2  # Sheppard's correction, for the variance of rounding.
            add_products(room.pairs, len(gram), unspecialised(TILE // 2), units, gram)
    _recentre(tile, frame, units, gram)
    return True

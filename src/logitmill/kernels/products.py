"""A tile times coefficients, and its transpose times residuals."""

from typing import Any

import numpy as np

from logitmill.kernels.columns import FLOAT32, FLOAT64, Array
from logitmill.kernels.compiling import flag, inlined, routine, unspecialised
from logitmill.kernels.simd import (
    LANES,
    Pointer,
    add_pair,
    fma,
    load,
    pointer,
    prefetch,
    prefetch_near,
    row,
    splat,
    store,
    total,
)
from logitmill.kernels.tiles import GROUP, OFFSET, PITCH, Tile

# Memory is kept busy during the arithmetic: the margins fetch their next group, and the gradient half of the next tile.
# Columns that were copied into the tile are in cache already.


@inlined
def _group(entry: Pointer, dtype: Any, is_next: bool) -> tuple[Pointer, Pointer, Pointer, Pointer]:
    return (
        pointer(entry[0] + is_next * entry[2], dtype),
        pointer(entry[3] + is_next * entry[5], dtype),
        pointer(entry[6] + is_next * entry[8], dtype),
        pointer(entry[9] + is_next * entry[11], dtype),
    )


@inlined
def _add_columns(tile: Tile, kind: int, dtype: Any, count: int, coef: Pointer, margin: Pointer) -> None:
    for place in range(0, tile.counts[kind], GROUP):
        entry = row(tile.dense[kind], place)
        a, b, c, d = _group(entry, dtype, flag(False))
        wa, wb, wc, wd = coef[entry[1]], coef[entry[4]], coef[entry[7]], coef[entry[10]]
        is_last = place + GROUP == tile.counts[kind]
        next_a, next_b, next_c, next_d = _group(row(tile.dense[kind], 0 if is_last else place + GROUP), dtype, is_last)
        is_in_place = entry[2] != 0
        for i in range(0, count, LANES):
            if is_in_place:
                prefetch_near(next_a, i)
                prefetch_near(next_b, i)
                prefetch_near(next_c, i)
                prefetch_near(next_d, i)
            partial = fma(load(b, i), wb, fma(load(a, i), wa, load(margin, i)))
            store(margin, i, fma(load(d, i), wd, fma(load(c, i), wc, partial)))


@inlined
def _dot_columns(tile: Tile, kind: int, dtype: Any, count: int, residual: Pointer, sums: Pointer, width: int) -> None:
    for place in range(0, tile.counts[kind], GROUP):
        entry = row(tile.dense[kind], place)
        a, b, c, d = _group(entry, dtype, flag(False))
        sa = sb = sc = sd = splat(0.0)
        (_, _, next_c, next_d), is_in_place = _group(entry, dtype, flag(True)), entry[2] != 0
        for i in range(0, count, LANES):
            if is_in_place:
                prefetch(next_c, i)
                prefetch(next_d, i)
            r = load(residual, i)
            sa, sb = fma(load(a, i), r, sa), fma(load(b, i), r, sb)
            sc, sd = fma(load(c, i), r, sc), fma(load(d, i), r, sd)
        sums[width * entry[1]] += total(sa)
        sums[width * entry[4]] += total(sb)
        sums[width * entry[7]] += total(sc)
        sums[width * entry[10]] += total(sd)


# Columns of codes also go a group at a time. With more, their common levels push each other out of
# cache, and with one, the additions to a common level wait for each other.

_ROWS_AHEAD = 12  # Within a tile's padding.
_CACHED_SUMS = 20_000  # So few stay in cache, and prefetching them only costs time.


@inlined
def _slots(group: Pointer, i: int) -> tuple[int, int, int, int]:
    return group[i], group[PITCH + i], group[2 * PITCH + i], group[3 * PITCH + i]


@inlined
def _add_levels(tile: Tile, count: int, coef: Pointer, margin: Pointer) -> None:
    singles = len(tile.slots) % GROUP
    for column in range(singles):
        slots = row(tile.slots, column)
        for i in range(count):
            margin[i] += coef[slots[i]]
    for column in range(singles, len(tile.slots), GROUP):
        slots = row(tile.slots, column)
        for i in range(count):
            a, b, c, d = _slots(slots, i)
            margin[i] += (coef[a] + coef[b]) + (coef[c] + coef[d])


@inlined
def _add_to(sums: Pointer, width: int, slot: int, residual: float, curvature: float) -> None:
    if width == 2:
        add_pair(sums, 2 * slot, residual, curvature)
    else:
        sums[slot] += residual


@inlined
def _sum_by_level(tile: Tile, count: int, residual: Pointer, curvature: Pointer, sums: Pointer, width: int) -> None:
    singles, slots = len(tile.slots) % GROUP, row(tile.slots, 0)
    for i in range(count if singles else 0):
        for column in range(singles):
            _add_to(sums, width, slots[column * PITCH + i], residual[i], curvature[i])
    for column in range(singles, len(tile.slots), GROUP):
        slots = row(tile.slots, column)
        following = _slots(slots, 0)
        # The next group's slots show about how many this one has.
        is_large = column + GROUP == len(tile.slots) or width * (slots[GROUP * PITCH] - slots[0]) > _CACHED_SUMS
        for i in range(count):
            # A load waits for the addresses of earlier stores, so slots are read a row ahead.
            (a, b, c, d), following, r, h = following, _slots(slots, i + 1), residual[i], curvature[i]
            if is_large:
                for k in range(GROUP):
                    prefetch(sums, width * slots[k * PITCH + i + _ROWS_AHEAD])
            _add_to(sums, width, a, r, h)
            _add_to(sums, width, b, r, h)
            _add_to(sums, width, c, r, h)
            _add_to(sums, width, d, r, h)


@inlined
def uncentred_intercept(coef: Pointer, centres: Array) -> float:
    """The intercept for columns that still have these centres in them."""
    base: float = coef[0]
    for j in range(len(centres)):
        base -= centres[j] * coef[1 + j]
    return base


@inlined
def tile_totals(count: int, residual: Pointer, curvature: Pointer) -> tuple[float, float]:
    residuals = curvatures = splat(0.0)
    for i in range(0, count, LANES):
        residuals, curvatures = residuals + load(residual, i), curvatures + load(curvature, i)
    return total(residuals), total(curvatures)


@inlined
def add_to_intercept(into: Array, centres: Array, residual: float, curvature: float) -> None:
    """A tile's totals. They also take the centres out of the products of columns that still had them."""
    _add_to(row(into, 0), into.shape[1], unspecialised(0), residual, curvature)
    for j in range(len(centres)):
        into[1 + j, 0] -= centres[j] * residual


@routine
def find_margins(tile: Tile, count: int, coef: Pointer, margin: Pointer) -> None:
    """margin = offset + X @ coef."""
    base, offset = uncentred_intercept(coef, tile.uncentred), row(tile.numbers, OFFSET)
    for i in range(0, count, LANES):
        store(margin, i, load(offset, i) + base)
    _add_columns(tile, FLOAT32, np.float32, count, coef, margin)
    _add_columns(tile, FLOAT64, np.float64, count, coef, margin)
    _add_levels(tile, count, coef, margin)
    for i in range(min(count, len(tile.spans))):
        sparse, values = pointer(tile.spans[i, 0], np.int32), pointer(tile.spans[i, 1], np.float64)
        product = 0.0
        for e in range(tile.spans[i, 2]):
            product += coef[sparse[e]] * values[e]
        margin[i] += product


@routine
def add_gradient(tile: Tile, count: int, residual: Pointer, curvature: Pointer, into: Array) -> None:
    """Add X' residual to into[:, 0]. A second column gets (X * X)' curvature, but for dense terms.

    The two share a cache line, which makes the Hessian's diagonal cheap.
    """
    sums, width = row(into, 0), into.shape[1]
    _dot_columns(tile, FLOAT32, np.float32, count, residual, sums, width)
    _dot_columns(tile, FLOAT64, np.float64, count, residual, sums, width)
    add_to_intercept(into, tile.uncentred, *tile_totals(count, residual, curvature))
    if width == 2:  # A loop for each.
        _sum_by_level(tile, count, residual, curvature, sums, unspecialised(2))
    else:
        _sum_by_level(tile, count, residual, curvature, sums, unspecialised(1))
    for i in range(min(count, len(tile.spans))):
        sparse, values = pointer(tile.spans[i, 0], np.int32), pointer(tile.spans[i, 1], np.float64)
        r, h = residual[i], curvature[i]
        for e in range(tile.spans[i, 2]):
            _add_to(sums, width, sparse[e], r * values[e], h * values[e] * values[e])

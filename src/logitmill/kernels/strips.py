"""The fused pass of a binary model over columns that are woven into strips of 32 rows.

Memory is then read in one stream, and a strip's margins and residuals never leave the registers. Everything is added
in the order of `sweep`, so the two give the same bits.
"""

from logitmill.kernels.columns import ADDRESS, CACHE_LINE, KIND, Array
from logitmill.kernels.compiling import inlined, kernel, unspecialised
from logitmill.kernels.elementary import log1p_nonnegative
from logitmill.kernels.loss import bernoulli_derivatives, bernoulli_loss, lesser_odds
from logitmill.kernels.products import add_to_intercept, uncentred_intercept
from logitmill.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    fma,
    load,
    pointer,
    prefetch,
    prefetch_near,
    row,
    size_of,
    splat,
    store,
    total,
)
from logitmill.kernels.tiles import (
    FIRST_TERM,
    LABEL,
    OFFSET,
    TILE,
    WEIGHT,
    has_boolean_weights,
    read_roles,
    suits_in_place,
)

STRIP = 4 * LANES
_BYTES_AHEAD = 12_288

Four = tuple[Vector, Vector, Vector, Vector]


@kernel
def can_weave(lines: Array, frame: Array) -> bool:
    """Whether these are all dense terms of one type, that `sweep` would read in place."""
    for j in range(frame.shape[1]):
        if lines[j, KIND] != lines[0, KIND] or not suits_in_place(row(lines, j), frame, j):
            return False
    return bool(0 < len(lines) == frame.shape[1])


@kernel
def weave(lines: Array, start: int, tiles: Array) -> None:
    """Fill tiles[tile, strip, column, row] from packed columns of its type, from row `start` on."""
    for t in range(len(tiles)):
        for j in range(len(lines)):
            values, first = pointer(lines[j, ADDRESS], tiles.dtype), start + t * TILE
            for s in range(TILE // STRIP):
                out = row(tiles[t, s], j)
                for i in range(0, STRIP, LANES):
                    prefetch(values, first + TILE + s * STRIP + i)
                    store(out, i, load(values, first + s * STRIP + i))


@inlined
def _four(values: Pointer, at: int) -> Four:
    return load(values, at), load(values, at + LANES), load(values, at + 2 * LANES), load(values, at + 3 * LANES)


@inlined
def _fetch(strip: Pointer, turn: int) -> None:
    """Half a column's worth, so that the two products keep memory evenly busy."""
    first = _BYTES_AHEAD // size_of(strip) + turn * (STRIP // 2)
    for value in range(0, STRIP // 2, CACHE_LINE // size_of(strip)):
        prefetch_near(strip, first + value)


@kernel
def sweep_strips(
    like: Array, places: Array, table: Array, centres: Array, coef: Array, room: Array, loss: Array, sums: Array
) -> None:
    """Add to loss[0] and sums[slots, 1 or 2]. `places` has the address of each tile, whose type is that of `like`.

    `room` is a tile's `numbers`.
    """
    columns, dots = len(centres), row(room, FIRST_TERM)
    label, weight, offset = row(room, LABEL), row(room, WEIGHT), row(room, OFFSET)
    base, zero_or_one = uncentred_intercept(row(coef, 0), centres), has_boolean_weights(table)
    for first in range(0, len(places) * TILE, TILE):
        read_roles(room, table, first, unspecialised(TILE), unspecialised(0), first == 0)
        linear = growth = logs = residuals = curvatures = splat(0.0)
        for j in range(columns):
            store(dots, j * LANES, splat(0.0))
        for i in range(0, TILE, STRIP):
            strip = pointer(places[first // TILE] + i * columns * like.itemsize, like.dtype)
            m0, m1, m2, m3 = _four(offset, i)
            m0, m1, m2, m3 = m0 + base, m1 + base, m2 + base, m3 + base
            for j in range(columns):
                _fetch(strip, j)
                (a, b, c, d), slope = _four(strip, j * STRIP), coef[1 + j]
                m0, m1, m2, m3 = fma(a, slope, m0), fma(b, slope, m1), fma(c, slope, m2), fma(d, slope, m3)
            y, w = _four(label, i), _four(weight, i)
            odds = lesser_odds(m0), lesser_odds(m1), lesser_odds(m2), lesser_odds(m3)
            r0, h0, linear, growth = bernoulli_derivatives(m0, odds[0], y[0], w[0], linear, growth)
            r1, h1, linear, growth = bernoulli_derivatives(m1, odds[1], y[1], w[1], linear, growth)
            r2, h2, linear, growth = bernoulli_derivatives(m2, odds[2], y[2], w[2], linear, growth)
            r3, h3, linear, growth = bernoulli_derivatives(m3, odds[3], y[3], w[3], linear, growth)
            residuals, curvatures = residuals + r0 + r1 + r2 + r3, curvatures + h0 + h1 + h2 + h3
            for k in range(0 if zero_or_one else 4):
                logs = fma(log1p_nonnegative(odds[k]), w[k], logs)
            for j in range(columns):
                _fetch(strip, columns + j)
                a, b, c, d = _four(strip, j * STRIP)
                store(dots, j * LANES, fma(d, r3, fma(c, r2, fma(b, r1, fma(a, r0, load(dots, j * LANES))))))
        loss[0] += bernoulli_loss(linear, growth, logs, zero_or_one)
        for j in range(columns):
            sums[1 + j, 0] += total(load(dots, j * LANES))
        add_to_intercept(sums, centres, total(residuals), total(curvatures))

"""The fused pass of a binary model over columns that are woven into strips of 32 rows.

A strip stays in the nearest cache between its two products, and memory is read in four streams, which is as fast as it
goes. Everything is added in the order of `sweep`, so the two give the same bits.
"""

from logitmill.kernels.columns import ADDRESS, KIND, Array
from logitmill.kernels.compiling import inlined, kernel, unspecialised
from logitmill.kernels.loss import CURVATURE, MARGIN, RESIDUAL, add_bernoulli, bernoulli_loss, no_loss
from logitmill.kernels.products import add_to_intercept, uncentred_intercept
from logitmill.kernels.simd import (
    LANES,
    REGISTER_BYTES,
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

STREAMS = 4  # Each holds one vector of each column of a strip.
STRIP = STREAMS * LANES
_BYTES_AHEAD = 32 * REGISTER_BYTES  # In each stream. Wider registers get through it sooner.

Four = tuple[Vector, Vector, Vector, Vector]


@kernel
def can_weave(lines: Array, frame: Array) -> bool:
    """Whether these are all dense terms of one type, that `sweep` would read in place."""
    for j in range(frame.shape[1]):
        if lines[j, KIND] != lines[0, KIND] or not suits_in_place(row(lines, j), frame, j):
            return False
    return bool(0 < len(lines) == frame.shape[1])


@kernel
def weave(lines: Array, streams: Array) -> None:
    """Fill streams[stream, strip, column, lane], whole tiles of it, from packed columns of its type."""
    for first in range(0, streams.shape[1], TILE // STRIP):
        for j in range(len(lines)):
            values = pointer(lines[j, ADDRESS], streams.dtype)
            for strip in range(first, first + TILE // STRIP):
                for k in range(STREAMS):
                    prefetch(values, TILE + strip * STRIP + k * LANES)
                    store(row(streams[k, strip], j), 0, load(values, strip * STRIP + k * LANES))


@inlined
def _four(values: Pointer, at: int, step: int) -> Four:
    return load(values, at), load(values, at + step), load(values, at + 2 * step), load(values, at + 3 * step)


@inlined
def _fetch_two(strip: Pointer, at: int, step: int) -> None:
    """Each product fetches half of the streams, so that memory is kept evenly busy."""
    ahead = at + _BYTES_AHEAD // size_of(strip)
    prefetch_near(strip, ahead)
    prefetch_near(strip, ahead + step)


@kernel
def sweep_strips(
    streams: Array, table: Array, centres: Array, coef: Array, room: Array, work: Array, loss: Array, sums: Array
) -> None:
    """Add to loss[0] and sums[slots, 1 or 2]. `room` is a tile's `numbers`."""
    columns, dots, offset = len(centres), row(room, FIRST_TERM), row(room, OFFSET)
    margin, residual, curvature = row(work[MARGIN], 0), row(work[RESIDUAL], 0), row(work[CURVATURE], 0)
    rows = len(streams) * LANES  # If the compiler knew them, it would unroll the loss, and run out of registers.
    base, zero_or_one = uncentred_intercept(row(coef, 0), centres), has_boolean_weights(table)
    length = streams.strides[0] // streams.itemsize
    for first in range(0, streams.shape[1] * STRIP, TILE):
        read_roles(room, table, first, unspecialised(TILE), unspecialised(0), first == 0)
        parts, residuals, curvatures = no_loss(), splat(0.0), splat(0.0)
        for j in range(columns):
            store(dots, j * LANES, splat(0.0))
        for i in range(0, TILE, STRIP):
            strip = row(streams[0], (first + i) // STRIP)
            m0, m1, m2, m3 = _four(offset, i, unspecialised(LANES))
            m0, m1, m2, m3 = m0 + base, m1 + base, m2 + base, m3 + base
            for j in range(columns):
                _fetch_two(strip, j * LANES, length)
                (a, b, c, d), slope = _four(strip, j * LANES, length), coef[1 + j]
                m0, m1, m2, m3 = fma(a, slope, m0), fma(b, slope, m1), fma(c, slope, m2), fma(d, slope, m3)
            for k in range(STREAMS):
                store(margin, k * LANES, (m0, m1, m2, m3)[k])
            parts = add_bernoulli(row(room[LABEL], i), row(room[WEIGHT], i), zero_or_one, rows, work, parts)
            (r0, r1, r2, r3), (h0, h1, h2, h3) = (
                _four(residual, unspecialised(0), unspecialised(LANES)),
                _four(curvature, unspecialised(0), unspecialised(LANES)),
            )
            residuals, curvatures = residuals + r0 + r1 + r2 + r3, curvatures + h0 + h1 + h2 + h3
            for j in range(columns):
                _fetch_two(strip, j * LANES + 2 * length, length)
                a, b, c, d = _four(strip, j * LANES, length)
                store(dots, j * LANES, fma(d, r3, fma(c, r2, fma(b, r1, fma(a, r0, load(dots, j * LANES))))))
        loss[0] += bernoulli_loss(parts, zero_or_one)
        for j in range(columns):
            sums[1 + j, 0] += total(load(dots, j * LANES))
        add_to_intercept(sums, centres, total(residuals), total(curvatures))

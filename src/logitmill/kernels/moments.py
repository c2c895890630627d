"""What the first pass learns about numeric columns."""

import math

import numpy as np

from logitmill.kernels.columns import (
    ADDRESS,
    FLOAT32,
    FLOAT64,
    STRIDE,
    Array,
    is_packed,
    read_numbers,
    rows_at_a_time,
)
from logitmill.kernels.compiling import inlined, kernel, routine, unspecialised
from logitmill.kernels.simd import (
    LANES,
    REGISTER_BYTES,
    Pointer,
    Vector,
    fma,
    if_equal,
    if_less,
    least,
    load,
    load_register,
    pointer,
    prefetch,
    row,
    size_of,
    splat,
    total,
)
from logitmill.kernels.tiles import PITCH, TILE

# A column's moments, over the rows that have a value. SQUARES is the weighted sum of (x - MEAN)^2.
PRESENT, MEAN, SQUARES, LOWEST, HIGHEST, GAPS = range(6)
NO_WEIGHTS = np.empty(0)


def new_moments(columns: int) -> Array:
    moments = np.zeros((columns, 6))
    moments[:, LOWEST], moments[:, HIGHEST] = math.inf, -math.inf
    return moments


def find_moments(lines: Array, count: int, weight: Array | None) -> Array:
    """Moments, [columns, 6]. GAPS counts the rows with NaN."""
    moments = new_moments(len(lines))
    _add_all_moments(lines, count, NO_WEIGHTS if weight is None else weight, np.empty((2, PITCH)), moments)
    return moments


@routine
def _combine(moments: Pointer, present: float, mean: float, squares: float) -> None:
    """Chan, Golub and LeVeque's update, in which nothing large cancels."""
    if present > 0:
        share, gap = present / (moments[PRESENT] + present), mean - moments[MEAN]
        moments[SQUARES] += squares + gap * gap * share * moments[PRESENT]
        moments[MEAN] += gap * share
        moments[PRESENT] += present


@kernel
def merge_moments(into: Array, other: Array) -> None:
    for j in range(len(into)):
        _combine(row(into, j), other[j, PRESENT], other[j, MEAN], other[j, SQUARES])
        into[j, LOWEST] = min(into[j, LOWEST], other[j, LOWEST])
        into[j, HIGHEST] = max(into[j, HIGHEST], other[j, HIGHEST])
        into[j, GAPS] += other[j, GAPS]


@inlined
def extremes(x: Vector, lowest: Vector, highest: Vector) -> tuple[Vector, Vector]:
    """So far. NaN is neither."""
    return if_less(x, lowest, x, lowest), if_less(highest, x, x, highest)


@inlined
def add_sums(
    moments: Pointer, shift: float, mass: float, net: float, squares: float, lowest: Vector, highest: Vector
) -> None:
    """`net` and `squares` are of some values less `shift`."""
    moments[LOWEST], moments[HIGHEST] = (
        min(moments[LOWEST], least(lowest)),
        max(moments[HIGHEST], -least(0.0 - highest)),
    )
    _combine(moments, mass, shift + net / mass, max(squares - net * net / mass, 0.0))


@inlined
def _add_plain_tile(values: Pointer, one: float, count: int, moments: Pointer) -> bool:
    """With unit weights, unless there is a NaN. Two vectors go side by side, so that no sum waits for itself.

    Multiplying by a `one` that the compiler cannot see moves a sum off the processor's adders, which are the busiest.
    """
    shift, nets, squares = moments[MEAN], (splat(0.0), splat(0.0)), (splat(0.0), splat(0.0))
    lowest = highest = load_register(values, 0)
    for i in range(0, count, 2 * LANES):
        prefetch(values, i + TILE)
        for k in range(0, 2 * LANES, REGISTER_BYTES // size_of(values)):
            lowest, highest = extremes(load_register(values, i + k), lowest, highest)
        a, b = load(values, i) - shift, load(values, i + LANES) - shift
        nets = fma(a, one, nets[0]), fma(b, one, nets[1])
        squares = fma(a, a, squares[0]), fma(b, b, squares[1])
    net = total(nets[0] + nets[1])
    if net == net:
        add_sums(moments, shift, count, net, total(squares[0] + squares[1]), lowest, highest)
    return bool(net == net)


@inlined
def _add_in_place(line: Pointer, start: int, one: float, count: int, moments: Pointer) -> bool:
    """`_add_plain_tile`, if the column needs no copy."""
    first = line[ADDRESS] + start * line[STRIDE]
    if is_packed(line, FLOAT32, 4):
        return _add_plain_tile(pointer(first, np.float32), one, count, moments)
    return is_packed(line, FLOAT64, 8) and _add_plain_tile(pointer(first, np.float64), one, count, moments)


@inlined
def _add_tile(values: Pointer, weight: Pointer, count: int, moments: Pointer) -> None:
    shift, lowest, highest = moments[MEAN], splat(math.inf), splat(-math.inf)
    present = gaps = nets = squares = splat(0.0)
    for i in range(0, count, LANES):
        x, w = load(values, i), load(weight, i)
        lowest, highest = extremes(x, lowest, highest)
        present = present + if_equal(x, x, w, 0.0)
        gaps = gaps + if_equal(x, x, 0.0, if_less(0.0, w, 1.0, 0.0))
        centred = if_equal(x, x, x - shift, 0.0)
        nets, squares = nets + centred * w, fma(centred, centred * w, squares)
    moments[GAPS] += total(gaps)
    add_sums(moments, shift, total(present), total(nets), total(squares), lowest, highest)


@kernel
def _add_all_moments(lines: Array, rows: int, weights: Array, scratch: Array, out: Array) -> None:
    add_moments(lines, unspecialised(0), rows, weights, scratch, out)


@routine
def add_moments(lines: Array, first: int, stop: int, weights: Array, scratch: Array, out: Array) -> None:
    """Of some rows. `scratch` is [2, PITCH]."""
    values, weight = row(scratch, 0), row(scratch, 1)
    stretch = rows_at_a_time(lines, unspecialised(TILE))
    for start in range(first, stop, stretch):
        count = min(stretch, stop - start)
        padded = (count + LANES - 1) // LANES * LANES
        one, has_weights = count / count, False  # The weights are copied only if a column needs them.
        for j in range(len(lines)):
            line, moments = row(lines, j), row(out, j)
            plain = count % (2 * LANES) == 0 and not len(weights) and not moments[GAPS]
            if plain and moments[PRESENT] and _add_in_place(line, start, one, count, moments):
                continue
            read_numbers(line, start, count, 0.0, 0.0, values)
            for i in range(count, padded):
                values[i] = math.nan
            for i in range(0 if moments[PRESENT] else count):  # Any value will do as the first shift.
                if values[i] == values[i]:
                    moments[MEAN] = values[i]
                    break
            if not (plain and _add_plain_tile(values, one, count, moments)):
                for i in range(0 if has_weights else padded):
                    weight[i] = 0.0 if i >= count else weights[start + i] if len(weights) else 1.0
                has_weights = True
                _add_tile(values, weight, count, moments)

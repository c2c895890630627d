"""Each row's margins or probabilities."""

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.kernels.compiling import kernel, unspecialised
from logitmill.kernels.loss import MARGIN, PROBABILITY, bernoulli_probabilities, softmax
from logitmill.kernels.products import find_margins
from logitmill.kernels.simd import (
    LANES,
    if_equal,
    load,
    load_at,
    minus_abs,
    row,
    splat,
    store,
    total,
)
from logitmill.kernels.tiles import LABEL, TILE, WEIGHT, Tile, next_tile


def new_row_values(rows: int, count: int) -> Array:
    """Room for `score_rows`, which writes whole vectors. The caller drops the excess."""
    return np.empty((rows, count + LANES))


@kernel
def score_rows(
    tile: Tile, table: Array, frame: Array, rows: int, coef: Array, probabilities: bool, work: Array, out: Array
) -> float:
    """Fill out[outputs or classes, rows]. Returns the sum of the margins' sizes, in which a NaN or infinity shows.

    For the probabilities of two classes, `out` may have only the positive one's row.
    """
    outputs, sizes = len(coef), splat(0.0)
    for first in range(0, rows, TILE):
        count = next_tile(tile, table, frame, unspecialised(0), first, rows, outputs == 1)
        for k in range(outputs):
            margin, target = row(work[MARGIN], k), row(out[k], first)
            find_margins(tile, count, row(coef, k), margin)
            for i in range(0, count, LANES):
                sizes = sizes - minus_abs(load(margin, i))
                if not probabilities:
                    store(target, i, load(margin, i))
        if probabilities and outputs == 1:
            negative = row(out[0], first) if len(out) == 2 else row(work[PROBABILITY], 0)
            bernoulli_probabilities(row(work[MARGIN], 0), count, negative, row(out[-1], first))
        elif probabilities:
            softmax(row(tile.numbers, LABEL), row(tile.numbers, WEIGHT), outputs, count, work)
            for k in range(outputs):
                source, target = row(work[PROBABILITY], k), row(out[k], first)
                for i in range(0, count, LANES):
                    store(target, i, load(source, i))
    return float(total(sizes))


@kernel
def add_numbers(column: Array, term: Array, spare: Array, margins: Array) -> tuple[float, int]:
    """For term = (centre, weight, base, for_gap), add base, and then weight * (x - centre) or else for_gap.

    Returns the sum of the values' sizes, and the number of gaps. `spare` has room for a vector.
    """
    centre, weight, base, for_gap = term[0], term[1], term[2], term[3]
    values, margin, whole = row(column, 0), row(margins, 0), len(column) // LANES * LANES
    for i in range(LANES):
        spare[i] = values[whole + i] if whole + i < len(column) else centre
    sizes = gaps = splat(0.0)
    for i in range(0, len(column), LANES):
        x = load(values, i) if i < whole else load(row(spare, 0), 0)
        share = if_equal(x, x, (x - centre) * weight, for_gap)
        sizes, gaps = sizes - if_equal(x, x, minus_abs(x), 0.0), gaps + if_equal(x, x, 0.0, 1.0)
        store(margin, i, load(margin, i) + (share + base))
    return float(total(sizes)), int(total(gaps))


@kernel
def add_levels(codes: Array, lookup: Array, coef: Array, spare: Array, margins: Array) -> bool:
    """margins += coef[lookup[codes]]. `spare` is as long as `lookup`. Returns whether that has the last place."""
    given, own, margin, highest = row(codes, 0), row(spare, 0), row(margins, 0), 0
    for k in range(len(lookup)):
        own[k], highest = row(coef, 0)[lookup[k]], max(highest, lookup[k])
    whole = len(codes) // LANES * LANES
    for i in range(0, whole, LANES):
        store(margin, i, load(margin, i) + load_at(own, given, i))
    for i in range(whole, len(codes)):
        margin[i] += own[given[i]]
    return highest == len(coef) - 1

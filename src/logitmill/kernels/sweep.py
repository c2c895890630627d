"""The fused pass: margins, loss and gradient in one sweep over a batch."""

import numpy as np

from logitmill.kernels.columns import ADDRESS, STRIDE, Array
from logitmill.kernels.compiling import kernel
from logitmill.kernels.loss import CURVATURE, PROBABILITY, RESIDUAL, tile_loss
from logitmill.kernels.products import add_gradient
from logitmill.kernels.simd import LANES, load, pointer, row, store
from logitmill.kernels.tiles import FOLD, TILE, WEIGHT, Tile, next_tile


def new_row_values(rows: int, count: int) -> Array:
    """Room for `rows` outputs of `sweep`, which writes whole vectors. The caller drops the excess."""
    return np.empty((rows, count + LANES))


@kernel
def sweep(
    tile: Tile,
    table: Array,
    frame: Array,
    start: int,
    stop: int,
    coef: Array,
    splits: Array,
    members: Array,
    work: Array,
    weights: Array,
    loss: Array,
    sums: Array,
    plane: int,
    out: Array,
) -> None:
    """Add the loss and the gradient of each model over rows start to stop of a batch.

    coef is [models, outputs, slots], and sums is that by 2, as `add_gradient` fills it. If there
    are `members`, model m sees the rows whose fold f has members[splits[m], f] = 1, and `weights`
    has a row for each split. `out` gets each row's values from one plane of the work array, for the
    first model. `sums` and `out` are skipped if they are empty.
    """
    models, outputs, _ = coef.shape
    unweighted = table[WEIGHT, STRIDE] == 0 and pointer(table[WEIGHT, ADDRESS], np.float64)[0] == 1.0
    for first in range(start, stop, TILE):
        # With several outputs, it pays to widen each value once rather than at each use.
        count = next_tile(tile, table, frame, start, first, stop, models * outputs == 1)
        for split in range(len(members)):
            for i in range((count + LANES - 1) // LANES * LANES):
                weights[split, i] = tile.numbers[WEIGHT, i] * members[split, int(tile.numbers[FOLD, i])]
        for m in range(models):
            weight = row(weights, splits[m]) if len(members) else row(tile.numbers, WEIGHT)
            loss[m] += tile_loss(tile, count, coef[m], weight, unweighted, work, plane == PROBABILITY)
            for k in range(outputs if len(sums) else 0):
                add_gradient(tile, count, row(work[RESIDUAL], k), row(work[CURVATURE], k), row(sums[m], k))
            for k in range(len(out) if m == 0 else 0):
                source, target = row(work[plane], k), row(out[k], first - start)
                for i in range(0, count, LANES):
                    store(target, i, load(source, i))

"""The fused pass: margins, loss and gradient in one sweep over a batch."""

from logitmill.kernels.columns import Array
from logitmill.kernels.compiling import inlined, kernel, unspecialised
from logitmill.kernels.gram import Grams, add_tile_gram
from logitmill.kernels.loss import CURVATURE, MARGIN, PROBABILITY, RESIDUAL, tile_loss
from logitmill.kernels.moments import add_moments
from logitmill.kernels.notes import Notes, note_rows
from logitmill.kernels.products import add_gradient
from logitmill.kernels.simd import LANES, Pointer, load, row, store
from logitmill.kernels.tiles import FIRST_TERM, FOLD, TILE, WEIGHT, Tile, has_boolean_weights, next_tile


@inlined
def _add_hessian(tile: Tile, frame: Array, count: int, weight: Pointer, work: Array, grams: Grams) -> None:
    """Softmax's curvature, diag(p) - p p', is the sum over pairs of p_k p_l (e_k - e_l) (e_k - e_l)'."""
    if len(grams.sums) == 1:
        add_tile_gram(tile, frame, count, row(work[CURVATURE], 0), grams, unspecialised(0))
        return
    paired = row(grams.spare, 0)
    for k in range(work.shape[1]):
        for other in range(k):
            first, second = row(work[PROBABILITY], k), row(work[PROBABILITY], other)
            for i in range(0, count, LANES):
                store(paired, i, load(first, i) * load(second, i) * load(weight, i))
            add_tile_gram(tile, frame, count, paired, grams, k * (k - 1) // 2 + other)


@kernel
def sweep(
    tile: Tile,
    table: Array,
    frame: Array,
    start: int,
    rows: int,
    coef: Array,
    splits: Array,
    members: Array,
    work: Array,
    weights: Array,
    loss: Array,
    sums: Array,
    grams: Grams,
    thinning: int,
    notes: Notes,
) -> None:
    """Add the loss and the gradient of each model over a batch's rows from `start` on.

    coef is [models, outputs, slots], and sums is that by 1 or 2, as `add_gradient` fills it. If there are `members`,
    model m sees the rows whose fold f has members[splits[m], f] = 1, and `weights` has a row for each split. `grams`
    gets the first model's Hessian from one tile in `thinning`. That, `sums` and each part of
    `notes` is skipped if it is empty.
    """
    models, outputs, _ = coef.shape
    zero_or_one, lines, noted = has_boolean_weights(table), table[FIRST_TERM:], unspecialised(0)
    for first in range(start, rows, TILE):
        # With several outputs, it pays to widen each value once rather than at each use.
        count = next_tile(tile, table, frame, start, first, rows, models * outputs == 1)
        for split in range(len(members)):
            for i in range((count + LANES - 1) // LANES * LANES):
                weights[split, i] = tile.numbers[WEIGHT, i] * members[split, int(tile.numbers[FOLD, i])]
        for m in range(models):
            weight = row(weights, splits[m]) if len(members) else row(tile.numbers, WEIGHT)
            loss[m] += tile_loss(tile, count, coef[m], weight, zero_or_one, work)
            for k in range(outputs if len(sums) else 0):
                add_gradient(tile, count, row(work[RESIDUAL], k), row(work[CURVATURE], k), sums[m, k])
            if m == 0 and len(grams.sums) and first // TILE % thinning == 0:
                _add_hessian(tile, frame, count, weight, work, grams)
        noted = note_rows(lines, first, first + count, notes, noted)
        if len(notes.moments):
            add_moments(lines[: len(notes.moments)], first, first + count, loss[:0], work[MARGIN], notes.moments)

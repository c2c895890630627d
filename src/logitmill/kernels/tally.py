"""Histograms of predicted probabilities, on grids of any shape."""

from logitmill.kernels.columns import Array
from logitmill.kernels.compiling import kernel

# A table's columns: the weight of each kind of row in a cell, and the range of their scores.
NEGATIVE, POSITIVE, LOW, HIGH = range(4)
# The sums of a span are the two weights, then weight * score and weight * squared error.
PREDICTED, SQUARED_ERROR = 2, 3
# A span's columns. Keys are the bits of scores, which rise as the scores do.
LOW_KEY, HIGH_KEY, FIRST_CELL, PARTS = range(4)
GUIDES = 2048  # A power of two, so that its product with a score is exact.


@kernel
def place_rows(
    scores: Array, keys: Array, share: Array, weight: Array, spans: Array, guide: Array, sums: Array, out: Array
) -> int:
    """Write (negative, positive, score, cell) for each row that lies in a span, and return their number.

    Each span is cut evenly by key, so a higher score never has a lower cell. guide[g] is the first
    span that reaches g / GUIDES. `sums` is skipped if it has no rows.
    """
    count = 0
    for i in range(len(scores)):
        score, key = scores[i], keys[i]
        if not 0.0 <= score <= 1.0:
            continue
        slot = int(score * GUIDES)
        span, last = guide[slot], guide[slot + 1]
        while span < last:
            middle = (span + last) >> 1
            is_below = spans[middle, HIGH_KEY] < key
            span, last = (middle + 1 if is_below else span), (last if is_below else middle)
        if span == len(spans) or key < spans[span, LOW_KEY]:
            continue
        low, parts = spans[span, LOW_KEY], spans[span, PARTS]
        part = int(float(key - low) * parts / float(spans[span, HIGH_KEY] - low + 1))
        negative, positive = weight[i] * (1.0 - share[i]), weight[i] * share[i]
        out[count, 0], out[count, 1], out[count, 2] = negative, positive, score
        out[count, 3] = spans[span, FIRST_CELL] + min(part, parts - 1)
        count += 1
        if len(sums):
            sums[span, NEGATIVE] += negative
            sums[span, POSITIVE] += positive
            sums[span, PREDICTED] += weight[i] * score
            sums[span, SQUARED_ERROR] += negative * score * score + positive * (1.0 - score) * (1.0 - score)
    return count


@kernel
def add_rows(table: Array, placed: Array) -> None:
    """Add what `place_rows` wrote to a table, whose empty cells have LOW above HIGH."""
    for i in range(len(placed)):
        score, cell = placed[i, 2], int(placed[i, 3])
        table[cell, NEGATIVE] += placed[i, 0]
        table[cell, POSITIVE] += placed[i, 1]
        table[cell, LOW] = min(table[cell, LOW], score)
        table[cell, HIGH] = max(table[cell, HIGH], score)

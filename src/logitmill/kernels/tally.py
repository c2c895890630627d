"""Tallies of predicted probabilities: exact ones of sorted rows, and histograms on grids of any shape.

A row's key is the bits of its score, which rise as the score does, and then one bit that says
whether the row is positive. An empty array of weights gives every row a weight of 1.
"""

import math

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.kernels.compiling import inlined, kernel
from logitmill.kernels.simd import prefetch, row

# A table's columns: the weight of each kind of row in a cell, and the range of their scores.
NEGATIVE, POSITIVE, LOW, HIGH = range(4)
# The sums of a span are the two weights, then weight * score and weight * squared error.
PREDICTED, SQUARED_ERROR = 2, 3
# A span's columns. Its ends are the bits of scores.
LOW_BITS, HIGH_BITS, FIRST_CELL, PARTS = range(4)
GUIDES = 2048  # A power of two, so that its product with a score is exact.
_AHEAD = 32  # Rows, by which a cell is fetched before it is needed.
_TINY = 1e-150  # The product of two larger numbers cannot underflow.


@inlined
def _score(bits: int) -> float:
    return np.int64(bits).view(np.float64)


@inlined
def _add_to_span(sums: Array, span: int, score: float, negative: float, positive: float) -> None:
    sums[span, NEGATIVE] += negative
    sums[span, POSITIVE] += positive
    sums[span, PREDICTED] += (negative + positive) * score
    sums[span, SQUARED_ERROR] += negative * score * score + positive * (1.0 - score) * (1.0 - score)


@kernel
def label_rows(probabilities: Array, label: Array, weight: Array, keys: Array, matrix: Array) -> float:
    """Set the last bit of each positive row's key, and for softmax, add to matrix[actual, likeliest].

    Returns the sum of weight * -log(probability of the label), or infinity if one is too small to trust.
    """
    loss, product = 0.0, 1.0
    for i in range(len(label)):
        own = probabilities[label[i], i]
        if own < _TINY:
            loss = math.inf
        elif len(weight):
            loss -= weight[i] * math.log(own)
        else:  # One logarithm serves hundreds of rows.
            product *= own
            if product < _TINY:
                loss, product = loss - math.log(product), 1.0
        if len(keys) == 1:
            keys[0, i] |= label[i]
            continue
        keys[label[i], i] |= 1
        likeliest, top = 0, probabilities[0, i]
        for k in range(1, len(keys)):
            is_higher = probabilities[k, i] > top
            likeliest, top = (k if is_higher else likeliest), (probabilities[k, i] if is_higher else top)
        matrix[label[i], likeliest] += weight[i] if len(weight) else 1.0
    return loss - math.log(product)


@inlined
def _prepend(curve: Array, first: int, threshold: float, false: float, true: float) -> int:
    curve[0, first - 1], curve[1, first - 1], curve[2, first - 1] = threshold, false, true
    return first - 1


@kernel
def rank_sorted(
    keys: Array, weight: Array, thresholds: Array, step: float, sums: Array, curve: Array
) -> tuple[float, float, float, int]:
    """AUC, average precision and KS of rows with rising keys, and the first column of `curve` that was written.

    `sums` has a span up to each threshold. `curve` is filled from its end with (threshold, false positive, true
    positive): at each threshold, and on both sides of each score that completes a `step` of either kind's weight.
    """
    negatives = positives = 0.0
    for i in range(len(keys)):
        w = weight[i] if len(weight) else 1.0
        negatives, positives = negatives + w * (1 - (keys[i] & 1)), positives + w * (keys[i] & 1)
    per_negative, per_positive = (1 / negatives if negatives else 0.0), (1 / positives if positives else 0.0)
    auc = precision = ks = false = true = negative = positive = marked_false = marked_true = 0.0
    span, first = len(thresholds), curve.shape[1]
    for i in range(len(keys) - 1, -1, -1):
        bits, w = keys[i] >> 1, weight[i] if len(weight) else 1.0
        if bits < 0:  # NaN.
            break
        negative, positive = negative + w * (1 - (keys[i] & 1)), positive + w * (keys[i] & 1)
        if i and keys[i - 1] >> 1 == bits:
            continue
        score = _score(bits)
        while span and score <= thresholds[span - 1]:
            span -= 1
            first = _prepend(curve, first, thresholds[span], false, true)
        _add_to_span(sums, span, score, negative, positive)
        auc += negative * per_negative * ((true + positive / 2) * per_positive)
        moved = max((false + negative - marked_false) * per_negative, (true + positive - marked_true) * per_positive)
        if moved >= step:
            marked_false, marked_true = false + negative, true + positive
            first = _prepend(curve, first, score, false, true)
            first = _prepend(curve, first, _score(bits - 1) if bits else -_score(1), marked_false, marked_true)
        false, true = false + negative, true + positive
        precision += positive * per_positive * (true / (true + false))
        ks = max(ks, abs(true * per_positive - false * per_negative))
        negative = positive = 0.0
    for lower in range(span - 1, -1, -1):
        first = _prepend(curve, first, thresholds[lower], false, true)
    return auc, precision, ks, _prepend(curve, first, -1.0, false, true)


@kernel
def place_rows(keys: Array, weight: Array, spans: Array, guide: Array, sums: Array, out: Array) -> int:
    """Write (negative, positive, score, cell) for each row that lies in a span, and return their number.

    Each span is cut evenly by bits, so a higher score never has a lower cell. guide[g] is the first
    span that reaches g / GUIDES. `sums` is skipped if it has no rows.
    """
    count = 0
    for i in range(len(keys)):
        bits = keys[i] >> 1
        score = _score(bits)
        if not 0.0 <= score <= 1.0:
            continue
        slot = int(score * GUIDES)
        span, last = guide[slot], guide[slot + 1]
        while span < last:
            middle = (span + last) >> 1
            is_below = spans[middle, HIGH_BITS] < bits
            span, last = (middle + 1 if is_below else span), (last if is_below else middle)
        if span == len(spans) or bits < spans[span, LOW_BITS]:
            continue
        low, parts = spans[span, LOW_BITS], spans[span, PARTS]
        part = int(float(bits - low) * parts / float(spans[span, HIGH_BITS] - low + 1))
        w = weight[i] if len(weight) else 1.0
        positive = w * (keys[i] & 1)
        out[count, 0], out[count, 1], out[count, 2] = w - positive, positive, score
        out[count, 3] = spans[span, FIRST_CELL] + min(part, parts - 1)
        count += 1
        if len(sums):
            _add_to_span(sums, span, score, w - positive, positive)
    return count


@kernel
def add_rows(table: Array, placed: Array) -> None:
    """Add what `place_rows` wrote to a table, whose empty cells have LOW above HIGH."""
    for i in range(len(placed)):
        ahead = row(table, int(placed[min(i + _AHEAD, len(placed) - 1), 3]))
        prefetch(ahead, NEGATIVE)
        prefetch(ahead, HIGH)  # A cell may lie across two lines of the cache.
        score, cell = placed[i, 2], int(placed[i, 3])
        table[cell, NEGATIVE] += placed[i, 0]
        table[cell, POSITIVE] += placed[i, 1]
        table[cell, LOW] = min(table[cell, LOW], score)
        table[cell, HIGH] = max(table[cell, HIGH], score)

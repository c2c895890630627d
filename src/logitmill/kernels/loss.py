"""The loss: from a tile's margins, labels and weights to probabilities and derivatives."""

from logitmill.kernels.columns import Array, scratch
from logitmill.kernels.compiling import inlined, routine
from logitmill.kernels.elementary import exp_nonpositive, log1p_nonnegative
from logitmill.kernels.products import find_margins
from logitmill.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    fma,
    if_equal,
    if_less,
    load,
    minus_abs,
    row,
    splat,
    store,
    total,
)
from logitmill.kernels.tiles import LABEL, PITCH, Tile

# The planes of a work array. Each has a row for each output, and only softmax fills in its probabilities.
# Residuals and curvatures, the loss's first two derivatives, are weighted.
MARGIN, PROBABILITY, RESIDUAL, CURVATURE = range(4)

type LossParts = tuple[Vector, Vector, Vector]


def new_work(outputs: int) -> Array:
    return scratch((4, max(outputs, 2), PITCH))


@inlined
def _lesser_odds(margin: Vector) -> Vector:
    """exp(-|m|): the odds of the less likely class."""
    return exp_nonpositive(minus_abs(margin))


@inlined
def no_loss() -> LossParts:
    return splat(0.0), splat(0.0), splat(0.0)


@inlined
def add_bernoulli(
    label: Pointer, weight: Pointer, zero_or_one: bool, count: int, work: Array, parts: LossParts
) -> LossParts:
    """From the margins in `work`, fill in its residuals and curvatures, and add to the parts of the loss.

    The loss is max(m, 0) - y m + log(1 + odds), which overflows nowhere and is exact in both tails.
    """
    margin, residual, curvature = row(work[MARGIN], 0), row(work[RESIDUAL], 0), row(work[CURVATURE], 0)
    linear, growth, logs = parts
    for i in range(0, count, LANES):
        store(residual, i, _lesser_odds(load(margin, i)))
    for i in range(0, 0 if zero_or_one else count, LANES):
        logs = fma(log1p_nonnegative(load(residual, i)), load(weight, i), logs)
    for i in range(0, count, LANES):
        m, odds, w = load(margin, i), load(residual, i), load(weight, i)
        likely, guess = 1.0 / (odds + 1.0), if_less(m, 0.0, 0.0, 1.0)
        miss, unlikely = (guess - load(label, i)) * w, odds * w * likely
        store(residual, i, fma(unlikely, fma(guess, -2.0, 1.0), miss))
        store(curvature, i, likely * unlikely)
        linear, growth = fma(miss, m, linear), fma(growth + 1.0, odds * w, growth)
    return linear, growth, logs


@inlined
def bernoulli_loss(parts: LossParts, zero_or_one: bool) -> float:
    """With weights of 0 or 1, `growth` is the product of the 1 + odds, less 1, so a tile takes only one log."""
    linear, growth, logs = parts
    return float(total(linear + (log1p_nonnegative(growth) if zero_or_one else logs)))


@inlined
def bernoulli_probabilities(margin: Pointer, count: int, negative: Pointer, positive: Pointer) -> None:
    for i in range(0, count, LANES):
        m = load(margin, i)
        odds = _lesser_odds(m)
        likely = 1.0 / (odds + 1.0)
        store(positive, i, if_less(m, 0.0, odds * likely, likely))
        store(negative, i, if_less(m, 0.0, likely, odds * likely))


@inlined
def softmax(label: Pointer, weight: Pointer, classes: int, count: int, work: Array) -> float:
    """log(sum_k exp(m_k)) - m_y, with the largest margin taken out of the sum."""
    margin, probability = row(work[MARGIN], 0), row(work[PROBABILITY], 0)
    residual, curvature = row(work[RESIDUAL], 0), row(work[CURVATURE], 0)
    loss = splat(0.0)
    for i in range(0, count, LANES):
        y, w, top, best = load(label, i), load(weight, i), load(margin, i), splat(0.0)
        for k in range(1, classes):
            m = load(margin, k * PITCH + i)
            top, best = if_less(top, m, m, top), if_less(top, m, k, best)
        rest = own = splat(0.0)
        for k in range(classes):
            gap = load(margin, k * PITCH + i) - top
            odds = exp_nonpositive(gap)
            store(probability, k * PITCH + i, odds)
            rest, own = rest + if_equal(best, k, 0.0, odds), if_equal(y, k, gap, own)
        loss = fma(log1p_nonnegative(rest) - own, w, loss)
        share = 1.0 / (rest + 1.0)
        for k in range(classes):
            p = load(probability, k * PITCH + i) * share
            others = if_equal(best, k, rest * share, 1.0 - p)  # 1 - p, without losing a small one.
            store(probability, k * PITCH + i, p)
            store(residual, k * PITCH + i, if_equal(y, k, 0.0 - others, p) * w)
            store(curvature, k * PITCH + i, p * others * w)
    return float(total(loss))


@routine
def tile_loss(tile: Tile, count: int, coef: Array, weight: Pointer, zero_or_one: bool, work: Array) -> float:
    """The weighted loss of one model, coef[outputs, slots], on a tile. Fills `work`."""
    for k in range(len(coef)):
        find_margins(tile, count, row(coef, k), row(work[MARGIN], k))
    if len(coef) == 1:
        parts = add_bernoulli(row(tile.numbers, LABEL), weight, zero_or_one, count, work, no_loss())
        return bernoulli_loss(parts, zero_or_one)
    return softmax(row(tile.numbers, LABEL), weight, len(coef), count, work)

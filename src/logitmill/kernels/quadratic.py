"""Small dense problems: a Cholesky factor that skips dependent terms, and the L1 and bounded step."""

import math

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.kernels.compiling import inlined, kernel, routine
from logitmill.kernels.simd import LANES, Pointer, fma, load, row, splat, store, total

# A term is dependent if those before it leave less than this share of its sum of squares. Rounding
# in a float64 Hessian is a few hundred times smaller.
DEPENDENT = 1e-12

_PANEL = 32  # Rows that are finished together, while an earlier row is in cache.
_SWEEPS = 30
DAMPING = 4 * DEPENDENT  # Turns a flat direction into a long step, for a kink or a line search to end.


@inlined
def _dot(a: Pointer, b: Pointer, count: int) -> float:
    whole, sums = count - count % LANES, splat(0.0)
    for i in range(0, whole, LANES):
        sums = fma(load(a, i), load(b, i), sums)
    result = total(sums)
    for i in range(whole, count):
        result += a[i] * b[i]
    return float(result)


@inlined
def _four_dots(rows: Array, first: int, b: Pointer, count: int) -> tuple[float, float, float, float]:
    """Over whole vectors. One product alone would wait for each of its additions."""
    a0, a1, a2, a3 = row(rows, first), row(rows, first + 1), row(rows, first + 2), row(rows, first + 3)
    s0 = s1 = s2 = s3 = splat(0.0)
    for i in range(0, count, LANES):
        x = load(b, i)
        s0, s1 = fma(load(a0, i), x, s0), fma(load(a1, i), x, s1)
        s2, s3 = fma(load(a2, i), x, s2), fma(load(a3, i), x, s3)
    return total(s0), total(s1), total(s2), total(s3)


@kernel
def factorize(matrix: Array, terms: Array, damping: float, factor: Array) -> None:
    """The lower Cholesky factor of matrix[terms][:, terms], in order, as R's regressions take them.

    LAPACK either stops at a dependent term or reorders. Here it gets a zero on the diagonal.
    """
    for first in range(0, len(terms), _PANEL):
        stop = min(first + _PANEL, len(terms))
        for k in range(stop):
            earlier = row(factor, k)
            if k >= first:
                own = matrix[terms[k], terms[k]] * (1 + damping)
                left = own - _dot(earlier, earlier, k)
                earlier[k] = math.sqrt(left) if left > DEPENDENT * own else 0.0
            inverse = 1 / earlier[k] if earlier[k] else 0.0
            j, whole = max(first, k + 1), k - k % LANES
            while j < stop:
                done = whole if j + 4 <= stop else 0
                for known in _four_dots(factor, j, earlier, done):
                    if j < stop:
                        rest = _dot(row(factor[j], done), row(factor[k], done), k - done)
                        factor[j, k] = (matrix[terms[j], terms[k]] - known - rest) * inverse
                    j += 1


@kernel
def substitute(factor: Array, vector: Array) -> None:
    """Solve factor @ factor.T @ x = vector in place. Dependent terms get 0."""
    x = row(vector, 0)
    for j in range(len(vector)):
        x[j] = (x[j] - _dot(row(factor, j), x, j)) / factor[j, j] if factor[j, j] else 0.0
    for j in range(len(vector) - 1, -1, -1):
        line = row(factor, j)
        value = x[j] = x[j] / line[j] if line[j] else 0.0
        for k in range(j):
            x[k] -= line[k] * value


@kernel
def ridge_step(
    l2: Array,
    spreads: Array,
    reach: Array,
    terms: Array,
    factor: Array,
    grams: Array,
    sums: Array,
    coef: Array,
    out: Array,
) -> tuple[float, float, float, float]:
    """Newton's step for one binary model, from a pass's raw sums. Without `grams`, the last `factor` serves again.

    Returns the penalty, the step's length in standard errors, about its largest move of a margin, and the least pivot.
    """
    penalty, squared_distance, squared_move, pivot = 0.0, 0.0, 0.0, 1.0
    for j in terms:
        penalty += l2[j] * coef[0, j] * coef[0, j] / 2
        out[0, j] = (sums[0, 0, j, 0] + l2[j] * coef[0, j]) / spreads[j]
        if len(grams):
            grams[0, j, j] += l2[j] / spreads[j] / spreads[j]
    if len(grams):
        factorize(grams[0], terms, np.float64(0), factor)
        for j in terms:
            pivot = min(factor[j, j] * factor[j, j] / grams[0, j, j] if factor[j, j] else 0.0, pivot)
    substitute(factor, out[0])
    for j in terms:
        out[0, j] /= -spreads[j]
        squared_distance -= out[0, j] * (sums[0, 0, j, 0] + l2[j] * coef[0, j])
        squared_move += (out[0, j] * reach[j]) * (out[0, j] * reach[j])
    return penalty, math.sqrt(abs(squared_distance)), math.sqrt(squared_move), pivot


@inlined
def shrink(value: float, threshold: float, lower: float, upper: float) -> float:
    """The proximal step of an L1 penalty and bounds."""
    return min(max(value - min(max(value, -threshold), threshold), lower), upper)


@routine
def _move(matrix: Array, j: int, value: float, point: Array, gradient: Array) -> None:
    change, line, slope = value - point[j], row(matrix, j), row(gradient, 0)
    point[j] = value
    for k in range(len(point) if change else 0):
        slope[k] += change * line[k]


@inlined
def _piece(value: float, l1: float, lower: float, upper: float) -> tuple[float, float]:
    """The interval around a value on which the penalty is linear. At a kink it is one point."""
    if not lower < value < upper or (l1 > 0 and value == 0):
        return value, value
    return max(lower, 0.0) if l1 > 0 and value > 0 else lower, min(upper, 0.0) if l1 > 0 and value < 0 else upper


@kernel
def minimize_quadratic(
    matrix: Array,
    l1: Array,
    lower: Array,
    upper: Array,
    point: Array,
    gradient: Array,
    terms: Array,
    step: Array,
    factor: Array,
) -> None:
    """Move `point` to the minimum of a quadratic plus l1 * |x| within bounds, keeping `gradient` in step.

    Coordinate descent finds which terms rest on a kink, and Newton's step solves for the others,
    however correlated they are.
    """
    solved, blocker = False, -1
    for _ in range(50 + 4 * len(point)):
        for sweep in range(_SWEEPS if blocker < 0 else 0):  # A sweep would free the blocker before the rest adapt.
            settled = True
            for j in range(len(point)):
                if matrix[j, j] > 0:
                    value = shrink(point[j] - gradient[j] / matrix[j, j], l1[j] / matrix[j, j], lower[j], upper[j])
                    settled &= _piece(value, l1[j], lower[j], upper[j]) == _piece(point[j], l1[j], lower[j], upper[j])
                    _move(matrix, j, value, point, gradient)
            if settled and solved and sweep == 0:
                return
            if settled:
                break
        count = 0
        for j in range(len(point)):
            low, high = _piece(point[j], l1[j], lower[j], upper[j])
            if low < high:
                terms[count], step[count] = j, -gradient[j] - math.copysign(l1[j], point[j])
                count += 1
        factorize(matrix, terms[:count], np.float64(DAMPING), factor)
        substitute(factor, step[:count])
        length, blocker, kink = 1.0, -1, 0.0
        for i in range(count):
            low, high = _piece(point[terms[i]], l1[terms[i]], lower[terms[i]], upper[terms[i]])
            end = low if step[i] < 0 else high
            if step[i] and (end - point[terms[i]]) / step[i] < length:
                length, blocker, kink = (end - point[terms[i]]) / step[i], i, end
        for i in range(count):
            _move(
                matrix,
                terms[i],
                kink if i == blocker else point[terms[i]] + length * step[i],
                point,
                gradient,
            )
        solved = blocker < 0


@kernel
def add_then_dot(target: Array, factor: float, addend: Array, other: Array) -> float:
    """target += factor * addend, and then target . other, in one sweep over memory."""
    x, a, b, whole, sums = row(target, 0), row(addend, 0), row(other, 0), len(target) // LANES * LANES, splat(0.0)
    for i in range(0, whole, LANES):
        value = fma(load(a, i), factor, load(x, i))
        store(x, i, value)
        sums = fma(value, load(b, i), sums)
    result = total(sums)
    for i in range(whole, len(target)):
        x[i] += factor * a[i]
        result += x[i] * b[i]
    return float(result)

"""The minibatch loop of stochastic gradient descent."""

import math
from typing import NamedTuple

import numpy as np

from logitmill.kernels.columns import ADDRESS, STRIDE, Array
from logitmill.kernels.compiling import flag, inlined, kernel, routine, unspecialised
from logitmill.kernels.loss import RESIDUAL, tile_loss
from logitmill.kernels.products import add_gradient
from logitmill.kernels.quadratic import shrink
from logitmill.kernels.simd import LANES, pointer, prefetch, row
from logitmill.kernels.tiles import FIRST_TERM, LABEL, TILE, WEIGHT, Tile, aim, expect, fill, pad

# The rows of Rule.terms. MASS is a term's weighted sum of squares over all the data.
SCALE, L2, L1, MASS = range(4)
# The entries of Descent.counters.
STEPS, PENDING_ROWS, TOUCHED, AVERAGED, LOSS = range(5)

_RUNS_AHEAD = 3
_SHORTEST_IN_PLACE = 128  # Rows. Shorter runs are gathered into one tile.


class Rule(NamedTuple):
    rate: float  # Step t has the rate: rate / sqrt(1 + t / decay_steps).
    decay_steps: float
    batch_size: int
    mean_weight: float
    terms: Array
    lower: Array  # [outputs, slots]
    upper: Array
    has_kinks: bool


class Descent(NamedTuple):
    """All that carries over from one call to the next, a half-filled minibatch included."""

    coef: Array
    lag: Array  # The average of the iterates is coef - lag / counters[AVERAGED].
    carried: Array  # [outputs, slots, 2]: the push that a kink has absorbed so far, and the L1 threshold.
    sums: Array
    touched: Array  # The indexed slots of the pending minibatch.
    marks: Array
    counters: Array


def new_descent(coef: Array) -> Descent:
    slots = coef.shape[1]
    sums, touched, marks = np.zeros((*coef.shape, 2)), np.zeros(slots, np.int32), np.zeros(slots, np.bool_)
    return Descent(coef.copy(), np.zeros_like(coef), np.zeros_like(sums), sums, touched, marks, np.zeros(5))


@inlined
def _touch(state: Descent, slot: int) -> None:
    if not state.marks[slot]:
        state.marks[slot] = True
        state.touched[int(state.counters[TOUCHED])] = slot
        state.counters[TOUCHED] += 1


@routine
def _step(state: Descent, rule: Rule, n_dense: int) -> None:
    """One update, of the dense terms and of the indexed ones that the minibatch holds.

    A term's penalty is spread over its rows, so a step costs nothing for the absent ones. The
    proximal step acts on all pushes so far (Xiao's dual averaging), so noise does not lift a term off a kink.
    """
    counters, terms = state.counters, rule.terms
    rate = rule.rate / math.sqrt(1 + counters[STEPS] / rule.decay_steps) / (counters[PENDING_ROWS] * rule.mean_weight)
    for k in range(len(state.coef)):
        coef, lag, sums = row(state.coef, k), row(state.lag, k), row(state.sums, k)
        dense_share = sums[1] / terms[MASS, 0]
        for place in range(1 + n_dense + int(counters[TOUCHED])):
            j = place if place <= n_dense else state.touched[place - 1 - n_dense]
            share = dense_share if place <= n_dense else sums[2 * j + 1] / terms[MASS, j]
            length = rate * terms[SCALE, j]
            ridge, damped = length * share * terms[L2, j], 1 / (1 + length * share * terms[L2, j])
            value = coef[j] - length * sums[2 * j]
            if rule.has_kinks:
                pushed = state.carried[k, j, 0] + value
                state.carried[k, j, 1] += length * share * terms[L1, j]
                value = shrink(pushed * damped, state.carried[k, j, 1] * damped, rule.lower[k, j], rule.upper[k, j])
                state.carried[k, j, 0] = pushed - (1 + ridge) * value
            else:
                value = min(max(value * damped, rule.lower[k, j]), rule.upper[k, j])
            lag[j] += counters[AVERAGED] * (value - coef[j])
            coef[j], sums[2 * j], sums[2 * j + 1], state.marks[j] = value, 0.0, 0.0, False
    counters[STEPS] += 1
    counters[AVERAGED] += counters[STEPS]  # Later iterates count for more, so the start is soon forgotten.
    counters[PENDING_ROWS] = counters[TOUCHED] = 0


@routine
def _learn(tile: Tile, count: int, state: Descent, unweighted: bool, work: Array) -> None:
    pad(tile, count)
    weight = row(tile.numbers, WEIGHT)
    state.counters[LOSS] += tile_loss(tile, count, state.coef, weight, unweighted, work)
    state.counters[PENDING_ROWS] += count
    for k in range(len(state.coef)):
        add_gradient(tile, count, row(work[RESIDUAL], k), weight, state.sums[k])
    for c in range(len(tile.slots)):
        for i in range(count):
            _touch(state, tile.slots[c, i])
    for i in range(min(count, len(tile.spans))):
        for e in range(tile.spans[i, 2]):
            _touch(state, pointer(tile.spans[i, 0], np.int32)[e])


@routine
def _fetch(table: Array, start: int, count: int) -> None:
    for line in range(len(table)):
        stride = table[line, STRIDE]
        if stride and (line == LABEL or line >= FIRST_TERM):
            for byte in range(0, min(count * stride + 63, 512), 64):
                prefetch(pointer(table[line, ADDRESS] + start * stride, np.uint8), byte)


@kernel
def descend(
    tile: Tile,
    tables: Array,
    frame: Array,
    runs: Array,
    unweighted: bool,
    last: bool,
    rule: Rule,
    state: Descent,
    work: Array,
) -> None:
    """Train on runs of rows, each (table, start, count), in order. `last` ends a short minibatch."""
    held, was_in_place = unspecialised(0), True
    for r in range(len(runs)):
        table, start, stop = tables[runs[r, 0]], runs[r, 1], runs[r, 1] + runs[r, 2]
        if runs[r, 2] < _SHORTEST_IN_PLACE and r + _RUNS_AHEAD < len(runs):
            _fetch(tables[runs[r + _RUNS_AHEAD, 0]], runs[r + _RUNS_AHEAD, 1], runs[r + _RUNS_AHEAD, 2])
        while start < stop:
            room = min(TILE, rule.batch_size - int(state.counters[PENDING_ROWS]))
            count = min(stop - start, room - held)
            in_place = held == 0 and count >= _SHORTEST_IN_PLACE
            if in_place or was_in_place:
                count -= count % LANES * in_place
                aim(tile, table, frame, start, in_place)
            if in_place and start + count == stop and r + 1 < len(runs):
                expect(tile, tables[runs[r + 1, 0]], runs[r + 1, 1])
            fill(tile, table, frame, start, count, held, flag(True))
            start, held, was_in_place = start + count, held + count, in_place
            if in_place or held == room or (start == stop and r == len(runs) - 1):
                _learn(tile, held, state, unweighted, work)
                held = unspecialised(0)
                if state.counters[PENDING_ROWS] == rule.batch_size:
                    _step(state, rule, frame.shape[1])
    if last and state.counters[PENDING_ROWS]:
        _step(state, rule, frame.shape[1])

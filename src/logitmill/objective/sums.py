"""One pass: the loss and its derivatives, for any number of models at once."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.kernels.columns import Array
from logitmill.kernels.gram import add_grams, new_block
from logitmill.kernels.loss import CURVATURE, MARGIN, PROBABILITY, new_work
from logitmill.kernels.sweep import new_row_values, sweep
from logitmill.kernels.tiles import PITCH, SPREAD, TILE, new_tile

NOTHING = np.empty((0, 0))
_NO_SUMS, _FIRST_SPLIT = np.empty((0, 0, 0, 2)), np.zeros(1, np.int64)
_VALUES_IN_CACHE = 1 << 18


@dataclass(frozen=True)
class Request:
    """A solver's question about one point."""

    coef: Array
    split: int = 0
    hessian: str | None = None  # "float32" or "float64": the precision of its products.
    thinning: int = 1  # Estimate the Hessian from one tile in this many.
    dense_only: bool = False  # The Hessian may leave out the indexed terms.
    ignores_offset: bool = False  # At zero, the Hessian then describes the terms alone. It must be asked by itself.

    def key(self) -> list[Any]:
        return [self.coef, self.split, self.hessian, self.thinning, self.dense_only, self.ignores_offset]


@dataclass(frozen=True)
class Sums:
    """Over the rows, without the penalty."""

    loss: float
    gradient: Array  # [outputs, slots]
    diagonal: Array  # The Hessian's, for the intercept and the indexed terms.
    hessian: Array | None = None  # Over the flattened coefficients.


def row_values(batch: Batch, frame: Array, coef: Array, probabilities: bool) -> Array:
    """Each row's margins, [outputs, rows], or its probabilities, [classes, rows]."""
    out = new_row_values(max(len(coef), 2) if probabilities else len(coef), len(batch))
    plane = PROBABILITY if probabilities else MARGIN
    tile, work = new_tile(batch.table, frame), new_work(len(coef))
    sweep(
        tile,
        batch.table,
        frame,
        0,
        len(batch),
        coef[None],
        _FIRST_SPLIT,
        NOTHING,
        work,
        NOTHING,
        np.zeros(1),
        _NO_SUMS,
        plane,
        out,
    )
    return out[:, : len(batch)]


@functools.cache
def class_pairs(outputs: int) -> tuple[Array, Array]:
    classes = range(max(outputs, 2))
    return tuple(np.array([(k, other) for k in classes for other in classes[:k]]).T)


class Grams:
    """Accumulates X' diag(w) X over stretches of one batch, for several vectors of weights."""

    def __init__(
        self, batch: Batch, frame: Array, count: int, size: int, precision: str = "float64", thinning: int = 1
    ) -> None:
        """With `thinning`, one tile stands for so many."""
        self._where, self._step = (new_tile(batch.table, frame), batch.table, frame), TILE * thinning
        self._room = new_block(frame.shape[1], precision), np.empty((2, max(PITCH, frame.shape[1] + 1)))
        self._sums = np.zeros((count, size, size))
        self._rows = self._used = 0

    def add(self, start: int, weights: Array) -> None:
        """`weights` is [count, rows] and not negative."""
        rows, step = weights.shape[1], self._step
        self._rows, self._used = self._rows + rows, self._used + rows // step * TILE + min(rows % step, TILE)
        add_grams(*self._where, start, start + rows, step, np.ascontiguousarray(weights), *self._room, self._sums)

    @property
    def lower(self) -> Array:
        return self._sums if self._used == self._rows else self._sums * (self._rows / self._used)


def completed(lower: Array, frame: Array) -> Array:
    """The symmetric matrices, in centred units, from the scaled lower triangles that `Grams` holds."""
    count, size, _ = lower.shape
    scale = np.ones(size)
    scale[1 : 1 + frame.shape[1]] = frame[SPREAD]
    full: Array = lower + lower.transpose(0, 2, 1)
    full.reshape(count, -1)[:, :: size + 1] *= 0.5
    full *= scale
    full *= scale[:, None]
    return full


def _hessian(grams: Array, outputs: int) -> Array:
    """Softmax's curvature, diag(p) - p p', is the sum over pairs of p_k p_l (e_k - e_l) (e_k - e_l)'."""
    if outputs == 1:
        return np.asarray(grams[0])
    size = grams.shape[-1]
    hessian = np.zeros((outputs, size, outputs, size))
    for gram, k, other in zip(grams, *class_pairs(outputs), strict=True):
        hessian[k, :, other] = hessian[other, :, k] = -gram
        hessian[k, :, k] += gram
        hessian[other, :, other] += gram
    return hessian.reshape(outputs * size, -1)


def stretches(rows: int, values_per_row: int, thinning: int = 1) -> Iterator[tuple[int, int]]:
    """Whole tiles, few enough that per-row results and the rows themselves stay in cache."""
    step = -(-max(_VALUES_IN_CACHE // values_per_row // TILE, 1) // thinning) * thinning * TILE
    return ((start, min(start + step, rows)) for start in range(0, rows, step))


class Evaluation:
    """The fold that answers requests. `members[split, fold]` is 1 where a split holds a fold's rows."""

    def __init__(
        self, requests: Sequence[Request], frame: Array, members: Array = NOTHING, gradient: bool = True
    ) -> None:
        self._requests, self._frame, self._members, self._gradient = requests, frame, members, gradient
        self._order = sorted(range(len(requests)), key=lambda m: requests[m].hessian is not None)
        self._coef = np.array([requests[m].coef for m in self._order])
        self._splits = np.array([requests[m].split for m in self._order])
        self._plain = sum(request.hessian is None for request in requests)

    def of(self, batch: Batch) -> list[Array]:
        batch = replace(batch, offset=None) if self._requests[0].ignores_offset else batch
        models, outputs, slots = self._coef.shape
        loss, sums = np.zeros(models), np.zeros((models, outputs, slots, 2)) if self._gradient else _NO_SUMS
        where = new_tile(batch.table, self._frame), batch.table, self._frame
        room = self._members, new_work(outputs), np.empty((len(self._members), PITCH))

        def run(chosen: slice, start: int, stop: int, plane: int, out: Array) -> None:
            given = self._coef[chosen], self._splits[chosen]
            sweep(*where, start, stop, *given, *room, loss[chosen], sums[chosen], plane, out)

        if self._plain:
            run(slice(self._plain), 0, len(batch), MARGIN, NOTHING)
        result, pairs = [loss, sums], max(outputs * (outputs - 1) // 2, 1)
        for m in range(self._plain, models):
            request = self._requests[self._order[m]]
            size = 1 + self._frame.shape[1] if request.dense_only else slots
            grams = Grams(batch, self._frame, pairs, size, str(request.hessian), request.thinning)
            for start, stop in stretches(len(batch), 7 + pairs, request.thinning):
                values = new_row_values(outputs, stop - start)
                run(slice(m, m + 1), start, stop, CURVATURE if outputs == 1 else PROBABILITY, values)
                values = values[:, : stop - start]
                grams.add(start, values if outputs == 1 else self._pair_weights(batch, request, start, values))
            result.append(grams.lower)
        return result

    def _pair_weights(self, batch: Batch, request: Request, start: int, probabilities: Array) -> Array:
        (first, second), rows = class_pairs(len(probabilities)), slice(start, start + probabilities.shape[1])
        weights: Array = probabilities[first] * probabilities[second]
        if batch.weight is not None:
            weights *= batch.weight[rows]
        if batch.fold is not None and len(self._members):
            weights *= self._members[request.split, batch.fold[rows]]
        return weights

    def merge(self, left: list[Array], right: list[Array]) -> list[Array]:
        for total, part in zip(left, right, strict=True):
            total += part
        return left

    def answers(self, totals: list[Array]) -> list[Sums]:
        loss, sums, *grams = totals
        answers = {}
        for place, m in enumerate(self._order):
            gradient, diagonal = sums[place].transpose(2, 0, 1).copy() if self._gradient else (NOTHING, NOTHING)
            lower = grams[place - self._plain] if place >= self._plain else None
            hessian = None if lower is None else _hessian(completed(lower, self._frame), self._coef.shape[1])
            answers[m] = Sums(float(loss[place]), gradient, diagonal, hessian)
        return [answers[m] for m in range(len(answers))]

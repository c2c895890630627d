"""One pass: the loss and its derivatives, for any number of models at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.kernels.columns import Array
from logitmill.kernels.gram import add_grams, new_block
from logitmill.kernels.loss import new_work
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

    def key(self) -> list[Any]:
        return [self.coef, self.split, self.hessian, self.thinning, self.dense_only]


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
    outputs = (NOTHING, out) if probabilities else (out, NOTHING)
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
        *outputs,
    )
    return out[:, : len(batch)]


def class_pairs(outputs: int) -> tuple[Array, Array]:
    classes = range(max(outputs, 2))
    return tuple(np.array([(k, other) for k in classes for other in classes[:k]]).T)


class Grams:
    """Accumulates X' diag(w) X over stretches of one batch, for several vectors of weights."""

    def __init__(self, batch: Batch, frame: Array, count: int, size: int, precision: str = "float64") -> None:
        self._where = new_tile(batch.table, frame), batch.table, frame
        self._room = new_block(frame.shape[1], precision), np.empty((2, max(PITCH, frame.shape[1] + 1)))
        self.lower = np.zeros((count, size, size))

    def add(self, start: int, weights: Array, thinning: int = 1) -> None:
        """`weights` is [count, rows] and not negative. With `thinning`, one tile stands for so many."""
        rows, step = weights.shape[1], TILE * thinning
        if thinning > 1:
            weights = weights * (rows / (rows // step * TILE + min(rows % step, TILE)))
        add_grams(*self._where, start, start + rows, step, np.ascontiguousarray(weights), *self._room, self.lower)


def completed(lower: Array, frame: Array) -> Array:
    """The symmetric matrices, in centred units, from the scaled lower triangles that `Grams` holds."""
    size = lower.shape[-1]
    scale = np.concatenate([[1.0], frame[SPREAD], np.ones(size - 1 - frame.shape[1])])
    full = lower + lower.swapaxes(-1, -2)
    full[..., np.arange(size), np.arange(size)] /= 2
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


def stretches(rows: int, values_per_row: int) -> Iterator[tuple[int, int]]:
    """Whole tiles, few enough that per-row results and the rows themselves stay in cache."""
    step = max(_VALUES_IN_CACHE // values_per_row // TILE, 1) * TILE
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
        self._pairs = class_pairs(self._coef.shape[1]) if self._plain < len(requests) else None

    def of(self, batch: Batch) -> list[Array]:
        models, outputs, slots = self._coef.shape
        loss, sums = np.zeros(models), np.zeros((models, outputs, slots, 2)) if self._gradient else _NO_SUMS
        where = new_tile(batch.table, self._frame), batch.table, self._frame
        room = self._members, new_work(outputs), np.empty((len(self._members), PITCH))

        def run(chosen: slice, start: int, stop: int, probabilities: Array) -> None:
            given = self._coef[chosen], self._splits[chosen]
            sweep(*where, start, stop, *given, *room, loss[chosen], sums[chosen], NOTHING, probabilities)

        if self._plain:
            run(slice(self._plain), 0, len(batch), NOTHING)
        result = [loss, sums]
        for m in range(self._plain, models):
            assert self._pairs is not None
            request, (first, second) = self._requests[self._order[m]], self._pairs
            size = 1 + self._frame.shape[1] if request.dense_only else slots
            grams = Grams(batch, self._frame, len(first), size, str(request.hessian))
            for start, stop in stretches(len(batch), 8 + len(first)):
                probabilities = new_row_values(max(outputs, 2), stop - start)
                run(slice(m, m + 1), start, stop, probabilities)
                p = probabilities[:, : stop - start]
                weights = p[:1] * p[1:] if outputs == 1 else p[first] * p[second]
                if batch.weight is not None:
                    weights *= batch.weight[start:stop]
                if batch.fold is not None and len(self._members):
                    weights *= self._members[request.split, batch.fold[start:stop]]
                grams.add(start, weights, request.thinning)
            result.append(grams.lower)
        return result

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

"""One pass: the loss and its derivatives, for any number of models at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.encoding.woven import Woven
from logitmill.kernels.columns import Array
from logitmill.kernels.gram import NO_GRAMS, Grams, completed, new_grams
from logitmill.kernels.loss import new_work
from logitmill.kernels.moments import new_moments
from logitmill.kernels.notes import NO_NOTES, Notes
from logitmill.kernels.rounded import Rounding, new_rounding, sweep_rounded
from logitmill.kernels.scores import new_row_values, score_rows
from logitmill.kernels.strips import sweep_strips
from logitmill.kernels.sweep import sweep
from logitmill.kernels.tiles import CENTRE, PITCH, TILE, Tile, new_tile

NOTHING = np.empty((0, 0))
# A Hessian's precision, for a single request of one output and dense terms. The gradient is then summed in float32.
ROUNDED = "int16"
_NO_SUMS = np.empty((0, 0, 0, 2))


@dataclass(frozen=True)
class Request:
    """A solver's question about one point."""

    coef: Array
    split: int = 0
    hessian: str | None = None  # "float32" or "float64": the precision of its products. Or ROUNDED.
    thinning: int = 1  # Estimate the Hessian from one tile in this many.
    diagonal: bool = True  # Without it, a pass over many levels is quicker.
    dense_only: bool = False  # The Hessian may leave out the indexed terms.
    ignores_offset: bool = False  # At zero, the Hessian then describes the terms alone. It must be asked by itself.

    def key(self) -> list[Any]:
        return [self.coef, self.split, self.hessian, self.thinning, self.diagonal, self.dense_only, self.ignores_offset]


@dataclass(frozen=True)
class Sums:
    """Over the rows, without the penalty."""

    loss: float
    gradient: Array  # [outputs, slots]
    diagonal: Array  # The Hessian's, for the intercept and the indexed terms. It may be empty if not asked for.
    hessian: Array | None = None  # Over the flattened coefficients.


def scored_rows(batch: Batch, frame: Array, coef: Array, probabilities: bool, both: bool = True) -> tuple[Array, float]:
    """Each row's margins, [outputs, rows], or its probabilities, [classes, rows]. Then the margins' total size.

    Without `both`, two classes have only the positive one's probability.
    """
    out = new_row_values(max(len(coef), 1 + (probabilities and both)), len(batch))
    where = new_tile(batch.table, frame), batch.table, frame, len(batch)
    size = score_rows(*where, np.ascontiguousarray(batch.in_own_slots(coef)), probabilities, new_work(len(coef)), out)
    return out[:, : len(batch)], size


def row_values(batch: Batch, frame: Array, coef: Array, probabilities: bool) -> Array:
    return scored_rows(batch, frame, coef, probabilities)[0]


def class_pairs(outputs: int) -> list[tuple[int, int]]:
    """In the order of their Gram matrices."""
    return [(k, other) for k in range(max(outputs, 2)) for other in range(k)]


def _hessian(grams: Array, outputs: int) -> Array:
    if outputs == 1:
        return np.asarray(grams[0])
    size = grams.shape[-1]
    hessian = np.zeros((outputs, size, outputs, size))
    for gram, (k, other) in zip(grams, class_pairs(outputs), strict=True):
        hessian[k, :, other] = hessian[other, :, k] = -gram
        hessian[k, :, k] += gram
        hessian[other, :, other] += gram
    return hessian.reshape(outputs * size, -1)


class Summed:
    """The base of folds whose result is a list of arrays that add."""

    def merge(self, left: list[Array], right: list[Array]) -> list[Array]:
        for total, part in zip(left, right, strict=True):
            total += part
        return left


class _Room(NamedTuple):
    """One thread's scratch memory."""

    tile: Tile
    work: Array
    weights: Array
    blocks: dict[str, Grams]  # By precision.
    rounding: Rounding | None


class Evaluation(Summed):
    """The fold that answers requests. `members[split, fold]` is 1 where a split holds a fold's rows."""

    def __init__(
        self, requests: Sequence[Request], frame: Array, members: Array = NOTHING, gradient: bool = True
    ) -> None:
        self._frame, self._members, self._gradient = frame, members, gradient
        self._width = 1 + any(request.diagonal for request in requests)
        self._order = sorted(range(len(requests)), key=lambda m: requests[m].hessian is not None)
        self._coef = np.array([requests[m].coef for m in self._order])
        self._splits = np.array([requests[m].split for m in self._order])
        self._ignores_offset = requests[0].ignores_offset
        self._hessians = [(each.hessian, each.thinning, each.dense_only) for each in requests if each.hessian]
        self._plain = len(requests) - len(self._hessians)
        self._precisions = {precision for precision, *_ in self._hessians}
        self._idle_rooms: list[_Room] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle_rooms": []}

    def ask_instead(self, coef: Array, hessian: str | None) -> None:
        """One request, with no Hessian or one as precise as before. In a small fit, a new fold costs a pass."""
        self._coef, self._plain = coef[None], int(hessian is None)
        self._hessians = [(hessian, 1, False)] if hessian else []

    def key(self) -> list[Any]:
        return [self._coef, self._hessians]

    def _room(self, batch: Batch) -> _Room:
        try:
            return self._idle_rooms.pop()
        except IndexError:
            tile, outputs, n_dense = new_tile(batch.table, self._frame), self._coef.shape[1], self._frame.shape[1]
            blocks = {each: new_grams(n_dense, 0, 0, each.replace(ROUNDED, "float32")) for each in self._precisions}
            rounding = new_rounding(n_dense) if ROUNDED in blocks else None
            return _Room(tile, new_work(outputs), np.empty((len(self._members), PITCH)), blocks, rounding)

    @property
    def takes_woven(self) -> bool:
        is_one_gradient = self._gradient and self._coef.shape[:2] == (1, 1) and not self._hessians
        return is_one_gradient and not (self._ignores_offset or len(self._members))

    def of(self, item: Batch | Woven, notes: Notes = NO_NOTES) -> list[Array]:
        """With one request, it can take `notes` on the way."""
        batch = item.rest if isinstance(item, Woven) else item
        batch = replace(batch, offset=None) if self._ignores_offset else batch
        (models, outputs, slots), rows, room = self._coef.shape, batch.count, self._room(batch)
        loss, sums = np.zeros(models), np.zeros((models, outputs, slots, self._width)) if self._gradient else _NO_SUMS
        if isinstance(item, Woven):
            model = self._frame[CENTRE], self._coef[0, 0]
            sweep_strips(item.streams, item.bare.table, *model, room.tile.numbers, room.work, loss, sums[0, 0])
        where, scratch = (room.tile, batch.table, self._frame), (self._members, room.work, room.weights)

        def run(chosen: slice, grams: Grams, thinning: int, start: int = 0) -> None:
            given = self._coef[chosen], self._splits[chosen]
            sweep(*where, start, rows, *given, *scratch, loss[chosen], sums[chosen], grams, thinning, notes)

        if self._plain and rows:
            run(slice(self._plain), NO_GRAMS, 1)
        result = [loss, sums]
        for m, (precision, thinning, dense_only) in enumerate(self._hessians, self._plain):
            lower, start = self._no_grams(dense_only), 0
            if room.rounding is not None and rows >= TILE:
                start, own = rows // TILE * TILE, (self._coef[0], room.work, loss, sums[0, 0], lower[0])
                if not sweep_rounded(*where, start, *own, room.rounding, thinning, notes):
                    start = 0
                    loss[:], sums[:], lower[:], notes.moments[:] = 0, 0, 0, new_moments(len(notes.moments))
            run(slice(m, m + 1), Grams(lower, *room.blocks[precision][1:]), thinning, start)
            used = rows // (TILE * thinning) * TILE + min(rows % (TILE * thinning), TILE)
            result.append(lower if used == rows else lower * (rows / used))
        self._idle_rooms.append(room)
        return result

    def _no_grams(self, dense_only: bool) -> Array:
        _, outputs, slots = self._coef.shape
        size = 1 + self._frame.shape[1] if dense_only else slots
        return np.zeros((max(outputs * (outputs - 1) // 2, 1), size, size))

    def of_no_rows(self, loss: float) -> list[Array]:
        models, outputs, slots = self._coef.shape
        grams = [self._no_grams(dense_only) for *_, dense_only in self._hessians]
        return [np.full(models, loss), np.zeros((models, outputs, slots, self._width)), *grams]

    def answers(self, totals: list[Array]) -> list[Sums]:
        loss, sums, *grams = totals
        answers = {}
        for place, m in enumerate(self._order):
            gradient = np.ascontiguousarray(sums[place, ..., 0]) if self._gradient else NOTHING
            diagonal = sums[place, ..., 1].copy() if self._gradient and self._width == 2 else NOTHING
            lower = grams[place - self._plain] if place >= self._plain else None
            hessian = None if lower is None else _hessian(completed(lower, self._frame), self._coef.shape[1])
            answers[m] = Sums(float(loss[place]), gradient, diagonal, hessian)
        return [answers[m] for m in range(len(answers))]

"""Each row's scores, in the form that ranking takes, and set aside so that the source is not read again."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.engine.store import Store
from logitmill.kernels.columns import Array
from logitmill.kernels.moments import NO_WEIGHTS
from logitmill.kernels.tally import label_rows
from logitmill.objective.sums import Evaluation, Request
from logitmill.scoring.encoder import Encoded
from logitmill.sources.spool import Spool

_SMALL_LOSS = 1e-4  # A probability near 1 holds its row's loss to 1e-16, which above this mean is 12 digits.


@dataclass(frozen=True)
class Scores:
    """Of one batch."""

    keys: Array  # [outputs, rows], as the tally kernels describe them.
    weight: Array  # Empty if every row has a weight of 1.

    @property
    def rows(self) -> int:
        return int(self.keys.shape[1])

    @property
    def is_weighted(self) -> bool:
        return bool(len(self.weight))

    def of_output(self, k: int) -> tuple[Array, Array]:
        return self.keys[k], self.weight


@dataclass(frozen=True, slots=True)
class FiledScores:
    """The same on disk, where each class can be read by itself."""

    spool: Spool
    places: Array  # Of each output's keys, and then of the weights, if there are any.
    rows: int
    is_weighted: bool

    def of_output(self, k: int) -> tuple[Array, Array]:
        weight = self.spool.load(self.places[-1].tolist()) if self.is_weighted else NO_WEIGHTS
        return self.spool.load(self.places[k].tolist()), weight


SetAside = list[Scores | FiledScores]
Keeper = Callable[[Scores], Scores | FiledScores | None]


def in_memory(scores: Scores) -> Scores:
    return scores


def on_disk(store: Store, scores: Scores) -> FiledScores | None:
    """None if the disk has no room."""
    places = []
    for values in [*scores.keys, *[scores.weight] * scores.is_weighted]:
        if (filed := store.spill(values)) is None:
            return None
        places.append(filed.place)
    return FiledScores(store.spool, np.array(places), scores.rows, scores.is_weighted)


def scored(item: Encoded, frame: Array, coef: Array, matrix: Array) -> tuple[Scores, float]:
    """A batch's scores and its loss. For softmax, this adds to the confusion matrix too."""
    probabilities, label, weight = _with_whole_labels(item.values, item.batch)
    keys = np.left_shift(probabilities[-len(coef) :].view(np.int64), 1, order="C")
    loss = label_rows(probabilities, label, weight, keys, matrix)
    if not _SMALL_LOSS * (weight.sum() or len(label)) < loss < math.inf:  # Then only the margins can give it.
        loss = float(Evaluation([Request(item.batch.in_own_slots(coef))], frame, gradient=False).of(item.batch)[0][0])
    return Scores(keys, weight), loss


def _with_whole_labels(probabilities: Array, batch: Batch) -> tuple[Array, Array, Array]:
    """A row of trials becomes two: its failures and its successes."""
    assert batch.label is not None
    weight = NO_WEIGHTS if batch.weight is None else np.array(batch.weight, float)
    if batch.trials is None:
        return probabilities, batch.label.astype(np.int16), weight
    weights = np.stack([weight * (1 - batch.label), weight * batch.label])
    label, row = np.nonzero(weights)
    return probabilities.take(row, axis=1), label.astype(np.int16), weights[label, row]

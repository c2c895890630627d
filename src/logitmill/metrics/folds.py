"""The passes of an evaluation, as folds."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.encoding.rows import Rows
from logitmill.kernels.columns import Array
from logitmill.metrics.grid import Grid, Histogram
from logitmill.objective.sums import Evaluation, Request, row_values
from logitmill.scoring.prediction import Encoded, decisions


@dataclass
class Totals:
    histogram: Histogram
    left_out: Array
    spans: Array  # [outputs, spans, 4]: the sums that `place_rows` makes.
    matrix: Array  # [actual, likeliest] for softmax, and otherwise empty.
    rows: int = 0
    loss: float = 0.0
    surprises: Counter[tuple[str, str]] = field(default_factory=Counter)


def _weights(batch: Batch) -> Array:
    return np.ones(len(batch)) if batch.weight is None else np.array(batch.weight, float)


def _each_output(batch: Batch, probabilities: Array) -> Iterator[tuple[Array, Array]]:
    """The scores of each class that is ranked against the rest, and the share of each row that is of it."""
    assert batch.label is not None
    if len(probabilities) == 2:
        yield probabilities[1], np.array(batch.label, float)
    else:
        for k, scores in enumerate(probabilities):
            yield scores, (batch.label == k).astype(float)


@dataclass(frozen=True)
class Scoring:
    """The first pass: every sum, and a histogram of all scores. With `keeps_rows`, its rows stay as they are."""

    frame: Array
    coef: Array
    grids: list[Grid]
    keeps_rows: bool

    def of(self, item: Encoded | Rows) -> Totals:
        outputs = len(self.coef)
        totals = Totals(
            Histogram(self.grids[-1].cells.stop),
            np.array(item.left_out),
            np.zeros((outputs, len(self.grids[0].spans), 4)),
            np.zeros((outputs, outputs) if outputs > 1 else (0, 0)),
        )
        if isinstance(item, Rows):
            return totals
        batch, weight = item.batch, _weights(item.batch)
        totals.rows, totals.surprises = len(batch), item.surprises.copy()
        totals.loss = float(Evaluation([Request(self.coef)], self.frame, gradient=False).of(batch)[0][0])
        probabilities = row_values(batch, self.frame, self.coef, probabilities=True)
        for grid, sums, ranked in zip(self.grids, totals.spans, _each_output(batch, probabilities), strict=True):
            totals.histogram.waiting.append(grid.place(*ranked, weight, sums))
        if outputs > 1:
            pairs = np.asarray(batch.label, np.int64) * outputs + decisions(probabilities, 0.5)
            totals.matrix += np.bincount(pairs, weight, outputs**2).reshape(outputs, outputs)
        return totals

    def merge(self, left: Totals, right: Totals) -> Totals:
        if self.keeps_rows:
            left.histogram.waiting += right.histogram.waiting
        else:
            left.histogram.merge(right.histogram)
        left.left_out += right.left_out
        left.spans += right.spans
        left.matrix += right.matrix
        left.rows += right.rows
        left.loss += right.loss
        left.surprises.update(right.surprises)
        return left


@dataclass(frozen=True)
class Refining:
    """A later pass: a finer histogram of the scores whose order is still in doubt."""

    frame: Array
    coef: Array
    grids: list[Grid]

    def of(self, item: Encoded | Rows) -> Histogram:
        histogram = Histogram(self.grids[-1].cells.stop)
        if isinstance(item, Encoded):
            batch, weight = item.batch, _weights(item.batch)
            probabilities = row_values(batch, self.frame, self.coef, probabilities=True)
            for grid, ranked in zip(self.grids, _each_output(batch, probabilities), strict=True):
                if len(grid.spans):
                    histogram.waiting.append(grid.place(*ranked, weight))
        return histogram

    def merge(self, left: Histogram, right: Histogram) -> Histogram:
        return left.merge(right)

"""A pass of an evaluation: over the source, as a fold, or over the scores that were set aside."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from logitmill.encoding.rows import Rows
from logitmill.kernels.columns import Array
from logitmill.kernels.tally import add_rows
from logitmill.metrics.grid import Grid, Histogram
from logitmill.metrics.scores import Keeper, SetAside, scored
from logitmill.scoring.encoder import Encoded


@dataclass
class Totals:
    histogram: Histogram
    left_out: Array
    spans: Array  # [outputs, spans, 4]: the sums that `place_rows` makes.
    matrix: Array  # [actual, likeliest], for softmax.
    set_aside: SetAside | None = field(default_factory=list)  # None if there was no room for some of it.
    rows: int = 0
    loss: float = 0.0
    surprises: Counter[tuple[str, str]] = field(default_factory=Counter)


@dataclass(frozen=True)
class Tally:
    """Every sum, a histogram if there are `grids`, and the scores themselves if there is a `keeper`."""

    frame: Array
    coef: Array
    grids: list[Grid]
    sums_spans: bool
    keeper: Keeper | None

    def of(self, item: Encoded | Rows) -> Totals:
        outputs = len(self.coef)
        totals = Totals(
            Histogram(self.grids[-1].cells.stop if self.grids else 0),
            np.array(item.left_out),
            np.zeros((outputs, len(self.grids[0].spans) if self.sums_spans else 0, 4)),
            np.zeros((outputs, outputs)),
        )
        if isinstance(item, Rows):
            return totals
        totals.rows, totals.surprises = len(item), item.surprises.copy()
        scores, totals.loss = scored(item, self.frame, self.coef, totals.matrix)
        for k, grid in enumerate(self.grids):
            if len(grid.spans):
                totals.histogram.waiting.append(grid.place(*scores.of_output(k), totals.spans[k]))
        if self.keeper is not None:
            totals.set_aside = None if (kept := self.keeper(scores)) is None else [kept]
        return totals

    def merge(self, left: Totals, right: Totals) -> Totals:
        left.histogram.merge(right.histogram)
        left.left_out += right.left_out
        left.spans += right.spans
        left.matrix += right.matrix
        if left.set_aside is None or right.set_aside is None:
            left.set_aside = None
        else:
            left.set_aside += right.set_aside
        left.rows += right.rows
        left.loss += right.loss
        left.surprises.update(right.surprises)
        return left


def table_of(set_aside: SetAside, grids: list[Grid]) -> Array:
    """The histogram that a pass over the source would make."""
    table = Histogram(grids[-1].cells.stop).table()
    for k, grid in enumerate(grids):
        for scores in set_aside if len(grid.spans) else ():
            add_rows(table, grid.place(*scores.of_output(k)))
    return table

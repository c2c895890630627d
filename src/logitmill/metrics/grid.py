"""Where the cells of a histogram lie, and the histogram itself."""

import functools
from dataclasses import dataclass, field

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.kernels.tally import (
    FIRST_CELL,
    GUIDES,
    HIGH,
    LOW,
    NEGATIVE,
    PARTS,
    POSITIVE,
    add_rows,
    place_rows,
)
from logitmill.metrics.cells import Cells, weight_above

CELL_BYTES = 32  # A placed row takes the same.
_EMPTY_CELL = np.array([0.0, 0.0, np.inf, -np.inf])
_NO_SUMS = np.empty((0, 4))
_TYPICAL_SPREAD = 1.5  # Of log-odds. A wrong guess costs a pass, and no accuracy.


@functools.lru_cache(8)
def round_thresholds(extra: float) -> Array:
    """Three decimals, and two significant digits towards either end. No cell straddles one of these."""
    tail = np.concatenate([np.arange(10, 100) / 10.0**digits for digits in range(4, 9)])
    far = 10.0 ** -np.arange(8.0, 16)
    return np.unique(np.concatenate([np.arange(1001) / 1000, tail, far, np.round(1 - tail, 8), 1 - far, [extra]]))


def log_odds(probability: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(probability) - np.log1p(-probability))


@dataclass(frozen=True)
class Grid:
    """Spans of one class's scores, each cut into cells. The grids of all classes share one table."""

    spans: Array
    guide: Array
    cells: slice

    @classmethod
    def cutting(cls, low: Array, high: Array, parts: Array, first_cell: int) -> Grid:
        """Spans run from `low` to `high`, both included."""
        spans = np.column_stack([low.view(np.int64), high.view(np.int64), first_cell + np.cumsum(parts) - parts, parts])
        guide = np.searchsorted(high, np.arange(GUIDES + 2) / GUIDES)
        return cls(spans, guide, slice(first_cell, first_cell + int(parts.sum())))

    @classmethod
    def covering(cls, thresholds: Array, base_rate: float, cells: int, first_cell: int) -> Grid:
        """A span up to each threshold. Cells are finest near the base rate, where the classes overlap most."""
        centre = log_odds(np.clip(np.array(base_rate), 1e-12, 1 - 1e-12))
        shares = np.diff(np.arctan((log_odds(thresholds) - centre) / _TYPICAL_SPREAD), prepend=-np.pi / 2) / np.pi
        parts = 1 + (shares * max(cells - len(thresholds), 0)).astype(np.int64)
        return cls.cutting(np.append(0.0, np.nextafter(thresholds[:-1], 2)), thresholds, parts, first_cell)

    def place(self, keys: Array, weight: Array, sums: Array = _NO_SUMS) -> Array:
        """The rows that lie in a span, each with its cell."""
        out = np.empty((len(keys), 4))
        count = place_rows(keys, weight, self.spans, self.guide, sums, out)
        return out if count == len(out) else out[:count].copy()

    def read(self, table: Array, parents: Cells | None = None) -> Cells:
        """The cells that hold rows. If the spans do not cover all scores, they are those of `parents`."""
        own = table[self.cells]
        filled = np.flatnonzero(own[:, LOW] <= own[:, HIGH])
        low, high, negative, positive = (own[:, column][filled] for column in (LOW, HIGH, NEGATIVE, POSITIVE))
        cells = Cells(low, high, negative, positive, weight_above(negative), weight_above(positive))
        if parents is not None:
            ends = np.searchsorted(filled, self.spans[:, FIRST_CELL] + self.spans[:, PARTS] - self.cells.start)
            children = np.diff(ends, prepend=0)
            for above, known in (
                (cells.negative_above, parents.negative_above),
                (cells.positive_above, parents.positive_above),
            ):
                above -= above[np.repeat(ends - 1, children)]
                above += np.repeat(known, children)
        return cells


@dataclass
class Histogram:
    """Placed rows wait in a list until they would take more room than the table, which most batches never need."""

    size: int
    waiting: list[Array] = field(default_factory=list)
    _table: Array | None = None

    def merge(self, other: Histogram) -> Histogram:
        if self._table is None:
            self._table = other._table
        elif other._table is not None:
            self._table[:, :LOW] += other._table[:, :LOW]
            np.minimum(self._table[:, LOW], other._table[:, LOW], out=self._table[:, LOW])
            np.maximum(self._table[:, HIGH], other._table[:, HIGH], out=self._table[:, HIGH])
        self.waiting += [placed for placed in other.waiting if len(placed)]
        if self._table is not None or sum(map(len, self.waiting)) > self.size:
            self.table()
        return self

    def table(self) -> Array:
        if self._table is None:
            self._table = np.tile(_EMPTY_CELL, (self.size, 1))
        for placed in self.waiting:
            add_rows(self._table, placed)
        self.waiting = []
        return self._table

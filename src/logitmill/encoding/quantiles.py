"""Quantiles that do not depend on the order of the rows, or on how they are split."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from logitmill.kernels.columns import Array

_MOST_VALUES = 1 << 16
_SUM_ROUNDING = 1e-12  # The order of a sum of weights must not move a cut that falls exactly on a value.


def _rounded_up(values: Array, lost_bits: int) -> Array:
    """Up, so that a value is on the same side of every edge as its rounded form."""
    bits = values.view(np.int64) + (values > 0) * ((1 << lost_bits) - 1)
    return np.asarray((bits >> lost_bits << lost_bits).view(np.float64) + 0.0)


@dataclass(frozen=True)
class Histogram:
    """The weight of each distinct value. If there are too many, all are rounded up until few enough remain."""

    values: Array
    weights: Array
    lost_bits: int

    @classmethod
    def of(cls, values: Array, weight: Array | None, lost_bits: int = 0) -> Self:
        present = ~np.isnan(values)
        values = values[present].astype(np.float64) + 0.0  # Adding 0.0 turns -0.0 into it.
        if weight is None:
            values.sort()
            weights = np.ones(len(values))
        else:
            order = np.argsort(values, kind="stable")
            values, weights = values[order], weight[present][order]
        while True:
            values = _rounded_up(values, lost_bits)
            firsts = np.flatnonzero(np.diff(values, prepend=-np.inf))
            if len(firsts) <= _MOST_VALUES:
                return cls(values[firsts], np.add.reduceat(weights, firsts), lost_bits)
            lost_bits += 2

    def merged(self, other: Histogram) -> Self:
        values, weights = np.append(self.values, other.values), np.append(self.weights, other.weights)
        return self.of(values, weights, max(self.lost_bits, other.lost_bits))

    def edges(self, bins: int) -> Array:
        """Where to cut for bins of equal weight, as nearly as ties allow. A value on an edge is below it."""
        if not len(self.values):
            return self.values
        below = np.cumsum(self.weights)
        cuts = np.searchsorted(below, below[-1] * (1 - _SUM_ROUNDING) * np.arange(1, bins) / bins)
        return np.asarray(self.values[np.unique(np.minimum(cuts, len(below) - 2))] if len(below) > 1 else [], float)

"""Predicted probabilities beside observed rates."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from logitmill.errors import Error
from logitmill.kernels.columns import Array
from logitmill.kernels.tally import NEGATIVE, POSITIVE, PREDICTED

_MOST_BINS = 1000


@dataclass(frozen=True)
class Calibration:
    """An entry for each bin that holds rows: those with a probability above `low`, and up to `high`."""

    low: Array
    high: Array
    weight: Array
    predicted: Array  # The mean probability.
    observed: Array  # The share that is of the class.

    @classmethod
    def of(cls, thresholds: Array, sums: Array, bins: int, strategy: str) -> Calibration:
        """Join the spans, which end at the thresholds, into bins."""
        if not isinstance(bins, Integral) or not 1 <= bins <= _MOST_BINS:
            raise Error(f"bins must be a whole number from 1 to {_MOST_BINS:,}, not {bins!r}.")
        if strategy not in ("uniform", "quantile"):
            raise Error(f"strategy must be 'uniform' or 'quantile', not {strategy!r}.")
        weights, steps = sums[:, NEGATIVE] + sums[:, POSITIVE], np.arange(1, bins) / bins
        if strategy == "uniform":
            last_spans = np.searchsorted(thresholds, np.round(steps, 3))
        else:
            last_spans = np.searchsorted(np.cumsum(weights), steps * weights.sum())
        last_spans = np.unique(np.append(last_spans, len(thresholds) - 1))
        starts, edges = np.append(0, last_spans[:-1] + 1), np.append(0.0, thresholds[last_spans])
        weight, binned = np.add.reduceat(weights, starts), np.add.reduceat(sums, starts)
        filled = weight > 0
        means = binned[filled] / weight[filled, None]
        return cls(edges[:-1][filled], edges[1:][filled], weight[filled], means[:, PREDICTED], means[:, POSITIVE])

    @property
    def error(self) -> float:
        """The expected calibration error: the weighted mean of |observed - predicted| over the bins."""
        return float(np.average(np.abs(self.observed - self.predicted), weights=self.weight))

    def to_dict(self) -> dict[str, list[float]]:
        return {name: values.tolist() for name, values in vars(self).items()}

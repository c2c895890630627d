"""The weight of each kind of row above any threshold."""

import math
from dataclasses import dataclass

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.metrics.cells import Cells


def share(part: float, whole: float) -> float:
    return part / whole if whole else math.nan


@dataclass(frozen=True)
class Confusion:
    """Weights of rows, where a probability above `threshold` predicts the class. A ratio of nothing is NaN."""

    threshold: float | None  # None where the likeliest class is predicted.
    true_negative: float
    false_positive: float
    false_negative: float
    true_positive: float
    uncertain: float = 0.0  # At most this weight is on the wrong side of the threshold.

    @property
    def matrix(self) -> Array:
        """[actual, predicted], with the positive class last."""
        return np.array([[self.true_negative, self.false_positive], [self.false_negative, self.true_positive]])

    @property
    def precision(self) -> float:
        return share(self.true_positive, self.true_positive + self.false_positive)

    @property
    def recall(self) -> float:
        return share(self.true_positive, self.true_positive + self.false_negative)

    @property
    def false_positive_rate(self) -> float:
        return share(self.false_positive, self.false_positive + self.true_negative)

    @property
    def f1(self) -> float:
        return share(2 * self.true_positive, 2 * self.true_positive + self.false_positive + self.false_negative)

    @property
    def accuracy(self) -> float:
        return share(self.true_positive + self.true_negative, float(self.matrix.sum()))

    def to_dict(self) -> dict[str, float | None]:
        return vars(self) | {name: getattr(self, name) for name in ("precision", "recall", "f1", "accuracy")}


@dataclass(frozen=True, repr=False)
class Curve:
    """Exact points, by rising threshold. The first lies below every score."""

    thresholds: Array
    false_positive: Array
    true_positive: Array

    @classmethod
    def through(cls, cells: Cells, thresholds: Array) -> Curve:
        """From cells that hold all rows, and that straddle none of the thresholds."""
        thresholds = np.append(-1.0, thresholds)
        next_cell = np.searchsorted(cells.high, thresholds, "right")
        higher = cells[next_cell[next_cell < len(cells)]]
        none = np.zeros(len(thresholds) - len(higher))
        negative, positive = higher.negative_above + higher.negative, higher.positive_above + higher.positive
        return cls(thresholds, np.append(negative, none), np.append(positive, none))

    def with_cells(self, cells: Cells) -> Curve:
        """With a point just below each cell, and one at its top."""

        def extended(known: Array, below: Array, top: Array) -> Array:
            return np.concatenate([known, np.column_stack([below, top]).ravel()])

        thresholds = extended(self.thresholds, np.nextafter(cells.low, -1), cells.high)
        order = np.argsort(thresholds, kind="stable")
        return Curve(
            thresholds[order],
            extended(self.false_positive, cells.negative_above + cells.negative, cells.negative_above)[order],
            extended(self.true_positive, cells.positive_above + cells.positive, cells.positive_above)[order],
        )

    def confusion(self, threshold: float) -> Confusion:
        """Exact at a point of the curve, and between two points that agree. Otherwise interpolated."""
        after = int(np.searchsorted(self.thresholds, threshold))
        before = after if self.thresholds[after] == threshold else after - 1
        low, high = self.thresholds[[before, after]].tolist()
        along = (threshold - low) / (high - low) if high > low else 0.0
        (negative, most_false, least_false), (positive, most_true, least_true) = (
            above[[0, before, after]].tolist() for above in (self.false_positive, self.true_positive)
        )
        false, true = most_false + along * (least_false - most_false), most_true + along * (least_true - most_true)
        uncertain = max(most_false - least_false + most_true - least_true, 0.0)
        return Confusion(threshold, max(negative - false, 0.0), false, max(positive - true, 0.0), true, uncertain)

    def roc(self) -> tuple[Array, Array]:
        """False and true positive rates, rising."""
        with np.errstate(invalid="ignore"):
            return self.false_positive[::-1] / self.false_positive[0], self.true_positive[::-1] / self.true_positive[0]

    def precision_recall(self) -> tuple[Array, Array]:
        """Precision and recall, by rising recall."""
        true, predicted = self.true_positive[::-1], (self.true_positive + self.false_positive)[::-1]
        true, predicted = true[predicted > 0], predicted[predicted > 0]
        with np.errstate(invalid="ignore"):
            return true / predicted, true / true[-1]

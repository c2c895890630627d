"""The metrics of one model on one data set."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from logitmill.encoding.classes import find_label
from logitmill.errors import Error, listed
from logitmill.kernels.columns import Array
from logitmill.metrics import wording
from logitmill.metrics.calibration import Calibration
from logitmill.metrics.curve import Confusion, Curve
from logitmill.model.parts import Model
from logitmill.training.settings import checked_number

_SCORES = ("auc", "average_precision", "ks", "brier")


@dataclass(frozen=True, eq=False, repr=False)
class ClassMetrics:
    """One class against the rest. What the rows cannot tell, such as the AUC of an absent class, is NaN."""

    label: Any
    weight: float  # Of the rows of this class.
    observed_rate: float
    predicted_rate: float
    auc: float
    average_precision: float
    ks: float
    brier: float
    error_bounds: dict[str, float]  # Proven, for the three metrics of rank.
    curve: Curve
    _thresholds: Array
    _span_sums: Array

    def confusion(self, threshold: float = 0.5) -> Confusion:
        """The outcome of predicting this class where its probability is above `threshold`."""
        return self.curve.confusion(checked_number("threshold", threshold, 1))

    def calibration(self, bins: int = 10, strategy: str = "uniform") -> Calibration:
        """In bins of equal width, or with "quantile", of about equal weight."""
        return Calibration.of(self._thresholds, self._span_sums, bins, strategy)

    def __repr__(self) -> str:
        return f"ClassMetrics({self.label!r}, {', '.join(f'{name}={getattr(self, name):.6g}' for name in _SCORES)})"


@dataclass(frozen=True, eq=False, repr=False)
class Metrics:
    """Weighted metrics. For softmax, those of rank are plain means over the classes, each against the rest."""

    model: Model
    log_loss: float  # The mean for each unit of weight, or each trial.
    per_class: dict[Any, ClassMetrics]  # A binary model has only its positive class here.
    rows: int
    weight: float
    left_out: tuple[int, ...]  # Rows with no label, with no weight, and with a missing number.
    n_passes: int
    threshold: float  # The one that is printed, and drawn in plots.
    source: str
    roles: dict[str, str | None]  # Each one's column, or None for an array.
    filter: str | None
    inputs: tuple[str, ...]  # The files that were read, which a report must not replace.
    _matrix: Array

    @property
    def classes(self) -> list[Any]:
        return self.model.classes.values

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2

    def _mean(self, name: str) -> float:
        known = [value for each in self.per_class.values() if not math.isnan(value := getattr(each, name))]
        return float(np.mean(known)) if known else math.nan

    @property
    def auc(self) -> float:
        """The area under the ROC curve, within 1e-6."""
        return self._mean("auc")

    @property
    def average_precision(self) -> float:
        """The sum over thresholds of precision times the gain in recall, within 1e-5."""
        return self._mean("average_precision")

    @property
    def ks(self) -> float:
        """The largest gap between the true and the false positive rate, within 1e-5."""
        return self._mean("ks")

    @property
    def brier(self) -> float:
        """The mean squared error of the probability. For softmax, summed over the classes."""
        return sum(each.brier for each in self.per_class.values())

    @property
    def error_bounds(self) -> dict[str, float]:
        """How far `auc`, `average_precision` and `ks` can be from exact, apart from rounding."""
        bounds = [each.error_bounds for each in self.per_class.values()]
        return {name: max(bound[name] for bound in bounds) for name in bounds[0]}

    @property
    def null_log_loss(self) -> float:
        """The log-loss of always predicting these rows' own class rates."""
        rates = [each.observed_rate for each in self.per_class.values()]
        rates += [1 - rates[0]] * self.is_binary
        return sum(-rate * math.log(rate) for rate in rates if rate > 0)

    @property
    def confusion_matrix(self) -> Array:
        """Weights, [actual, predicted]: at `threshold`, or for softmax, of the likeliest class."""
        return self.confusion().matrix if self.is_binary else self._matrix.copy()

    @property
    def accuracy(self) -> float:
        return float(self.confusion_matrix.trace() / self.weight)

    def of_class(self, label: Any = None) -> ClassMetrics:
        """By default, the positive class of a binary model."""
        if label is None and not self.is_binary:
            raise Error(f"This model has the classes {listed(self.classes)}. Name one with label=.")
        label = self.classes[1] if label is None else find_label(label, self.classes, "label")
        if label not in self.per_class:
            raise Error(f"The metrics of a binary model are those of its positive class, {self.classes[1]!r}.")
        return self.per_class[label]

    def confusion(self, threshold: float | None = None, *, label: Any = None) -> Confusion:
        """One class against the rest. Without a threshold, of the predictions in `confusion_matrix`."""
        own = self.of_class(label)
        if threshold is not None or self.is_binary:
            return own.confusion(self.threshold if threshold is None else threshold)
        is_own = np.array([value == own.label for value in self.classes])
        sides = ~is_own, is_own
        weights = [float(self._matrix[actual][:, predicted].sum()) for actual in sides for predicted in sides]
        return Confusion(None, *weights)

    def calibration(self, bins: int = 10, strategy: str = "uniform", *, label: Any = None) -> Calibration:
        """In bins of equal width, or with "quantile", of about equal weight."""
        return self.of_class(label).calibration(bins, strategy)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON. NaN becomes None."""
        per_class = [
            {
                "class": label,
                **{name: getattr(each, name) for name in ("weight", "observed_rate", "predicted_rate", *_SCORES)},
                "confusion": self.confusion(label=label).to_dict(),
                "calibration": each.calibration().to_dict(),
            }
            for label, each in self.per_class.items()
        ]
        values = {
            "classes": self.classes,
            "positive": self.classes[1] if self.is_binary else None,
            "rows": self.rows,
            "rows_left_out": sum(self.left_out),
            **{name: getattr(self, name) for name in ("weight", "log_loss", "null_log_loss", *_SCORES, "accuracy")},
            "error_bounds": self.error_bounds,
            "threshold": self.threshold if self.is_binary else None,
            "confusion_matrix": self.confusion_matrix.tolist(),
            "per_class": per_class,
            "n_passes": self.n_passes,
        }
        return {name: _without_nan(value) for name, value in values.items()}

    def __repr__(self) -> str:
        return wording.as_text(self)


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nan(entry) for name, entry in value.items()}
    if isinstance(value, list):
        return [_without_nan(entry) for entry in value]
    return None if isinstance(value, float) and math.isnan(value) else value

"""How well a model predicts labelled data, found by streaming."""

from logitmill.metrics.calibration import Calibration
from logitmill.metrics.curve import Confusion, Curve
from logitmill.metrics.passes import evaluate
from logitmill.metrics.result import ClassMetrics, Metrics

__all__ = ["Calibration", "ClassMetrics", "Confusion", "Curve", "Metrics", "evaluate"]

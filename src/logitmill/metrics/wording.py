"""Metrics as tables of text, for the terminal and the report."""

import math
from typing import TYPE_CHECKING

from logitmill.terminal import columns

if TYPE_CHECKING:
    from logitmill.metrics.result import Metrics

Table = list[list[str]]
WIDEST_MATRIX = 12


def number(value: float, digits: int = 4) -> str:
    if math.isnan(value):
        return "n/a"
    return f"{value:#.3g}" if 0 < abs(value) < 0.01 else f"{value:.{digits}f}"


def amount(weight: float) -> str:
    return f"{weight:,.0f}" if 1000 <= weight < 1e15 else f"{weight:.4g}"


def label_name(metrics: Metrics) -> str:
    return metrics.roles["label"] or "y"


def facts(metrics: Metrics) -> Table:
    reasons = zip(metrics.left_out, ("with no label", "with no weight", "with a missing number"), strict=True)
    left_out = "".join(f", {count:,} left out {reason}" for count, reason in reasons if count)
    table = [["data", metrics.source], ["rows", f"{metrics.rows:,} used{left_out}"]]
    table += [["filter", metrics.filter]] if metrics.filter else []
    table += [[role, name or "an array"] for role, name in metrics.roles.items() if role != "label"]
    if metrics.roles.keys() & {"weight", "trials"}:
        table.append(["total weight", amount(metrics.weight)])
    if not metrics.is_binary:
        return [*table, ["label", f"{label_name(metrics)}, with {len(metrics.classes):,} classes"]]
    own = metrics.of_class()
    rates = f"rate {number(own.observed_rate)} observed, {number(own.predicted_rate)} predicted"
    return [*table, ["positive class", f"{label_name(metrics)} = {own.label}, {rates}"]]


def scores(metrics: Metrics, digits: int) -> Table:
    """Each metric's name, value and a note."""
    of_rank = "" if metrics.is_binary else "mean over classes"
    rate = f"{number(metrics.of_class().observed_rate)} by chance" if metrics.is_binary else of_rank
    rule = f"at threshold {metrics.threshold:g}" if metrics.is_binary else "of the likeliest class"
    table = [
        ("log-loss", metrics.log_loss, f"{number(metrics.null_log_loss)} from class rates alone"),
        ("AUC", metrics.auc, of_rank or "0.5 by chance"),
        ("average precision", metrics.average_precision, rate),
        ("KS", metrics.ks, of_rank or "0 by chance"),
        ("Brier score", metrics.brier, "0 is perfect"),
        ("accuracy", metrics.accuracy, rule),
    ]
    return [[name, number(value, digits), note] for name, value, note in table]


def confusion_matrix(metrics: Metrics) -> Table:
    names = [str(value) for value in metrics.classes]
    rows = [[name, *map(amount, row)] for name, row in zip(names, metrics.confusion_matrix, strict=True)]
    return [["actual \\ predicted", *names], *rows]


def at_thresholds(metrics: Metrics, thresholds: list[float]) -> Table:
    table = [["threshold", "flagged", "precision", "recall", "F1"]]
    for each in map(metrics.confusion, thresholds):
        flagged = (each.true_positive + each.false_positive) / metrics.weight
        table.append([f"{each.threshold:g}", *map(number, (flagged, each.precision, each.recall, each.f1))])
    return table


def per_class(metrics: Metrics) -> Table:
    table = [["class", "share", "AUC", "avg. precision", "KS", "Brier", "precision", "recall"]]
    for label, each in metrics.per_class.items():
        outcome = metrics.confusion(label=label)
        values = each.observed_rate, each.auc, each.average_precision, each.ks, each.brier
        table.append([str(label), *map(number, (*values, outcome.precision, outcome.recall))])
    return table


def calibration(metrics: Metrics) -> Table:
    bins = metrics.calibration(strategy="quantile")
    rows = zip(bins.low, bins.high, bins.weight / metrics.weight, bins.predicted, bins.observed, strict=True)
    table = [[f"{low:.8g} to {high:.8g}", *map(number, values)] for low, high, *values in rows]
    return [["probability", "share", "predicted", "observed"], *table]


def as_text(metrics: Metrics) -> str:
    parts = [columns(facts(metrics), left=2), columns(scores(metrics, 6), left=3)]
    if len(metrics.classes) <= WIDEST_MATRIX:
        parts.append(columns(confusion_matrix(metrics)))
    if metrics.is_binary:
        parts += [columns(at_thresholds(metrics, [metrics.threshold])), columns(calibration(metrics))]
    else:
        parts.append(columns(per_class(metrics)))
    return "\n\n".join("\n".join(lines) for lines in parts)

"""Plots of a model and its metrics. Each draws on the given matplotlib axes, or on new ones, and returns them.

Those of the model take an estimator or its metrics. The others take what `evaluate` returns; for
softmax they show the commonest classes, each against the rest, or the one that `label` names.
"""

from __future__ import annotations  # `inspect.signature` would look for what only type checkers import.

from typing import TYPE_CHECKING, Any

import numpy as np

from logitmill.errors import Error
from logitmill.kernels.columns import Array
from logitmill.metrics import ClassMetrics, Confusion, Metrics
from logitmill.metrics.grid import log_odds
from logitmill.metrics.wording import label_name, number
from logitmill.model.parts import Model, PenaltyPath
from logitmill.report.drawing import BLUE, GREY, GUIDE, LITERAL, ORANGE, PALETTE, legend, prepared, shortened, thinned
from logitmill.report.terms import leading_terms, strongest, units

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "calibration",
    "coefficients",
    "convergence",
    "cross_validation",
    "penalty_path",
    "precision_recall",
    "roc",
    "sigmoid",
]

_EFFECT = "log-odds per level or standard deviation"
_UNIT_RANGE = (-0.02, 1.02)
_MOST_PATHS = 200


def _model(fitted: Any) -> Model:
    if isinstance(fitted, Metrics):
        return fitted.model
    if not hasattr(type(fitted), "_fitted"):
        raise Error(f"This plot takes a fitted estimator or its metrics, not a {type(fitted).__name__}.")
    model: Model = fitted._fitted
    return model


def _classes(metrics: Metrics, label: Any) -> list[tuple[ClassMetrics, str]]:
    """The classes to draw, each with its colour."""
    if not isinstance(metrics, Metrics):
        raise Error(f"This plot takes the result of model.evaluate(X, y), not a {type(metrics).__name__}.")
    if metrics.is_binary or label is not None:
        return [(metrics.of_class(label), BLUE)]
    common = sorted(metrics.per_class.values(), key=lambda each: -each.weight)[: len(PALETTE)]
    return list(zip([each for each in metrics.per_class.values() if each in common], PALETTE, strict=False))


def _entry(metrics: Metrics, each: ClassMetrics, name: str, value: float) -> str:
    return f"{name if metrics.is_binary else shortened(each.label, 16) + ':'} {number(value, 3)}"


def _outcome(metrics: Metrics, each: ClassMetrics, threshold: float | None) -> Confusion:
    return each.confusion(metrics.threshold if threshold is None else threshold)


def _mark(ax: Axes, x: float, y: float, outcome: Confusion) -> tuple[Any, str]:
    return ax.plot(x, y, "o", color=ORANGE, markeredgecolor="white", markersize=7)[
        0
    ], f"threshold {outcome.threshold:g}"


def roc(metrics: Metrics, ax: Axes | None = None, *, threshold: float | None = None, label: Any = None) -> Axes:
    """The true against the false positive rate, with the threshold marked."""
    classes, entries = _classes(metrics, label), []
    ax = prepared(ax, "false positive rate", "true positive rate")
    for each, colour in classes:
        entries.append((ax.plot(*thinned(*each.curve.roc()), color=colour)[0], _entry(metrics, each, "AUC", each.auc)))
    if len(classes) == 1:
        outcome = _outcome(metrics, classes[0][0], threshold)
        entries.append(_mark(ax, outcome.false_positive_rate, outcome.recall, outcome))
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.set(xlim=_UNIT_RANGE, ylim=_UNIT_RANGE)
    legend(ax, entries, "lower right")
    return ax


def precision_recall(
    metrics: Metrics, ax: Axes | None = None, *, threshold: float | None = None, label: Any = None
) -> Axes:
    """Precision against recall, with the threshold marked and the precision of chance as a line."""
    classes, entries = _classes(metrics, label), []
    ax = prepared(ax, "recall", "precision")
    for each, colour in classes:
        precision, recall = each.curve.precision_recall()
        (line,) = ax.plot(*thinned(recall, precision), color=colour, drawstyle="steps-pre")
        entries.append((line, _entry(metrics, each, "average precision", each.average_precision)))
    if len(classes) == 1:
        outcome = _outcome(metrics, classes[0][0], threshold)
        entries.append(_mark(ax, outcome.recall, outcome.precision, outcome))
        ax.axhline(classes[0][0].observed_rate, **GUIDE)
    ax.set(xlim=_UNIT_RANGE, ylim=_UNIT_RANGE)
    legend(ax, entries)
    return ax


def calibration(
    metrics: Metrics, ax: Axes | None = None, *, bins: int = 10, strategy: str = "quantile", label: Any = None
) -> Axes:
    """The observed rate against the mean predicted probability, in bins."""
    classes, entries, top = _classes(metrics, label), [], 1e-9
    ax = prepared(ax, "predicted probability", "observed rate")
    for each, colour in classes:
        binned = each.calibration(bins, strategy)
        (line,) = ax.plot(binned.predicted, binned.observed, "o-", color=colour, markersize=4, linewidth=1.2)
        entries.append((line, _entry(metrics, each, "mean gap", binned.error)))
        top = max(top, binned.predicted.max(), binned.observed.max())
    ax.plot([0, 1], [0, 1], **GUIDE)
    limits = -0.02 * top, min(1.08 * top, 1.02)
    ax.set(xlim=limits, ylim=limits)
    legend(ax, entries)
    return ax


def _probability(margin: Array) -> Array:
    return np.exp(-np.logaddexp(0, -margin))


def sigmoid(
    metrics: Metrics, ax: Axes | None = None, *, threshold: float | None = None, bins: int = 20, label: Any = None
) -> Axes:
    """The curve from log-odds to probability, the observed rates in bins of equal weight, and the threshold."""
    classes, entries = _classes(metrics, label), []
    is_single = len(classes) == 1
    outcome = f"{shortened(label_name(metrics), 18)} = {shortened(classes[0][0].label, 14)}"
    ax = prepared(ax, "predicted log-odds", f"probability of {outcome if is_single else 'the class'}")
    reach = [0.0]
    for each, colour in classes:
        binned = each.calibration(bins, "quantile")
        margins = log_odds(np.clip(binned.predicted, 1e-15, 1 - 1e-15))
        (dots,) = ax.plot(margins, binned.observed, "o", color=colour, markersize=4.5, zorder=3)
        entries.append((dots, "observed rate" if is_single else shortened(each.label, 16)))
        reach += [margins.min(), margins.max()]
    if is_single:
        cut = np.array(_outcome(metrics, classes[0][0], threshold).threshold)
        reach.append(float(log_odds(np.clip(cut, 1e-15, 1 - 1e-15))))
    margins = np.linspace(min(reach) - 1, max(reach) + 1, 200)
    entries.append((ax.plot(margins, _probability(margins), color=GREY)[0], "model"))
    if is_single:
        ax.axvspan(reach[-1], margins[-1], color=ORANGE, alpha=0.07, linewidth=0)
        corner = np.array([[margins[0], reach[-1], reach[-1]], [cut, cut, _UNIT_RANGE[0]]])
        entries.append((ax.plot(*corner, "--", color=ORANGE, linewidth=1.1)[0], f"threshold {cut:g}"))
    ax.set(xlim=(margins[0], margins[-1]), ylim=_UNIT_RANGE)
    legend(ax, entries, "upper left")
    return ax


def coefficients(
    fitted: Any, ax: Axes | None = None, *, most: int = 15, label: Any = None, own_units: bool = False
) -> Axes:
    """The terms that move the margin most, with 95% intervals if the model has standard errors.

    So that they can be compared, numbers are shown per standard deviation, unless `own_units`.
    """
    terms = leading_terms(_model(fitted), most, label)
    ax = prepared(ax, "log-odds per unit" if own_units else _EFFECT, "")
    values = np.array([[term.estimate, term.lower, term.upper] for term in terms], float).reshape(-1, 3).T
    estimate, lower, upper = values if own_units else values * [term.unit for term in terms]
    places = np.arange(len(terms))
    ax.hlines(places, lower, upper, color=BLUE, linewidth=1.4)
    ax.plot(estimate, places, "o", color=BLUE, markersize=4.5)
    ax.axvline(0, **GUIDE)
    owners = [f"{shortened(term.owner, 10)}: " if term.owner is not None and label is None else "" for term in terms]
    names = [owner + shortened(term.name, 26 - len(owner)) for owner, term in zip(owners, terms, strict=True)]
    ax.set_yticks(places, names, **LITERAL)
    ax.set_ylim(max(len(terms), 1) - 0.4, -0.6)
    ax.set_xlabel(ax.get_xlabel(), loc="right")  # Long names push the axes aside, and a centred label would be cut.
    return ax


def convergence(fitted: Any, ax: Axes | None = None) -> Axes:
    """At each step, the distance to the optimum. Where the solver did not estimate that, the objective."""
    record = _model(fitted).record
    steps, objective, distance = (
        np.array([getattr(step, name) for step in record.history], float)
        for name in ("iteration", "objective", "distance")
    )
    has_distance = bool(np.isfinite(distance).all() and (distance > 0).any())
    ax = prepared(ax, "step", "standard errors from the optimum" if has_distance else "objective")
    style: dict[str, Any] = {"color": BLUE, "marker": "o" if len(steps) <= 40 else None, "markersize": 4.5}
    if has_distance:
        ax.semilogy(steps[distance > 0], distance[distance > 0], **style)
        if tol := record.settings["tol"]:
            legend(ax, [(ax.axhline(tol, **GUIDE), f"tolerance {tol:g}")])
    elif np.isfinite(objective).any():
        ax.plot(steps[np.isfinite(objective)], objective[np.isfinite(objective)], **style)
    else:
        ax.plot([record.n_iter], [record.objective], **style)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    return ax


def _path_axes(model: Model, ax: Axes | None, ylabel: str) -> tuple[PenaltyPath, Axes, tuple[Any, str]]:
    if (path := model.path) is None:
        raise Error("This model has no penalty path. LogisticRegressionCV makes one.")
    ax = prepared(ax, "alpha", ylabel)
    if path.alphas.all():
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=path.alphas[path.alphas > 0].min(initial=1.0))
    chosen = ax.axvline(path.alphas[path.best], color="black", linestyle="--", linewidth=1)
    return path, ax, (chosen, f"chosen: {path.alphas[path.best]:.3g}")


def penalty_path(fitted: Any, ax: Axes | None = None, *, most: int = 6) -> Axes:
    """Each coefficient against alpha. The `most` strongest are named, and up to 200 are drawn."""
    model = _model(fitted)
    path, ax, chosen = _path_axes(model, ax, "log-odds per level or st. dev.")
    outputs, terms = strongest(model, np.abs(path.coef).max(axis=0), max(most, _MOST_PATHS))
    effects = path.coef[:, outputs, model.encoding.term_slots[terms]] * units(model)[terms]
    entries = []
    for place, (k, j) in enumerate(zip(outputs, terms, strict=True)):
        if place >= most:
            ax.plot(path.alphas, effects[:, place], color=GREY, linewidth=0.6, alpha=0.4, zorder=1)
            continue
        owner = f"{shortened(model.classes.values[k], 10)}: " * (model.classes.outputs > 1)
        (line,) = ax.plot(path.alphas, effects[:, place], color=PALETTE[place % len(PALETTE)])
        entries.append((line, owner + shortened(model.terms[j], 22 - len(owner))))
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + 0.4 * (high - low))  # Room for the legend.
    legend(ax, [*entries, chosen], "upper center", columns=2)
    return ax


def cross_validation(fitted: Any, ax: Axes | None = None) -> Axes:
    """The log-loss of held-out rows against alpha: the mean over the folds, and its standard error."""
    path, ax, chosen = _path_axes(_model(fitted), ax, "held-out log-loss")
    mean, folds = path.scores.mean(axis=1), path.scores.shape[1]
    (line,) = ax.plot(path.alphas, mean, "o-", color=BLUE, markersize=3.5)
    if folds > 1:
        error = path.scores.std(axis=1, ddof=1) / np.sqrt(folds)
        ax.fill_between(path.alphas, mean - error, mean + error, color=BLUE, alpha=0.15, linewidth=0)
    legend(ax, [(line, f"mean of {folds} folds" if folds > 1 else "holdout"), chosen])
    return ax

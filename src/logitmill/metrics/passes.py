"""Evaluate a model: one pass, and more only where its histogram cannot prove the metrics of rank."""

import math
from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from logitmill.encoding.recipe import Roles
from logitmill.engine.budget import Needs, Plan
from logitmill.engine.dataset import Dataset
from logitmill.engine.threads import Check, in_order
from logitmill.errors import Error, listed, warn
from logitmill.kernels.columns import Array
from logitmill.kernels.tally import PREDICTED, SQUARED_ERROR
from logitmill.metrics.cells import Cells
from logitmill.metrics.folds import Refining, Scoring, Totals
from logitmill.metrics.grid import CELL_BYTES, Grid, round_thresholds
from logitmill.metrics.ranking import Ranking
from logitmill.metrics.result import ClassMetrics, Metrics
from logitmill.model.parts import Model
from logitmill.outputs import Path, check_writable
from logitmill.scoring.prediction import Resources, applying, warn_of_surprises, with_offset
from logitmill.training.settings import checked_number

# Sizes of a histogram, in cells. An AUC within 1e-6 takes about half a million for each class.
_SMALLEST_TABLE, _LARGEST_TABLE, _SMALLEST_GRID = 1 << 16, 1 << 23, 1 << 12
_FINE_GRID, _HOPELESS_GRID, _COARSE_GRID = 1 << 20, 1 << 19, 1 << 14
# A thread may hold a finished table, its next one, and the rows that wait for that. The fixed ones
# are the total, the part that is being merged, open cells and the curves.
_FIXED_TABLES, _TABLES_PER_THREAD = 5, 3
_MOST_SORTED = 1 << 20  # Up to so many rows are sorted, if they fit, and then nothing is approximate.
_MOST_SORTED_SCORES = 1 << 24  # Over all classes.
_SORTING_BYTES = 400  # For each row of a class that is being ranked.
_MOST_MARKS = 1 << 16


def _smallest_table(model: Model) -> int:
    return max(_SMALLEST_TABLE, _SMALLEST_GRID * model.classes.outputs)


def _needs(model: Model, rows: int) -> Needs:
    outputs, table = model.classes.outputs, CELL_BYTES * _smallest_table(model)
    batch = rows * (48 + (8 + 2 * CELL_BYTES) * outputs) + 32 * outputs**2
    return Needs(_FIXED_TABLES * table, _TABLES_PER_THREAD * table + batch)


def _table_size(model: Model, plan: Plan) -> int:
    """No batch is kept between passes, so the tables take the room of the cache."""
    spare = plan.cache // (CELL_BYTES * (_FIXED_TABLES + _TABLES_PER_THREAD * plan.threads))
    return max(min(_smallest_table(model) + spare, _LARGEST_TABLE), _smallest_table(model))


def _first_grids(model: Model, thresholds: Array, table_size: int) -> list[Grid]:
    """Fine enough to make a second pass needless, as a rule. If that cannot be, a cheap guide to the second."""
    classes = model.classes
    cells = min(table_size // classes.outputs, _FINE_GRID)
    cells = cells if cells >= _HOPELESS_GRID else min(cells, _COARSE_GRID)
    grids: list[Grid] = []
    for rate in (classes.weights * classes.factors / classes.total_weight)[-classes.outputs :]:
        grids.append(Grid.covering(thresholds, rate, cells, grids[-1].cells.stop if grids else 0))
    return grids


def _has_room_to_sort(data: Dataset, outputs: int) -> bool:
    """With many classes, histograms take pass after pass, while the rows themselves may well fit."""
    rows, plan = data.rows, data.plan
    needed = rows * (2 * CELL_BYTES * outputs + _SORTING_BYTES * (plan.threads + 1))
    return rows <= _MOST_SORTED and rows * outputs <= _MOST_SORTED_SCORES and needed <= plan.cache


def _first_rankings(
    scoring: Scoring, totals: Totals, thresholds: Array, marks: int | None, threads: int
) -> list[Ranking]:
    def by_sorting(k: int, _: Check) -> list[Ranking]:
        negative, positive, scores, _cell = np.concatenate(totals.histogram.waiting[k :: len(scoring.grids)]).T
        return [Ranking(Cells.of_rows(scores, negative, positive), thresholds, marks)]

    if scoring.keeps_rows:
        return list(in_order([partial(by_sorting, k) for k in range(len(scoring.grids))], threads))
    return [Ranking(grid.read(totals.histogram.table()), thresholds, marks) for grid in scoring.grids]


def _refine(model: Model, data: Dataset, rankings: list[Ranking], table_size: int) -> None:
    grids, used = [], 0
    for ranking in rankings:
        parts = ranking.choose_cuts(table_size - used, table_size)
        grids.append(Grid.cutting(ranking.cut.low, ranking.cut.high, parts, used))
        used = grids[-1].cells.stop
    table = data.fold(Refining(model.encoding.frame, model.coef, grids)).table()
    for ranking, grid in zip(rankings, grids, strict=True):
        if len(ranking.cut):
            ranking.add(grid.read(table, ranking.cut))


def _class_metrics(label: Any, ranking: Ranking, thresholds: Array, sums: Array) -> ClassMetrics:
    weight, has_both = ranking.negative + ranking.positive, ranking.negative > 0 and ranking.positive > 0
    return ClassMetrics(
        label,
        ranking.positive,
        ranking.positive / weight,
        float(sums[:, PREDICTED].sum() / weight),
        min(ranking.auc, 1.0) if has_both else math.nan,
        min(ranking.precision, 1.0) if ranking.positive else math.nan,
        min(ranking.ks, 1.0) if has_both else math.nan,
        float(sums[:, SQUARED_ERROR].sum() / weight),
        {"auc": ranking.auc_error, "average_precision": ranking.precision_error, "ks": ranking.ks_error},
        ranking.curve,
        thresholds,
        sums,
    )


def _warn_of_absent_classes(model: Model, rankings: list[Ranking], source: str) -> None:
    is_binary = len(rankings) == 1
    weights = [rankings[0].negative] * is_binary + [ranking.positive for ranking in rankings]
    if absent := [label for label, weight in zip(model.classes.values, weights, strict=True) if not weight]:
        effect = "AUC and KS are undefined" if is_binary else "the means over classes leave that out"
        warn(f"No row of {source} is of the class {listed(absent)}, so {effect}.")


def evaluate(
    model: Model,
    X: Any,
    roles: Roles,
    expression: Any,
    resources: Resources,
    threshold: float = 0.5,
    output: Path | None = None,
) -> Metrics:
    """The counts at `threshold` are exact. `output` is checked against the inputs before they are read."""
    threshold, outputs = checked_number("threshold", threshold, 1) + 0.0, model.classes.outputs
    thresholds, roles = round_thresholds([threshold]), with_offset(model, roles)
    with applying(model, X, roles, resources, lambda rows: _needs(model, rows), expression=expression) as data:
        if output is not None:
            check_writable(output, data.source.paths)
        table_size = _table_size(model, data.plan)
        keeps_curves = data.rows <= min(_MOST_SORTED, table_size // (outputs + 1))
        is_roomy = _has_room_to_sort(data, outputs)
        sorts = keeps_curves or is_roomy
        scoring = Scoring(model.encoding.frame, model.coef, _first_grids(model, thresholds, table_size), sorts)
        totals = data.fold(scoring)
        if totals is None or not totals.rows:
            raise Error(f"There are no labelled rows to evaluate in {data.source.name}.")
        marks = None if keeps_curves else min(table_size // outputs // 16, _MOST_MARKS)
        rankings = _first_rankings(scoring, totals, thresholds, marks, data.plan.threads if is_roomy else 1)
        del totals.histogram
        while not all(ranking.is_settled for ranking in rankings):
            _refine(model, data, rankings, table_size)
    warn_of_surprises(Counter(dict(sorted(totals.surprises.items()))))
    _warn_of_absent_classes(model, rankings, data.source.name)
    weight = rankings[0].negative + rankings[0].positive
    each_class = zip(model.classes.values[-outputs:], rankings, totals.spans, strict=True)
    return Metrics(
        model,
        totals.loss / weight,
        {label: _class_metrics(label, ranking, thresholds, sums) for label, ranking, sums in each_class},
        totals.rows,
        weight,
        tuple(totals.left_out.tolist()),
        data.passes,
        threshold,
        data.source.name,
        {role: given if isinstance(given, str) else None for role, given in vars(roles).items() if given is not None},
        None if expression is None else str(expression),
        tuple(data.source.paths),
        totals.matrix,
    )

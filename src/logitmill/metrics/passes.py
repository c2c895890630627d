"""Evaluate a model: one pass, and another only where neither its scores nor its histogram can give the ranks."""

import math
from collections import Counter
from functools import partial
from typing import Any

from logitmill.encoding.recipe import Roles
from logitmill.engine.ceiling import trim
from logitmill.engine.dataset import Dataset
from logitmill.errors import Error, listed, warn
from logitmill.kernels.columns import Array
from logitmill.kernels.tally import PREDICTED, SQUARED_ERROR
from logitmill.metrics.folds import Tally, Totals, table_of
from logitmill.metrics.grid import Grid, round_thresholds
from logitmill.metrics.ranking import Ranked, Ranking
from logitmill.metrics.result import ClassMetrics, Metrics
from logitmill.metrics.room import Room, needs
from logitmill.metrics.scores import Keeper, SetAside, in_memory, on_disk
from logitmill.metrics.sorting import by_sorting
from logitmill.model.parts import Model
from logitmill.outputs import Path, check_writable
from logitmill.scoring.encoder import Scoring, warn_of_surprises
from logitmill.scoring.prediction import Resources, applying, with_offset
from logitmill.training.settings import checked_number


def _first_grids(model: Model, thresholds: Array, cells: int) -> list[Grid]:
    classes = model.classes
    grids: list[Grid] = []
    for rate in (classes.weights * classes.factors / classes.total_weight)[-classes.outputs :]:
        grids.append(Grid.covering(thresholds, rate, cells, grids[-1].cells.stop if grids else 0))
    return grids


def _finer_grids(rankings: list[Ranking], table_size: int) -> list[Grid]:
    grids, used = [], 0
    for ranking in rankings:
        parts = ranking.choose_cuts(table_size - used, table_size)
        grids.append(Grid.cutting(ranking.cut.low, ranking.cut.high, parts, used))
        used = grids[-1].cells.stop
    return grids


class _Ranker:
    """Ranks every class by sorting its scores where they fit, and otherwise by histograms."""

    def __init__(self, model: Model, data: Dataset, room: Room, thresholds: Array) -> None:
        self._model, self._data, self._room, self._thresholds = model, data, room, thresholds
        self._keeper: Keeper | None = in_memory if room.holds_scores else None
        if self._keeper is None and room.may_use_disk():
            self._keeper = partial(on_disk, data.store)
        self._set_aside: SetAside = []

    def run(self) -> tuple[Totals, list[Ranked]]:
        room = self._room
        if room.sorted_at_once and self._keeper is not None:
            totals = self._read([], keeps=True)
            if self._set_aside:
                outputs, marks = self._model.classes.outputs, None if room.keeps_curves else room.marks
                threads = room.sorted_at_once, self._data.plan.threads
                return totals, by_sorting(self._set_aside, outputs, self._thresholds, marks, *threads)
        grids = _first_grids(self._model, self._thresholds, room.first_cells)
        totals = self._read(grids, keeps=not room.is_first_grid_fine, sums_spans=True)
        rankings = [
            Ranking(grid.read(totals.histogram.table()), self._thresholds, sums, room.marks)
            for grid, sums in zip(grids, totals.spans, strict=True)
        ]
        del totals.histogram
        while not all(ranking.is_settled for ranking in rankings):
            self._refine(rankings)
        return totals, list(rankings)

    def _read(self, grids: list[Grid], keeps: bool, sums_spans: bool = False) -> Totals:
        """One pass over the source."""
        model, data, keeper = self._model, self._data, self._keeper if keeps else None
        totals = data.fold(Tally(model.encoding.frame, model.coef, grids, sums_spans, keeper))
        if totals is None or not totals.rows:
            raise Error(f"There are no labelled rows to evaluate in {data.source.name}.")
        if totals.set_aside is None:
            self._keeper = None
            data.store.spool.close()
        self._set_aside = totals.set_aside or []
        if self._set_aside and self._room.needs_readers_memory:
            trim()
        return totals

    def _refine(self, rankings: list[Ranking]) -> None:
        grids = _finer_grids(rankings, self._room.later_table_size if self._set_aside else self._room.table_size)
        table = table_of(self._set_aside, grids) if self._set_aside else self._read(grids, keeps=True).histogram.table()
        for ranking, grid in zip(rankings, grids, strict=True):
            if len(ranking.cut):
                ranking.add(grid.read(table, ranking.cut))


def _class_metrics(label: Any, ranking: Ranked, thresholds: Array) -> ClassMetrics:
    weight, has_both = ranking.negative + ranking.positive, ranking.negative > 0 and ranking.positive > 0
    return ClassMetrics(
        label,
        ranking.positive,
        ranking.positive / weight,
        float(ranking.sums[:, PREDICTED].sum() / weight),
        min(ranking.auc, 1.0) if has_both else math.nan,
        min(ranking.precision, 1.0) if ranking.positive else math.nan,
        min(ranking.ks, 1.0) if has_both else math.nan,
        float(ranking.sums[:, SQUARED_ERROR].sum() / weight),
        {"auc": ranking.auc_error, "average_precision": ranking.precision_error, "ks": ranking.ks_error},
        ranking.curve,
        thresholds,
        ranking.sums,
    )


def _warn_of_absent_classes(model: Model, rankings: list[Ranked], source: str) -> None:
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
    thresholds, roles, scoring = round_thresholds(threshold), with_offset(model, roles), Scoring(model.coef, True)
    with applying(model, X, roles, resources, partial(needs, outputs), expression=expression, scoring=scoring) as data:
        if output is not None:
            check_writable(output, data.source.paths)
        room = Room(data, outputs, roles, is_local=resources.client is None)
        totals, rankings = _Ranker(model, data, room, thresholds).run()
    warn_of_surprises(Counter(dict(sorted(totals.surprises.items()))))
    _warn_of_absent_classes(model, rankings, data.source.name)
    weight = rankings[0].negative + rankings[0].positive
    each_class = zip(model.classes.values[-outputs:], rankings, strict=True)
    return Metrics(
        model,
        totals.loss / weight,
        {label: _class_metrics(label, ranking, thresholds) for label, ranking in each_class},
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

"""Exact AUC, average precision and KS, from each class's sorted scores."""

from functools import partial

import numpy as np

from logitmill.engine.threads import side_by_side
from logitmill.kernels.columns import Array
from logitmill.kernels.tally import rank_sorted
from logitmill.metrics.curve import Curve
from logitmill.metrics.ranking import Ranked
from logitmill.metrics.scores import SetAside

_WORTH_HALVING = 1 << 18  # Rows.


def _sort(keys: Array, threads: int) -> None:
    if threads < 2 or len(keys) < _WORTH_HALVING:
        keys.sort()
    else:
        keys.partition(half := len(keys) // 2)
        side_by_side(partial(_sort, threads=threads // 2), np.split(keys, [half]), 2)


def _sorted_rows(set_aside: SetAside, k: int, threads: int) -> tuple[Array, Array]:
    rows, start = sum(scores.rows for scores in set_aside), 0
    keys, weight = np.empty(rows, np.int64), np.empty(rows * set_aside[0].is_weighted)
    for scores in set_aside:
        part, start = slice(start, start + scores.rows), start + scores.rows
        keys[part], weight[part] = scores.of_output(k)
    if not len(weight):
        _sort(keys, threads)
        return keys, weight
    order = keys.argsort()
    keys = keys[order]  # By itself, so that the unsorted keys are gone before the weights are copied.
    return keys, weight[order]


def by_sorting(
    set_aside: SetAside, outputs: int, thresholds: Array, marks: int | None, classes_at_once: int, threads: int
) -> list[Ranked]:
    """A curve keeps a score for each 1 / `marks` of either weight, or with None, every score."""

    def ranked(k: int) -> Ranked:
        keys, weight = _sorted_rows(set_aside, k, threads // classes_at_once)
        marked, step = (len(keys), 0.0) if marks is None else (min(2 * marks + 2, len(keys)), 1 / marks)
        sums, points = np.zeros((len(thresholds), 4)), np.empty((3, 1 + len(thresholds) + 2 * marked))
        auc, precision, ks, first = rank_sorted(keys, weight, thresholds, step, sums, points)
        used = points[:, first:].copy() if 2 * first > points.shape[1] else points[:, first:]  # Ties leave it short.
        return Ranked(Curve(*used), sums, auc, precision, ks)

    return side_by_side(ranked, range(outputs), classes_at_once)

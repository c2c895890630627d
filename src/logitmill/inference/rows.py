"""What the folds of this package share: a batch's rows as matrices."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.kernels.columns import FILLED, INDICATOR, Array
from logitmill.kernels.tiles import CENTRE, FILL, TILE
from logitmill.objective.sums import Evaluation, Request

_VALUES_IN_CACHE = 1 << 18


def stretches(rows: int, values_per_row: int) -> Iterator[tuple[int, int]]:
    """Whole tiles, few enough that per-row results and the rows themselves stay in cache."""
    step = max(_VALUES_IN_CACHE // values_per_row // TILE, 1) * TILE
    return ((start, min(start + step, rows)) for start in range(0, rows, step))


def parts(batch: Batch, values_per_row: int) -> Iterator[tuple[int, Batch]]:
    """Each stretch of the batch, and the row at which it starts."""
    return ((start, batch.part(start, stop)) for start, stop in stretches(len(batch), values_per_row))


def contrasted(values: Array) -> Array:
    """From a row for each class, those of the contrasts: the positive class, or all classes but the last."""
    return values[1:] if len(values) == 2 else values[:-1]


def class_shares(batch: Batch, classes: int) -> Array:
    """[classes, rows]: the share of each row that is of each class."""
    assert batch.label is not None
    if classes == 2:
        return np.array([1 - batch.label, batch.label])
    return np.asarray(batch.label == np.arange(classes)[:, None])


def _dense_columns(batch: Batch, frame: Array) -> Array:
    numbers = [column for block in batch.numbers for column in (block.T if block.ndim == 2 else [block])]
    columns = np.ones((1 + len(batch.sources), len(batch)))
    for j, (column, source, detail) in enumerate(zip(columns[1:], batch.sources, batch.details, strict=True)):
        column[:] = np.isnan(numbers[source]) if detail == INDICATOR else numbers[source]
        if detail == FILLED:
            column[np.isnan(column)] = frame[FILL, j]
        column -= frame[CENTRE, j]
    return columns.T


def design_matrix(batch: Batch, frame: Array, n_slots: int) -> Any:
    """[rows, slots], centred: a NumPy array, or a SciPy CSR array if any term is indexed."""
    dense = _dense_columns(batch, frame)
    rows, size = dense.shape
    if size == n_slots:
        return dense
    from scipy.sparse import csr_array

    width = size + len(batch.codes)
    values, slots = np.ones((rows, width)), np.empty((rows, width), np.int32)
    values[:, :size], slots[:, :size] = dense, np.arange(size)
    for place, (codes, base) in enumerate(zip(batch.codes, batch.bases, strict=True), size):
        slots[:, place] = codes.astype(np.int32) + base
    matrix = csr_array((values.ravel(), slots.ravel(), np.arange(rows + 1) * width), shape=(rows, n_slots))
    return matrix if batch.sparse is None else matrix + batch.sparse.to_scipy(n_slots)


def design_width(batch: Batch) -> int:
    """About the most entries in a row of the design matrix."""
    entries = 0 if batch.sparse is None else len(batch.sparse.values) // len(batch)
    return 2 + len(batch.sources) + len(batch.codes) + entries


def column_sums(batch: Batch, frame: Array, n_slots: int, values: Array) -> Array:
    """X' values, by the fused pass: at a margin of zero, a negative row's residual is half its weight."""
    negatives = replace(batch, label=np.zeros(len(batch), np.int8), weight=values, offset=None)
    evaluation = Evaluation([Request(np.zeros((1, n_slots)))], frame)
    return np.asarray(2 * evaluation.answers(evaluation.of(negatives))[0].gradient[0])

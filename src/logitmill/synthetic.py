"""Seeded Parquet data whose label `y` follows a logistic model with known coefficients."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

SHARED_FACTORS = 8
MARGIN_SPREAD = 1.5  # The standard deviation of the margins; it gives an AUC of about 0.82.


@dataclass(frozen=True)
class Truth:
    """The model that drew the labels: a row of `coef` for each output, or one vector for two classes."""

    names: list[str]
    intercept: Any
    coef: NDArray[np.float64]

    def margins(self, values: NDArray[np.float32]) -> NDArray[np.float64]:
        """The margins of `values`, which has a row for each name, as (rows,) or (rows, classes)."""
        margins: NDArray[np.float64] = (self.coef.astype(np.float32) @ values).T + np.asarray(self.intercept)
        return margins


class DenseModel:
    """Float32 columns of mean 0 and variance 1, half of which comes from factors that they share."""

    def __init__(self, columns: int, *, classes: int = 2, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        loadings = rng.standard_normal((columns, SHARED_FACTORS))
        loadings *= np.sqrt(0.5) / np.linalg.norm(loadings, axis=1, keepdims=True)
        self._loadings = loadings.astype(np.float32)
        coef = rng.standard_normal(columns if classes == 2 else (classes, columns))
        variance = ((coef @ loadings) ** 2).sum(axis=-1) + 0.5 * (coef**2).sum(axis=-1)
        coef *= MARGIN_SPREAD / np.sqrt(variance.mean())
        intercept = -0.5 if classes == 2 else np.linspace(-0.5, 0.5, classes)
        self.truth = Truth([f"x{column}" for column in range(columns)], intercept, coef)

    def draw_values(self, rng: np.random.Generator, rows: int) -> NDArray[np.float32]:
        """An array of (columns, rows)."""
        values = rng.standard_normal((len(self._loadings), rows), dtype=np.float32)
        values *= np.float32(np.sqrt(0.5))
        values += self._loadings @ rng.standard_normal((SHARED_FACTORS, rows), dtype=np.float32)
        return values


def draw_labels(rng: np.random.Generator, margins: NDArray[np.float64]) -> NDArray[np.int8]:
    """Bernoulli labels for a vector of margins; softmax labels, by the Gumbel trick, for a matrix."""
    if margins.ndim == 1:
        return (margins > rng.logistic(size=len(margins))).astype(np.int8)
    return np.asarray(np.argmax(margins + rng.gumbel(size=margins.shape), axis=1), dtype=np.int8)


def wrap_numbers(values: NDArray[Any]) -> pa.Array:
    """An Arrow view of a contiguous vector. `pa.array` would import pandas."""
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def write_row_groups(
    path: str | os.PathLike[str],
    rows: int,
    row_group_rows: int,
    seed: int,
    draw: Callable[[np.random.Generator, range], Mapping[str, pa.Array]],
) -> None:
    """Write the columns that `draw` gives for each range of rows, holding one row group at a time."""

    def table(start: int) -> pa.Table:
        positions = range(start, min(start + row_group_rows, rows))
        return pa.Table.from_pydict(draw(np.random.default_rng([seed, 1, start]), positions))

    # An interrupted run must not leave a valid, shorter file under the final name.
    partial = Path(f"{os.fspath(path)}.partial")
    with pq.ParquetWriter(partial, table(rows).schema) as writer:
        for start in range(0, rows, row_group_rows):
            writer.write_table(table(start), row_group_size=row_group_rows)
    partial.replace(path)


def write_dense(
    path: str | os.PathLike[str],
    rows: int,
    columns: int,
    *,
    row_group_rows: int = 500_000,
    seed: int = 0,
    classes: int = 2,
) -> Truth:
    """Write correlated float32 columns `x0`, `x1`, ... and the label `y`, and return the true model."""
    model = DenseModel(columns, classes=classes, seed=seed)
    write_row_groups(
        path,
        rows,
        row_group_rows,
        seed,
        lambda rng, positions: labelled(rng, model.draw_values(rng, len(positions)), model.truth),
    )
    return model.truth


def labelled(rng: np.random.Generator, values: NDArray[np.float32], truth: Truth) -> dict[str, pa.Array]:
    """The named columns of `values`, and a label drawn from `truth`."""
    columns = dict(zip(truth.names, values, strict=True), y=draw_labels(rng, truth.margins(values)))
    return {name: wrap_numbers(column) for name, column in columns.items()}

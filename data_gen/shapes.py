"""Tables that each differ from `tall` in one way, for the benchmark matrix. Each is built in memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data_gen import real
from data_gen.clicks import draw_zipf
from logitmill.synthetic import DenseModel, draw_labels, labelled

Change = Callable[[np.random.Generator, np.ndarray], np.ndarray]
LEVEL_COUNTS = [3, 5, 10, 20, 50, 100, 300, 1000]


@dataclass(frozen=True)
class Shape:
    table: Callable[[int], pa.Table]
    rows: int
    parquet_options: Mapping[str, Any] = field(default_factory=dict)


def dense(
    rows: int, columns: int = 28, classes: int = 2, change: Change | None = None, intercept: float | None = None
) -> pa.Table:
    """`change` alters the values, [columns, rows], before the labels are drawn from them."""
    model, rng = DenseModel(columns, classes=classes), np.random.default_rng(1)
    values = model.draw_values(rng, rows)
    truth = model.truth if intercept is None else replace(model.truth, intercept=intercept)
    return pa.table(labelled(rng, change(rng, values) if change else values, truth))


def _as_float64(rng: np.random.Generator, values: np.ndarray) -> np.ndarray:
    return values + rng.uniform(-1e-6, 1e-6, values.shape)  # All 64 bits are used, as in measured data.


def _as_small_integers(_: np.random.Generator, values: np.ndarray) -> np.ndarray:
    return values.round().astype(np.int8)


def _with_heavy_tails(rng: np.random.Generator, values: np.ndarray) -> np.ndarray:
    """Student's t with 3 degrees of freedom, and one value in 100,000 that is 1,000 times too large."""
    outliers = np.where(rng.random(values.shape) < 1e-5, 1000, 1)
    return (values * outliers / np.sqrt(rng.chisquare(3, values.shape))).astype(np.float32)


def _correlated(_: np.random.Generator, values: np.ndarray) -> np.ndarray:
    """Any two columns correlate at about 0.99."""
    return values[0] + np.float32(0.1) * values


def with_nulls(rows: int, share: float = 0.3) -> pa.Table:
    table, rng = dense(rows), np.random.default_rng(2)
    names = table.column_names[:-1]
    columns = {name: pa.array(table[name].to_numpy(), mask=rng.random(rows) < share) for name in names}
    return pa.table(columns | {"y": table["y"]})


def mixed(rows: int, length: int = 8) -> pa.Table:
    """Eight numbers, and eight columns of strings of this length with Zipf frequencies."""
    model, rng = DenseModel(8), np.random.default_rng(1)
    values = model.draw_values(rng, rows)
    columns, margins = dict(zip(model.truth.names, values, strict=True)), model.truth.margins(values)
    for column, count in enumerate(LEVEL_COUNTS):
        codes = draw_zipf(rng, count, rows)
        columns[f"c{column}"] = pa.array([rng.bytes(length // 2).hex() for _ in range(count)]).take(codes)
        margins += rng.normal(0, 0.25, count)[codes]
    return pa.table(columns | {"y": draw_labels(rng, margins)})


SHAPES = {
    "narrow": Shape(partial(dense, columns=3), 1_000_000),
    "very_wide": Shape(partial(dense, columns=3000), 50_000, {"row_group_size": 10_000}),
    "float64": Shape(partial(dense, change=_as_float64), 500_000),
    "small_integers": Shape(partial(dense, change=_as_small_integers), 1_000_000),
    "nulls": Shape(with_nulls, 500_000),
    "zstd": Shape(dense, 500_000, {"compression": "zstd"}),
    "gzip": Shape(dense, 500_000, {"compression": "gzip"}),
    "tiny_groups": Shape(dense, 200_000, {"row_group_size": 100}),
    "rare": Shape(partial(dense, intercept=-8.0), 1_000_000),
    "heavy_tails": Shape(partial(dense, change=_with_heavy_tails), 500_000),
    "correlated": Shape(partial(dense, change=_correlated), 500_000),
    "mixed": Shape(mixed, 500_000),
    "long_strings": Shape(partial(mixed, length=200), 500_000),
    "many_classes": Shape(partial(dense, classes=50), 200_000),
    **{name: Shape(partial(real.read, name), table.rows) for name, table in real.TABLES.items()},
}


def write_shape(name: str, path: Path, rows: int) -> None:
    shape = SHAPES[name]
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".partial")
    pq.write_table(shape.table(rows), unfinished, **{"row_group_size": 125_000, **shape.parquet_options})
    unfinished.replace(path)

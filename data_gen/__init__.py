"""The benchmark workloads, at any size. Memory depends on the size of a row group, not of the file."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from data_gen.clicks import write_clicks
from data_gen.dense import write_drift, write_raw
from logitmill.synthetic import Truth, write_dense


@dataclass(frozen=True)
class Workload:
    write: Callable[..., Truth]
    rows: int
    row_group_rows: int | None  # None puts all rows in one row group.


WORKLOADS = {
    "tall": Workload(partial(write_dense, columns=28), 10_000_000, 500_000),
    "raw": Workload(partial(write_raw, columns=28), 10_000_000, 500_000),
    "drift": Workload(partial(write_drift, columns=28), 10_000_000, 500_000),
    "one_group": Workload(partial(write_dense, columns=28), 12_000_000, None),
    "wide": Workload(partial(write_dense, columns=500), 500_000, 50_000),
    "classes": Workload(partial(write_dense, columns=28, classes=10), 2_000_000, 500_000),
    "clicks": Workload(write_clicks, 4_000_000, 250_000),
    "nested": Workload(partial(write_clicks, nested_share=1.0), 4_000_000, 250_000),
    "nearly_nested": Workload(partial(write_clicks, nested_share=0.98), 4_000_000, 250_000),
}


def generate(
    name: str, path: Path, *, rows: int | None = None, row_group_rows: int | None = None, seed: int = 0
) -> Truth:
    """Write a workload to `path`, and its true coefficients beside it as `*.truth.json`."""
    workload = WORKLOADS[name]
    rows = rows or workload.rows
    path.parent.mkdir(parents=True, exist_ok=True)
    row_group_rows = row_group_rows or workload.row_group_rows or rows
    truth = workload.write(path, rows, row_group_rows=row_group_rows, seed=seed)
    path.with_suffix(".truth.json").write_text(json.dumps(vars(truth), default=np.ndarray.tolist))
    return truth

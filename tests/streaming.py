"""Data and probes for the tests of the engine."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from logitmill.engine.monitor import Monitor


def make_table(rows, columns=4, levels=0, seed=0):
    random = np.random.default_rng(seed)
    X = random.standard_normal((columns, rows), np.float32)
    margin = np.linspace(-1, 1, columns) @ X / np.sqrt(columns) * 2
    table = {f"x{j}": X[j] for j in range(columns)}
    if levels:
        codes = random.integers(0, levels, rows)
        table["city"], margin = pa.array([f"c{k}" for k in range(levels)]).take(codes), margin + np.sin(codes)
    return pa.table(table | {"y": (random.logistic(size=rows) < margin).astype(np.int8)})


def write(table, path, **options):
    pq.write_table(table, path, **{"use_dictionary": ["city"], "compression": "none"} | options)
    return path


def bits(model):
    return model.coef_.tobytes(), model.intercept_.tobytes(), model.objective_


def before_pass(monkeypatch, number, action):
    monkeypatch.setattr(Monitor, "begin", lambda _, title, rows: action() if title == f"pass {number}" else None)


def interrupt():
    raise KeyboardInterrupt

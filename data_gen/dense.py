"""Numeric workloads that are harder than `write_dense`'s: unscaled columns, and drift along the file."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from logitmill.synthetic import DenseModel, Truth, labelled, write_row_groups


def write_raw(path: Path, rows: int, columns: int, *, row_group_rows: int, seed: int) -> Truth:
    """Each column is scaled by 0.01 to 1,000 and shifted by about five times its scale."""
    model = DenseModel(columns, seed=seed)
    units = np.random.default_rng([seed, 2])
    scale = units.permutation(np.geomspace(0.01, 1000, columns)).astype(np.float32)
    shift = (scale * units.normal(5, 1, columns)).astype(np.float32)

    def draw(rng: np.random.Generator, positions: range) -> dict[str, pa.Array]:
        values = model.draw_values(rng, len(positions))
        return labelled(rng, values * scale[:, None] + shift[:, None], truth)

    coef = model.truth.coef / scale
    truth = Truth(model.truth.names, float(model.truth.intercept - coef @ shift), coef)
    write_row_groups(path, rows, row_group_rows, seed, draw)
    return truth


def write_drift(path: Path, rows: int, columns: int, *, row_group_rows: int, seed: int) -> Truth:
    """Means, scales and the base rate move steadily from the first row to the last; the model does not."""
    model = DenseModel(columns, seed=seed)
    coef = model.truth.coef
    trends = np.random.default_rng([seed, 2])
    log_scale_trend = trends.uniform(-0.7, 0.7, columns).astype(np.float32)
    mean_trend = trends.standard_normal(columns)
    mean_trend += coef * (2 - coef @ mean_trend) / (coef @ coef)  # The mean margin moves by 2 either way.

    def draw(rng: np.random.Generator, positions: range) -> dict[str, pa.Array]:
        time = (2 * np.arange(positions.start, positions.stop) / rows - 1).astype(np.float32)
        values = model.draw_values(rng, len(positions))
        values *= np.exp(np.outer(log_scale_trend, time))
        values += np.outer(mean_trend.astype(np.float32), time)
        return labelled(rng, values, model.truth)

    write_row_groups(path, rows, row_group_rows, seed, draw)
    return model.truth

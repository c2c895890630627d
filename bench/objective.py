"""The one float64 objective by which all contestants are judged. It shares no code with any of them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bench.loading import open_parquet


@dataclass
class Fitted:
    """A contestant's answer, with `coef` and `intercept` in scikit-learn's shapes."""

    terms: list[str]
    coef: np.ndarray
    intercept: np.ndarray
    passes: int | None = None


def missing_term(name: str) -> str:
    return f"{name}=<missing>"


def objective(path: Path, fitted: Fitted, alpha: float, l1_ratio: float) -> float:
    """The summed log-loss plus the penalty, divided by the number of rows. A null counts as its column's mean."""
    coef = np.atleast_2d(fitted.coef).astype(np.float64)
    position = {term: index for index, term in enumerate(fitted.terms)}
    total = alpha * (l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) / 2 * (coef**2).sum())
    with_nulls = [name for name in fitted.terms if missing_term(name) in position]
    means = {name: pc.mean(pq.read_table(path, columns=[name])[name]).as_py() for name in with_nulls}
    for batch in open_parquet(path).iter_batches(250_000):
        margins = np.zeros((len(coef), len(batch))) + np.reshape(fitted.intercept, (-1, 1))
        for name in batch.drop_columns("y").column_names:
            column = batch[name]
            if pa.types.is_dictionary(column.type):
                levels = [position[f"{name}={level}"] for level in column.dictionary.to_pylist()]
                margins += coef[:, levels][:, column.indices.to_numpy()]
            elif name in means:
                margins += coef[:, [position[name]]] * column.cast(pa.float64()).fill_null(means[name]).to_numpy()
                margins += coef[:, [position[missing_term(name)]]] * column.is_null().to_numpy(zero_copy_only=False)
            else:
                margins += coef[:, [position[name]]] * column.to_numpy()
        y = batch["y"].to_numpy()
        if len(coef) == 1:
            total += np.logaddexp(0, np.where(y == 1, -margins[0], margins[0])).sum()
        else:
            total += (np.logaddexp.reduce(margins) - margins[y, np.arange(len(y))]).sum()
    return float(total / pq.read_metadata(path).num_rows)

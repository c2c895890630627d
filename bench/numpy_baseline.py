"""Textbook gradient descent as a competent NumPy user writes it: vectorised, on threaded BLAS.

From zeros, w += rate * mean((y - p) * x) and b += rate * mean(y - p). The arithmetic is in the dtype of X.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

BLOCK_ROWS = 16_000  # A block stays in cache between its two products, which about halves a step's time.
BATCH_ROWS = 125_000


class Descent(NamedTuple):
    coef: np.ndarray
    intercept: float
    losses: list[float]  # The mean log-loss before each step.


def loss_and_gradient(
    X: np.ndarray, y: np.ndarray, coef: np.ndarray, intercept: float
) -> tuple[float, np.ndarray, float]:
    """The summed log-loss, and its gradients by the coefficients and by the intercept."""
    margin = X @ coef.astype(X.dtype)
    margin += intercept
    # One exp, one log and few temporaries: logaddexp, log1p and expit each take several times as long.
    denominator = np.abs(margin)
    loss = (denominator.sum() + margin.sum()) / 2 - y @ margin
    np.exp(np.negative(denominator, out=denominator), out=denominator)
    denominator += 1
    loss += np.log(denominator).sum()
    residual = 1 / denominator
    residual -= 0.5
    np.copysign(residual, margin, out=residual)
    residual += 0.5
    residual -= y
    return float(loss), residual @ X, float(residual.sum())


def descend(X: np.ndarray, y: np.ndarray, learning_rate: float, steps: int) -> Descent:
    """On arrays in memory, in either memory order; `y` is 0 or 1."""
    y = y.astype(X.dtype, copy=False)
    blocks = [(X[row : row + BLOCK_ROWS], y[row : row + BLOCK_ROWS]) for row in range(0, len(y), BLOCK_ROWS)]
    return _descend(lambda: blocks, X.shape[1], learning_rate, steps)


def descend_streamed(path: Path, label: str, learning_rate: float, steps: int, dtype: type = np.float32) -> Descent:
    """On a Parquet file, which every step reads again in pyarrow's batches."""
    file = pq.ParquetFile(path, pre_buffer=False, memory_map=True)
    names = [name for name in file.schema_arrow.names if name != label]

    def batches() -> Iterable[tuple[np.ndarray, np.ndarray]]:
        for batch in file.iter_batches(BATCH_ROWS):
            columns = np.stack([batch[name].to_numpy() for name in names], dtype=dtype)
            yield columns.T, batch[label].to_numpy(zero_copy_only=False).astype(dtype)

    with threadpool_limits(1):  # Idle BLAS threads spin, and would slow pyarrow's decoding threads.
        return _descend(batches, len(names), learning_rate, steps)


def _descend(
    batches: Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]], columns: int, rate: float, steps: int
) -> Descent:
    coef, intercept, losses = np.zeros(columns), 0.0, []
    for _ in range(steps):
        sums = [(len(y), *loss_and_gradient(X, y, coef, intercept)) for X, y in batches()]
        rows, loss, gradient, intercept_gradient = map(sum, zip(*sums, strict=True))
        coef = coef - rate * gradient / rows
        intercept -= rate * intercept_gradient / rows
        losses.append(loss / rows)
    return Descent(coef, intercept, losses)

"""Settings that both sides of a comparison must share."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

LEARNING_RATE = 0.5
FOLDS = 5


def alpha_path(path: Path) -> np.ndarray:
    """Thirty L1 penalties, from one that keeps a few terms to one that keeps all."""
    return pq.read_metadata(path).num_rows * np.geomspace(0.1, 1e-5, 30)


@cache
def cluster() -> Any:
    """A client of two single-threaded workers on loopback. It lasts, so that the warm-up warms them."""
    from dask.distributed import Client

    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    return Client(n_workers=2, threads_per_worker=1, **loopback)

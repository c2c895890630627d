"""Settings that both sides of a comparison must share."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow.parquet as pq

LEARNING_RATE = 0.5
FOLDS = 5


def alpha_path(path: Path) -> np.ndarray:
    """Thirty L1 penalties, from one that keeps a few terms to one that keeps all."""
    return pq.read_metadata(path).num_rows * np.geomspace(0.1, 1e-5, 30)


def _warm_worker() -> None:
    """The usual warm-up data is one row group, so it would leave one worker's imports inside the clock."""
    import dask.dataframe  # noqa: F401

    import logitmill.cluster.worker
    from data_gen import generate

    with suppress(ImportError):
        import dask_glm.algorithms  # noqa: F401
    with TemporaryDirectory() as folder:
        generate("tall", path := Path(folder, "small.parquet"), rows=50_000)
        logitmill.LogisticRegression(n_jobs=1, progress=False).fit(path, "y")


@cache
def cluster() -> Any:
    """A client of two single-threaded workers on loopback. It lasts, so that the warm-up warms them."""
    from dask.distributed import Client

    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    client = Client(n_workers=2, threads_per_worker=1, **loopback)
    client.run(_warm_worker)
    return client

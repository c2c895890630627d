"""The client: connect it, check it, and choose the engine that goes with it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from logitmill.engine.dataset import Dataset
from logitmill.errors import Error, needs_extra


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """A client of the scheduler at `address`, or None if there is no address."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise needs_extra("--scheduler", "dask") from None
    try:
        if not urlsplit(address if "://" in address else f"//{address}").port:
            raise ValueError("an address is like tcp://HOST:8786")
        client = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError) as error:
        raise Error(f"Cannot reach a Dask scheduler at {address!r}: {error}") from None
    with client:
        yield client


def checked_client(client: Any) -> Any:
    if client is None:
        return None
    if "distributed" not in sys.modules or not isinstance(client, sys.modules["distributed"].Client):
        raise Error(f"client must be a dask.distributed.Client or None, not {client!r}.")
    if client.asynchronous:
        raise Error("client must be a blocking Client, and this one was made with asynchronous=True.")
    if client.status in ("closing", "closed"):
        raise Error("The client is closed. Give another with set_params(client=...), or None to work on this machine.")
    return client


def worker_limit(client: Any) -> int | None:
    """Half of what Dask allows its smallest worker, as it starts to spill and pause not far above that."""
    if checked_client(client) is None:
        return None
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return min((int(worker["memory_limit"]) // 2 for worker in workers if worker["memory_limit"]), default=None)


def dataset_on(client: Any) -> Callable[..., Dataset]:
    """What makes a dataset that folds on the client's workers, or with None, on this machine's threads."""
    if checked_client(client) is None:
        return Dataset
    from logitmill.cluster.dataset import ClusterDataset

    return partial(ClusterDataset, client)

"""The tasks that run on a worker, and what it keeps between them."""

import copy
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from distributed import get_worker
from pyarrow import fs

import logitmill
from logitmill.cluster.parcels import Parcel, pack, unpack
from logitmill.cluster.tree import branches
from logitmill.cluster.work import Pass, Setup, ShardWork
from logitmill.engine.budget import Needs
from logitmill.engine.ceiling import Ceiling
from logitmill.engine.dataset import Dataset
from logitmill.engine.folds import merged
from logitmill.engine.machine import single_threaded_blas
from logitmill.engine.monitor import Monitor
from logitmill.errors import Error
from logitmill.sources.dask_frames import at_hand

SITES: weakref.WeakValueDictionary[tuple[str, str], Site] = weakref.WeakValueDictionary()
_SITES_LOCK = threading.Lock()


class Site:
    """One worker's own `Dataset`, with its cache, its spill file and its memory limit."""

    def __init__(self, parcel: Parcel, threads: int) -> None:
        setup: Setup = unpack(parcel)
        source = copy.copy(setup.source)
        source.rows = int(source.rows * setup.share)  # For the plan, which asks whether all of them fit in memory.
        self.data = Dataset(
            source, lambda _: setup.batch_rows, setup.prepare, Ceiling(setup.limit), threads, Monitor(), setup.keeps
        )
        self.data.binder = setup.binder
        weakref.finalize(self, self.data.close)
        self._changed, self._busy = threading.Condition(), 0
        self._setup_name, self._pass_name = parcel.name, ""
        self._needs: Needs | None = None

    def _begin(self, setup: Parcel, parcel: Parcel) -> None:
        data = self.data
        if setup.name != self._setup_name:
            newer: Setup = unpack(setup)
            data.prepare, data.binder, self._setup_name = newer.prepare, newer.binder, setup.name
        this: Pass = unpack(parcel, data)
        needs = this.needs + Needs(3 * sys.getsizeof(setup) + 2 * sys.getsizeof(parcel))
        if self._needs is None or needs.per_thread != self._needs.per_thread or needs.fixed > self._needs.fixed:
            data.reserve(lambda _: needs, this.purpose)
            self._needs = needs
        data.passes, data.store.passes_to_come, data.is_streaming = this.passes, this.passes_to_come, this.is_streaming
        self._work, self._pass_name = this.work, parcel.name

    @contextmanager
    def working(self, setup: Parcel, parcel: Parcel) -> Iterator[ShardWork[Any]]:
        """Waits while as many tasks are running as the memory limit has room for."""
        with self._changed:
            if parcel.name != self._pass_name:
                self._begin(setup, parcel)
            work = self._work  # A task that an error left behind may belong to an earlier pass.
            self._changed.wait_for(lambda: self._busy < self.data.plan.threads)
            self._busy += 1
        try:
            with single_threaded_blas():
                yield work
        finally:
            with self._changed:
                self._busy -= 1
                self._changed.notify_all()


@dataclass
class Lease:
    """A task's result that keeps a site alive.

    Dask drops it when the client lets go or is lost, and the site goes with it. So no message has to get through
    for a worker to be left clean. A copy that reaches another worker finds that worker's site, or makes one.
    """

    dataset_name: str
    version: str
    setup: Parcel
    _site: Site | None = field(default=None, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Lease, (self.dataset_name, self.version, self.setup)

    def __sizeof__(self) -> int:
        return sys.getsizeof(self.setup)

    def site(self) -> Site:
        worker = get_worker()
        if self.version != logitmill.__version__:
            raise Error(
                f"The worker at {worker.address} has logitmill {logitmill.__version__}, and the client has "
                f"{self.version}. Install the same version on both."
            )
        with _SITES_LOCK:
            key = self.dataset_name, worker.address  # Workers may share a process.
            self._site = SITES[key] = SITES.get(key) or Site(self.setup, worker.state.nthreads)
            return self._site


def _check_visible(shard: Any) -> None:
    for piece in getattr(shard, "pieces", ()):
        try:
            is_visible = piece.file.filesystem.get_file_info(piece.file.path).type == fs.FileType.File
        except OSError:
            is_visible = False
        if not is_visible:
            raise Error(
                f"The worker at {get_worker().address} cannot see {piece.file.name}. Every worker must be able to "
                "read the data at the same path as the client, on shared or object storage, until the call ends."
            ) from None


def _subtree(work: ShardWork[Any], data: Dataset, span: range) -> Any:
    if len(span) > 1:
        return merged(work, (_subtree(work, data, branch) for branch in branches(span)))  # type: ignore[arg-type]
    try:
        return work.of(data, span.start)
    except Error, OSError:
        _check_visible(data.shards[span.start])
        raise


def run_task(function: Callable[..., Parcel], *inputs: Any) -> Parcel | Error:
    """An error is a result. Raised, its traceback would keep the site alive until the worker collects garbage."""
    for given in inputs:
        if isinstance(given, Error):
            return given
    try:
        return function(*inputs)
    except Error as error:
        return Error(str(error))


def sum_shards(lease: Lease, parcel: Parcel, span: range, table: Any) -> Parcel:
    """`table` is the shard itself, if that is a partition that Dask holds."""
    site = lease.site()
    with site.working(lease.setup, parcel) as work, at_hand(table):
        return pack(_subtree(work, site.data, span))


def merge_sums(lease: Lease, parcel: Parcel, *parts: Parcel) -> Parcel:
    with lease.site().working(lease.setup, parcel) as work:
        return pack(merged(work, map(unpack, parts)))  # type: ignore[arg-type]

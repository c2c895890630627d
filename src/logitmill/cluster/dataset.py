"""A dataset whose passes are Dask graphs: tasks that sum shards, under a tree of tasks that merge."""

import copy
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, TypeVar

import dask.config
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef
from distributed import KilledWorker, as_completed
from distributed.client import ClosedClientError

import logitmill
from logitmill.cluster.parcels import pack, unpack
from logitmill.cluster.tree import branches, rehomed, task_spans
from logitmill.cluster.work import Folding, Pass, Setup, ShardWork
from logitmill.cluster.worker import Lease, Parcel, merge_sums, sum_shards
from logitmill.engine.budget import Needs
from logitmill.engine.ceiling import Ceiling
from logitmill.engine.dataset import Dataset, Fold
from logitmill.engine.monitor import Monitor
from logitmill.errors import Error, LogitmillWarning, warn
from logitmill.sources.base import Source

S = TypeVar("S")

_ANYWHERE = "the first worker to join"  # No worker has this name, and every placement is only a preference.
# Dask advises scattering large values, but it cannot bring those back once their worker is lost.
_LARGE_GRAPHS = {"distributed.admin.large-graph-warning-threshold": "1 TB"}


def _unique(kind: str) -> str:
    return f"logitmill-{kind}-{uuid.uuid4().hex}"


def _release(futures: Iterable[Any]) -> None:
    """At once, though a traceback may still refer to them."""
    for future in futures:
        future.release()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except KilledWorker as error:
        raise Error(
            f"Workers died {error.allowed_failures + 1} times on the same rows, last at {error.last_worker.address}. "
            "If they ran out of memory, lower memory_limit, which is for each worker. Their logs have the cause."
        ) from error
    except ImportError as error:
        raise Error(f"A worker or the scheduler needs logitmill {logitmill.__version__}: {error}.") from error
    except (CancelledError, ClosedClientError, ConnectionError) as error:
        raise Error(f"The cluster was lost, or the work was cancelled there: {error}") from error


class ClusterDataset(Dataset):
    """It plans memory as a local dataset does, so that a refusal comes before any work, but holds no shard."""

    def __init__(
        self,
        client: Any,
        source: Source,
        batch_rows: Callable[[int], int],
        prepare: Any,
        ceiling: Ceiling,
        threads: int,
        monitor: Monitor,
        keeps: bool = True,
    ) -> None:
        self._client, self._name = client, _unique("dataset")
        workers = self._workers()
        super().__init__(source, batch_rows, prepare, ceiling, max(threads, *workers.values()), monitor, keeps)
        self._share = min(1.25 * max(workers.values()) / sum(workers.values()), 1)
        self._tables = getattr(source, "tables", None)  # Futures, if the shards are a Dask DataFrame's partitions.
        # Partitions are where Dask has put them, so each needs a task of its own.
        spans = task_spans(len(self.shards), sum(workers.values()) if self._tables is None else len(self.shards))
        self._task_rows = {span: sum(self.shards[number].rows for number in span) for span in spans}
        self._homes: dict[range, str] = {}
        self._needs, self._purpose = Needs(), f"reading {source.name}"
        self._sent_binder: Any = None
        self._setup: Any = None  # A future, as are the leases.
        self._leases: dict[str, Any] = {}
        self._held: list[Any] = []  # Older leases too, or a worker might drop its cache before it takes a new one.

    def close(self) -> None:
        _release(self._held)
        self._held, self._leases, self._setup = [], {}, None
        super().close()

    def reserve(self, needs: Callable[[int], Needs], purpose: str, during_pass: bool = False) -> None:
        super().reserve(needs, purpose, during_pass)
        self._needs, self._purpose = needs(self.limit), purpose

    def _workers(self) -> dict[str, int]:
        """The threads of each."""
        with _explained():
            return dict(self._client.nthreads()) or {_ANYWHERE: 1}

    def _place_tasks(self) -> None:
        workers = self._workers()
        if _ANYWHERE in workers:
            warn("The cluster has no workers. The work will start when one joins.", LogitmillWarning)
        if self._tables is None:
            self._homes = rehomed(self._homes, self._task_rows, workers)
            return
        holders = self._client.who_has(self._tables)
        self._homes = {
            span: min(holders.get(self._tables[span.start].key) or workers) for span in self._task_rows
        }

    def _submit_held(self, kind: str, value: Any, **placement: Any) -> Any:
        self._held.append(self._client.submit(copy.copy, value, key=_unique(kind), **placement))
        return self._held[-1]

    def _lease_workers(self) -> None:
        """The list of shards and the level tables go to each worker once, and not with every pass."""
        if self._setup is None or self.binder is not self._sent_binder:
            setup = Setup(self.source, self.batch_rows, self.prepare, self.binder, self.limit, self._keeps, self._share)
            lease = Lease(self._name, logitmill.__version__, Parcel(_unique("setup"), pack(setup)))
            self._setup, self._sent_binder, self._leases = self._submit_held("setup", lease), self.binder, {}
        for worker in set(self._homes.values()) - self._leases.keys():
            self._leases[worker] = self._submit_held("lease", self._setup, workers=[worker], allow_other_workers=True)

    def _graph(self, parcel: Parcel) -> tuple[HighLevelGraph, Any, dict[Any, int]]:
        """The graph of a pass, its root's key, and the rows of each task that sums shards."""
        name, token = parcel.name, uuid.uuid4().hex
        tasks, homes, rows = {name: Task(name, copy.copy, parcel)}, {name: self._homes[next(iter(self._task_rows))]}, {}

        def add(span: range) -> Any:
            if span in self._homes:
                key: Any = (f"logitmill-sum-{token}", span.start, span.stop)
                tables = [] if self._tables is None else self._tables[span.start : span.stop]
                function: Any = sum_shards
                inputs, homes[key], rows[key] = [span, *tables], self._homes[span], self._task_rows[span]
            else:
                key, function = (f"logitmill-merge-{token}", span.start, span.stop), merge_sums
                children = [add(branch) for branch in branches(span)]
                inputs, homes[key] = [TaskRef(child) for child in children], homes[children[0]]
            tasks[key] = Task(key, function, self._leases[homes[key]], TaskRef(name), *inputs)
            return key

        root = add(range(len(self.shards)))
        placement = {"workers": {key: [home] for key, home in homes.items()}.get, "allow_other_workers": True}
        return HighLevelGraph({name: MaterializedLayer(tasks, placement)}, {name: set()}), root, rows

    def _await(self, root: Any, sums: list[Any], rows: dict[Any, int]) -> bytes:
        for future in as_completed(sums):  # type: ignore[no-untyped-call]
            if future.status != "finished":
                break
            self.monitor.advance(rows[future.key])
            future.release()  # Or its worker would hold the sum after it has been merged.
        return bytes(root.result())

    def run(self, work: ShardWork[S]) -> S | None:
        """One pass. Dask schedules it, moves the sums, and does again what a lost worker had done."""
        self.begin_pass()
        if not self.shards:
            return None
        parcel = Parcel(_unique("pass"), pack(Pass(work, self._needs, self._purpose, self.store.passes_to_come)))
        with _explained():
            self._place_tasks()
            with dask.config.set(_LARGE_GRAPHS):
                self._lease_workers()
                graph, root, rows = self._graph(parcel)
                futures = self._client.get(graph, [root, *(key for key in rows if key != root)], sync=False)
            try:
                total: S | None = unpack(self._await(futures[0], futures[1:], rows))
            finally:
                _release(futures)
        return total

    def fold(self, fold: Fold[S], watch: Callable[[S], None] | None = None) -> S:
        """Each worker has its own copy of `watch`, which sees that worker's totals and its dataset."""
        total = self.run(Folding(fold, watch))
        if watch is not None and total is not None:
            watch(total)
        return total  # type: ignore[return-value]

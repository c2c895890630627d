"""A dataset whose passes are Dask graphs: tasks that sum shards, under a tree of tasks that merge."""

import copy
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from logitmill.cluster.worker import Lease, Parcel, merge_sums, run_task, sum_shards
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


def _sum_of(future: Any) -> bytes:
    result: bytes | Error = future.result()
    if isinstance(result, Error):
        raise result
    return result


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
        self._homes = {span: min(holders.get(self._tables[span.start].key) or workers) for span in self._task_rows}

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

    def _graph(self, parcel: Parcel, only: Sequence[int] | None) -> tuple[HighLevelGraph, Any, dict[Any, int]]:
        """The graph of a pass, its root's key, and the rows that each task reads."""
        name, token = parcel.name, uuid.uuid4().hex
        tasks, homes, rows = {name: Task(name, copy.copy, parcel)}, {name: self._homes[next(iter(self._task_rows))]}, {}

        def add(span: range) -> Any:
            if span in self._homes:
                key: Any = (f"logitmill-sum-{token}", span.start, span.stop)
                table = None if self._tables is None else self._tables[span.start]
                function: Any = sum_shards
                inputs, homes[key], rows[key] = [span, table], self._homes[span], self._task_rows[span]
            else:
                key, function = (f"logitmill-merge-{token}", span.start, span.stop), merge_sums
                children = [add(part) for part in branches(span) if only is None or any(n in part for n in only)]
                inputs, homes[key], rows[key] = [TaskRef(child) for child in children], homes[children[0]], 0
            tasks[key] = Task(key, run_task, function, self._leases[homes[key]], TaskRef(name), *inputs)
            return key

        root = add(range(len(self.shards)))
        placement = {"workers": {key: [home] for key, home in homes.items()}.get, "allow_other_workers": True}
        return HighLevelGraph({name: MaterializedLayer(tasks, placement)}, {name: set()}), root, rows

    def _await(self, futures: list[Any], rows: dict[Any, int]) -> bytes:
        """The root's sum, or the first error as soon as it is known. No other sum comes to the client."""
        for future in as_completed(futures, loop=self._client.loop):  # type: ignore[no-untyped-call]
            if future.type is not bytes:
                _sum_of(future)
            self.monitor.advance(rows[future.key])
            if future is not futures[0]:
                future.release()  # Or its worker would hold the sum after it has been merged.
        return _sum_of(futures[0])

    def run(self, work: ShardWork[S], only: Sequence[int] | None = None) -> S | None:
        """One pass. Dask schedules it, moves the sums, and does again what a lost worker had done."""
        if only is None:
            self.begin_pass()
        if not (self.shards if only is None else only):
            return None
        parcel = Parcel(_unique("pass"), pack(Pass(work, self._needs, self._purpose, self.store.passes_to_come)))
        with _explained():
            self._place_tasks()
            with dask.config.set(_LARGE_GRAPHS):
                self._lease_workers()
                graph, root, rows = self._graph(parcel, only)
                futures = self._client.get(graph, [root, *(key for key in rows if key != root)], sync=False)
            try:
                total: S | None = unpack(self._await(futures, rows))
            finally:
                _release(futures)
        return total

    def fold(self, fold: Fold[S], watch: Callable[[S], None] | None = None, only: Sequence[int] | None = None) -> S:
        """Each worker has its own copy of `watch`, which sees that worker's totals and its dataset."""
        total = self.run(Folding(fold, watch, only), only)
        if watch is not None and total is not None:
            watch(total)
        return total  # type: ignore[return-value]

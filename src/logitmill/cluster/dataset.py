"""A dataset whose passes run on a client's workers."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from distributed import KilledWorker, as_completed
from distributed.client import ClosedClientError

import logitmill
from logitmill.cluster.graph import PassGraph
from logitmill.cluster.parcels import Parcel, pack, unpack
from logitmill.cluster.tree import rehomed, task_spans
from logitmill.cluster.work import Folding, Pass, Setup, ShardWork
from logitmill.cluster.worker import Lease
from logitmill.engine.budget import Needs
from logitmill.engine.ceiling import Ceiling
from logitmill.engine.dataset import Dataset
from logitmill.engine.folds import Fold, merged
from logitmill.engine.monitor import Monitor
from logitmill.errors import Error, LogitmillWarning, warn
from logitmill.sources.base import Source

_ANYWHERE = "the first worker to join"  # No worker has this name, and every placement is only a preference.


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
        self._client, self._name = client, uuid.uuid4().hex
        workers = self._workers()
        super().__init__(source, batch_rows, prepare, ceiling, max(threads, *workers.values()), monitor, keeps)
        self._share = min(1.25 * max(workers.values()) / sum(workers.values()), 1)
        self._tables = getattr(source, "tables", [])  # Futures, if the shards are a Dask DataFrame's partitions.
        # Partitions are where Dask has put them, so each needs a task of its own.
        spans = task_spans(len(self.shards), len(self._tables) or sum(workers.values()))
        self._task_rows = {span: sum(self.shards[number].rows for number in span) for span in spans}
        self._homes: dict[range, str] = {}
        self._needs, self._purpose = Needs(), f"reading {source.name}"
        self._sent_binder: Any = None
        self._lease: Lease | None = None
        self._leases: dict[str, Any] = {}  # Each worker's copy of it, as a future.
        self._held: list[Any] = []  # Older leases too, or a worker might drop its cache before it takes a new one.

    def close(self) -> None:
        _release(self._held)
        self._held, self._leases = [], {}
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
        if not self._tables:
            self._homes = rehomed(self._homes, self._task_rows, workers)
            return
        holders = self._client.who_has(self._tables)
        self._homes = {span: min(holders.get(self._tables[span.start].key) or workers) for span in self._task_rows}

    def _current_lease(self) -> Lease:
        """The list of shards and the level tables go to each worker once, and not with every pass."""
        if self._lease is None or self.binder is not self._sent_binder:
            setup = Setup(self.source, self.batch_rows, self.prepare, self.binder, self.limit, self._keeps, self._share)
            self._lease, self._sent_binder = Lease(self._name, logitmill.__version__, pack(setup)), self.binder
            self._leases = {}
        return self._lease

    def _gather(self, futures: list[Any], graph: PassGraph, tops: list[Any]) -> list[Parcel]:
        """The sums at the top of the tree, or the first error as soon as it is known. No other sum is fetched."""
        sums: dict[Any, Parcel] = {}
        for done in as_completed(futures, loop=self._client.loop).batches():  # type: ignore[no-untyped-call]
            wanted = {future.key: future for future in done if future.key in tops or future.type is not Parcel}
            for key, result in self._client.gather(wanted).items() if wanted else ():
                if isinstance(result, Error):
                    raise result
                sums[key] = result
            self.monitor.advance(sum(self._task_rows.get(graph.spans[future.key], 0) for future in done))
            _release(done)  # Or workers would hold sums that have been merged.
        return [sums[key] for key in tops]

    def run[S](self, work: ShardWork[S], only: Sequence[int] | None = None) -> S | None:
        """One pass. Dask schedules it, moves the sums, and does again what a lost worker had done."""
        if only is None:
            self.begin_pass()
        if not (self.shards if only is None else only):
            return None
        lease = self._current_lease()
        parcel = pack(Pass(work, self._needs, self._purpose, self.passes, self.store.passes_to_come, self.is_streaming))
        with _explained():
            self._place_tasks()
            graph = PassGraph(self._homes, self._leases)
            graph.add_leases(lease)
            tops = graph.add_sums(parcel, len(self.shards), only, self._tables)
            futures = graph.submit(self._client)
            try:
                for key, worker in graph.new_leases.items():
                    self._leases[worker] = futures.pop(key)
                    self._held.append(self._leases[worker])
                sums = self._gather(list(futures.values()), graph, tops)
            finally:
                _release(futures.values())
        return merged(work, map(unpack, sums))  # type: ignore[arg-type]

    def fold[S](self, fold: Fold[S], watch: Callable[[S], None] | None = None, only: Sequence[int] | None = None) -> S:
        """Each worker has its own copy of `watch`, which sees that worker's totals and its dataset."""
        return self.run(Folding(fold, watch, only), only)  # type: ignore[return-value]

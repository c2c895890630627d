"""One pass as a Dask graph: tasks that sum shards, under a tree of tasks that merge."""

import copy
import sys
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import dask.config
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef

from logitmill.cluster.parcels import Parcel
from logitmill.cluster.tree import branches
from logitmill.cluster.worker import Lease, merge_sums, run_task, sum_shards
from logitmill.sources.base import MIB

_MOST_COPIED = MIB  # Up to this in all, each task has its own copy of a value, which is quicker than fetching one.


class PassGraph:
    """Every task prefers one worker, and may run on any."""

    def __init__(self, homes: Mapping[range, str], leases: Mapping[str, Any]) -> None:
        """`homes` has the worker of each span of shards that is one task, and `leases` those that workers hold."""
        self._homes, self._leases = homes, dict(leases)
        self._name, self._tasks, self._places = uuid.uuid4().hex, dict[Any, Task](), dict[Any, list[str]]()
        self.new_leases: dict[Any, str] = {}  # From a key to the worker.
        self.spans: dict[Any, range] = {}  # The shards that each task reads. A merge reads none.

    def _add(self, kind: str, worker: str, function: Any, *inputs: Any) -> Any:
        key = f"logitmill-{kind}-{self._name}", len(self._tasks)
        self._tasks[key], self._places[key] = Task(key, function, *inputs), [worker]
        return key

    def _shared(self, value: Any, users: int) -> Any:
        if sys.getsizeof(value) * users <= _MOST_COPIED:
            return value
        return TaskRef(self._add("shared", min(self._homes.values()), copy.copy, value))

    def add_leases(self, lease: Lease) -> None:
        """For the workers that have none yet."""
        if workers := sorted(set(self._homes.values()) - self._leases.keys()):
            shared = self._shared(lease, len(workers))
            for worker in workers:
                key = self._add("lease", worker, copy.copy, shared)
                self.new_leases[key], self._leases[worker] = worker, TaskRef(key)

    def add_sums(self, parcel: Parcel, shards: int, only: Sequence[int] | None, tables: Sequence[Any]) -> list[Any]:
        """Returns the keys of the root's children, which the client merges."""
        shared = self._shared(parcel, len(self._homes))

        def add(span: range) -> Any:
            if span in self._homes:
                worker, table = self._homes[span], tables[span.start] if tables else None
                key = self._add("sum", worker, run_task, sum_shards, self._leases[worker], shared, span, table)
            else:
                children = add_branches(span)
                (worker,), parts = self._places[children[0]], map(TaskRef, children)
                key = self._add("merge", worker, run_task, merge_sums, self._leases[worker], shared, *parts)
            self.spans[key] = span if span in self._homes else range(0)
            return key

        def add_branches(span: range) -> list[Any]:
            return [add(part) for part in branches(span) if only is None or any(number in part for number in only)]

        return add_branches(range(shards))

    def submit(self, client: Any) -> dict[Any, Any]:
        """The future of each sum and of each new lease."""
        layer = MaterializedLayer(self._tasks, {"workers": self._places.get, "allow_other_workers": True})
        keys = [*self.new_leases, *self.spans]
        # Dask advises scattering large values, but it cannot bring those back once their worker is lost.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            futures = client.get(HighLevelGraph({self._name: layer}, {self._name: set()}), keys, sync=False)
        return dict(zip(keys, futures, strict=True))

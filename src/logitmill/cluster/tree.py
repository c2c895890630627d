"""The order in which shards' sums merge, and where the work is done. Only the second depends on the workers."""

import math
from collections import Counter
from collections.abc import Mapping

FAN_IN = 4
_MOST_LEAVES = 6  # Of one node. A level of its own for so few would cost more than it saves.
_TASKS_PER_THREAD = 2  # At the least, so that an idle worker can take one from a slow one.
_UNEVENNESS = 1.15  # The most tasks that a thread gets, over the mean.
_LONGEST_TASK = 16  # In shards. A task is what a killed worker loses, and what an interrupt cannot stop.


def branches(span: range) -> list[range]:
    """The children of a node of the tree. The root is all shards, and a leaf is one."""
    count = len(span) if len(span) <= _MOST_LEAVES else FAN_IN
    return [span[k * len(span) // count : (k + 1) * len(span) // count] for k in range(count)]


def _cut(span: range, longest: int) -> list[range]:
    return [piece for part in branches(span) for piece in ([part] if len(part) <= longest else _cut(part, longest))]


def task_spans(shards: int, threads: int) -> list[range]:
    """Cut the tree into the fewest subtrees, one for each task, that keep all threads busy. That changes no sum."""
    for longest in range(min(shards // (_TASKS_PER_THREAD * threads), _LONGEST_TASK), 1, -1):
        spans = _cut(range(shards), longest)
        if math.ceil(len(spans) / threads) * threads <= _UNEVENNESS * len(spans):
            return spans
    return _cut(range(shards), 1)


def rehomed(homes: Mapping[range, str], rows: Mapping[range, int], threads: Mapping[str, int]) -> dict[range, str]:
    """A worker for each task, in proportion to threads. A task stays where it was, if that worker has room for it.

    Neighbours go to the same worker, so that most merges need no transfer.
    """
    each_thread = sum(rows.values()) / sum(threads.values())
    load, placed = Counter[str](), dict[range, str]()

    def room(worker: str) -> float:
        return each_thread * threads[worker] - load[worker]

    for span, count in rows.items():
        if homes.get(span) in threads and room(homes[span]) > 0:
            placed[span] = homes[span]
            load[homes[span]] += count
    workers = sorted(threads)
    worker = workers[0]
    for span, count in rows.items():
        if span not in placed:
            placed[span] = worker = worker if room(worker) >= count / 2 else max(workers, key=room)
            load[worker] += count
    return placed

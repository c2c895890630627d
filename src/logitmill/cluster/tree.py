"""The order in which shards' sums merge, and where the work is done. Only the second depends on the workers."""

from collections import Counter
from collections.abc import Mapping, Sequence

FAN_IN = 4
_TASKS_PER_THREAD = 4  # At the least, so that threads finish close together.
_LONGEST_TASK = FAN_IN**2  # In shards. A task is what a killed worker loses, and what an interrupt cannot stop.


def branches(span: range) -> list[range]:
    """The children of a node of the tree. The root is all shards, and a leaf is one."""
    step = 1
    while step * FAN_IN < len(span):
        step *= FAN_IN
    return [span[start : start + step] for start in range(0, len(span), step)]


def task_spans(shards: int, threads: int) -> list[range]:
    """Cut the tree into subtrees, each for one task. Where it is cut changes no sum."""
    longest = min(max(shards // (_TASKS_PER_THREAD * threads), 1), _LONGEST_TASK)

    def cut(span: range) -> list[range]:
        return [span] if len(span) <= longest else [piece for branch in branches(span) for piece in cut(branch)]

    return cut(range(shards))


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
    workers: Sequence[str] = sorted(threads)
    worker = workers[0]
    for span, count in rows.items():
        if span not in placed:
            placed[span] = worker = worker if room(worker) >= count / 2 else max(workers, key=room)
            load[worker] += count
    return placed

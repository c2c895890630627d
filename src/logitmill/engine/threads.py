"""Run tasks side by side, and hand on their results in order."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
Check = Callable[[], None]
Task = Callable[[Check], Iterable[T]]  # It calls its argument often, and that raises once the run has ended.

_DONE = object()


class _Stopped(BaseException):
    pass


class _Failure:
    def __init__(self, error: BaseException) -> None:
        self.error = error


def in_order(tasks: Sequence[Task[T]], threads: int, depth: int = 1, ahead: int = 0) -> Generator[T, None, None]:
    """Each task's results in turn. A task holds up to `depth` of them, and `ahead` tasks may wait, finished.

    The threads live only as long as this generator, so a fork or an interrupt leaves none behind.
    """
    if threads + ahead <= 1 or len(tasks) + depth <= 2:
        for task in tasks:
            yield from task(lambda: None)
        return
    changed = threading.Condition()
    queues: dict[int, deque[Any]] = {}
    started = finished = 0
    is_over = False

    def check() -> None:
        if is_over:
            raise _Stopped

    def put(queue: deque[Any], item: Any, room: int) -> None:
        with changed:
            changed.wait_for(lambda: is_over or len(queue) < room)
            queue.append(item)
            changed.notify_all()
        check()

    def work() -> None:
        nonlocal started
        queue: deque[Any] = deque()

        def may_start() -> bool:
            return is_over or started < finished + threads + ahead

        try:
            while True:
                with changed:
                    changed.wait_for(may_start)
                    if is_over or started == len(tasks):
                        return
                    task, queue = tasks[started], queues.setdefault(started, deque())
                    started += 1
                for item in task(check):
                    put(queue, item, depth)
                    del item
                put(queue, _DONE, depth + 1)
        except BaseException as error:
            with changed:
                queue.append(_Failure(error))
                changed.notify_all()

    workers = [threading.Thread(target=work, name="logitmill", daemon=True) for _ in range(min(threads, len(tasks)))]
    try:
        for worker in workers:
            worker.start()
        while finished < len(tasks):
            with changed:
                changed.wait_for(lambda: queues.get(finished))  # noqa: B023
                item = queues[finished].popleft()
                if item is _DONE:
                    del queues[finished]
                    finished += 1
                changed.notify_all()
            if isinstance(item, _Failure):
                raise item.error
            if item is not _DONE:
                yield item
            del item
    finally:
        with changed:
            is_over = True
            changed.notify_all()
        for worker in workers:
            if worker.ident is not None:
                worker.join()


def side_by_side(function: Callable[[Any], T], items: Sequence[Any], threads: int) -> list[T]:
    """`function` of each item. All results are kept, so a slow item holds up no other."""
    tasks = [partial(lambda item, _: [function(item)], item) for item in items]
    return list(in_order(tasks, threads, ahead=len(tasks) if threads > 1 else 0))

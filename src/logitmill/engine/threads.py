"""Run tasks side by side, and hand on their results in order."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

Check = Callable[[], None]
type Task[T] = Callable[[Check], Iterable[T]]  # It calls its argument often, and that raises once the run has ended.

_DONE, _NOT_YET = object(), object()
_SECONDS_BETWEEN_CHECKS = 0.05


class _Stopped(BaseException):
    pass


class _Claimed(NamedTuple):
    task: Task[Any]
    queue: deque[Any]


class _Failure:
    def __init__(self, error: BaseException) -> None:
        self.error = error


def _serve(jobs: SimpleQueue[Any], idle: list[SimpleQueue[Any]], farewell: weakref.ref[Any]) -> None:
    for work, ending in iter(jobs.get, farewell):
        work()
        del work
        idle.append(jobs)
        ending.put(None)


class Crew:
    """Threads that wait for more work until they are dismissed, or dropped after an interrupt.

    Arrow's allocator has a heap for each thread, so a new thread for each pass would touch new memory in each.
    """

    def __init__(self) -> None:
        self._members: list[tuple[threading.Thread, Callable[[], None]]] = []
        self._idle: list[SimpleQueue[Any]] = []

    def start(self, work: Callable[[], None]) -> Callable[[], None]:
        """Returns the function that waits for the work, which must raise nothing."""
        if self._idle:
            jobs = self._idle.pop()
        else:
            jobs = SimpleQueue()
            farewell = weakref.ref(self, jobs.put)  # A finaliser in Python could swallow an interrupt.
            thread = threading.Thread(None, _serve, "logitmill", [jobs, self._idle, farewell], daemon=True)
            self._members.append((thread, partial(jobs.put, farewell)))
            thread.start()
        jobs.put((work, ending := SimpleQueue[None]()))
        return ending.get

    def dismiss(self) -> None:
        """Later work gets new threads."""
        members, self._members, self._idle = self._members, [], []
        for thread, send_home in members:
            send_home()
            if thread.is_alive():
                thread.join()


def in_order[T](
    tasks: Sequence[Task[T]],
    threads: int,
    depth: int = 1,
    ahead: int = 0,
    helps: bool = False,
    crew: Crew | None = None,
) -> Generator[T]:
    """Each task's results in turn. A task holds up to `depth` of them, and `ahead` tasks may wait, finished.

    If the caller `helps`, it is one of the threads, which suits tasks of one result that is quick to take.
    Unless the others are from a `crew`, they live only as long as this generator.
    """
    if threads + ahead <= 1 or len(tasks) + depth <= 2:
        for task in tasks:
            yield from task(lambda: None)
        return
    # A condition is Python code, in which an interrupt can leave its lock held or lost. So the caller waits for `news`.
    changed, news = threading.Condition(lock := threading.RLock()), SimpleQueue[None]()
    queues: dict[int, deque[Any]] = {}
    started = finished = 0
    is_over = False

    def check() -> None:
        if is_over:
            raise _Stopped

    def may_start() -> bool:
        return started < min(finished + threads + ahead, len(tasks))

    def claim() -> tuple[Task[T], deque[Any]]:
        nonlocal started
        started += 1
        return tasks[started - 1], queues.setdefault(started - 1, deque())

    def put(queue: deque[Any], item: Any, room: float) -> None:
        with lock:
            changed.wait_for(lambda: is_over or len(queue) < room)
            queue.append(item)
        if news.empty():
            news.put(None)

    def run(task: Task[T], queue: deque[Any], room: float, caught: type[BaseException]) -> bool:
        """Whether it went well. A failure waits for its turn, so that it is the same one on every run."""
        try:
            for item in task(check):
                put(queue, item, room)
                del item
                check()
        except caught as error:
            put(queue, _Failure(error), math.inf)
            return False
        put(queue, _DONE, math.inf)
        return True

    def work() -> None:
        while True:
            with lock:
                changed.wait_for(lambda: is_over or started == len(tasks) or may_start())
                if is_over or started == len(tasks):
                    return
                claimed = claim()
            if not run(*claimed, depth, BaseException):
                return

    workers, endings = crew or Crew(), []
    try:
        for _ in range(min(threads, len(tasks)) - helps):
            endings.append(workers.start(work))
        while finished < len(tasks):
            with lock:
                if queues.get(finished):
                    item = queues[finished].popleft()
                else:
                    item = _Claimed(*claim()) if helps and may_start() else _NOT_YET
                if item is _DONE:
                    del queues[finished]
                    finished += 1
                changed.notify_all()
            if isinstance(item, _Failure):
                raise item.error
            if item is _NOT_YET:
                news.get()
            elif isinstance(item, _Claimed):
                helps = run(*item, math.inf, Exception)
            elif item is not _DONE:
                yield item
            del item
    finally:
        with suppress(RuntimeError):  # In Python 3.14, an interrupt as `with` begins leaves the lock held.
            lock.release()
        with lock:
            is_over = True
            changed.notify_all()
        for wait in endings:
            wait()
        if crew is None:
            workers.dismiss()


def side_by_side[T](function: Callable[[Any], T], items: Sequence[Any], threads: int) -> list[T]:
    """`function` of each item. All results are kept, so a slow item holds up no other."""
    tasks = [partial(lambda item, _: [function(item)], item) for item in items]
    return list(in_order(tasks, threads, ahead=len(tasks) if threads > 1 else 0, helps=True))


def taking_turns[T](tasks: Sequence[Task[T]], use: Callable[[T], None], threads: int, crew: Crew) -> None:
    """`use` each task's results in order, on that task's thread. Meanwhile the next tasks find their first.

    Handing them to the caller would take one more thread, and the system often puts that on a core that is busy.
    """
    turn, wake_ups = 0, [SimpleQueue[None]() for _ in range(len(tasks) + 1)]

    def wait_for_turn(place: int, check: Check) -> None:
        while turn < place:
            with suppress(Empty):
                wake_ups[place].get(timeout=_SECONDS_BETWEEN_CHECKS)
            check()

    def end_turn(place: int, check: Check) -> None:
        nonlocal turn
        wait_for_turn(place, check)
        turn = place + 1
        wake_ups[place + 1].put(None)

    def run(place: int, check: Check) -> list[None]:
        try:
            for item in tasks[place](check):
                wait_for_turn(place, check)
                use(item)
                del item
        except Exception:  # A caller who waits for a later turn would never learn of it. An interrupt does not wait.
            end_turn(place, check)
            raise
        end_turn(place, check)
        return []

    list(in_order([partial(run, place) for place in range(len(tasks))], threads, ahead=threads, helps=True, crew=crew))

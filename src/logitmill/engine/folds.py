"""What a fold is, and how its parts are merged."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, Protocol

from logitmill.encoding.batch import Batch
from logitmill.engine.threads import in_order
from logitmill.sources.base import MIB


class Fold[S](Protocol):
    """A sum over batches. Batches merge in order within a shard, and then shards do, whatever the threads."""

    def of(self, batch: Any) -> S: ...

    def merge(self, left: S, right: S) -> S:
        """May change `left` and return it."""


def by_shard[S](fold: Fold[S], parts: Iterable[tuple[int, S | None]]) -> Iterator[S | None]:
    """From parts that have their shard's number, in order, to one for each shard."""
    current, total = 0, None
    for number, part in parts:
        if number != current:
            yield total
            current, total = number, None
        total = merged(fold, (total, part))
        del part
    yield total


def merged[S](fold: Fold[S], parts: Iterable[S | None], watch: Callable[[S], None] | None = None) -> S | None:
    total = None
    for part in parts:
        if part is not None:
            total = part if total is None else fold.merge(total, part)
            del part
            if watch is not None:
                watch(total)
    return total


class Held:
    """Batches in memory, such as the sample."""

    def __init__(self, batches: list[Batch], threads: int) -> None:
        self.batches, self.threads = batches, threads
        self.rows = sum(map(len, batches))

    def fold[S](self, fold: Fold[S]) -> S:
        tasks = [partial(lambda batch, _: [fold.of(batch)], batch) for batch in self.batches]
        is_worth_threads = sum(batch.nbytes for batch in self.batches) > MIB
        with closing(in_order(tasks, self.threads if is_worth_threads else 1, helps=True)) as parts:
            total = merged(fold, parts)
        assert total is not None
        return total

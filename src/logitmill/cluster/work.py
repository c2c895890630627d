"""What the client asks of the workers: once for a dataset, and once for each pass."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

from logitmill.engine.budget import Needs
from logitmill.engine.dataset import Dataset
from logitmill.engine.folds import Fold, merged
from logitmill.sources.base import Source


@dataclass(frozen=True)
class Setup:
    """All that a worker needs to make its own `Dataset`, with the same shards as the client's."""

    source: Source
    batch_rows: int
    prepare: Any
    binder: Any
    limit: int
    keeps: bool
    share: float  # Of the rows: about the most that one worker will be given.


class ShardWork[S](Protocol):
    """Like a fold, but of whole shards."""

    def of(self, data: Dataset, number: int) -> S | None: ...

    def merge(self, left: S, right: S) -> S: ...


@dataclass(frozen=True)
class Folding[S]:
    fold: Fold[S]
    watch: Callable[[S], None] | None
    only: Collection[int] | None = None  # The shards that take part, if not all do.

    def of(self, data: Dataset, number: int) -> S | None:
        if self.only is not None and number not in self.only:
            return None
        return merged(self.fold, map(self.fold.of, data.items(number, lambda: None)), self.watch)

    def merge(self, left: S, right: S) -> S:
        total = self.fold.merge(left, right)
        if self.watch is not None:
            self.watch(total)
        return total


@dataclass(frozen=True)
class Pass:
    work: ShardWork[Any]
    needs: Needs
    purpose: str  # Of the needs, for a refusal.
    passes: int  # That have begun.
    passes_to_come: int
    is_streaming: bool

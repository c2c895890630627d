"""Shuffle for SGD within the memory limit, so that sorted data trains as well as shuffled data."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.encoding.rows import Rows
from logitmill.engine.budget import PACKED_SLACK
from logitmill.engine.dataset import Dataset
from logitmill.engine.journal import Journal
from logitmill.engine.threads import in_order
from logitmill.errors import warn
from logitmill.kernels.columns import Array
from logitmill.sources.base import MIB
from logitmill.sources.spool import Filed, packed

_PARTS_IN_WINDOW = 64
_RUNS_IN_ROUND = 1 << 15  # Bounds the index of a shuffle, and the time between checks for an interrupt.

Round = tuple[list[Batch], Array]  # Batches, and runs of their rows: (batch, start, count).
Learn = Callable[[list[Batch], Array], None]  # From one round.


def window_bytes(limit: int) -> int:
    return min(limit // 16, 64 * MIB)


def _shuffled_runs(batches: list[Batch], length: int, random: np.random.Generator) -> Iterator[Round]:
    """Every run once. Each round takes runs from all over, evenly spaced, in a random order."""
    sizes = np.array([len(batch) for batch in batches])
    firsts = np.append(0, np.cumsum(-(-sizes // length)))
    rounds = int(-(-firsts[-1] // _RUNS_IN_ROUND))
    for phase in random.permutation(rounds):
        runs = random.permutation(np.arange(phase, firsts[-1], rounds))
        owners = np.searchsorted(firsts, runs, "right") - 1
        starts = (runs - firsts[owners]) * length
        yield batches, np.column_stack([owners, starts, np.minimum(length, sizes[owners] - starts)])


def _compact(batch: Batch) -> Batch:
    """Neighbouring columns of one type become a matrix, as a small part of wide data is mostly overhead."""
    numbers: list[Array] = []
    for (_, dimensions), run in groupby(batch.numbers, lambda block: (block.dtype, block.ndim)):
        blocks = list(run)
        numbers += [np.array(blocks).T] if dimensions == 1 else blocks
    return replace(batch, numbers=numbers)


class Stream:
    """Shuffles only the shards, and the rows within each batch, so it holds nothing. Rows are not yet bound."""

    def __init__(self, data: Dataset, binder: Callable[[Rows], Batch], first: list[int]) -> None:
        """The `first` shards may be in memory, and then leave it to the others."""
        self._data, self._binder, self._first = data, binder, first

    def feed(self, learn: Learn, run_length: int, random: np.random.Generator) -> None:
        def bind(rows: Rows) -> list[Batch]:
            return [self._binder(rows)] if len(rows) else []

        def shuffle(batches: list[Batch]) -> None:
            for each in _shuffled_runs(batches, run_length, random) if batches else ():
                learn(*each)

        others = [number for number in random.permutation(len(self._data.shards)).tolist() if number not in self._first]
        self._data.visit(bind, shuffle, self._first + others)


class Mixer:
    """Gives each epoch's rows in rounds.

    Data that does not stay in memory is cut into small parts on disk, once. A window then holds
    parts from every stretch of the data.
    """

    def __init__(self, data: Dataset, row_bytes: float, journal: Journal) -> None:
        """`row_bytes` is of a bound batch."""
        self._data, self._row_bytes = data, row_bytes
        self._parts: Array | None = None  # Where each is in the spill. Objects would grow large with the data.
        self._has_tried_disk = False
        most = window_bytes(data.limit)
        holds_all = data.rows * row_bytes * PACKED_SLACK <= data.plan.cache + most
        # The order of the rows rests on these, so a resumed fit keeps them if it has the room.
        held_all, window = journal.settle("shuffle", (holds_all, most))
        self._holds_all, self._window = holds_all and held_all, min(window, most)

    def feed(self, learn: Learn, run_length: int, random: np.random.Generator) -> None:
        """A `run_length` of 0 keeps the order of the rows."""
        with closing(self._shuffled(run_length, random) if run_length else self._in_order()) as rounds:
            for each in rounds:
                learn(*each)
                del each

    def _in_order(self) -> Generator[Round]:
        with closing(self._data.scan(lambda batch: batch, reads_ahead=self._holds_all)) as batches:
            for batch in batches:
                yield [batch], np.array([[0, 0, len(batch)]])
                del batch

    def _shuffled(self, run_length: int, random: np.random.Generator) -> Generator[Round]:
        for window in self._windows(random):
            yield from _shuffled_runs(window, run_length, random)
            del window

    def _windows(self, random: np.random.Generator) -> Iterator[list[Batch]]:
        data = self._data
        if self._holds_all:
            with closing(data.scan(lambda batch: batch)) as scan:
                window = list(scan)
            yield window
            return
        if not self._has_tried_disk:
            self._parts, self._has_tried_disk = self._cut(), True
        if self._parts is None:
            yield from self._windows_from_source(random)
            return
        parts, count = self._parts, -(-len(self._parts) // _PARTS_IN_WINDOW)
        # Each window draws one part from each stretch of `count` parts.
        dealt = np.concatenate([random.permutation(count) for _ in range(0, len(parts), count)])[: len(parts)]
        hands = np.split(np.argsort(dealt, kind="stable"), np.cumsum(np.bincount(dealt))[:-1])
        hands = [hand for hand in hands if len(hand)]
        load = data.store.spool.load
        tasks = [partial(lambda hand, _: [[load(place) for place in parts[hand].tolist()]], hand) for hand in hands]
        data.begin_pass()
        with closing(in_order(tasks, 1, ahead=1)) as windows:
            for window in windows:
                yield window
                data.monitor.advance(sum(map(len, window)))
                del window
                data.hold_ceiling()

    def _cut(self) -> Array | None:
        data, places = self._data, list[Array]()
        step = max(int(self._window / _PARTS_IN_WINDOW / self._row_bytes), 1)

        def cut(batch: Batch) -> list[Filed | None]:
            return [data.store.spill(_compact(batch.part(start, start + step))) for start in range(0, len(batch), step)]

        with closing(data.scan(cut)) as scan:
            for parts in scan:
                if None in parts:
                    warn("The temporary folder cannot hold the data, so SGD can only shuffle nearby rows. Set TMPDIR.")
                    return None
                places.append(np.array([part.place for part in parts if part]))
        return np.concatenate(places)

    def _windows_from_source(self, random: np.random.Generator) -> Iterator[list[Batch]]:
        data, window = self._data, list[Batch]()
        order = random.permutation(len(data.shards)).tolist()
        with closing(data.scan(lambda batch: batch, order, reads_ahead=False)) as batches:
            for batch in batches:
                window.append(packed(batch))  # A view would keep its whole row group alive.
                del batch
                if sum(held.nbytes for held in window) >= self._window:
                    yield window
                    window = []
        if window:
            yield window

"""Shuffle for SGD within the memory limit, so that sorted data trains as well as shuffled data."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.engine.dataset import Dataset
from logitmill.engine.threads import in_order
from logitmill.errors import warn
from logitmill.kernels.columns import Array
from logitmill.sources.base import MIB
from logitmill.sources.spool import Filed

_PARTS_IN_WINDOW = 64
_RUNS_IN_ROUND = 1 << 15  # Bounds the index of a shuffle, and the time between checks for an interrupt.

Round = tuple[list[Batch], Array]  # Batches, and runs of their rows: (batch, start, count).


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


class Mixer:
    """Gives each epoch's rows in rounds.

    Data that does not stay in memory is cut into small parts on disk, once. A window then holds
    parts from every stretch of the data.
    """

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self._parts: list[Filed] | None = None
        self._has_tried_disk = False

    def in_order(self) -> Generator[Round, None, None]:
        with closing(self._data.scan(lambda batch: batch)) as batches:
            for batch in batches:
                yield [batch], np.array([[0, 0, len(batch)]])

    def shuffled(self, run_length: int, random: np.random.Generator) -> Generator[Round, None, None]:
        for window in self._windows(random):
            yield from _shuffled_runs(window, run_length, random)
            del window

    def _windows(self, random: np.random.Generator) -> Iterator[list[Batch]]:
        data = self._data
        is_small = data.rows * data.source.row_bytes <= window_bytes(data.limit)
        # The choice rests on the plan, not on what happens to be cached, so that a resumed fit makes it too.
        if data.plan.is_roomy or is_small or data.rows * data.source.row_bytes * 1.25 <= data.plan.cache:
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
        hands = [np.flatnonzero(dealt == window) for window in range(count)]
        tasks = [partial(lambda hand, _: [[parts[k].load() for k in hand]], hand) for hand in hands]
        data.begin_pass()
        with closing(in_order(tasks, 1, ahead=1)) as windows:
            for window in windows:
                yield window
                data.monitor.advance(sum(map(len, window)))

    def _cut(self) -> list[Filed] | None:
        data, parts = self._data, list[Filed]()
        step = max(int(window_bytes(data.limit) / _PARTS_IN_WINDOW / data.source.row_bytes), 16)

        def cut(batch: Batch) -> list[Filed | None]:
            return [data.store.spill(batch.part(start, start + step)) for start in range(0, len(batch), step)]

        with closing(data.scan(cut)) as scan:
            for filed in scan:
                if None in filed:
                    warn("The temporary folder cannot hold the data, so SGD can only shuffle nearby rows. Set TMPDIR.")
                    return None
                parts += filed  # type: ignore[arg-type]
        return parts

    def _windows_from_source(self, random: np.random.Generator) -> Iterator[list[Batch]]:
        data, window = self._data, list[Batch]()
        with closing(data.scan(lambda batch: batch, random.permutation(len(data.shards)).tolist())) as batches:
            for batch in batches:
                window.append(batch)
                if sum(held.nbytes for held in window) >= window_bytes(data.limit):
                    yield window
                    window = []
        if window:
            yield window

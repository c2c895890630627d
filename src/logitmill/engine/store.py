"""Keep shards between passes: in memory while there is room, then on disk if that is quicker."""

import math
import shutil
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from logitmill.engine.budget import ARROW_SLACK
from logitmill.sources.spool import Filed, Spool, packed

_ARRAY_OVERHEAD = 400


@dataclass
class Entry:
    item: Any  # Rows, a batch, or either of them filed on disk.
    cost: int  # In memory.


class Store:
    def __init__(self, is_resident: bool, columns: int) -> None:
        self.shards: dict[int, list[Entry]] = {}
        self.spool = Spool()
        self.passes_to_come = 2  # A guess, which grows with the passes made so far.
        self._is_resident, self._overhead = is_resident, _ARRAY_OVERHEAD * (columns + 8)
        self._lock = threading.Lock()
        self._room = self._used = 0
        self._packs = False
        self._disk_room: float | None = None
        self._disk_seconds: tuple[float, float] | None = None  # To write a byte, and to read it.
        self._source_seconds = 0.0  # To decode one.

    def resize(self, room: int, packs: bool) -> None:
        """Drop the last shards until the rest fit."""
        with self._lock:
            self._room, self._packs = room, packs and not self._is_resident
            if self._used > room:
                for number in sorted(self.shards, reverse=True):
                    if self._used > room and (cost := sum(entry.cost for entry in self.shards[number])):
                        self._used -= cost
                        del self.shards[number]
                pa.default_memory_pool().release_unused()

    def _cost(self, item: Any) -> int:
        return int(item.nbytes * (1 if self._packs or self._is_resident else ARROW_SLACK)) + self._overhead

    def _take(self, cost: int) -> bool:
        with self._lock:
            fits = self._used + cost <= self._room
            self._used += cost * fits
            return fits

    def replace(self, entry: Entry, item: Any) -> None:
        """Put a batch in the place of the rows that it was bound from, if it fits there."""
        cost = self._cost(item)
        if not isinstance(entry.item, Filed) and self._take(cost - entry.cost):
            entry.item, entry.cost = packed(item) if self._packs else item, cost

    def keeping(self, number: int, rows: int, items: Iterable[Any]) -> Iterator[Any]:
        """Pass on a shard's items as they are read, and keep them if all can be kept."""
        entries: list[Entry] = []
        seconds, nbytes, reserved, place = 0.0, 0, 0, ""
        began = time.perf_counter()
        try:
            for item in items:
                seconds, nbytes = seconds + time.perf_counter() - began, nbytes + item.nbytes
                cost = self._cost(item)
                if not place:  # Reserve for the whole shard at once, as a part of one is of no use.
                    expected = cost * -(-rows // max(len(item), 1)) if 8 * len(item) > min(rows, 1 << 13) else cost
                    place = "memory" if self._take(expected) else "disk" if self._should_spill() else "nowhere"
                    reserved = expected * (place == "memory")
                if place == "memory" and (cost <= reserved or self._take(cost - reserved)):
                    reserved = max(reserved - cost, 0)
                    entries.append(Entry(item := packed(item) if self._packs else item, cost))
                elif place == "disk" and (filed := self.spill(item)):
                    entries.append(Entry(filed, 0))
                else:
                    place = "nowhere"
                    self._time_disk(item)
                yield item
                del item
                began = time.perf_counter()
            self._source_seconds = seconds / max(nbytes, 1)
            if place != "nowhere":
                with self._lock:
                    self.shards[number], entries = entries, []
        finally:
            with self._lock:
                self._used -= reserved + sum(entry.cost for entry in entries)

    def _time_disk(self, item: Any) -> None:
        if self._disk_seconds is None and item.nbytes and not self._is_resident:
            self._disk_seconds, began = (math.inf, math.inf), time.perf_counter()
            if filed := self.spill(item):
                written = time.perf_counter()
                filed.load()
                self._disk_seconds = (
                    (written - began) / item.nbytes,
                    (time.perf_counter() - written) / item.nbytes,
                )

    def _should_spill(self) -> bool:
        """Timings only choose where a batch comes from, so they cannot change a result."""
        write, read = self._disk_seconds or (math.inf, math.inf)
        return write + self.passes_to_come * read < self.passes_to_come * self._source_seconds

    def spill(self, item: Any) -> Filed | None:
        """Write an item to disk, unless that would take more than half of the space, or fails."""
        try:
            if self._disk_room is None:
                self._disk_room = shutil.disk_usage(tempfile.gettempdir()).free / 2
            if self.spool.nbytes + item.nbytes <= self._disk_room:
                return self.spool.write(item)
        except OSError:
            self._disk_room = 0
        return None

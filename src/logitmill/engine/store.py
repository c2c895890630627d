"""Keep shards between passes: in memory while there is room, then on disk if that is quicker."""

import math
import shutil
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from logitmill.engine.budget import ARROW_SLACK, PACKED_SLACK
from logitmill.engine.ceiling import trim
from logitmill.engine.machine import available_memory, is_in_memory
from logitmill.sources.spool import Filed, Spool, packed

_ARRAY_OVERHEAD = 400
_WRITE_CAUTION = 2  # Writes slow down as they go on, and threads wait for each other's.
_FASTEST_WRITE = 1e-9  # Seconds a byte, measured over gigabytes. One small write finds warm pages, and flatters.
_FASTEST_READ = 0.3e-9  # Likewise: one small read stays in the processor's cache.


@dataclass
class Entry:
    item: Any  # Rows, a batch, or either of them filed on disk.
    cost: int = 0  # In memory.
    is_packed: bool = False


class Store:
    def __init__(self, is_resident: bool, columns: int, local_bytes: float = 0) -> None:
        """`local_bytes` is the decoded size of a source on this machine's disks."""
        self.shards: dict[int, list[Entry]] = {}
        self.spool = Spool()
        self.passes_to_come = 2  # A guess.
        self.is_rereading = False
        self._is_resident, self._overhead = is_resident, _ARRAY_OVERHEAD * (columns + 8)
        self._lock = threading.Lock()
        self._room = self._used = 0
        self._packs, self._local_bytes = False, local_bytes
        self._disk_room: float | None = None
        self._disk_seconds: tuple[float, float] | None = None  # To write a byte, and to read it.
        self._decode_seconds = deque[float](maxlen=4)  # To decode one, in the latest shards.

    def resize(self, room: int, packs: bool) -> None:
        """Pack what is held if `packs`, and move the last shards out until the rest fit."""
        self._room, self._packs = room, packs and not self._is_resident
        held = [entry for entries in list(self.shards.values()) for entry in entries if entry.cost]
        loose = [entry for entry in held if self._packs and not entry.is_packed]
        for entry in loose:
            self.replace(entry, entry.item)
            trim()
        if self._used > room:
            for number in sorted(self.shards.copy(), reverse=True):
                self._evict(number)
            trim()

    def clear(self) -> None:
        self.shards, self._used = {}, 0

    def shed(self, nbytes: int) -> None:
        """Hold this much less from now on."""
        if self._used:
            self.resize(max(min(self._room, self._used) - nbytes, 0), self._packs)

    def _evict(self, number: int) -> None:
        entries = self.shards.get(number, [])
        for entry in reversed(entries):
            if self._used > self._room and entry.cost and not self._file(entry, entry.item):
                return self.forget(number)

    def forget(self, number: int) -> None:
        for entry in self.shards.pop(number, []):
            self._charge(entry, 0)

    def _cost(self, item: Any) -> int:
        slack = PACKED_SLACK if self._packs or self._is_resident else ARROW_SLACK
        return int(item.nbytes * slack) + self._overhead

    def _take(self, cost: int) -> bool:
        with self._lock:
            fits = cost <= 0 or self._used + cost <= self._room
            self._used += cost * fits
            return fits

    def _charge(self, entry: Entry, cost: int) -> bool:
        """Change what an entry costs, if there is room."""
        with self._lock:
            if fits := cost <= entry.cost or self._used + cost - entry.cost <= self._room:
                self._used, entry.cost = self._used + cost - entry.cost, cost
            return fits

    def _hold(self, entry: Entry, item: Any) -> bool:
        if fits := self._charge(entry, self._cost(item)):
            entry.item, entry.is_packed = packed(item) if self._packs else item, self._packs
        return fits

    def _file(self, entry: Entry, item: Any) -> bool:
        if not self._should_spill() or (filed := self.spill(item)) is None:
            return False
        entry.item = filed
        return self._charge(entry, 0)

    def replace(self, entry: Entry, item: Any) -> Any:
        """Put a batch in the place of the rows that it was bound from. Returns the copy to use."""
        if entry.cost and self._hold(entry, item):
            return entry.item
        if isinstance(entry.item, Filed) and item.codes:  # Looking levels up is dear, and numbers bind for free.
            self._file(entry, item)
        return item

    def keeping(self, number: int, rows: int, items: Iterable[Any], is_wanted: Callable[[], bool]) -> Iterator[Any]:
        """Pass on a shard's items as they are read, and keep them if all can be kept and are still wanted then."""
        entries: list[Entry] = []
        seconds, nbytes, reserved, is_kept = 0.0, 0, 0, True
        began = time.perf_counter()
        try:
            for item in items:
                seconds, nbytes = seconds + time.perf_counter() - began, nbytes + item.nbytes
                cost = self._cost(item)
                if is_kept and not entries:  # Reserve for the whole shard at once, as a part of one is of no use.
                    expected = cost * rows // len(item) if 8 * len(item) > min(rows, 1 << 13) else cost
                    reserved = expected * self._take(expected)
                    is_kept = bool(reserved) or self._should_spill()
                if is_kept:
                    entries.append(entry := Entry(None, min(cost, reserved)))
                    reserved -= entry.cost
                    is_kept = self._hold(entry, item) or self._file(entry, item)
                    item = entry.item if is_kept and entry.cost else item
                else:
                    self._time_disk(item)
                yield item
                del item
                began = time.perf_counter()
            self._decode_seconds.append(seconds / max(nbytes, 1))
            if is_kept and is_wanted():
                self.shards[number], entries = entries, []
        finally:
            self._take(-reserved - sum(entry.cost for entry in entries))

    def _time_disk(self, item: Any) -> None:
        if self._disk_seconds is None and item.nbytes and not self._is_resident:
            self._disk_seconds, began = (math.inf, math.inf), time.perf_counter()
            # This times the page cache. A spill too large for that waits for the disk, as the source does.
            is_comparable = self._local_bytes < available_memory() / 2 and not is_in_memory(tempfile.gettempdir())
            if is_comparable and (filed := self.spill(item)):
                written = time.perf_counter()
                filed.skim()
                self._disk_seconds = (written - began) / item.nbytes, (time.perf_counter() - written) / item.nbytes

    def _should_spill(self) -> bool:
        """Timings only choose where a batch comes from, so they cannot change a result."""
        write, read = self._disk_seconds or (math.inf, math.inf)
        timings = self._decode_seconds.copy()  # The first ones are of cold memory, so they are not trusted.
        decode = min(timings) if len(timings) > 2 or (timings and self.is_rereading) else 0.0
        return _WRITE_CAUTION * max(write, _FASTEST_WRITE) < self.passes_to_come * (decode - max(read, _FASTEST_READ))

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

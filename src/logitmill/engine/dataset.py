"""The engine's verbs: fold all batches into one result, and scan or visit them in order."""

import heapq
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import pyarrow as pa

from logitmill.encoding.batch import Batch
from logitmill.encoding.rows import Chunk, Rows
from logitmill.encoding.woven import Woven
from logitmill.engine.budget import Needs, Plan, make_plan, too_small
from logitmill.engine.ceiling import Ceiling, keep_freed_memory, trim
from logitmill.engine.folds import Fold, by_shard, merged
from logitmill.engine.monitor import Monitor
from logitmill.engine.store import Entry, Store
from logitmill.engine.threads import Check, Crew, Task, in_order, taking_turns
from logitmill.sources.base import FRUGAL_POOL, MIB, Bands, Reading, Shard, Source
from logitmill.sources.blocks import recycling
from logitmill.sources.desks import Desks
from logitmill.sources.shelves import Price
from logitmill.sources.spool import Filed

SCAN_DEPTH = 4  # Results that a reader may hold while it waits for its turn.
_ROOM_TO_SPARE, _ROOM_TO_WEAVE = 1024 * MIB, 256 * MIB
_WAITING_SHARE = 1 / 16  # Of the limit.
_CHECKING_SHARE = 0.05  # Of the time, at most, goes on asking whether files that are cached have changed.


class Dataset:
    """A source, read through `prepare`, and through a binder too once the encoding is known."""

    def __init__(
        self,
        source: Source,
        batch_rows: Callable[[int], int],
        prepare: Callable[[Chunk], Any],
        ceiling: Ceiling,
        threads: int,
        monitor: Monitor,
        keeps: bool = True,
    ) -> None:
        """`batch_rows` is a function of the limit. Without `keeps`, nothing stays for another pass."""
        self.source, self.prepare, self.ceiling, self.monitor = source, prepare, ceiling, monitor
        self.limit = limit = ceiling.limit
        self._batch_rows, self._keeps = batch_rows, keeps
        self._most_threads = threads * (2 if source.is_remote else 1)  # Some wait while others decode.
        self.batch_rows = batch_rows(limit)
        self.shards = source.shards(self.batch_rows)
        self.rows = sum(shard.rows for shard in self.shards)
        self._costs = [shard.costs() for shard in self.shards]
        self.store = Store(
            source.is_resident, len(source.schema), self.rows * source.row_bytes * (not source.is_remote)
        )
        self.binder: Callable[[Rows], Batch] | None = None
        self.weaver: Callable[[Batch], Batch | Woven] | None = None  # For cached batches, if that would pay.
        self.bands: Bands | None = None  # Takes the place of `prepare`, where a shard can be read in bands.
        self.in_place = frozenset[str]()  # The columns that `prepare` passes on without a copy.
        self.price: Price | None = None  # With one, rows are decoded again if that costs less than keeping them.
        self._takes_woven = False  # Whether this pass's fold does.
        self.passes = 0
        self.expected_passes = 3  # It only bears on what to keep or spill.
        self.streamed_passes = 0  # So many keep nothing, as they should be all.
        self.is_streaming = False
        self.plan = Plan(1, 0, 0, False)
        self._next_file_check = 0.0
        self._crew, self._desks = Crew(), Desks()
        self._carries_over = False  # Whether a pass starts with the shards that are still on the desks.
        self._exits = ExitStack()
        self._exits.enter_context(recycling())

    def close(self) -> None:
        self._crew.dismiss()
        self._desks.clear()
        self.store.clear()
        self.store.spool.close()
        self._exits.close()
        if not self.plan.is_roomy:
            trim()

    def share_of(self, numbers: Iterable[int]) -> float:
        """Of the rows, in these shards."""
        return sum(self.shards[number].rows for number in numbers) / self.rows

    def batch_rows_within(self, limit: int) -> int:
        return min(self._batch_rows(limit), self.rows)

    def fits(self, needs: Needs, limit: int | None = None) -> bool:
        limit, costs = limit or self.limit, self._costs
        if self._batch_rows(limit) != self.batch_rows:
            costs = [shard.costs() for shard in self.source.shards(self._batch_rows(limit))]
        growth = Needs(int(getattr(self.source, "share_of_limit", 0) * limit * (limit > self.limit)))
        return make_plan(self.source, costs, needs + growth, limit, 1) is not None

    def require(self, needs: Callable[[int], Needs], purpose: str) -> Plan:
        """Refuse the limit if it cannot meet a job's needs, which are given as a function of it."""
        batch_bytes = int(1.25 * self.batch_rows * self.source.row_bytes)  # As loaded, with its codes as bound.
        plan = make_plan(self.source, self._costs, needs(self.limit), self.limit, self._most_threads, batch_bytes)
        if plan is None:
            raise too_small(self.limit, lambda limit: self.fits(needs(limit), limit), purpose)
        return plan

    def reserve(self, needs: Callable[[int], Needs], purpose: str, during_pass: bool = False) -> None:
        """Make room for a job's needs, by using fewer threads and keeping less of the data."""
        plan = self.require(needs, purpose)
        if not (plan.is_roomy or during_pass):
            self._crew.dismiss()  # An idle thread would keep what others free of its heap.
            self._desks.clear()
        is_same_reading = (plan.threads, plan.reader) == (self.plan.threads, self.plan.reader)
        self.store.resize(plan.cache * (is_same_reading or not during_pass), packs=not plan.is_roomy)
        if not (plan.is_roomy or during_pass):
            trim()
        self.plan = plan
        # The sums of shards that are carried over wait for their turn all through the pass, so they must be small.
        may_carry = self._keeps and plan.rereaders == plan.threads
        self._carries_over = may_carry and plan.threads * needs(self.limit).per_thread <= self.limit * _WAITING_SHARE
        if self._has_room_to_spare:
            keep_freed_memory()

    def hold_ceiling(self) -> None:
        self.ceiling.hold(self._shed)

    def _shed(self, nbytes: int) -> None:
        self._desks.clear()
        self.store.shed(nbytes)

    def begin_pass(self, takes_woven: bool = False) -> None:
        self.passes, self._takes_woven = self.passes + 1, takes_woven
        self.store.passes_to_come = abs(self.expected_passes - self.passes)  # A fit that overruns tends to go on.
        self.store.is_rereading = self.passes > 1
        # Touching new memory costs as much as decoding a local file, so that is not kept just in case.
        self.is_streaming = self.passes <= self.streamed_passes and not self.source.is_remote
        if not self.plan.is_roomy and self._is_all_stored:
            self._desks.clear()
        self.monitor.begin(f"pass {self.passes}", self.rows)
        has_files = self.passes > 1 and self.source.paths
        if has_files and (began := time.perf_counter()) >= self._next_file_check:
            for file in getattr(self.source, "files", ()):
                file.check_unchanged()
            self._next_file_check = began + (time.perf_counter() - began) / _CHECKING_SHARE

    @property
    def _is_all_stored(self) -> bool:
        return len(self.store.shards) == len(self.shards)

    @property
    def _threads(self) -> int:
        return self.plan.rereaders if self._is_all_stored else self.plan.threads

    @property
    def _is_tight(self) -> bool:
        """Whether the limit is near enough to need watching."""
        held = self.rows * self.source.row_bytes if self._keeps else self.plan.threads * self.plan.reader
        return self.plan.cache - 4 * held < self.limit / 2

    @property
    def pool(self) -> pa.MemoryPool | None:
        return None if self._is_tight else FRUGAL_POOL

    @property
    def _has_room_to_spare(self) -> bool:
        return len(self.shards) > 1 and self.plan.cache > _ROOM_TO_SPARE and not self._is_tight

    def _is_worth_keeping(self) -> bool:
        """Shards that are read ahead of the first pass are few, and are wanted again at once."""
        return self.price is None or not self.passes or self.price.decodings <= max(self.store.passes_to_come, 1)

    def _bound(self, item: Any) -> Any:
        return self.binder(item) if self.binder is not None and isinstance(item, Rows) and len(item) else item

    @cached_property
    def _weaving(self) -> Ceiling:
        """Bounds what is freed but not handed back, where the strips cannot reuse it."""
        return Ceiling(_ROOM_TO_WEAVE)

    def load(self, entry: Entry) -> Any:
        stored = entry.item
        if isinstance(stored, Filed):
            self.hold_ceiling()
            stored = stored.load()
        if isinstance(stored, Woven):
            return stored if self._takes_woven else stored.unwoven()
        item = self._bound(stored)
        if self._takes_woven and self.weaver is not None and self.plan.is_roomy and entry.cost:
            self._weaving.hold(lambda _: None)
            self.hold_ceiling()
            item = self.weaver(item) if len(item) else item
        return item if item is stored else self.store.replace(entry, item)

    def _prepared(self, shard: Shard, reading: Reading) -> Iterator[Any]:
        in_bands = getattr(shard, "in_bands", None) if self.bands else None
        if in_bands is None or not (yield from in_bands(reading, self.bands)):
            yield from map(self._bound, map(self.prepare, shard.read(reading)))

    def _read(self, number: int, check: Check) -> Iterable[Any]:
        def check_all() -> None:
            check()
            if is_tight:
                self.hold_ceiling()

        shard, plan = self.shards[number], self.plan
        is_tight = self._is_tight
        if plan.is_roomy:  # Then Arrow's own threads decode, and there is one for each core.
            parallel = self._most_threads > len(self.shards) and self._most_threads >= pa.cpu_count()
        else:
            parallel = self._most_threads >= 2 * min(plan.threads, len(self.shards))
        is_large = shard.rows * self.source.row_bytes > 4 * MIB
        keeps = self._keeps and not self.is_streaming and self._is_worth_keeping()
        stays = keeps and plan.is_roomy and self.passes > 0  # What is read ahead of the first pass seldom does.
        if stays:
            self._desks.clear()
        with nullcontext() if stays else self._desks.one_for(number) as desk:
            reading = Reading(
                memory=plan.reader,
                parallel=parallel and is_large,
                check=check_all,
                is_tight=is_tight,
                pool=desk and self.pool,
                desk=desk,
                in_place=self.in_place,
                price=self.price if keeps and plan.is_roomy else None,
            )
            items: Iterable[Any] = self._prepared(shard, reading)
            if keeps and not (self._carries_over and desk and desk.is_complete):  # The store would time no decoding.
                items = self.store.keeping(number, shard.rows, items, self._is_worth_keeping)
            for item in items:
                reading.check()
                yield item
                del item

    def items(self, number: int, check: Check) -> Iterator[Any]:
        """One shard's batches, from wherever they are."""
        entries = self.store.shards.get(number)
        if entries is not None and self.is_streaming:
            self.store.forget(number)
        items = self._read(number, check) if entries is None else map(self.load, entries)
        for item in items:
            check()
            count = len(item)
            if count or self.binder is None:
                yield item
            del item
            self.monitor.advance(count)

    def _fold_entry[S](self, fold: Fold[S], number: int, entry: Entry, _: Check) -> list[tuple[int, S | None]]:
        item = self.load(entry)
        self.monitor.advance(len(item))
        return [(number, fold.of(item) if len(item) else None)]

    def _fold_shard[S](self, fold: Fold[S], number: int, watch: Any, check: Check) -> list[tuple[int, S | None]]:
        return [(number, merged(fold, map(fold.of, self.items(number, check)), watch))]

    def fold[S](self, fold: Fold[S], watch: Callable[[S], None] | None = None, only: Sequence[int] | None = None) -> S:
        """`watch` sees the running totals, and may reserve more memory for them. None if there are no rows.

        With `only`, it is over those shards, and is not a pass.
        """
        if only is None:
            self.begin_pass(getattr(fold, "takes_woven", False))
        if only is None and len(self.shards) == 1 and self.rows <= self.batch_rows:  # There is nothing to share out.
            return merged(fold, map(fold.of, self.items(0, lambda: None)), watch)  # type: ignore[return-value]
        numbers, done = range(len(self.shards)) if only is None else only, {}
        if (self.is_streaming or only is not None) and not self.source.is_remote:
            held = [number for number in numbers if number in self.store.shards]
            if len(held) < len(numbers):  # Those in memory go first, and leave it to the others.
                done = dict(self._fold_shards(fold, watch, held))
                self.store.clear()
        if self._carries_over and only is None and not done:
            done = dict(self._fold_shards(fold, watch, sorted(self._desks.numbers - self.store.shards.keys())))
        with closing(self._fold_shards(fold, watch, [number for number in numbers if number not in done])) as parts:
            in_turn = heapq.merge(done.items(), parts, key=itemgetter(0)) if done else parts
            return merged(fold, by_shard(fold, in_turn), watch)  # type: ignore[return-value]

    def _fold_shards[S](self, fold: Fold[S], watch: Any, numbers: list[int]) -> Generator[tuple[int, S | None]]:
        threads = self._threads
        tasks: list[Callable[[Check], list[tuple[int, S | None]]]] = []
        for left, number in zip(range(len(numbers), 0, -1), numbers, strict=True):
            entries = self.store.shards.get(number)
            if entries and self.binder and left <= 2 * threads:  # Small tasks at the end let the threads end together.
                tasks += [partial(self._fold_entry, fold, number, entry) for entry in entries]
            else:
                tasks.append(partial(self._fold_shard, fold, number, watch))
        return in_order(tasks, threads, ahead=threads // 2 * 2, helps=True, crew=self._crew)

    def _mapping[T](self, function: Callable[[Any], T], numbers: Iterable[int]) -> list[Task[T]]:
        return [partial(lambda number, check: map(function, self.items(number, check)), number) for number in numbers]

    def scan[T](
        self, function: Callable[[Any], T], order: Sequence[int] | None = None, reads_ahead: bool = True
    ) -> Generator[T]:
        """`function` of each batch, in order. With `reads_ahead` it runs on the threads, ahead of the caller."""
        self.begin_pass()
        numbers = range(len(self.shards)) if order is None else order
        tasks = self._mapping(function, numbers)
        threads = self._threads if reads_ahead and self.rows > self.batch_rows else 1
        return in_order(tasks, threads, SCAN_DEPTH, threads // 2 * 2 * (not self._is_tight), crew=self._crew)

    def visit[T](self, function: Callable[[Any], T], use: Callable[[T], None], order: Sequence[int]) -> None:
        """Like `scan`, but the thread that has read a batch also takes its turn to `use` the result."""
        self.begin_pass()
        taking_turns(self._mapping(function, order), use, self._threads, self._crew)

"""Divide the memory limit among readers, the model and the cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from logitmill.engine.machine import format_size
from logitmill.errors import Error
from logitmill.kernels.tiles import TILE
from logitmill.sources.base import MIB, Costs, Source
from logitmill.sources.blocks import HELPER_BYTES

# Python's objects, the allocators' first blocks, and library code that is paged in on first use.
_BASE = 10 * MIB
_THREAD_BASE = 6 * MIB
ARROW_SLACK = 2  # Arrow's allocator may take this many times the size of what it holds.
PACKED_SLACK = 1.03

_BATCH_BYTES, _LARGEST_BATCH = 32 * MIB, 128 * MIB
_SHARE_OF_LIMIT = 8  # A batch, and the sample, each get at most this fraction.
_MARGIN = 0.08  # Of the limit: only the leanest plan counts on it.
_LARGEST_WHOLE_READ = 256 * MIB


def batch_rows(source: Source, has_levels: bool, limit: int) -> int:
    """Sums are merged batch by batch, so this depends on the data alone, unless the limit is very tight.

    A batch has a cost for each column and for each level, so wide and categorical data take more rows.
    """
    wanted = 1 << 18 if has_levels else max(_BATCH_BYTES / source.row_bytes, 1 << 16)
    enough_to_share = max(source.rows / 8, (16 if has_levels else 4) * MIB / source.row_bytes)
    room = min(_LARGEST_BATCH, limit / _SHARE_OF_LIMIT) / source.row_bytes
    return max(int(min(wanted, 1 << 18, enough_to_share, room)) // TILE * TILE, TILE)


def sample_rows(row_bytes: float, wanted: int, limit: int) -> int:
    return max(min(wanted, int(limit / _SHARE_OF_LIMIT / row_bytes)), 64)


@dataclass(slots=True)
class Needs:
    """What a job holds beside its readers and its cache, in bytes."""

    fixed: int = 0
    per_thread: int = 0

    def __add__(self, other: Needs) -> Needs:
        return Needs(self.fixed + other.fixed, self.per_thread + other.per_thread)


class Plan(NamedTuple):
    threads: int
    reader: int  # The memory of each reader.
    cache: int
    is_roomy: bool  # Whether all the data can stay in Arrow's own buffers, uncopied.
    rereaders: int = 1  # The threads of a pass that finds every shard in the cache or the spill.


def make_plan(
    source: Source, costs: Sequence[Costs], needs: Needs, limit: int, threads: int, batch_bytes: int = 0
) -> Plan | None:
    """As many threads as fit, each reading in the fastest way that fits. The rest is cache."""
    room = int(limit * (1 - _MARGIN)) - _BASE - source.memory - needs.fixed
    costs, thread = costs or [Costs(0, 0, 0, 0)], _THREAD_BASE + needs.per_thread

    def left(count: int, reader: int) -> int:
        return room - count * thread - min(count, len(costs)) * reader

    whole = max(cost.whole for cost in costs)
    if left(threads, whole) >= ARROW_SLACK * source.rows * source.row_bytes:
        return Plan(threads, whole, left(threads, whole), True, threads)
    # Staging costs a copy, which is only worth it if the memory that it saves can cache a good share of the data.
    saved = min(threads, len(costs)) * (whole - max(min(cost.whole, cost.staged) for cost in costs))
    if (
        left(threads, whole) >= 0
        and threads <= len(costs)
        and whole <= _LARGEST_WHOLE_READ
        and 10 * saved < source.rows * source.row_bytes
    ):
        return Plan(threads, whole, left(threads, whole), False, threads)
    quick = max(_quick(cost) for cost in costs)
    direct, leanest = max(min(cost[:3]) for cost in costs), max(map(min, costs))
    for readers in ((quick, direct), (leanest,)):
        for count in range(threads, 0, -1):
            for reader in readers:
                if left(count, reader) >= 0:
                    busy = min(count, len(costs))  # Threads with no shard of their own can help with another's.
                    helpers = min(threads // busy - 1, left(count, reader) // busy // HELPER_BYTES)
                    reader += helpers * HELPER_BYTES * (reader == max(min(c.whole, c.staged) for c in costs))
                    rereaders = (room - left(count, reader)) // (thread + batch_bytes)
                    return Plan(count, reader, left(count, reader), False, min(max(rereaders, count), threads))
    return Plan(1, leanest, 0, False) if left(1, leanest) + limit * _MARGIN >= 0 else None


def _quick(cost: Costs) -> int:
    """Whole columns decode fastest, but the memory for a giant row group's is better spent on the cache."""
    at_once = min(cost.whole, cost.staged)
    return at_once if at_once <= _LARGEST_WHOLE_READ else min(at_once, cost.paged)


def too_small(limit: int, fits: Callable[[int], bool], purpose: str) -> Error:
    """The refusal of a limit, with the smallest for which `fits` holds."""
    enough = -(-limit // MIB)
    while not fits(enough * MIB):
        enough += max(enough // 64, 1)
    return Error(
        f"A memory_limit of {limit:,} bytes ({limit / MIB:.1f}MiB) is too small for {purpose}. "
        f"The smallest that would do is about {format_size(enough * MIB)}."
    )

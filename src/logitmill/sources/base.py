"""What every source offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from logitmill.encoding.rows import Chunk
from logitmill.encoding.vectors import vector_lengths
from logitmill.errors import Error
from logitmill.kernels.columns import Array
from logitmill.kernels.tiles import TILE
from logitmill.sources.desks import Desk
from logitmill.sources.shelves import Price
from logitmill.sources.simd_level import prefer_avx2

prefer_avx2()

MIB = 1 << 20

# Arrow's default allocator touches 1.5 to 2 times the size of a row group. This one, where a build has it, does not.
# But it ignores `release_unused` and keeps what is freed for two seconds, so it is not for when memory is short.
FRUGAL_POOL = pa.jemalloc_memory_pool() if "jemalloc" in pa.supported_memory_backends() else None


class Wanted(NamedTuple):
    """What a job needs of a source."""

    pick: Callable[[list[str], str], list[str]]  # From the column names and the source's name.
    named: Collection[str] = ()  # Asked for by name, so offered even if they are an index or a distant key.
    text: Collection[str] = ()  # These two settle the types of CSV columns and partition keys.
    numbers: Collection[str] = ()
    verbatim: Collection[str] = ()  # CSV columns that are only passed on, and so stay as they are written.
    filter: Any = None
    memory: int = 1 << 40
    threads: int = 1
    client: Any = None  # With one, the data must be where its workers can read it.

    def within(self, memory: int, threads: int, filter: Any, client: Any = None) -> Wanted:
        return self._replace(memory=memory, threads=threads, filter=filter, client=client)


class Costs(NamedTuple):
    """The memory of one reader, in bytes, for each way of reading from the fastest to the leanest."""

    whole: int
    paged: int
    staged: int
    spilled: int


@dataclass(frozen=True)
class Reading:
    memory: int = 1 << 60  # For one reader.
    parallel: bool = False  # Whether cores are idle, so that Arrow may decode columns side by side.
    check: Callable[[], None] = field(default=lambda: None)  # Raises if the job has been stopped.
    is_tight: bool = True  # Whether memory is short, so that a reader must keep closely to its own.
    pool: pa.MemoryPool | None = None  # For what goes on the desk, or is soon freed. None is the default.
    desk: Desk | None = None  # Without one, the columns are read to be kept as they are.
    in_place: frozenset[str] = frozenset()  # Columns that are used as they are, and all for as long as each other.
    price: Price | None = None  # To be told, if the columns go into new memory.


class Bands(Protocol):
    """Makes a shard's items from its `first` columns, a few at a time, and then from its `last`."""

    @property
    def first(self) -> list[str]: ...

    @property
    def last(self) -> list[str]: ...

    def suits(self, rows: int) -> bool: ...

    def __call__(self, chunks: Iterator[Chunk]) -> Iterator[Any] | None:
        """None if the shard must be read as usual."""


class Shard(Protocol):
    """Rows that one thread reads. Its chunks start at the same rows however it is read."""

    @property
    def rows(self) -> int: ...

    def costs(self) -> Costs: ...

    def read(self, reading: Reading) -> Iterator[Chunk]: ...


@dataclass(frozen=True)
class Locator:
    """Names a row by its file and its number there, counting from 0."""

    names: Sequence[str]
    starts: Array

    def __call__(self, position: int) -> str:
        k = int(np.searchsorted(self.starts, position, "right")) - 1
        return f"row {position - self.starts[k]} of {self.names[k]}"


class Source(ABC):
    name: str
    schema: dict[str, pa.DataType]  # The columns that were picked.
    unused: list[str]  # The others.
    rows: int  # Before any filter.
    row_bytes: float  # Decoded.
    locate: Locator
    paths: Sequence[str] = ()  # Local files, which no output may overwrite.
    memory = 0  # What the source itself holds while it is open.
    is_resident = False  # Whether chunks are views of memory that is there anyway.
    is_remote = False
    filter_only: Collection[str] = ()  # Columns in the schema that only the filter asked for.

    @property
    def picked_schema(self) -> dict[str, pa.DataType]:
        return {name: kind for name, kind in self.schema.items() if name not in self.filter_only}

    @abstractmethod
    def shards(self, batch_rows: int) -> Sequence[Shard]: ...

    @abstractmethod
    def fingerprint(self) -> list[Any]:
        """For each file or column: its name, then plain values that change if it does."""

    def close(self) -> None:  # noqa: B027
        """Release temporary files."""

    def vector_length(self, name: str) -> int:
        if pa.types.is_fixed_size_list(self.schema[name]):
            return int(self.schema[name].list_size)
        for shard in self.shards(TILE):
            for chunk in shard.read(Reading(min(shard.costs()[:2]), desk=Desk())):
                column = chunk.columns[name]
                lengths = vector_lengths(column) if isinstance(column, pa.Array) else np.array(column.shape[1:])
                for length in lengths[~np.isnan(lengths)][:1]:
                    return int(length)
        raise Error(f"Column {name!r} of {self.name} has no vector that is not null. Put it in exclude.")


def even_step(rows: int, batch_rows: int) -> int:
    """The size of the fewest equal batches, in whole tiles, so that none is a scrap."""
    step = -(-rows // max(-(-rows // batch_rows), 1))
    return max(-(-step // TILE) * TILE, TILE)


def check_unique(names: Sequence[str], picked: Collection[str], where: str) -> None:
    if len(set(names)) < len(names):
        for name in picked:
            if names.count(name) > 1:
                raise Error(f"There are two columns named {name!r} in {where}.")

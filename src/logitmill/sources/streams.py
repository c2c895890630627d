"""Data that can be read only once, or only slowly: Arrow streams and CSV. It is read once and spooled."""

import shutil
import sys
import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.encoding.rows import Chunk
from logitmill.errors import Error
from logitmill.sources import partitions, types
from logitmill.sources.base import MIB, Costs, Locator, Reading, Shard, Source, Wanted, check_unique, even_step
from logitmill.sources.csv import CSV, ROOMY_MEMORY, least_memory, read_csv
from logitmill.sources.files import File
from logitmill.sources.filters import columns_to_read
from logitmill.sources.memory import content_checksum
from logitmill.sources.spool import Spool, packed, restored

_PART_BYTES = 2 * MIB  # The unit of the spool. It is small, so that batches can be too.
_DUCKDB_BYTES = 44 * MIB  # What loading and starting it was measured to leave resident.
_KEPT_SHARE = 1 / 8  # Of the memory limit.


@dataclass(frozen=True)
class _Part:
    held: Any
    rows: int
    nbytes: int


@dataclass(frozen=True)
class _SpooledShard:
    parts: list[_Part]
    offset: int  # Of its first row, in the first part.
    span: range
    schema: dict[str, pa.DataType]
    locate: Locator

    @property
    def rows(self) -> int:
        return len(self.span)

    def costs(self) -> Costs:
        loaded = sum(part.nbytes + 1000 * len(self.schema) for part in self.parts)
        own = loaded * self.rows // sum(part.rows for part in self.parts)
        return Costs(*[loaded + 3 * own] * 4)

    def read(self, reading: Reading) -> Iterator[Chunk]:
        tables = [restored(part.held) for part in self.parts]
        columns = {name: self._column(tables, name) for name in self.schema}
        del tables
        yield Chunk(columns, self.span, self.locate)

    def _column(self, tables: list[dict[str, pa.Array]], name: str) -> pa.Array:
        # Parts of one type, which is usually all of them, are conformed in one call.
        runs = groupby((table[name] for table in tables), lambda array: array.type)
        conformed = (types.conform(pa.chunked_array(list(run), kind), self.schema[name]) for kind, run in runs)
        whole = pa.chunked_array([chunk for column in conformed for chunk in column.chunks])
        return arrow.single(whole.slice(self.offset, self.rows))


class SpooledSource(Source):
    def __init__(self, name: str, wanted: Wanted) -> None:
        self.name, self._wanted = name, wanted
        self._spool, self._parts, self._names = Spool(), list[_Part](), list[str]()
        self._origins: list[tuple[str, dict[str, pa.DataType]]] = []
        self._streams: list[str] = []
        self._starts: list[int] = []
        self._before_stream = 0, 0, 0  # The number of parts and of origins, and the memory.
        self.room = wanted.memory * _KEPT_SHARE  # For the parts that stay in memory.
        self.files: list[File] = []
        self.options = ""  # How the files are parsed.
        self.rows = 0
        self.share_of_limit = 0.0  # How much of any further memory it would take.

    def pick(self, names: list[str], where: str, index: Iterable[str] = ()) -> list[str]:
        picked = columns_to_read(names, where, self._wanted, index)
        self._names = list(dict.fromkeys([*self._names, *names]))
        check_unique(names, picked, where)
        return picked

    def begin(self, where: str) -> None:
        self._streams.append(where)
        self._starts.append(self.rows)
        self._before_stream = len(self._parts), len(self._origins), self.memory

    def start_again(self) -> None:
        """Forget what has come of the latest stream."""
        parts, origins, self.memory = self._before_stream
        del self._parts[parts:], self._origins[origins:]
        self.rows = self._starts[-1]

    def declare(self, schema: dict[str, pa.DataType]) -> None:
        """Note the types of the latest stream, or of some of its batches."""
        if (origin := (self._streams[-1], schema)) not in self._origins[-1:]:
            self._origins.append(origin)

    def add(self, where: str, batches: Iterable[pa.RecordBatch]) -> None:
        """Take in one stream, which has at least one batch."""
        self.begin(where)
        waiting: list[pa.RecordBatch] = []
        waiting_bytes = 0.0
        for number, batch in enumerate(batches):
            if number == 0:
                self.declare({field.name: types.storage(field.type) for field in batch.schema})
            row_bytes = max(batch.nbytes / max(len(batch), 1), 1)
            step = max(int(max(_PART_BYTES, 4096 * batch.num_columns) / row_bytes), 1)
            for start in range(0, len(batch), step):
                waiting.append(batch.slice(start, step))
                waiting_bytes += len(waiting[-1]) * row_bytes
                if waiting_bytes >= _PART_BYTES / 2 or len(waiting) >= 1024:
                    self._join(waiting)
                    waiting, waiting_bytes = [], 0.0
        if waiting:
            self._join(waiting)

    def _join(self, batches: list[pa.RecordBatch]) -> None:
        table = pa.Table.from_batches(batches)
        columns = {name: types.conform(table[name], types.storage(table[name].type)) for name in table.schema.names}
        # Concatenation also frees a slice from its parent, which a pickle would take whole.
        self.keep({name: pa.concat_arrays(column.chunks) for name, column in columns.items()}, len(table))

    def keep(self, part: dict[str, pa.Array], rows: int) -> None:
        nbytes = sum(column.nbytes for column in part.values())
        # Packing is a copy, which halves what a part may take. With much room to spare it is not worth its time.
        is_loose = self._wanted.memory >= 2 * ROOMY_MEMORY and self.memory + 2 * nbytes <= self.room / 2
        is_kept = self.memory + nbytes <= self.room
        self.share_of_limit = self.share_of_limit if is_kept else _KEPT_SHARE
        try:
            held = part if is_loose else packed(part) if is_kept else self._spool.write(part)
        except OSError as error:
            raise Error(
                f"Cannot spool {self.name} to {tempfile.gettempdir()!r}: {error.strerror}. "
                "Point TMPDIR at a larger disk."
            ) from error
        self._parts.append(_Part(held, rows, nbytes))
        self.memory += nbytes * (1 + is_loose) + 1000 * len(part) if is_kept else 300
        self.rows += rows

    def finish(self) -> None:
        picked = list(dict.fromkeys(name for _, columns in self._origins for name in columns))
        self.schema = types.common_schema(self._origins, picked)
        self.unused = [name for name in self._names if name not in self.schema]
        self.locate = Locator(self._streams, np.array(self._starts))
        self.row_bytes = max(sum(part.nbytes for part in self._parts) / max(self.rows, 1), 1.0)
        pa.default_memory_pool().release_unused()

    def shards(self, batch_rows: int) -> list[Shard]:
        """Their rows do not depend on how the data was cut into parts, so neither does any sum."""
        starts = [0, *accumulate(part.rows for part in self._parts)]
        shards: list[Shard] = []
        for start in range(0, self.rows, step := even_step(self.rows, batch_rows)):
            span = range(start, min(start + step, self.rows))
            first, stop = bisect_right(starts, start) - 1, bisect_left(starts, span.stop)
            shards.append(_SpooledShard(self._parts[first:stop], start - starts[first], span, self.schema, self.locate))
        return shards

    def fingerprint(self) -> list[Any]:
        if self.files:
            return [[file.path, file.size, file.modified, self.options] for file in self.files]
        checksums = [[content_checksum(column) for column in restored(part.held).values()] for part in self._parts]
        return [[self.name, list(self.schema), checksums]]

    def close(self) -> None:
        self._spool.close()


def stream_source(stream: Any, wanted: Wanted) -> SpooledSource:
    source, reader = SpooledSource("the stream", wanted), pa.RecordBatchReader.from_stream(stream)
    picked = source.pick(reader.schema.names, source.name, types.index_columns(reader.schema))

    def batches() -> Iterator[pa.RecordBatch]:
        yield pa.RecordBatch.from_arrays([pa.nulls(0, reader.schema.field(name).type) for name in picked], picked)
        try:
            yield from (batch.select(picked) for batch in reader)
        except (OSError, pa.ArrowException) as error:
            raise Error(f"The stream failed after about {source.rows:,} rows: {error}") from error

    source.add(source.name, batches())
    source.finish()
    return source


def csv_source(files: list[File], options: CSV, wanted: Wanted, name: str) -> SpooledSource:
    source, keys = SpooledSource(name, wanted), partitions.key_types(files, wanted)
    source.files, source.paths = files, [file.path for file in files if file.is_local]
    loading = _DUCKDB_BYTES * ("duckdb" not in sys.modules)
    source.options = repr(replace(options, path=None))
    for file in files:
        source.begin(file.name)
        for batch in _csv_batches(source, file, options, wanted, keys):
            part = dict(zip(batch.schema.names, batch.columns, strict=True))
            source.declare({name: getattr(array.type, "value_type", array.type) for name, array in part.items()})
            if len(batch):
                source.keep(part, len(batch))
        file.check_unchanged()
    source.finish()
    source.memory += loading
    return source


def _csv_batches(
    source: SpooledSource, file: File, options: CSV, wanted: Wanted, keys: dict[str, pa.DataType]
) -> Iterator[pa.RecordBatch]:
    values, added = partitions.key_values(file), list[str]()

    def pick(names: list[str]) -> list[str]:
        if wanted.memory < least_memory(len(names)):
            raise Error(
                f"A memory_limit of {wanted.memory // MIB}MiB is too small for parsing {file.name} as text. "
                f"The smallest that would do is about {-(-least_memory(len(names)) // MIB)}MiB. Parquet needs less."
            )
        source.room = min(source.room, wanted.memory - least_memory(len(names)))
        picked = source.pick([*names, *(key for key in keys if key in values and key not in names)], file.name)
        added[:] = [name for name in picked if name not in names]
        return [name for name in picked if name in names]

    with ExitStack() as stack:
        path = file.path
        if not file.is_local:
            copy = stack.enter_context(tempfile.NamedTemporaryFile(suffix=f"-{path.rsplit('/', 1)[-1]}"))
            shutil.copyfileobj(stack.enter_context(file.filesystem.open_input_file(path)), copy, MIB)
            copy.flush()
            path = copy.name
        memory = wanted.memory // 2  # The rest is for the parts that are kept, and for loading DuckDB.
        for batch in read_csv(
            path,
            options,
            columns=pick,
            text={*wanted.text, *wanted.verbatim},
            numbers=wanted.numbers,
            memory=memory,
            threads=wanted.threads,
            start_again=source.start_again,
        ):
            for key in added:
                batch = batch.append_column(key, partitions.key_column(values[key], keys[key], len(batch)).chunk(0))
            yield batch

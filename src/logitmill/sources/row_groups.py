"""Decode Parquet row groups, as fast as the memory allows."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from logitmill.encoding import arrow
from logitmill.encoding.rows import Chunk
from logitmill.errors import Error
from logitmill.sources import partitions, types
from logitmill.sources.base import MIB, Costs, Locator, Reading, even_step
from logitmill.sources.files import RETRY_DELAYS, File, may_pass
from logitmill.sources.spool import Spool, packed, restored

_BYTES_AT_A_TIME = 2 * MIB  # Decoding a few columns at a time keeps their pages in cache.
_STAGED_PAGES = 8 * MIB
_READ_BUFFER = 64 * 1024
_LARGEST_DICTIONARY = 32 * MIB  # Beyond it, a dictionary that grows from batch to batch is not worth having.

Columns = dict[str, pa.ChunkedArray]


@dataclass(frozen=True, eq=False)
class Layout:
    """A file's columns, and the leaves of the Parquet schema that store each."""

    schema: pa.Schema
    names: list[str]
    columns: dict[str, pa.DataType]
    leaves: dict[str, list[int]]
    index: frozenset[str]

    @classmethod
    def of(cls, schema: pa.Schema, paths: list[list[str]], index: frozenset[str]) -> Self:
        leaves: dict[str, list[int]] = {}
        for leaf, path in enumerate(paths):
            leaves.setdefault(path[0], []).append(leaf)
        return cls(schema, schema.names, {field.name: types.storage(field.type) for field in schema}, leaves, index)


@dataclass(frozen=True, slots=True)
class Size:
    """Rows, and estimates in bytes."""

    rows: int
    decoded: int
    copied: int  # What encoding adds, for the columns that kernels cannot read as they are.
    pages: int  # The buffers of all columns, if they are open at once.
    largest: int  # One column, with its buffers.
    stored: int

    def __add__(self, other: "Size") -> "Size":
        sums = {name: getattr(self, name) + getattr(other, name) for name in self.__slots__}
        return Size(**sums | {"pages": max(self.pages, other.pages)})


@dataclass(frozen=True, slots=True)
class Piece:
    """Consecutive row groups of one file."""

    file: File
    layout: Layout
    footer: Any
    groups: tuple[int, ...]
    start: int
    size: Size


@contextmanager
def open_parquet(file: File, **options: Any) -> Iterator[Any]:
    with file.filesystem.open_input_file(file.path) as handle:
        reader = pq.ParquetReader()
        # INT96 overflows silently in nanoseconds, and by default a bad checksum goes unnoticed.
        reader.open(handle, coerce_int96_timestamp_unit="us", page_checksum_verification=True, **options)
        yield reader


def unreadable(file: File, error: Exception) -> Error:
    reason = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
    if "magic bytes" in reason or "file size is" in reason:
        return Error(f"{file.name} is not a Parquet file, or it has been cut short.")
    return Error(f"Cannot read {file.name}, which may be damaged: {reason!r}")


def _columns(table: Any) -> Columns:
    table = table if isinstance(table, pa.Table) else pa.Table.from_batches([table])
    return dict(zip(table.schema.names, table.columns, strict=True))


@dataclass(frozen=True)
class ParquetShard:
    pieces: tuple[Piece, ...]  # If there are several, together they are one batch.
    schema: dict[str, pa.DataType]
    batch_rows: int
    locate: Locator

    @property
    def rows(self) -> int:
        return sum(piece.size.rows for piece in self.pieces)

    def costs(self) -> Costs:
        size = sum((piece.size for piece in self.pieces[1:]), self.pieces[0].size)
        share = min(even_step(size.rows, self.batch_rows) / size.rows, 1)
        batch, copied = int(size.decoded * share), int(size.copied * share)
        # What Arrow's allocator adds was measured: nearly 100% on buffers under 1 MiB, and 50% above.
        slack = 1.5 if size.decoded > MIB * len(self.schema) else 2.0
        fetched = 0 if self.pieces[0].file.is_local else 2 * size.stored
        whole = int(slack * size.decoded) + size.largest + copied + fetched
        if len(self.pieces) > 1:  # They are copied into one, and each array has an overhead.
            whole += 2 * size.decoded + 1000 * len(self.pieces) * len(self.schema)
            return Costs(whole, whole, whole, whole)
        paged = int(1.5 * size.pages) + 3 * batch + copied + (not self.pieces[0].file.is_local) * MIB * len(self.schema)
        group = 3 * max(_STAGED_PAGES, size.largest - size.decoded // len(self.schema))
        return Costs(whole, paged, size.decoded + group + copied, 2 * batch + group + copied)

    def read(self, reading: Reading) -> Iterator[Chunk]:
        if len(self.pieces) > 1:
            parts = [next(self._checked(piece, reading, "whole")) for piece in self.pieces]
            joined = {name: pa.chunked_array([c for part in parts for c in part[name].chunks]) for name in self.schema}
            positions = np.concatenate([piece.start + np.arange(piece.size.rows) for piece in self.pieces])
            is_unbroken = positions[-1] - positions[0] + 1 == len(positions)
            del parts
            yield self._chunk(joined, range(positions[0], positions[-1] + 1) if is_unbroken else positions)
            return
        (piece,), costs = self.pieces, self.costs()
        way = next(name for name, cost in costs._asdict().items() if cost <= max(reading.memory, min(costs)))
        start, stop, step = piece.start, piece.start + self.rows, even_step(self.rows, self.batch_rows)
        for columns in self._checked(piece, reading, way):
            yield self._chunk(columns, range(start, min(start := start + step, stop)))
            del columns

    def _chunk(self, columns: Columns, positions: Any) -> Chunk:
        if any(len(column) != len(positions) for column in columns.values()):
            raise Error(f"{self.pieces[0].file.name} is damaged: it does not hold the rows that its footer promises.")
        return Chunk({name: arrow.single(column) for name, column in columns.items()}, positions, self.locate)

    def _checked(self, piece: Piece, reading: Reading, way: str) -> Iterator[Columns]:
        """A piece's batches in the common schema. A remote fault restarts it, past the batches already given."""
        file, given, step = piece.file, 0, even_step(piece.size.rows, self.batch_rows)
        keys = {key: value for key, value in partitions.key_values(file).items() if key not in piece.layout.columns}
        for delay in (*RETRY_DELAYS, None):
            try:
                for columns in islice(self._decode(piece, reading, way, step), given, None):
                    file.check_unchanged()
                    rows = min(step, piece.size.rows - given * step)
                    for name, kind in self.schema.items():
                        column = partitions.key_column(keys[name], kind, rows) if name in keys else columns[name]
                        columns[name] = (
                            column if column.type == kind and types.width(kind) else types.conform(column, kind)
                        )
                    given += 1
                    yield columns
                    del columns
                if given * step < piece.size.rows:
                    raise pa.ArrowInvalid("it has fewer rows than its footer promises")
                return
            except (OSError, pa.ArrowException) as error:
                if delay is None or not may_pass(file.filesystem, error):
                    if file.is_local or isinstance(error, FileNotFoundError):
                        file.check_unchanged()
                    raise unreadable(file, error) from error
                reading.check()
                time.sleep(delay)

    def _dictionary_leaves(self, piece: Piece, footer: Any, names: Sequence[str], way: str) -> list[int]:
        def is_coded(chunk: Any) -> bool:
            is_small = way == "whole" or chunk.total_uncompressed_size < _LARGEST_DICTIONARY
            return is_small and chunk.has_dictionary_page and not any("DELTA" in name for name in chunk.encodings)

        leaves = [piece.layout.leaves[name][0] for name in names if types.is_textual(piece.layout.columns[name])]
        groups = [footer.row_group(number) for number in piece.groups] if leaves else []
        return [leaf for leaf in leaves if all(is_coded(group.column(leaf)) for group in groups)]

    def _decode(self, piece: Piece, reading: Reading, way: str, step: int) -> Iterator[Columns]:
        file, size, footer, row_groups = piece.file, piece.size, piece.footer, list(piece.groups)
        names = [name for name in self.schema if name in piece.layout.columns]
        if footer is None:
            with open_parquet(file) as reader:
                footer = reader.metadata
        options = {"metadata": footer, "read_dictionary": self._dictionary_leaves(piece, footer, names, way)}

        def column_groups(parts: float) -> list[list[int]]:
            each = max(int(len(names) / max(parts, 1)), 1)
            return [
                [leaf for n in names[k : k + each] for leaf in piece.layout.leaves[n]]
                for k in range(0, len(names), each)
            ]

        def batches(reader: Any, leaves: list[int]) -> Any:
            return reader.iter_batches(step, row_groups, leaves, use_threads=reading.parallel and way == "paged")

        starts = range(0, size.rows, step)
        if way == "whole" or not names:
            columns: Columns = {}
            parts = size.decoded / _BYTES_AT_A_TIME if file.is_local else 1
            with open_parquet(file, pre_buffer=not file.is_local, **options) as reader:
                for leaves in column_groups(min(parts, len(names) / 4 / pa.cpu_count()) if reading.parallel else parts):
                    reading.check()
                    columns |= _columns(reader.read_row_groups(row_groups, leaves, use_threads=reading.parallel))
            for start in starts:
                yield (columns if len(starts) == 1 else {name: c.slice(start, step) for name, c in columns.items()})
            return
        with open_parquet(
            file, pre_buffer=False, buffer_size=_READ_BUFFER if file.is_local else MIB, **options
        ) as reader:
            if way == "paged":
                yield from map(_columns, batches(reader, *column_groups(1)))
                return
            # Too many columns to hold a page of each: decode a few at a time, and set them aside.
            with closing(Spool()) as spool:
                staged: list[list[Any]] = [[] for _ in starts]
                for leaves in column_groups((size.pages + size.decoded / len(starts)) / _STAGED_PAGES):
                    for held, batch in zip(staged, batches(reader, leaves), strict=True):
                        reading.check()
                        held.append(packed(batch) if way == "staged" else _set_aside(spool, batch, file))
                while staged:
                    yield {name: c for part in staged.pop(0) for name, c in _columns(restored(part)).items()}


def _set_aside(spool: Spool, batch: pa.RecordBatch, file: File) -> Any:
    try:
        return spool.write(batch)
    except OSError as error:
        raise Error(
            f"A row group of {file.name} is too wide to decode within memory_limit, and the temporary folder "
            f"cannot take it ({error.strerror}). Raise the limit, or point TMPDIR at a larger disk."
        ) from error

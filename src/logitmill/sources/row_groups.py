"""Decode Parquet row groups, as fast as the memory allows."""

import mmap
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from logitmill.encoding import arrow
from logitmill.encoding.levels import code_type
from logitmill.encoding.rows import Chunk
from logitmill.errors import Error
from logitmill.lazy import lazy
from logitmill.sources import partitions, types
from logitmill.sources.base import MIB, Costs, Locator, Reading, even_step
from logitmill.sources.blocks import HELPER_BYTES
from logitmill.sources.desks import TIGHT_POOL, Desk
from logitmill.sources.files import RETRY_DELAYS, File, may_pass
from logitmill.sources.footers import Layout, Size, has_codes, has_only_codes
from logitmill.sources.mapping import mapped
from logitmill.sources.spool import Spool, packed

_BYTES_AT_A_TIME = 2 * MIB  # Decoding a few columns at a time keeps their pages in cache.
_REMOTE_BYTES_AT_A_TIME = 8 * MIB
_LOOKS, _UNWATCHED_BYTES = 7, 12 * MIB  # A whole read looks at its memory at least so often, or after so much.
_WORTH_MAPPING = 4 * MIB
_SPILLED_PAGES = 6 * MIB
_READ_BUFFER = 64 * 1024
_COLUMN_OVERHEAD = 1000  # The objects around one array.
_OPEN_COLUMN = 80 * 1024  # The smaller buffers of one column's reader.
_PIECES_AT_A_TIME = 32
_TIGHT_SLACK = 1.25  # jemalloc has four sizes for each doubling.
_CODED_TEXT = [pa.dictionary(codes, pa.string()) for codes in (pa.int32(), pa.uint8(), pa.uint16())]
_WAYS = ("whole", "staged", "paged", "spilled")  # From the fastest.

Columns = dict[str, pa.ChunkedArray]


@dataclass(frozen=True, slots=True)
class Piece:
    """Consecutive row groups of one file."""

    file: File
    layout: Layout
    footer: Any  # None if there was no room to keep it.
    footer_bytes: int  # What it takes to read it again, in that case.
    groups: tuple[int, ...]
    start: int
    size: Size


@contextmanager
def open_parquet(file: File, mapping: mmap.mmap | None = None, pool: Any = None, **options: Any) -> Iterator[Any]:
    with file.filesystem.open_input_file(file.path) if mapping is None else pa.BufferReader(mapping) as handle:
        reader = pq.ParquetReader(pool)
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
    return dict(zip(table.column_names, table.columns, strict=True))


@dataclass(frozen=True)
class ParquetShard:
    pieces: tuple[Piece, ...]  # If there are several, together they are one batch.
    schema: dict[str, pa.DataType]
    batch_rows: int
    locate: Locator

    @property
    def rows(self) -> int:
        return sum(piece.size.rows for piece in self.pieces)

    @lazy
    def _size(self) -> Size:
        return reduce(Size.joined, (piece.size for piece in self.pieces))

    @lazy
    def _unlike_schema(self) -> dict[Layout, dict[str, pa.DataType]]:
        """The columns that may need converting. Among many small files, a look at every column costs much."""
        plain = {name for name, kind in self.schema.items() if arrow.is_number(kind)}
        unlike = {}
        for layout in {piece.layout for piece in self.pieces}:
            same = {
                field.name for field in layout.schema if field.name in plain and field.type == self.schema[field.name]
            }
            unlike[layout] = {name: kind for name, kind in self.schema.items() if name not in same}
        return unlike

    @property
    def _stage_bytes(self) -> int:
        return _BYTES_AT_A_TIME if self.pieces[0].file.is_local else _REMOTE_BYTES_AT_A_TIME

    @property
    def _working_bytes(self) -> int:
        """What one thread takes to decode a few columns whole."""
        return 2 * max(self._size.largest, min(2 * self._stage_bytes, 2 * self._size.decoded))

    def costs(self) -> Costs:
        """Arrow's own allocator was measured to take twice the size of small buffers, and 1.5 times that of large."""
        size, columns, is_remote = self._size, len(self.schema), not self.pieces[0].file.is_local
        share = min(even_step(size.rows, self.batch_rows) / size.rows, 1)
        batch, arrays = int(size.decoded * share), min(len(self.pieces), 2 * _PIECES_AT_A_TIME) + 2
        common = int(size.copied * share) + max(piece.footer_bytes for piece in self.pieces)
        common += _COLUMN_OVERHEAD * columns * arrays
        slack = _TIGHT_SLACK if TIGHT_POOL and len(self.pieces) == 1 else 1.5 if size.decoded > MIB * columns else 2
        whole = int(slack * size.decoded) + size.largest + is_remote * 2 * size.stored + common
        if len(self.pieces) > 1:  # They are copied into one.
            return Costs(*[whole + 2 * size.decoded] * 4)
        paged = size.pages * 8 // 5 + 2 * batch + columns * (MIB if is_remote else _OPEN_COLUMN) + common
        staged = size.decoded * 33 // 32 + self._working_bytes + common
        one_column = size.widest + int(size.largest * share)
        return Costs(whole, paged, staged, batch * 33 // 32 + max(3 * _SPILLED_PAGES, 2 * one_column) + common)

    def _joined(self, reading: Reading) -> Chunk:
        def join(parts: list[Columns]) -> Columns:
            chunks = {name: [chunk for part in parts for chunk in part[name].chunks] for name in self.schema}
            return {name: pa.chunked_array([arrow.single(pa.chunked_array(chunks[name]))]) for name in self.schema}

        runs = (self.pieces[k : k + _PIECES_AT_A_TIME] for k in range(0, len(self.pieces), _PIECES_AT_A_TIME))
        columns = join([join([next(self._checked(piece, reading, "whole")) for piece in run]) for run in runs])
        positions = np.concatenate([piece.start + np.arange(piece.size.rows) for piece in self.pieces])
        is_unbroken = positions[-1] - positions[0] + 1 == len(positions)
        return self._chunk(columns, range(positions[0], positions[-1] + 1) if is_unbroken else positions)

    def read(self, reading: Reading) -> Iterator[Chunk]:
        (piece, *others), costs = self.pieces, self.costs()
        way = next(way for way in _WAYS if getattr(costs, way) <= max(reading.memory, min(costs)))
        if reading.desk is not None and (others or way != "whole"):
            reading.desk.make_room()
        if others:
            yield self._joined(reading)
            return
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
        delays = iter(RETRY_DELAYS)
        while True:
            try:
                for columns in islice(self._decode(piece, reading, way, step), given, None):
                    if not given or way == "paged":  # The other ways have read it all by now.
                        file.check_unchanged()
                    rows = min(step, piece.size.rows - given * step)
                    for name, kind in self._unlike_schema[piece.layout].items():
                        column = partitions.key_column(keys[name], kind, rows) if name in keys else columns[name]
                        columns[name] = column if self._is_usable(column, kind) else types.conform(column, kind)
                        del column
                    given, delays = given + 1, iter(RETRY_DELAYS)
                    yield columns
                    del columns
                if given * step < piece.size.rows:
                    raise pa.ArrowInvalid("it has fewer rows than its footer promises")
                return
            except (OSError, pa.ArrowException) as error:
                if (delay := next(delays, None)) is None or not may_pass(file.filesystem, error):
                    if file.is_local or isinstance(error, FileNotFoundError):
                        file.check_unchanged()
                    raise unreadable(file, error) from error
                for _ in range(int(delay * 10)):
                    reading.check()
                    time.sleep(0.1)

    def _is_usable(self, column: pa.ChunkedArray, kind: pa.DataType) -> bool:
        """As it was read. Text needs its widest type only to be joined."""
        if column.type in _CODED_TEXT and kind == pa.string():
            return len(self.pieces) == 1 and column.num_chunks == 1
        return column.type == kind and bool(types.width(kind))

    def _dictionary_leaves(self, piece: Piece, footer: Any, names: Sequence[str]) -> list[int]:
        """The choice sets the order of a batch's levels, so it must not depend on the way of reading."""
        is_coded = has_codes if piece.size.rows <= self.batch_rows else has_only_codes
        unlike, layout = self._unlike_schema[piece.layout], piece.layout
        leaves = [layout.leaves[name][0] for name in names if name in unlike and types.is_textual(layout.columns[name])]
        groups = [footer.row_group(number) for number in piece.groups] if leaves else []
        return [leaf for leaf in leaves if all(is_coded(group.column(leaf)) for group in groups)]

    def _decode(self, piece: Piece, reading: Reading, way: str, step: int) -> Iterator[Columns]:
        file, size, footer = piece.file, piece.size, piece.footer
        names = [name for name in self.schema if name in piece.layout.columns]
        if footer is None:
            with open_parquet(file) as reader:
                footer = reader.metadata
        options = {"metadata": footer, "read_dictionary": self._dictionary_leaves(piece, footer, names)}
        if way in ("whole", "staged") or not names:
            if way == "staged":
                columns = self._read_staged(piece, options, names, reading)
            elif reading.desk is not None and len(self.pieces) == 1:
                columns = _read_onto(reading.desk, piece, options, names, reading)
            else:
                columns = _read_whole(piece, options, names, reading)
            for start in range(0, size.rows, step):
                yield columns if size.rows <= step else {name: c.slice(start, step) for name, c in columns.items()}
            return
        with open_parquet(
            file, pre_buffer=False, buffer_size=_READ_BUFFER if file.is_local else MIB, **options
        ) as reader:
            if way == "paged":
                (leaves,) = _column_groups(piece, names, 1)
                yield from map(_columns, reader.iter_batches(step, piece.groups, leaves, use_threads=False))
            else:
                yield from _read_spilled(piece, reader, names, step, reading)

    def _read_staged(self, piece: Piece, options: dict[str, Any], names: list[str], reading: Reading) -> Columns:
        """A few columns at a time, each copied out of Arrow's allocator. Memory to spare buys helpers."""

        def read(groups: list[list[int]]) -> Columns:
            return _read_columns(piece, options, groups, reading, packed)

        groups = _column_groups(piece, names, piece.size.decoded / self._stage_bytes)
        spare = (reading.memory - self.costs().staged) // max(self._working_bytes, HELPER_BYTES)
        count = min(1 + reading.parallel * max(spare, 0), len(groups), pa.cpu_count())
        if count == 1:
            return read(groups)
        with ThreadPoolExecutor(count - 1, "logitmill") as pool:
            others = pool.map(read, (groups[k::count] for k in range(1, count)))
            return reduce(dict.__or__, others, read(groups[::count]))


def _column_groups(piece: Piece, names: list[str], parts: float) -> list[list[int]]:
    """The leaves of the columns, in about so many groups."""
    each, leaves = max(int(len(names) / max(parts, 1)), 1), piece.layout.leaves
    return [[leaf for name in names[k : k + each] for leaf in leaves[name]] for k in range(0, len(names), each)]


def _read_columns(
    piece: Piece,
    options: dict[str, Any],
    groups: list[list[int]],
    reading: Reading,
    keep: Callable[[Columns], Columns] = dict,
    parallel: bool = False,
    unwatched: int = 1,
) -> Columns:
    """Each group of leaves in turn, whole. Memory is looked at after every `unwatched` groups."""
    columns: Columns = {}
    file, is_short_of_memory = piece.file, reading.is_tight or piece.size.stored > 2 * reading.memory
    mapping_if_safe: AbstractContextManager[mmap.mmap | None] = nullcontext()
    has_choice = bool(groups) and file.is_local and piece.size.stored >= _WORTH_MAPPING
    began = time.thread_time()
    if has_choice and piece.layout.pace.favours_mapping():
        last_chunk = options["metadata"].row_group(piece.groups[-1]).column(groups[-1][-1])
        mapping_if_safe = mapped(file.path, last_chunk.data_page_offset)
    with mapping_if_safe as mapping, open_parquet(file, mapping, pre_buffer=not file.is_local, **options) as reader:
        for first in range(0, len(groups), unwatched):
            reading.check()
            for leaves in groups[first : first + unwatched]:
                if reading.desk is not None:
                    reading.desk.make_room(len(leaves))
                columns |= keep(_columns(reader.read_row_groups(piece.groups, leaves, use_threads=parallel)))
            if mapping is not None and is_short_of_memory:  # Mapped pages count as resident.
                mapping.madvise(mmap.MADV_DONTNEED)
    was_mapped = mapping is not None
    del mapping_if_safe, mapping, reader  # Undoing a mapping is half of its cost.
    if has_choice and not parallel:
        share = sum(map(len, groups)) / len(piece.layout.leaves)
        piece.layout.pace.note(was_mapped, (time.thread_time() - began) / (share * piece.size.stored))
    return columns


def _with_narrow_codes(columns: Columns) -> Columns:
    """While they are in cache, and so that the next column is decoded into the same memory."""
    for name, column in columns.items():
        if column.type == _CODED_TEXT[0] and column.num_chunks == 1 and not column.null_count:
            values = column.chunk(0).dictionary
            codes = arrow.view(column.chunk(0).indices).astype(code_type(len(values) + 1), copy=False)
            columns[name] = pa.chunked_array(
                [pa.DictionaryArray.from_arrays(arrow.from_numpy(codes), values, safe=False)]
            )
    return columns


def _read_onto(desk: Desk, piece: Piece, options: dict[str, Any], names: list[str], reading: Reading) -> Columns:
    if not desk.is_complete:
        desk.hold(_read_whole(piece, options | {"pool": TIGHT_POOL}, names, reading))
    return dict(desk.columns)


def _read_whole(piece: Piece, options: dict[str, Any], names: list[str], reading: Reading) -> Columns:
    if reading.desk is None and piece.size.decoded <= MIB * len(names):  # Arrow's own takes twice their size.
        options = options | {"pool": pa.system_memory_pool()}
    parts = piece.size.decoded / _BYTES_AT_A_TIME if piece.file.is_local else 1
    parts = min(parts, len(names) / 4 / pa.cpu_count()) if reading.parallel else parts
    groups = _column_groups(piece, names, parts)
    unwatched = min(len(groups) // _LOOKS, _UNWATCHED_BYTES * len(groups) // (piece.size.stored + 1))
    keep = _with_narrow_codes if options["read_dictionary"] and len(groups) > 1 else dict
    return _read_columns(piece, options, groups, reading, keep, reading.parallel, max(unwatched, 1))


def _read_spilled(piece: Piece, reader: Any, names: list[str], step: int, reading: Reading) -> Iterator[Columns]:
    """There are too many columns to hold a page of each: decode a few at a time, and set them aside on disk."""
    size = piece.size
    filed: list[list[Any]] = [[] for _ in range(0, size.rows, step)]
    at_once = size.pages + size.decoded / len(filed) + len(names) * _OPEN_COLUMN
    with closing(Spool()) as spool:
        for leaves in _column_groups(piece, names, at_once / _SPILLED_PAGES):
            batches = reader.iter_batches(step, piece.groups, leaves, use_threads=False)
            for parts, batch in zip(filed, batches, strict=False):
                reading.check()
                parts.append(_set_aside(spool, batch, piece.file))
        for parts in filed:
            yield {name: column for part in parts for name, column in _columns(part.load()).items()}


def _set_aside(spool: Spool, batch: pa.RecordBatch, file: File) -> Any:
    try:
        return spool.write(batch)
    except OSError as error:
        raise Error(
            f"A row group of {file.name} is too wide to decode within memory_limit, and the temporary folder "
            f"cannot take it ({error.strerror}). Raise the limit, or point TMPDIR at a larger disk."
        ) from error

"""The calls to Arrow that decode the columns of a row group."""

import mmap
import time
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from logitmill.encoding import arrow
from logitmill.encoding.levels import code_type
from logitmill.errors import Error
from logitmill.sources.base import MIB, Reading
from logitmill.sources.files import File
from logitmill.sources.footers import READ_IN_PLACE, Layout, Size
from logitmill.sources.mapping import mapped
from logitmill.sources.shelves import Columns, Keep, Shelf
from logitmill.sources.spool import Spool

BYTES_AT_A_TIME = 2 * MIB  # Decoding a few columns at a time keeps their pages in cache.
_LOOKS, _UNWATCHED_BYTES = 7, 12 * MIB  # A whole read looks at its memory at least so often, or after so much.
_WORTH_MAPPING = 4 * MIB
_WORTH_A_SHELF, _MOSTLY_IN_PLACE = 8 * MIB, 16
SPILLED_PAGES = 6 * MIB
OPEN_COLUMN = 80 * 1024  # The smaller buffers of one column's reader.
CODED_TEXT = [pa.dictionary(codes, pa.string()) for codes in (pa.int32(), pa.uint8(), pa.uint16())]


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
    if mapping is not None:
        handle = pa.BufferReader(mapping)
    elif file.is_local:  # A file system would read into the default pool.
        handle = pa.OSFile(file.path, memory_pool=pool)
    else:
        handle = file.filesystem.open_input_file(file.path)
    with handle:
        reader = pq.ParquetReader(pool)
        # INT96 overflows silently in nanoseconds, and by default a bad checksum goes unnoticed.
        reader.open(handle, coerce_int96_timestamp_unit="us", page_checksum_verification=True, **options)
        yield reader


def unreadable(file: File, error: Exception) -> Error:
    reason = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
    if "magic bytes" in reason or "file size is" in reason:
        return Error(f"{file.name} is not a Parquet file, or it has been cut short.")
    return Error(f"Cannot read {file.name}, which may be damaged: {reason!r}")


def columns_of(table: Any) -> Columns:
    table = table if isinstance(table, pa.Table) else pa.Table.from_batches([table])
    return dict(zip(table.column_names, table.columns, strict=True))


def column_groups(piece: Piece, names: list[str], parts: float) -> list[list[int]]:
    """The leaves of the columns, in about so many groups."""
    each, leaves = max(int(len(names) / max(parts, 1)), 1), piece.layout.leaves
    return [[leaf for name in names[k : k + each] for leaf in leaves[name]] for k in range(0, len(names), each)]


def read_columns(
    piece: Piece,
    options: dict[str, Any],
    groups: list[list[int]],
    reading: Reading,
    keep: Keep,
    *,
    parallel: bool = False,
    unwatched: int = 1,
) -> Columns:
    with closing(read_in_turn(piece, options, groups, reading, parallel=parallel, unwatched=unwatched)) as parts:
        return reduce(dict.__ior__, map(keep, parts), {})


def read_in_turn(
    piece: Piece,
    options: dict[str, Any],
    groups: list[list[int]],
    reading: Reading,
    *,
    parallel: bool = False,
    unwatched: int = 4,
) -> Generator[Columns]:
    """Each group of leaves, whole. Memory is looked at after every `unwatched` groups."""
    file, is_short_of_memory = piece.file, reading.is_tight or piece.size.stored > 2 * reading.memory
    mapping_if_safe: AbstractContextManager[mmap.mmap | None] = nullcontext()
    has_choice = bool(groups) and file.is_local and piece.size.stored >= _WORTH_MAPPING
    began = time.thread_time()
    if is_tried := has_choice and piece.layout.pace.favours_mapping():
        last_chunk = options["metadata"].row_group(piece.groups[-1]).column(groups[-1][-1])
        mapping_if_safe = mapped(file.path, last_chunk.data_page_offset)
    with mapping_if_safe as mapping, open_parquet(file, mapping, pre_buffer=not file.is_local, **options) as reader:
        for first in range(0, len(groups), unwatched):
            reading.check()
            for leaves in groups[first : first + unwatched]:
                if reading.desk is not None:
                    reading.desk.make_room(len(leaves))
                yield columns_of(reader.read_row_groups(piece.groups, leaves, use_threads=parallel))
            if mapping is not None and is_short_of_memory:  # Mapped pages count as resident.
                mapping.madvise(mmap.MADV_DONTNEED)
    was_mapped = mapping is not None
    del mapping_if_safe, mapping, reader  # Undoing a mapping is half of its cost.
    if has_choice and not parallel:
        share = sum(map(len, groups)) / len(piece.layout.leaves)
        piece.layout.pace.note(is_tried, was_mapped, (time.thread_time() - began) / (share * piece.size.stored))


def _with_narrow_codes(columns: Columns) -> Columns:
    """While they are in cache, and so that the next column is decoded into the same memory."""
    for name, column in columns.items():
        if column.type == CODED_TEXT[0] and column.num_chunks == 1 and not column.null_count:
            values = column.chunk(0).dictionary
            codes = arrow.view(column.chunk(0).indices).astype(code_type(len(values) + 1), copy=False)
            columns[name] = pa.chunked_array(
                [pa.DictionaryArray.from_arrays(arrow.from_numpy(codes), values, safe=False)]
            )
    return columns


def suits_shelf(size: Size, reading: Reading) -> bool:
    return bool(reading.in_place) and size.decoded >= max(_WORTH_A_SHELF, _MOSTLY_IN_PLACE * size.copied)


def shelving(piece: Piece, step: int, reading: Reading, keep_others: Keep) -> Shelf:
    kinds = piece.layout.columns.items()
    in_place = {name: kind for name, kind in kinds if name in reading.in_place and kind.id in READ_IN_PLACE}
    return Shelf(in_place, piece.size.rows, step, keep_others)


def read_whole(piece: Piece, options: dict[str, Any], names: list[str], reading: Reading, step: int) -> Columns:
    """Onto the desk, if there is one."""
    size, desk = piece.size, reading.desk
    if desk is not None and desk.is_complete:
        return dict(desk.columns)
    parts = size.decoded / BYTES_AT_A_TIME if piece.file.is_local else 1
    parts = min(parts, len(names) / 4 / pa.cpu_count()) if reading.parallel else parts
    groups = column_groups(piece, names, parts)
    unwatched = min(len(groups) // _LOOKS, _UNWATCHED_BYTES * len(groups) // (size.stored + 1))
    keep: Keep = _with_narrow_codes if options["read_dictionary"] and len(groups) > 1 else dict
    has_short_columns = size.decoded <= MIB * len(names)  # Arrow's allocators take up to twice their size.
    is_mostly_numbers = suits_shelf(size, reading) and not reading.parallel
    if (desk is None or has_short_columns) and is_mostly_numbers and len(groups) > 1:
        if desk is not None:
            desk.make_room()
        keep = shelving(piece, step, reading, keep)
    elif desk is not None:
        options = options | {"pool": reading.pool}
        if reading.pool is not None and is_mostly_numbers:
            desk.prime(reading.pool, len(names), size.decoded)
    elif has_short_columns:
        options = options | {"pool": pa.system_memory_pool()}
    began = time.perf_counter()
    columns = read_columns(
        piece, options, groups, reading, keep, parallel=reading.parallel, unwatched=max(unwatched, 1)
    )
    if isinstance(keep, Shelf) and reading.price is not None:
        reading.price.note(keep.seconds, time.perf_counter() - began - keep.seconds)
    if desk is not None:
        desk.hold(dict(columns))
    return columns


def read_spilled(piece: Piece, reader: Any, names: list[str], step: int, reading: Reading) -> Iterator[Columns]:
    """There are too many columns to hold a page of each: decode a few at a time, and set them aside on disk."""
    size = piece.size
    filed: list[list[Any]] = [[] for _ in range(0, size.rows, step)]
    at_once = size.pages + size.decoded / len(filed) + len(names) * OPEN_COLUMN
    with closing(Spool()) as spool:
        for leaves in column_groups(piece, names, at_once / SPILLED_PAGES):
            batches = reader.iter_batches(step, piece.groups, leaves, use_threads=False)
            for parts, batch in zip(filed, batches, strict=False):
                reading.check()
                parts.append(_set_aside(spool, batch, piece.file))
        for parts in filed:
            yield {name: column for part in parts for name, column in columns_of(part.load()).items()}


def _set_aside(spool: Spool, batch: pa.RecordBatch, file: File) -> Any:
    try:
        return spool.write(batch)
    except OSError as error:
        raise Error(
            f"A row group of {file.name} is too wide to decode within memory_limit, and the temporary folder "
            f"cannot take it ({error.strerror}). Raise the limit, or point TMPDIR at a larger disk."
        ) from error

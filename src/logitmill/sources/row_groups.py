"""Row groups as a shard, read in the fastest way that the memory allows."""

import time
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.encoding.rows import Chunk
from logitmill.errors import Error
from logitmill.sources import partitions, types
from logitmill.sources.base import MIB, Bands, Costs, Locator, Reading, even_step
from logitmill.sources.blocks import HELPER_BYTES
from logitmill.sources.decoding import (
    BYTES_AT_A_TIME,
    CODED_TEXT,
    OPEN_COLUMN,
    SPILLED_PAGES,
    Piece,
    column_groups,
    columns_of,
    open_parquet,
    read_columns,
    read_in_turn,
    read_spilled,
    read_whole,
    shelving,
    suits_shelf,
    unreadable,
)
from logitmill.sources.files import RETRY_DELAYS, File, may_pass
from logitmill.sources.footers import Layout, Size, has_codes, has_only_codes
from logitmill.sources.shelves import Columns
from logitmill.sources.spool import packed

_REMOTE_BYTES_AT_A_TIME = 8 * MIB
_READ_BUFFER = 64 * 1024
_COLUMN_OVERHEAD = 1000  # The objects around one array.
_PIECES_AT_A_TIME = 32
_WAYS = ("whole", "staged", "paged", "spilled")  # From the fastest.


def _explained(file: File, error: Exception) -> Error:
    if file.is_local or isinstance(error, FileNotFoundError):
        file.check_unchanged()
    return unreadable(file, error)


@contextmanager
def _explaining(file: File) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise _explained(file, error) from error


@dataclass(frozen=True)
class ParquetShard:
    pieces: tuple[Piece, ...]  # If there are several, together they are one batch.
    schema: dict[str, pa.DataType]
    batch_rows: int
    locate: Locator

    @property
    def rows(self) -> int:
        return sum(piece.size.rows for piece in self.pieces)

    @cached_property
    def _size(self) -> Size:
        return reduce(Size.joined, (piece.size for piece in self.pieces))

    @cached_property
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
        return BYTES_AT_A_TIME if self.pieces[0].file.is_local else _REMOTE_BYTES_AT_A_TIME

    @property
    def _working_bytes(self) -> int:
        """What one thread takes to decode a few columns whole."""
        return 2 * max(self._size.largest, min(2 * self._stage_bytes, 2 * self._size.decoded))

    def costs(self) -> Costs:
        """Arrow's allocator was measured to take about twice the size of small buffers, and 1.5 times that of large."""
        size, columns, is_remote = self._size, len(self.schema), not self.pieces[0].file.is_local
        share = min(even_step(size.rows, self.batch_rows) / size.rows, 1)
        batch, arrays = int(size.decoded * share), min(len(self.pieces), 2 * _PIECES_AT_A_TIME) + 2
        common = int(size.copied * share) + max(piece.footer_bytes for piece in self.pieces)
        common += _COLUMN_OVERHEAD * columns * arrays
        slack = 1.5 if size.decoded > MIB * columns else 2
        whole = int(slack * size.decoded) + size.largest + is_remote * 2 * size.stored + common
        if len(self.pieces) > 1:  # They are copied into one.
            return Costs(*[whole + 2 * size.decoded] * 4)
        paged = size.pages * 8 // 5 + 2 * batch + columns * (MIB if is_remote else OPEN_COLUMN) + common
        staged = size.decoded * 33 // 32 + self._working_bytes + common
        one_column = size.widest + int(size.largest * share)
        return Costs(whole, paged, staged, batch * 33 // 32 + max(3 * SPILLED_PAGES, 2 * one_column) + common)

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
        if way == "whole" and reading.parallel and reading.is_tight and 2 * costs.whole > reading.memory:
            # Each of Arrow's threads has a heap of its own, and they take turns with the columns.
            if costs.staged <= reading.memory:
                way = "staged"
            else:
                reading = replace(reading, parallel=False)
        if reading.desk is not None and (others or way != "whole"):
            reading.desk.make_room()
        if others:
            yield self._joined(replace(reading, desk=None, in_place=frozenset()))
            return
        reading = replace(reading, in_place=reading.in_place.difference(self._unlike_schema[piece.layout]))
        start, stop, step = piece.start, piece.start + self.rows, even_step(self.rows, self.batch_rows)
        for columns in self._checked(piece, reading, way):
            yield self._chunk(columns, range(start, min(start := start + step, stop)))
            del columns

    def in_bands(self, reading: Reading, bands: Bands) -> Generator[Any, None, bool]:
        """The items that `bands` makes. Returns False if there were none, so that the shard must be read as usual."""
        (piece, *others), is_long = self.pieces, self.rows > self.batch_rows
        if others or reading.parallel or not (piece.file.is_local and bands.suits(self.rows)):
            return False
        with _explaining(piece.file):
            options: dict[str, Any] = self._options(piece) | {"pool": reading.pool}
        leaves = piece.layout.leaves
        text = (leaves[name][0] for name in bands.first if name in leaves and types.is_textual(self.schema[name]))
        # Text that is not stored as codes can only be coded a batch at a time.
        if self.costs().whole > reading.memory or (is_long and set(text).difference(options["read_dictionary"])):
            return False
        with closing(self._read_bands(reading, options, bands.first, bands.last)) as chunks:
            if (items := bands(chunks)) is not None:
                yield from items
        return items is not None

    def _read_bands(
        self, reading: Reading, options: dict[str, Any], first: list[str], last: list[str]
    ) -> Generator[Chunk]:
        """The `first` columns a few at a time, each with all its rows. Then the `last`, in the usual batches."""
        (piece,), step = self.pieces, even_step(self.rows, self.batch_rows)
        layout, unlike = piece.layout, self._unlike_schema[piece.layout]
        positions = range(piece.start, piece.start + self.rows)
        each = max(len(self.schema) * BYTES_AT_A_TIME // piece.size.decoded, 1)
        bands = [*(first[k : k + each] for k in range(0, len(first), each)), last]
        groups = [[leaf for name in band for leaf in layout.leaves.get(name, ())] for band in bands]
        if reading.desk is not None:
            reading.desk.make_room()
        with _explaining(piece.file):
            with closing(read_in_turn(piece, options, list(filter(None, groups)), reading)) as parts:
                for band, leaves in zip(bands[:-1], groups, strict=False):
                    columns = next(parts) if leaves else {}
                    self._conform(piece, columns, filter(unlike.__contains__, band), len(positions))
                    yield self._chunk(columns, positions)
                    del columns
                whole: Columns = reduce(dict.__ior__, parts, {})
            piece.file.check_unchanged()
            for start in range(0, len(positions), step):
                columns, own = {name: c.slice(start, step) for name, c in whole.items()}, positions[start:][:step]
                self._conform(piece, columns, filter(unlike.__contains__, last), len(own))
                yield self._chunk(columns, own)

    def _chunk(self, columns: Columns, positions: Any) -> Chunk:
        if any(len(column) != len(positions) for column in columns.values()):
            raise Error(f"{self.pieces[0].file.name} is damaged: it does not hold the rows that its footer promises.")
        return Chunk({name: arrow.single(column) for name, column in columns.items()}, positions, self.locate)

    def _checked(self, piece: Piece, reading: Reading, way: str) -> Iterator[Columns]:
        """A piece's batches in the common schema. A remote fault restarts it, past the batches already given."""
        file, given, step = piece.file, 0, even_step(piece.size.rows, self.batch_rows)
        delays = iter(RETRY_DELAYS)
        while True:
            try:
                for columns in islice(self._decode(piece, reading, way, step), given, None):
                    if not given or way == "paged":  # The other ways have read it all by now.
                        file.check_unchanged()
                    rows = min(step, piece.size.rows - given * step)
                    self._conform(piece, columns, self._unlike_schema[piece.layout], rows)
                    given, delays = given + 1, iter(RETRY_DELAYS)
                    yield columns
                    del columns
                if given * step < piece.size.rows:
                    raise pa.ArrowInvalid("it has fewer rows than its footer promises")
                return
            except (OSError, pa.ArrowException) as error:
                if (delay := next(delays, None)) is None or not may_pass(file.filesystem, error):
                    raise _explained(file, error) from error
                for _ in range(int(delay * 10)):
                    reading.check()
                    time.sleep(0.1)

    def _conform(self, piece: Piece, columns: Columns, names: Iterable[str], rows: int) -> None:
        """Bring these columns to the common schema. One that the file lacks is a key in its path."""
        for name in names:
            kind = self.schema[name]
            if name not in piece.layout.columns:
                columns[name] = partitions.key_column(partitions.key_values(piece.file)[name], kind, rows)
            if not self._is_usable(columns[name], kind):
                columns[name] = types.conform(columns[name], kind)

    def _is_usable(self, column: pa.ChunkedArray, kind: pa.DataType) -> bool:
        """As it was read. Text needs its widest type only to be joined."""
        if column.type in CODED_TEXT and kind == pa.string():
            return len(self.pieces) == 1 and column.num_chunks == 1
        return column.type == kind and bool(types.width(kind))

    def _dictionary_leaves(self, piece: Piece, footer: Any) -> list[int]:
        """The choice sets the order of a batch's levels, so it must not depend on the way of reading."""
        is_coded = has_codes if piece.size.rows <= self.batch_rows else has_only_codes
        unlike, layout = self._unlike_schema[piece.layout], piece.layout
        leaves = [layout.leaves[name][0] for name in unlike if types.is_textual(layout.columns.get(name, pa.null()))]
        groups = [footer.row_group(number) for number in piece.groups] if leaves else []
        return [leaf for leaf in leaves if all(is_coded(group.column(leaf)) for group in groups)]

    def _options(self, piece: Piece) -> dict[str, Any]:
        """For opening a reader."""
        if (footer := piece.footer) is None:
            with open_parquet(piece.file) as reader:
                footer = reader.metadata
        return {"metadata": footer, "read_dictionary": self._dictionary_leaves(piece, footer)}

    def _decode(self, piece: Piece, reading: Reading, way: str, step: int) -> Iterator[Columns]:
        file, size = piece.file, piece.size
        names = [name for name in self.schema if name in piece.layout.columns]
        options = self._options(piece)
        if way in ("whole", "staged") or not names:
            if way == "staged":
                columns = self._read_staged(piece, options, names, reading, step)
            else:
                columns = read_whole(piece, options, names, reading, step)
            for start in range(0, size.rows, step):
                yield columns if size.rows <= step else {name: c.slice(start, step) for name, c in columns.items()}
            return
        with open_parquet(
            file, pre_buffer=False, buffer_size=_READ_BUFFER if file.is_local else MIB, **options
        ) as reader:
            if way == "paged":
                (leaves,) = column_groups(piece, names, 1)
                yield from map(columns_of, reader.iter_batches(step, piece.groups, leaves, use_threads=False))
            else:
                yield from read_spilled(piece, reader, names, step, reading)

    def _read_staged(
        self, piece: Piece, options: dict[str, Any], names: list[str], reading: Reading, step: int
    ) -> Columns:
        """A few columns at a time, each copied out of Arrow's allocator. Memory to spare buys helpers."""
        keep = shelving(piece, step, reading, packed) if suits_shelf(piece.size, reading) else packed

        def read(groups: list[list[int]]) -> Columns:
            return read_columns(piece, options, groups, reading, keep)

        groups = column_groups(piece, names, piece.size.decoded / self._stage_bytes)
        spare = (reading.memory - self.costs().staged) // max(self._working_bytes, HELPER_BYTES)
        count = min(1 + reading.parallel * max(spare, 0), len(groups), pa.cpu_count())
        if count == 1:
            return read(groups)
        with ThreadPoolExecutor(count - 1, "logitmill") as pool:
            others = pool.map(read, (groups[k::count] for k in range(1, count)))
            return reduce(dict.__or__, others, read(groups[::count]))

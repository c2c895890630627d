"""Parquet files as a source: read their footers, and cut their row groups into shards."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from logitmill.sources import partitions, types
from logitmill.sources.base import Locator, Shard, Source, Wanted, check_unique
from logitmill.sources.decoding import Piece, open_parquet, unreadable
from logitmill.sources.files import File, retrying
from logitmill.sources.filters import RowFilter, columns_to_read
from logitmill.sources.footers import (
    FOOTER_GROWTH,
    USUAL_PAGE,
    WORTH_INSPECTING,
    Layout,
    Size,
    largest_chunk,
    page_bytes,
    size_of,
)
from logitmill.sources.row_groups import ParquetShard

_FOOTER_SHARE = 1 / 16  # Of the memory limit.
_REMOTE_REQUESTS = 16


def _footer(file: File) -> tuple[Any, pa.Schema, list[list[str]]]:
    def read() -> tuple[Any, pa.Schema, list[list[str]]]:
        with open_parquet(file) as reader:
            return reader.metadata, reader.schema_arrow, reader.column_paths

    try:
        return retrying(file.filesystem, read)
    except (OSError, pa.ArrowException) as error:
        raise unreadable(file, error) from error


def _page_size(file: File, chunk: Any) -> int:
    """The largest page to expect in a file, from the first of its largest column."""

    def read() -> bytes:
        with file.filesystem.open_input_file(file.path) as handle:
            return bytes(handle.read_at(8, chunk.data_page_offset))

    if chunk is None or chunk.total_uncompressed_size <= WORTH_INSPECTING:
        return USUAL_PAGE
    try:
        return max(page_bytes(retrying(file.filesystem, read)), USUAL_PAGE)
    except (OSError, pa.ArrowException) as error:
        raise unreadable(file, error) from error


class ParquetSource(Source):
    def __init__(self, files: list[File], wanted: Wanted, name: str) -> None:
        self.name, self.files = name, files
        self.share_of_limit = 0.0  # How much of any further memory it would take.
        self.paths = [file.path for file in files if file.is_local]
        self.is_remote = not files[0].is_local
        layouts, footers = self._read_footers(wanted)
        keys = partitions.key_types(files, wanted)
        names = list(dict.fromkeys([*(n for layout in dict.fromkeys(layouts) for n in layout.names), *keys]))
        picked = columns_to_read(names, name, wanted, (n for layout in set(layouts) for n in layout.index))
        parts = {}
        for layout, file in zip(layouts, files, strict=True):
            if (form := (layout, *partitions.key_values(file))) not in parts:
                check_unique(layout.names, picked, file.name)
                parts[form] = file.name, {key: kind for key, kind in keys.items() if key in form[1:]} | layout.columns
        self.schema = types.common_schema(parts.values(), picked)
        self.unused = [name for name in names if name not in self.schema]

        row_filter = None if wanted.filter is None else RowFilter.checked(wanted.filter, self.schema)
        self._pieces: list[Piece] = []
        self._small_sizes: dict[tuple[Layout, int], Size] = {}  # By rows, which alone decide them at fixed widths.
        self._is_fixed = all(types.width(kind) for kind in self.schema.values())
        starts, self.rows = [], 0
        for file, layout, kept in zip(files, layouts, footers, strict=True):
            starts.append(self.rows)
            self._add_row_groups(file, layout, kept, row_filter)
        self.locate = Locator([file.name for file in files], np.array(starts))
        self.memory += 1500 * len(files) + 800 * len(self._pieces)
        decoded, rows = (sum(getattr(piece.size, key) for piece in self._pieces) for key in ("decoded", "rows"))
        self.row_bytes = max(decoded / max(rows, 1), 1.0)

    def _read_footers(self, wanted: Wanted) -> tuple[list[Layout], list[Any]]:
        """Each file's layout, shared where equal, and its footer if there is room to keep that."""
        layouts: list[Layout] = []
        footers, known = list[Any](), dict[tuple[Any, ...], Layout]()
        with ThreadPoolExecutor(_REMOTE_REQUESTS) as pool:
            for first in range(0, len(self.files), _REMOTE_REQUESTS):
                files = self.files[first : first + _REMOTE_REQUESTS]
                for footer, schema, paths in (pool.map if self.is_remote else map)(_footer, files):
                    if not layouts or not schema.equals(layouts[-1].schema, check_metadata=True):
                        index = frozenset(types.index_columns(schema))
                        layout = known.setdefault(
                            (*schema.names, *schema.types, index), Layout.of(schema, paths, index)
                        )
                    layouts.append(layout)
                    size = FOOTER_GROWTH * footer.serialized_size
                    is_kept = not footers or self.memory + size < wanted.memory * _FOOTER_SHARE
                    footers.append(footer if is_kept else None)
                    self.memory += size * is_kept
                    self.share_of_limit = self.share_of_limit if is_kept else _FOOTER_SHARE
        return layouts, footers

    def _add_row_groups(self, file: File, layout: Layout, kept: Any, row_filter: RowFilter | None) -> None:
        footer = kept or _footer(file)[0]
        keys = {key: value for key, value in partitions.key_values(file).items() if key not in layout.columns}
        matches = None if row_filter is None else row_filter.row_groups(file.path, file.filesystem, keys)
        wanted = set(range(footer.num_row_groups) if matches is None else matches)
        picked, page, unkept = list(self.schema), 0, 0 if kept else FOOTER_GROWTH * footer.serialized_size
        for number in range(footer.num_row_groups):
            group = footer.row_group(number)
            if group.num_rows and number in wanted:
                is_small = group.total_byte_size <= WORTH_INSPECTING
                if not (page or is_small):
                    page = _page_size(file, largest_chunk(group, layout, picked))
                known = self._small_sizes if self._is_fixed and is_small else {}
                if (key := (layout, group.num_rows)) not in known:
                    known[key] = size_of(group, layout, picked, page or USUAL_PAGE)
                size = known[key]._replace(stored=group.total_byte_size)
                self._pieces.append(Piece(file, layout, kept, unkept, (number,), self.rows, size))
            self.rows += group.num_rows

    def shards(self, batch_rows: int) -> list[Shard]:
        """A large row group is a shard of several batches. Small ones are joined into one batch."""
        groups: list[list[Piece]] = []
        held = batch_rows
        for piece in self._pieces:
            if held + piece.size.rows > batch_rows:
                groups.append([])
                held = 0
            last = groups[-1][-1] if groups[-1] else None
            if last and last.file is piece.file and last.start + last.size.rows == piece.start:
                groups[-1][-1] = replace(last, groups=last.groups + piece.groups, size=last.size.joined(piece.size))
            else:
                groups[-1].append(piece)
            held += piece.size.rows
        return [ParquetShard(tuple(group), self.schema, batch_rows, self.locate) for group in groups]

    def fingerprint(self) -> list[Any]:
        return [[file.path, file.size, file.modified] for file in self.files]

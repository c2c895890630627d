"""Parquet files as a source: read their footers, and cut their row groups into shards."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from logitmill.sources import partitions, types
from logitmill.sources.base import MIB, Locator, Shard, Source, Wanted, check_unique
from logitmill.sources.files import File, retrying
from logitmill.sources.filters import RowFilter, with_filter_columns
from logitmill.sources.row_groups import Layout, ParquetShard, Piece, Size, open_parquet, unreadable

_FOOTER_GROWTH = 12  # A parsed footer is up to this many times its size in the file.
_PAGE_AND_DICTIONARY = 4 * MIB  # A page of 1 MiB and a dictionary of the same, each also in another form.
_SMALL_PAGE_WRITERS = ("parquet-cpp", "parquet-mr", "parquet-rs", "impala")
_WORTH_INSPECTING = 8 * MIB
_REMOTE_REQUESTS = 16


def _footer(file: File) -> tuple[Any, pa.Schema, list[list[str]]]:
    def read() -> tuple[Any, pa.Schema, list[list[str]]]:
        with open_parquet(file) as reader:
            return reader.metadata, reader.schema_arrow, reader.column_paths

    try:
        return retrying(file.filesystem, read)
    except (OSError, pa.ArrowException) as error:
        raise unreadable(file, error) from error


def _size(group: Any, layout: Layout, picked: Sequence[str], small_pages: bool) -> Size:
    rows, stored = group.num_rows, group.total_byte_size
    decoded = pages = largest = copied = 0
    for name in picked:
        kind = layout.columns.get(name, pa.int64())
        width = types.width(kind)
        raw = own = rows * width
        is_plain = kind in (pa.float32(), pa.float64(), pa.int8(), pa.int16(), pa.int32(), pa.int64())
        if not width:
            chunks = [group.column(leaf) for leaf in layout.leaves[name]]
            raw = sum(chunk.total_uncompressed_size for chunk in chunks)
            if types.is_textual(kind):  # Codes, and the distinct strings with their hash table.
                own = 4 * rows + 2 * raw
            else:
                own = 4 * rows + sum(c.num_values * (4 if c.physical_type in ("FLOAT", "INT32") else 8) for c in chunks)
                own += raw * any(chunk.physical_type == "BYTE_ARRAY" for chunk in chunks)
        elif is_plain and name in layout.leaves and stored > _WORTH_INSPECTING:
            statistics = group.column(layout.leaves[name][0]).statistics
            is_plain = statistics is not None and statistics.has_null_count and statistics.null_count == 0
        else:
            is_plain = False
        page = min(3 * raw, _PAGE_AND_DICTIONARY) if small_pages else 2 * raw
        decoded, pages, largest = decoded + own, pages + page, max(largest, page + own)
        copied += 0 if is_plain else own if kind == pa.float32() or not width else 8 * rows
    return Size(rows, decoded, copied, pages, largest, stored)


class ParquetSource(Source):
    def __init__(self, files: list[File], wanted: Wanted, name: str) -> None:
        self.name, self._files = name, files
        self.paths = [file.path for file in files if file.is_local]
        self.is_remote = not files[0].is_local
        layouts, footers = self._read_footers(wanted)
        keys = partitions.key_types(files, wanted)
        names = list(dict.fromkeys([*(n for layout in dict.fromkeys(layouts) for n in layout.names), *keys]))
        hidden = {name for layout in set(layouts) for name in layout.index} - set(wanted.named)
        picked = with_filter_columns(wanted.pick([n for n in names if n not in hidden], name), names, wanted)
        parts = {}
        for layout, file in zip(layouts, files, strict=True):
            if (form := (layout, *partitions.key_values(file))) not in parts:
                check_unique(layout.names, picked, file.name)
                parts[form] = file.name, {key: kind for key, kind in keys.items() if key in form[1:]} | layout.columns
        self.schema = types.common_schema(parts.values(), picked)
        self.unused = [name for name in names if name not in self.schema]

        row_filter = None if wanted.filter is None else RowFilter.checked(wanted.filter, self.schema)
        self._pieces: list[Piece] = []
        starts, self.rows = [], 0
        for file, layout, kept in zip(files, layouts, footers, strict=True):
            starts.append(self.rows)
            self._add_row_groups(file, layout, kept, row_filter)
        self.locate = Locator([file.name for file in files], np.array(starts))
        self.memory += 1000 * len(files) + 400 * len(self._pieces)
        decoded, rows = (sum(getattr(piece.size, key) for piece in self._pieces) for key in ("decoded", "rows"))
        self.row_bytes = max(decoded / max(rows, 1), 1.0)

    def _read_footers(self, wanted: Wanted) -> tuple[list[Layout], list[Any]]:
        """Each file's layout, shared where equal, and its footer if there is room to keep that."""
        layouts: list[Layout] = []
        footers, known = list[Any](), dict[tuple[Any, ...], Layout]()
        with ThreadPoolExecutor(_REMOTE_REQUESTS) as pool:
            for first in range(0, len(self._files), _REMOTE_REQUESTS):
                files = self._files[first : first + _REMOTE_REQUESTS]
                for footer, schema, paths in (pool.map if self.is_remote else map)(_footer, files):
                    if not layouts or not schema.equals(layouts[-1].schema, check_metadata=True):
                        index = frozenset(types.index_columns(schema))
                        layout = known.setdefault(
                            (*schema.names, *schema.types, index), Layout.of(schema, paths, index)
                        )
                    layouts.append(layout)
                    size = _FOOTER_GROWTH * footer.serialized_size
                    is_kept = not footers or self.memory + size < wanted.memory // 16
                    footers.append(footer if is_kept else None)
                    self.memory += size * is_kept
        return layouts, footers

    def _add_row_groups(self, file: File, layout: Layout, kept: Any, row_filter: RowFilter | None) -> None:
        footer = kept or _footer(file)[0]
        keys = {key: value for key, value in partitions.key_values(file).items() if key not in layout.columns}
        matches = None if row_filter is None else row_filter.row_groups(file.path, file.filesystem, keys)
        wanted = set(range(footer.num_row_groups) if matches is None else matches)
        small_pages = (footer.created_by or "").startswith(_SMALL_PAGE_WRITERS)
        sizes: dict[int, Size] = {}
        is_fixed = all(types.width(kind) for kind in self.schema.values())
        for number in range(footer.num_row_groups):
            group = footer.row_group(number)
            if group.num_rows and number in wanted:
                if not (is_fixed and group.total_byte_size <= _WORTH_INSPECTING and group.num_rows in sizes):
                    sizes[group.num_rows] = _size(group, layout, list(self.schema), small_pages)
                self._pieces.append(Piece(file, layout, kept, (number,), self.rows, sizes[group.num_rows]))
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
                groups[-1][-1] = replace(last, groups=last.groups + piece.groups, size=last.size + piece.size)
            else:
                groups[-1].append(piece)
            held += piece.size.rows
        return [ParquetShard(tuple(group), self.schema, batch_rows, self.locate) for group in groups]

    def fingerprint(self) -> list[Any]:
        return [[file.path, file.size, file.modified] for file in self._files]

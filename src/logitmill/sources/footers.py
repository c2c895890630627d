"""Estimate, from a Parquet footer, the memory that reading a row group takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import pyarrow as pa

from logitmill.sources import types
from logitmill.sources.base import MIB
from logitmill.sources.mapping import Pace

FOOTER_GROWTH = 12  # A parsed footer is up to this many times its size in the file.
USUAL_PAGE = MIB  # What most writers aim at, for pages and for dictionaries.
WORTH_INSPECTING = 2 * MIB
_CODE_BYTES = 3  # The most that a row's code takes in a file. A column that takes more holds the text itself.
READ_IN_PLACE = frozenset(pa.from_numpy_dtype(dtype).id for dtype in "fdbhiq")


@dataclass(frozen=True, eq=False)
class Layout:
    """A file's columns, and the leaves of the Parquet schema that store each."""

    schema: pa.Schema
    names: list[str]
    columns: dict[str, pa.DataType]
    leaves: dict[str, list[int]]
    index: frozenset[str]
    pace: Pace = field(default_factory=Pace)  # Of reading such files.

    @classmethod
    def of(cls, schema: pa.Schema, paths: list[list[str]], index: frozenset[str]) -> Self:
        leaves: dict[str, list[int]] = {}
        for leaf, path in enumerate(paths):
            leaves.setdefault(path[0], []).append(leaf)
        return cls(schema, schema.names, {field.name: types.storage(field.type) for field in schema}, leaves, index)


class Size(NamedTuple):
    """Rows, and estimates in bytes."""

    rows: int
    decoded: int
    copied: int  # What encoding adds, for the columns that kernels cannot read as they are.
    stored: int
    largest: int  # The most that one column takes while it is decoded whole.
    pages: int  # The buffers of all columns, if they are open at once,
    widest: int  # and those of one column.

    def joined(self, other: Size) -> Size:
        sums = (a + b for a, b in zip(self[:5], other[:5], strict=True))
        return Size(*sums, max(self.pages, other.pages), max(self.widest, other.widest))  # type: ignore[call-arg]


def _dictionary_bytes(chunk: Any) -> int:
    """As stored."""
    return max(int(chunk.data_page_offset - chunk.dictionary_page_offset), 0) if chunk.has_dictionary_page else 0


def has_codes(chunk: Any) -> bool:
    return bool(chunk.has_dictionary_page) and not any("DELTA" in name for name in chunk.encodings)


def has_only_codes(chunk: Any) -> bool:
    """Writers give up on a dictionary that grows large, and store the rest of the column as text."""
    return has_codes(chunk) and chunk.total_compressed_size - _dictionary_bytes(chunk) <= _CODE_BYTES * chunk.num_values


def largest_chunk(group: Any, layout: Layout, picked: Sequence[str]) -> Any:
    chunks = (group.column(leaf) for name in picked for leaf in layout.leaves.get(name, ()))
    return max(chunks, key=lambda chunk: chunk.total_uncompressed_size, default=None)


def page_bytes(header: bytes) -> int:
    """A page's size once uncompressed. Footers do not give it, and some writers put a whole column in one page.

    The header is in Thrift's compact form: a tag and the page's type, then a tag and this size as a zigzag varint.
    """
    size = 0
    for place, byte in enumerate(header[3:8]):
        size |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            break
    return size >> 1


def _text_column(chunk: Any, page: int) -> tuple[int, int, int]:
    """The bytes of the decoded column, of what encoding adds, and of its reader's buffers."""
    rows, raw = chunk.num_values, chunk.total_uncompressed_size
    if has_only_codes(chunk):  # The dictionary is held as read, as decoded, in a hash table, and in each batch.
        dictionary = max(raw - chunk.total_compressed_size + _dictionary_bytes(chunk), 0)
        return 4 * rows + dictionary, 2 * rows + 2 * dictionary, 2 * min(raw, page) + 6 * dictionary
    # Text that is stored as differences can be far longer than what it takes in the file.
    is_delta = "DELTA_BYTE_ARRAY" in chunk.encodings and chunk.is_stats_set and chunk.statistics.has_min_max
    text = max(raw, rows * len(chunk.statistics.max_raw)) if is_delta else raw
    return 4 * rows + text, 12 * rows + 3 * text, 3 * min(raw, page)


def size_of(group: Any, layout: Layout, picked: Sequence[str], page: int) -> Size:
    rows, stored = group.num_rows, group.total_byte_size
    decoded = copied = largest = pages = widest = 0
    for name in picked:
        kind = layout.columns.get(name, pa.int64())
        width = types.width(kind)
        raw = own = rows * width
        copy, buffers = rows * (4 if width <= 2 or kind == pa.float32() else 8), 3 * min(raw, page)
        if not width:
            chunks = [group.column(leaf) for leaf in layout.leaves[name]]
            raw = sum(chunk.total_uncompressed_size for chunk in chunks)
            if types.is_textual(kind):
                own, copy, buffers = _text_column(chunks[0], page)
            else:  # Each value of a list has its levels of nesting too.
                values = sum(c.num_values * (4 if c.physical_type in ("FLOAT", "INT32") else 8) for c in chunks)
                own = copy = 4 * rows + values + raw * any(chunk.physical_type == "BYTE_ARRAY" for chunk in chunks)
                copy, buffers = copy + 2 * values, 3 * len(chunks) * min(raw, page)
        elif kind.id in READ_IN_PLACE and name in layout.leaves and stored > WORTH_INSPECTING:
            statistics = group.column(layout.leaves[name][0]).statistics
            if statistics is not None and statistics.has_null_count and statistics.null_count == 0:
                copy = 0
        decoded, copied, pages = decoded + own, copied + copy, pages + buffers
        largest, widest = max(largest, raw + own * (1 if width else 2) + buffers), max(widest, buffers)
    return Size(rows, decoded, copied, stored, largest, pages, widest)

"""One type for each column, where files disagree."""

import json
from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.errors import Error, listed, nearest


def index_columns(schema: pa.Schema) -> set[str]:
    """The columns in which pandas stored its index."""
    stated = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", [])
    unnamed = {name for name in schema.names if name.startswith(("__index_level_", "__null_dask_index__"))}
    return unnamed | {name for name in stated if isinstance(name, str)}


def storage(kind: pa.DataType) -> pa.DataType:
    return getattr(kind, "storage_type", kind)


def is_textual(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return arrow.is_text(kind) or arrow.is_bytes(kind)


def _reconcile(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    if a == b or pa.types.is_null(b):
        return a
    if pa.types.is_null(a):
        return b
    if is_textual(a) and is_textual(b):
        is_text = all(arrow.is_text(getattr(kind, "value_type", kind)) for kind in (a, b))
        return pa.large_string() if is_text else pa.large_binary()
    if arrow.is_number(a) and arrow.is_number(b):
        is_whole = all(pa.types.is_integer(kind) or pa.types.is_boolean(kind) for kind in (a, b))
        return pa.int64() if is_whole and pa.uint64() not in (a, b) else pa.float64()
    if arrow.is_time(a) and arrow.is_time(b):
        return pa.timestamp("us")
    if arrow.is_list(a) and arrow.is_list(b) and (values := _reconcile(a.value_type, b.value_type)) is not None:
        return pa.large_list(values)
    return a if arrow.is_spark_vector(a) and arrow.is_spark_vector(b) else None


def common_schema(
    parts: Iterable[tuple[str, Mapping[str, pa.DataType]]], picked: Sequence[str]
) -> dict[str, pa.DataType]:
    """The type that holds each picked column of every (name of a file, its columns)."""
    schema: dict[str, pa.DataType] = dict.fromkeys(picked, pa.null())
    first_seen: dict[str, str] = {}
    for where, columns in parts:
        for name in picked:
            if name not in columns:
                raise Error(
                    f"{where} has no column {name!r}, which other files have. Its nearest names are "
                    f"{listed(nearest(name, columns))}. Add the column, or put it in exclude."
                )
            kind = _reconcile(schema[name], columns[name])
            if kind is None:
                raise Error(
                    f"Column {name!r} is {str(columns[name])!r} in {where} but {str(schema[name])!r} in "
                    f"{first_seen[name]}, and the two cannot be reconciled. Give it one type, or put it in exclude. "
                    "In CSV files, categorical reads it as text."
                )
            if pa.types.is_null(schema[name]):
                first_seen[name] = where
            schema[name] = kind
    return schema


def conform(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """The column in its common type. Text becomes a dictionary, so that each string is handled once."""
    if isinstance(column.type, pa.BaseExtensionType):
        column = column.cast(column.type.storage_type)
    if is_textual(kind):
        values = pa.large_string() if arrow.is_text(getattr(kind, "value_type", kind)) else pa.large_binary()
        if not pa.types.is_dictionary(column.type):
            column = column.cast(values).dictionary_encode()
        elif any(chunk.dictionary.null_count for chunk in column.chunks):  # Arrow cannot join such dictionaries.
            column = column.cast(pa.dictionary(pa.int32(), values)).cast(values).dictionary_encode()
        kind = pa.dictionary(pa.int32(), values)
    elif pa.types.is_dictionary(kind):  # Joined, the chunks may have more values than narrow codes can number.
        kind = pa.dictionary(pa.int32(), kind.value_type)
    return column if column.type == kind else column.cast(kind, safe=False)


def width(kind: pa.DataType) -> int:
    """Bytes for each row, or 0 if that depends on the values."""
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return max(int(kind.bit_width) // 8, 1)
    return 1 if pa.types.is_null(kind) else 0

"""Arrow arrays as NumPy arrays, and back. pyarrow's own conversions import pandas."""

from typing import Any

import numpy as np
import pyarrow as pa

from logitmill.kernels.columns import Array

_TICKS_PER_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}
_NUMBERS = {pa.from_numpy_dtype(dtype).id: dtype for dtype in map(np.dtype, "bhiqBHIQefd")}

# Arrow's own tests of a type are one call for each kind, which adds up in a small fit.
_TEXTS, _BYTES, _TIMES, _OTHER_NUMBERS, _LISTS = (
    frozenset(kind.id for kind in kinds)
    for kinds in (
        (pa.string(), pa.large_string(), pa.string_view()),
        (pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1)),
        (pa.date32(), pa.date64(), pa.timestamp("s")),
        (pa.bool_(), pa.null()),
        (pa.list_(pa.null()), pa.large_list(pa.null()), pa.list_(pa.null(), 1)),
    )
)


def is_text(kind: pa.DataType) -> bool:
    return kind.id in _TEXTS


def is_bytes(kind: pa.DataType) -> bool:
    return kind.id in _BYTES


def is_time(kind: pa.DataType) -> bool:
    return kind.id in _TIMES


def is_number(kind: pa.DataType) -> bool:
    return kind.id in _NUMBERS or kind.id in _OTHER_NUMBERS or pa.types.is_decimal(kind)


def is_list(kind: pa.DataType) -> bool:
    return kind.id in _LISTS


def is_spark_vector(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and [field.name for field in kind] == [
        "type",
        "size",
        "indices",
        "values",
    ]


def single(column: Any) -> Any:
    """One array, whether or not the column came in chunks."""
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def _bits(buffer: pa.Buffer, offset: int, count: int) -> Array:
    packed = np.frombuffer(buffer, np.uint8)[offset // 8 : (offset + count + 7) // 8]
    return np.unpackbits(packed, bitorder="little")[offset % 8 :][:count].view(np.bool_)


def valid(array: pa.Array) -> Array:
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count == 0)
    return _bits(array.buffers()[0], array.offset, len(array))


def view(array: pa.Array) -> Array:
    """The values of a numeric or boolean array. Null slots hold anything."""
    dtype, buffer = _NUMBERS.get(array.type.id), array.buffers()[1]
    if dtype is None:
        return _bits(buffer or b"", array.offset, len(array))
    return np.frombuffer(buffer or b"", dtype, len(array), array.offset * dtype.itemsize)


def floats(array: pa.Array) -> Array:
    """Any numeric array as NumPy values, with NaN for null. Dates and timestamps count days since 1970."""
    kind = array.type
    if kind.id in _NUMBERS or pa.types.is_boolean(kind):
        values = view(array)
    elif pa.types.is_dictionary(kind):
        return floats(array.dictionary_decode())
    elif kind == pa.date32():
        values = view(array.view(pa.int32()))
    elif is_time(kind):
        values = view(array.view(pa.int64())) / _TICKS_PER_DAY[getattr(kind, "unit", "ms")]
    else:
        values = view(array.cast(pa.float64()))
    if array.null_count:
        return np.where(valid(array), values, np.result_type(values.dtype, np.float32).type("nan"))
    return values


def from_numpy(values: Array) -> pa.Array:
    if values.dtype.kind not in "biuf":
        return pa.array(values, from_pandas=True)
    packed = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(packed)])


def as_levels(column: pa.Array) -> pa.Array:
    """The column in a form that prints equal values alike, whatever their type: 7, 7.0 and 7.00 as "7"."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if not (pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_timestamp(kind)):
        return column
    column = column.cast(pa.float32()) if pa.types.is_float16(kind) else column
    column = (
        column.cast(pa.decimal128(38, kind.scale)) if pa.types.is_decimal(kind) and kind.byte_width < 16 else column
    )
    coded = column.dictionary_encode()
    return pa.DictionaryArray.from_arrays(coded.indices, _shortest_texts(coded.dictionary), safe=False)


def _shortest_texts(values: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    if pa.types.is_floating(values.type):
        numbers = floats(values)
        is_whole = (numbers == np.trunc(numbers)) & (np.abs(numbers) < 2.0**63)
        whole = from_numpy(np.where(is_whole, numbers, 0).astype(np.int64)).cast(pa.string())
        texts = pc.if_else(from_numpy(is_whole), whole, values.cast(pa.string()))
        return pc.if_else(from_numpy(np.isnan(numbers)), pa.nulls(len(values), pa.string()), texts)
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp(values.type.unit))  # In UTC. Midnight is printed as its date.
    needless_zeros = r"(\.\d*[1-9])0+$|^(0)E-\d+$|( 00:00:00)?(\.0+)?$"
    return pc.replace_substring_regex(values.cast(pa.string()), needless_zeros, r"\1\2")

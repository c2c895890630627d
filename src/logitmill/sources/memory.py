"""Data that is already in memory: Arrow tables, pandas frames, NumPy and SciPy matrices."""

import functools
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.encoding.recipe import MATRIX, SPARSE_MATRIX
from logitmill.encoding.rows import Chunk
from logitmill.errors import Error
from logitmill.sources import types
from logitmill.sources.base import (
    MIB,
    Costs,
    Locator,
    Reading,
    Shard,
    Source,
    Wanted,
    check_unique,
    even_step,
)
from logitmill.sources.filters import columns_to_read

_LARGEST_COPY = 4 * MIB
_CACHED_BYTES = 1 << 17  # A transposition is quicker in blocks that stay in cache.
_IN_MEMORY = Locator(["the data"], np.zeros(1, np.int64))


def as_column(values: Any, what: str) -> Any:
    """A sequence or a series, as a NumPy vector of numbers or else in Arrow's form."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        return _converted(values)
    if str(getattr(values, "dtype", None)) == "Object":  # Polars would hand over their addresses.
        raise Error(f"The values of {what} are Python objects. Convert them, or leave them out with exclude.")
    if getattr(getattr(values, "dtype", None), "kind", None) == "c":
        raise Error(f"Complex data not supported: {what} holds complex numbers.")
    if hasattr(values, "get_chunks") and values.dtype.is_numeric() and values.n_chunks() > 1:
        return pa.chunked_array([as_column(chunk, what) for chunk in values.get_chunks()])  # Polars would join them.
    try:
        return values.to_arrow() if hasattr(values, "to_arrow") else _converted(_without_pandas_types(values))
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise Error(f"The values of {what} are not of one usable type: {error}") from error


def _without_pandas_types(values: Any) -> Any:
    """Sparse series, and categories that are intervals (from `cut`), periods or a mix of types."""
    dtype = getattr(values, "dtype", None)
    if hasattr(dtype, "fill_value"):
        return np.asarray(values)
    categories = getattr(dtype, "categories", None)
    if categories is not None and categories.inferred_type in ("interval", "period", "mixed", "mixed-integer"):
        codes = np.asarray(getattr(values, "cat", values).codes)
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), [str(level) for level in categories])
    return values


def _converted(values: Any) -> Any:
    is_numpy = isinstance(getattr(values, "dtype", None), np.dtype)
    if is_numpy and values.dtype.kind in "biuf" and not isinstance(values, np.ma.MaskedArray):
        vector = np.asarray(values)
        return vector if vector.dtype.isnative and vector.itemsize <= 8 else vector.astype(np.float64)
    return pa.array(values, from_pandas=True)


@functools.lru_cache(maxsize=64)
def _array_type(dtype: np.dtype[Any], *width: int) -> pa.DataType:
    return pa.list_(pa.from_numpy_dtype(dtype), *width) if width else pa.from_numpy_dtype(dtype)


def column_type(column: Any) -> pa.DataType:
    if isinstance(column, np.ndarray):
        return _array_type(column.dtype, *column.shape[1:])
    return types.storage(column.type) if hasattr(column, "type") else SPARSE_MATRIX


def content_checksum(column: Any) -> int:
    if isinstance(column, np.ndarray):
        step = max(MIB // max(column[:1].nbytes, 1), 1)
        parts: Any = (np.ascontiguousarray(column[start : start + step]) for start in range(0, len(column), step))
    elif hasattr(column, "indptr"):
        parts = (column.indptr, column.indices, column.data)
    else:  # Null slots hold garbage, so hash what the values are and not their buffers.
        parts = (_printed(arrow.single(column.slice(start, 1 << 16))) for start in range(0, len(column), 1 << 16))
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return checksum


def _printed(column: pa.Array) -> Any:
    if arrow.is_number(column.type) or arrow.is_time(column.type):
        return arrow.floats(column)
    return repr(column.to_pylist()).encode()


def _rows_of(matrix: Any, span: range) -> Any:
    """A view of some rows of a CSR matrix. SciPy's slices, and its constructor, would copy them."""
    part, (first, last) = type(matrix)((len(span), matrix.shape[1])), matrix.indptr[[span.start, span.stop]]
    part.indptr = matrix.indptr[span.start : span.stop + 1] - first
    part.indices, part.data = matrix.indices[first:last], matrix.data[first:last]
    return part


@dataclass(frozen=True)
class _Slice:
    columns: Mapping[str, Any]
    span: range
    copied: int

    @property
    def rows(self) -> int:
        return len(self.span)

    def costs(self) -> Costs:
        return Costs(*[self.copied] * 4)

    def read(self, reading: Reading) -> Iterator[Chunk]:
        columns = {}
        for name, whole in self.columns.items():
            column = _rows_of(whole, self.span) if hasattr(whole, "indptr") else whole[self.span.start : self.span.stop]
            if isinstance(column, pa.ChunkedArray):
                column = arrow.single(types.conform(column, types.storage(column.type)))
            columns[name] = column
        yield Chunk(columns, self.span, _IN_MEMORY)


class MemorySource(Source):
    name, locate, is_resident = "the data", _IN_MEMORY, True

    def __init__(self, columns: Mapping[str, Any], rows: int, unused: list[str]) -> None:
        self._columns = {n: pa.chunked_array([c]) if isinstance(c, pa.Array) else c for n, c in columns.items()}
        self.schema = {name: column_type(column) for name, column in columns.items()}
        self.rows, self.unused = rows, unused
        self.row_bytes = self._copied = 1.0
        for column in self._columns.values():
            size = (2 * column.data.nbytes if hasattr(column, "indptr") else column.nbytes) / max(rows, 1)
            self.row_bytes += size
            self._copied += 0 if isinstance(column, np.ndarray) and column.dtype in ("f4", "f8") else 2 * size + 8

    def shards(self, batch_rows: int) -> list[Shard]:
        step = even_step(self.rows, batch_rows)
        spans = (range(start, min(start + step, self.rows)) for start in range(0, self.rows, step))
        return [_Slice(self._columns, span, int(len(span) * self._copied)) for span in spans]

    def vector_length(self, name: str) -> int:
        column = self._columns[name]
        return int(column.shape[1]) if hasattr(column, "shape") else super().vector_length(name)

    def fingerprint(self) -> list[Any]:
        return [[name, self.rows, content_checksum(column)] for name, column in self._columns.items()]


def table_source(columns: list[tuple[str, Any]], rows: int, wanted: Wanted, index: set[str]) -> MemorySource:
    """From (name, values) pairs. Only the needed columns are converted."""
    names, given = [name for name, _ in columns], dict(columns)
    picked = columns_to_read(names, "the data", wanted, index)
    check_unique(names, picked, "the data")
    converted = {name: as_column(given[name], f"column {name!r}") for name in picked}
    return MemorySource(converted, rows, [name for name in names if name not in converted])


def _with_days(matrix: Any) -> Any:
    """Dates as days since 1970. NumPy's cast would give their ticks, and a vast number for a gap."""
    if matrix.dtype.kind == "M":
        return (matrix - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    if matrix.dtype != object:
        return matrix
    matrix = matrix.copy()
    for j, column in enumerate(matrix.T):
        if any(issubclass(kind, date | np.datetime64) for kind in set(map(type, column))):
            column[:] = arrow.floats(as_column(column, f"column {j} of X"))
    return matrix


def as_matrix(X: Any) -> Any:
    """A NumPy matrix of numbers or a SciPy CSR matrix. The wording of errors is what scikit-learn checks for."""
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(X.mask, np.float64("nan"), as_matrix(X.data))
    matrix = X if hasattr(X, "tocsr") else np.asarray(X)
    if matrix.dtype.kind == "c":
        raise Error("Complex data not supported: X holds complex numbers.")
    if matrix.ndim != 2:
        raise Error(
            f"X must be a path, a table or a 2-dimensional array, but it has the shape {matrix.shape}. "
            "Reshape your data with X.reshape(-1, 1) if it is one column, or with X.reshape(1, -1) if it is one row."
        )
    if matrix.shape[1] == 0:
        raise Error(f"X has 0 feature(s) (shape={matrix.shape}) while a minimum of 1 is required.")
    if hasattr(matrix, "tocsr"):
        return matrix.tocsr()
    if matrix.dtype.kind in "biuf" and matrix.dtype.isnative and matrix.itemsize <= 8:
        return matrix
    if matrix.dtype.kind == "m":
        raise Error("X holds durations. Convert them to numbers, as in X / np.timedelta64(1, 's').")
    try:
        return _with_days(matrix).astype(np.float64, copy=False)
    except ValueError as error:
        raise Error(f"An array X must hold numbers ({error}). For categories, pass a table or a frame.") from error


def by_columns_if_small(X: Any, memory_limit: int) -> Any:
    """Kernels read a column-major matrix in place, and gather any other at each pass. So a small copy pays."""
    is_small = type(X) is np.ndarray and X.ndim == 2 and X.nbytes <= min(_LARGEST_COPY, memory_limit // 32)
    if not is_small or X.flags.f_contiguous:
        return X
    copy, step = np.empty(X.shape, X.dtype, "F"), max(_CACHED_BYTES // X[0].nbytes, 64)
    for start in range(0, len(X), step):
        copy[start : start + step] = X[start : start + step]
    return copy


def matrix_source(matrix: Any, wanted: Wanted) -> MemorySource:
    """One column of vectors, or the columns x0, x1 and so on where settings name them."""
    if wanted.named and MATRIX not in wanted.named and isinstance(matrix, np.ndarray):
        return table_source([(f"x{j}", column) for j, column in enumerate(matrix.T)], len(matrix), wanted, set())
    if wanted.named and MATRIX not in wanted.named:
        raise Error(f"A sparse matrix has no column names, so it has no {min(wanted.named)!r}. Slice it instead.")
    wanted.pick([MATRIX], "the data")
    return MemorySource({MATRIX: matrix}, matrix.shape[0], [])

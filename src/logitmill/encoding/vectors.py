"""List columns and Spark ML vectors as matrices."""

from typing import Any

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.encoding.features import LARGEST_VALUE
from logitmill.encoding.recipe import Input
from logitmill.encoding.rows import Chunk, Sparse
from logitmill.errors import Error
from logitmill.kernels.columns import Array

_SPARK_SPARSE = 0


def vector_lengths(column: pa.Array) -> Array:
    """Each row's length, or NaN where it is null."""
    if not arrow.is_spark_vector(column.type):
        return arrow.floats(column.value_lengths())
    form, size, _, values = column.flatten()
    return np.where(arrow.floats(form) == _SPARK_SPARSE, arrow.floats(size), vector_lengths(values))


def _present(chunk: Chunk, given: Input) -> Array:
    lengths = vector_lengths(chunk.columns[given.name])
    present = ~np.isnan(lengths)
    for row in np.flatnonzero(present & (lengths != given.size))[:1]:
        raise Error(
            f"Column {given.name!r} has a vector of length {lengths[row]:.0f} in {chunk.where(row)}, but its "
            f"vectors must all have length {given.size}. To leave it out, put it in exclude."
        )
    return np.asarray(present)


def _spark_matrix(chunk: Chunk, given: Input) -> Any:
    form, _, indices, values = chunk.columns[given.name].flatten()
    counts = np.nan_to_num(vector_lengths(values)).astype(np.int64)
    starts = np.append(0, np.cumsum(counts))
    is_sparse = arrow.floats(form) == _SPARK_SPARSE
    stated = arrow.floats(indices.flatten())
    paired = np.array_equal(np.nan_to_num(vector_lengths(indices)), counts * is_sparse)
    if not paired or not np.all((stated >= 0) & (stated < given.size)):
        raise Error(f"Column {given.name!r} has a sparse vector with impossible indices, from {chunk.where(0)} on.")
    columns = np.arange(starts[-1]) - np.repeat(starts[:-1], counts)
    columns[np.repeat(is_sparse, counts)] = stated
    return Sparse(starts, columns, arrow.floats(values.flatten()).astype(np.float64)).to_scipy(given.size)


def dense_matrix(chunk: Chunk, given: Input) -> Array:
    """[rows, size]. A null vector is missing in every position."""
    column = chunk.columns[given.name]
    if isinstance(column, np.ndarray):
        return column
    if not isinstance(column, pa.Array):
        return np.asarray(column.toarray())
    if pa.types.is_null(column.type):
        return np.full((len(column), given.size), np.nan)
    present = _present(chunk, given)
    if arrow.is_spark_vector(column.type):
        return np.where(present[:, None], _spark_matrix(chunk, given).toarray(), np.nan)
    values = arrow.floats(column.flatten()).reshape(int(present.sum()), given.size)
    if not column.null_count:
        return values
    matrix = np.full((len(column), given.size), np.nan, np.result_type(values.dtype, np.float32))
    matrix[present] = values
    return matrix


def sparse_matrix(chunk: Chunk, given: Input) -> Sparse:
    """An absent entry is zero, so a sparse column has no way to mark one as missing."""
    from scipy.sparse import csr_array

    column = chunk.columns[given.name]
    if isinstance(column, pa.Array) and arrow.is_spark_vector(column.type):
        for row in np.flatnonzero(~_present(chunk, given))[:1]:
            raise Error(f"Column {given.name!r} of sparse vectors is null in {chunk.where(row)}.")
        column = _spark_matrix(chunk, given)
    elif isinstance(column, pa.Array | np.ndarray):
        column = csr_array(dense_matrix(chunk, given))
    matrix = Sparse.from_scipy(column)
    if not len(matrix.values):
        return matrix
    if matrix.columns.view(np.uint32).max() >= given.size:  # SciPy does not check, and kernels trust them.
        raise Error(f"The sparse matrix has column indices outside its width, from {chunk.where(0)} on.")
    if not -LARGEST_VALUE <= matrix.values.min() <= matrix.values.max() <= LARGEST_VALUE:
        entry = np.argmin(np.abs(matrix.values) <= LARGEST_VALUE)
        term, row = given.position_name(matrix.columns[entry]), np.searchsorted(matrix.starts, entry, "right") - 1
        raise Error(
            f"Sparse column {term!r} holds {matrix.values[entry]} in {chunk.where(int(row))}. "
            f"Sparse values must not be NaN, infinity or beyond {LARGEST_VALUE:g}."
        )
    return matrix

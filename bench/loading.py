"""Parquet to the matrices that peers need, as quickly as we know how: on all cores, with one copy."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

CACHED_VALUES = 100_000  # A transpose is several times faster in blocks that stay in cache.


def open_parquet(path: Path) -> pq.ParquetFile:
    """Strings are read as dictionaries."""
    strings = [field.name for field in pq.read_schema(path) if pa.types.is_string(field.type)]
    return pq.ParquetFile(path, read_dictionary=strings, pre_buffer=False, memory_map=True)


def feature_names(path: Path) -> list[str]:
    return [name for name in pq.read_schema(path).names if name != "y"]


def load_dense(path: Path, order: str, dtype: type = np.float32) -> tuple[np.ndarray, np.ndarray]:
    names, metadata = feature_names(path), pq.read_metadata(path)
    starts = np.cumsum([0] + [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)])
    X, y = np.empty((metadata.num_rows, len(names)), dtype, order), np.empty(metadata.num_rows, np.int8)

    def fill(group: int) -> None:
        row = starts[group]
        for batch in pq.ParquetFile(path, metadata=metadata, pre_buffer=False, memory_map=True).iter_batches(
            row_groups=[group], use_threads=False
        ):
            rows = slice(row, row + len(batch))
            columns = [batch[name].to_numpy(zero_copy_only=False) for name in names]
            if order == "F":
                np.stack(columns, out=X[rows].T)
            else:
                _transpose(np.stack(columns), X[rows])
            y[rows] = batch["y"].to_numpy()
            row = rows.stop

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(fill, range(metadata.num_row_groups)))
    return X, y


def load_sparse(
    path: Path, dtype: type = np.float32, levels: dict[str, pa.Array] | None = None
) -> tuple[Any, np.ndarray, dict[str, pa.Array]]:
    """A one-hot CSR matrix, the label, and each string column's levels: those given, or those found."""
    return one_hot(open_parquet(path).read(), dtype, levels)


def one_hot(
    table: pa.Table, dtype: type, levels: dict[str, pa.Array] | None
) -> tuple[Any, np.ndarray, dict[str, pa.Array]]:
    from scipy.sparse import csr_array

    names = [name for name in table.column_names if name != "y"]
    strings = [name for name in names if pa.types.is_dictionary(table[name].type)]
    indices = np.empty((len(table), len(names)), np.int32)
    values = np.ones(indices.shape, dtype)

    def encode(name: str) -> tuple[np.ndarray, pa.Array]:
        column = table[name].combine_chunks()
        if levels is None:
            return column.indices.to_numpy(), column.dictionary
        return pc.index_in(column.dictionary, levels[name]).take(column.indices).to_numpy(), levels[name]

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        codes, found = zip(*pool.map(encode, strings), strict=True)
        numbers = [table[name].to_numpy() for name in names if name not in strings]
        starts = np.cumsum([len(numbers), *map(len, found)], dtype=np.int32)

        def fill(row: int) -> None:
            rows = slice(row, row + 8192)
            values[rows, : len(numbers)] = np.stack([column[rows] for column in numbers]).T
            indices[rows, : len(numbers)] = np.arange(len(numbers))
            indices[rows, len(numbers) :] = (np.stack([code[rows] for code in codes]) + starts[:-1, None]).T

        list(pool.map(fill, range(0, len(table), 8192)))
    row_starts = np.arange(0, indices.size + 1, len(names), dtype=np.int32)
    X = csr_array((values.ravel(), indices.ravel(), row_starts), shape=(len(table), starts[-1]))
    return X, table["y"].to_numpy(), dict(zip(strings, found, strict=True))


def sparse_terms(path: Path, levels: dict[str, pa.Array]) -> list[str]:
    """The names of `load_sparse`'s columns."""
    numbers = [name for name in feature_names(path) if name not in levels]
    return numbers + [f"{name}={level}" for name, found in levels.items() for level in found.to_pylist()]


def _transpose(columns: np.ndarray, out: np.ndarray) -> None:
    block = CACHED_VALUES // len(columns)
    for row in range(0, len(out), block):
        out[row : row + block] = columns[:, row : row + block].T

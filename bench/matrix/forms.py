"""A Parquet file in the other forms in which users hold data, and the peers' quickest way from each to a matrix."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench.loading import feature_names, load_dense, load_sparse, one_hot, open_parquet, sparse_terms
from bench.objective import missing_term

FORMS = {
    "parquet": "Parquet",
    "csv": "CSV",
    "files": "Parquet files of 100 rows",
    "numpy": "NumPy",
    "pandas": "pandas",
    "polars": "Polars",
    "sparse": "SciPy sparse",
}
ROWS_PER_FILE = 100


class Data:
    """Making one is not timed: `given` is what the user starts with, and `label` what goes with it."""

    def __init__(self, path: Path, form: str) -> None:
        self.path, self.form, self.label = path, form, "y"
        self.terms = feature_names(path)
        types = pq.read_schema(path).types
        self.has_strings = pa.string() in types
        self.dtype = np.float64 if self.has_strings or form == "sparse" or pa.float64() in types else np.float32
        self.has_nulls = pq.read_metadata(path).row_group(0).column(0).statistics.null_count > 0
        self.levels: dict[str, pa.Array] | None = None  # Found by the first call for a matrix, and then kept.
        self.is_matrix = form in ("numpy", "sparse")
        self.given = self._as_given()

    def _as_given(self) -> Any:
        if self.form == "parquet":
            return self.path
        if self.form in ("csv", "files"):
            return _copy_on_disk(self.path, self.form)
        if self.form == "pandas":
            return pq.read_table(self.path).to_pandas()
        if self.form == "polars":
            import polars

            return polars.read_parquet(self.path)
        if self.has_strings:
            X, self.label, levels = load_sparse(self.path, np.float64)
            self.terms = sparse_terms(self.path, levels)
            return X
        from scipy.sparse import csr_array

        X, self.label = load_dense(self.path, "C", self.dtype)
        return csr_array(X) if self.form == "sparse" else X

    def matrix(self, order: str, dtype: type | None = None) -> tuple[Any, np.ndarray]:
        """X and y for a peer. `terms` then names the columns."""
        dtype = dtype or self.dtype
        if self.is_matrix:
            return self.given.astype(dtype, copy=False), self.label
        if self.has_strings:
            X, y, self.levels = one_hot(self._table(), dtype, self.levels)
            self.terms = sparse_terms(self.path, self.levels)
            return X, y
        if self.form != "parquet" or pq.read_metadata(self.path).num_row_groups == 1:
            return self._from_frame(order, dtype)
        X, y = load_dense(self.path, order, dtype)
        return (self._imputed(X) if self.has_nulls else X), y

    def categorical_frame(self) -> tuple[Any, np.ndarray]:
        """For glum, which is fastest on categories that are not expanded."""
        table = self._table().unify_dictionaries()
        strings = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
        self.terms = sparse_terms(self.path, {name: table[name].chunk(0).dictionary for name in strings})
        return table.drop_columns("y").to_pandas(), table["y"].to_numpy()

    def _from_frame(self, order: str, dtype: type) -> tuple[np.ndarray, np.ndarray]:
        import polars

        if self.form == "pandas":
            X, y = np.asarray(self.given.drop(columns="y"), dtype), self.given["y"].to_numpy()
        else:
            frame = self._polars()
            features = frame.drop("y").cast(polars.Float32 if dtype is np.float32 else polars.Float64)
            X, y = features.to_numpy(order="c" if order == "C" else "fortran"), frame["y"].to_numpy()
        return (self._imputed(X) if self.has_nulls else X), y

    def _polars(self) -> Any:
        import polars

        if self.form == "polars":
            return self.given
        return polars.read_csv(self.given) if self.form == "csv" else polars.read_parquet(self.given)

    def _table(self) -> pa.Table:
        """With strings as dictionaries."""
        if self.form == "parquet":
            return open_parquet(self.path).read()
        table = pa.table(self.given) if self.form == "pandas" else self._polars().to_arrow()

        def coded(column: pa.ChunkedArray) -> pa.ChunkedArray:
            return column.dictionary_encode() if pa.types.is_large_string(column.type) else column

        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            return pa.table(list(pool.map(coded, table.columns)), table.column_names)

    def _imputed(self, X: np.ndarray) -> np.ndarray:
        """The mean for each null, and an indicator for each column."""
        names, is_missing = feature_names(self.path), np.isnan(X)
        self.terms = names + [missing_term(name) for name in names]
        known = np.where(is_missing, 0, X)
        means = known.sum(axis=0, dtype=float) / (len(X) - np.count_nonzero(is_missing, axis=0))
        return np.hstack([known + is_missing * means.astype(X.dtype), is_missing])


def _copy_on_disk(path: Path, form: str) -> Path:
    """The rows as a CSV file or as a folder of small files, written beside them if missing."""
    import polars

    copy, unfinished = path.with_suffix(f".{form}"), path.with_suffix(f".{form}-{os.getpid()}")
    if copy.exists():
        return copy
    if form == "csv":
        polars.read_parquet(path).write_csv(unfinished)
    else:
        unfinished.mkdir()
        table = pq.read_table(path)
        for start in range(0, len(table), ROWS_PER_FILE):
            pq.write_table(table.slice(start, ROWS_PER_FILE), unfinished / f"{start:09}.parquet")
    return unfinished.rename(copy)

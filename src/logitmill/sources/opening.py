"""Tell what kind of data the user has given, and open it."""

import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from logitmill.errors import Error
from logitmill.sources import memory, types
from logitmill.sources.base import Source, Wanted
from logitmill.sources.csv import CSV, is_csv
from logitmill.sources.dask_frames import is_dask_frame, only_on_client, open_frame
from logitmill.sources.filters import with_filter_columns


def _is_a(value: Any, module: str, name: str) -> bool:
    """isinstance, without importing a library that the user has not."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def is_path(X: Any) -> bool:
    paths = X if isinstance(X, list | tuple) else [X]
    return bool(paths) and all(isinstance(path, str | os.PathLike) for path in paths)


def may_hold_credentials(X: Any) -> bool:
    """Whether it is a URI with a user or options, or a dataset on a file system that would pickle its keys."""
    X = X.path if isinstance(X, CSV) else X
    if is_path(X):
        paths = map(os.fspath, X if isinstance(X, list | tuple) else [X])
        return any("://" in path and ("@" in path or "?" in path) for path in paths)
    if _is_a(X, "pyarrow.dataset", "UnionDataset"):
        return any(map(may_hold_credentials, X.children))
    return _is_a(X, "pyarrow.dataset", "FileSystemDataset") and getattr(X.filesystem, "type_name", "") != "local"


def is_matrix(X: Any) -> bool:
    """Whether the data has no column names."""
    if type(X) is np.ndarray or hasattr(type(X), "tocsr"):  # One of SciPy's sparse formats is a dict.
        return True
    if is_dask_frame(X):
        return False
    if _is_a(X, "pandas", "DataFrame"):
        return not any(isinstance(name, str) for name in X.columns) and all(kind.kind in "biuf" for kind in X.dtypes)
    if _is_a(X, "pandas", "Series") or _is_a(X, "polars", "Series") or isinstance(X, pa.ChunkedArray):
        return True
    is_table = isinstance(X, CSV | dict) or hasattr(X, "__arrow_c_stream__") or _is_a(X, "polars", "LazyFrame")
    return not (
        is_table or is_path(X) or _is_a(X, "pyarrow.dataset", "Dataset") or _is_a(X, "pyarrow.dataset", "Scanner")
    )


def _open_files(X: Any, wanted: Wanted) -> Source:
    from logitmill.sources.files import find_files

    files = find_files(X.path if isinstance(X, CSV) else X)
    name = files[0].name if len(files) == 1 else f"the data in {files[0].name} and {len(files) - 1:,} more files"
    texts = [file for file in files if isinstance(X, CSV) or is_csv(file.path)]
    if not texts:
        from logitmill.sources.parquet import ParquetSource

        return ParquetSource(files, wanted, name)
    if wanted.client is not None:
        raise only_on_client(f"text such as {texts[0].name}")
    if len(texts) < len(files):
        other = next(file for file in files if not is_csv(file.path))
        raise Error(f"The data holds both text ({texts[0].name}) and other files ({other.name}). Choose with a glob.")
    from logitmill.sources.streams import csv_source

    return csv_source(files, X if isinstance(X, CSV) else CSV(X), wanted, name)


def _is_plain_parquet(dataset: Any) -> bool:
    """Whether reading a dataset's files gives what the dataset would: it has no filter, types or subsets of its own."""
    if not _is_a(dataset, "pyarrow.dataset", "FileSystemDataset") or dataset.format.default_extname != "parquet":
        return False
    if dataset._scan_options or dataset.filesystem is None or not dataset.files:
        return False
    stated = {field.name: field.type for field in dataset.schema}
    for number, fragment in enumerate(dataset.get_fragments()):
        # The schema is by default the first file's, and the other files may drift from that.
        is_retyped = number == 0 and any(stated.get(own.name, own.type) != own.type for own in fragment.physical_schema)
        if is_retyped or fragment.num_row_groups < fragment.metadata.num_row_groups:
            return False
    return True


def _open_dataset(dataset: Any, wanted: Wanted) -> Source:
    """The dataset's schema says which columns there are, and in what order."""
    from logitmill.sources.files import dataset_files
    from logitmill.sources.parquet import ParquetSource

    stated, index = dataset.schema.names, types.index_columns(dataset.schema) - set(wanted.named)

    def pick(_: list[str], where: str) -> list[str]:
        return wanted.pick([name for name in stated if name not in index], where)

    return ParquetSource(dataset_files(dataset), wanted._replace(pick=pick), "the dataset")


def _open_query(names: list[str], index: set[str], run: Callable[[list[str]], Any], wanted: Wanted) -> Source:
    """A stream that is yet to start, and so can be asked for only the columns that are needed."""
    from logitmill.sources.streams import stream_source

    picked = wanted.pick([name for name in names if name not in index or name in wanted.named], "the data")
    needed = with_filter_columns(picked, names, wanted)
    source = stream_source(run(needed or names[:1]), wanted._replace(pick=lambda *_: picked))
    source.unused = [name for name in names if name not in source.schema]
    return source


def open_source(X: Any, wanted: Wanted) -> Source:
    if is_dask_frame(X):
        return open_frame(X, wanted)
    if wanted.client is not None and not (is_path(X) or _is_plain_parquet(X)):
        raise only_on_client(f"this {type(X).__name__}")
    if is_matrix(X):
        return memory.matrix_source(memory.as_matrix(X), wanted)
    if isinstance(X, CSV) or is_path(X):
        return _open_files(X, wanted)
    if isinstance(X, dict):
        return memory.table_source([(str(name), [value]) for name, value in X.items()], 1, wanted, set())
    if isinstance(X, pa.Table | pa.RecordBatch):
        columns = list(zip(X.schema.names, X.columns, strict=True))
        return memory.table_source(columns, len(X), wanted, types.index_columns(X.schema))
    if _is_a(X, "pandas", "DataFrame"):
        return memory.table_source([(str(name), column) for name, column in X.items()], len(X), wanted, set())
    if _is_a(X, "polars", "DataFrame"):
        return memory.table_source([(column.name, column) for column in X], len(X), wanted, set())
    if _is_plain_parquet(X):
        return _open_dataset(X, wanted)
    if _is_a(X, "polars", "LazyFrame"):
        return _open_query(X.collect_schema().names(), set(), lambda names: X.select(names).collect_batches(), wanted)
    if _is_a(X, "pyarrow.dataset", "Dataset"):
        index = types.index_columns(X.schema)
        return _open_query(X.schema.names, index, lambda names: X.scanner(columns=names).to_reader(), wanted)
    from logitmill.sources.streams import stream_source

    return stream_source(X.to_reader() if _is_a(X, "pyarrow.dataset", "Scanner") else X, wanted)

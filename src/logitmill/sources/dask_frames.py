"""A Dask DataFrame as a source. With a client its partitions stay on the workers, and without one they stream."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.encoding.rows import Chunk
from logitmill.errors import Error
from logitmill.sources import types
from logitmill.sources.base import Costs, Locator, Reading, Shard, Source, Wanted, check_unique, even_step
from logitmill.sources.filters import columns_to_read
from logitmill.sources.memory import as_column, content_checksum

_NAME = "the Dask DataFrame"
_AT_HAND: ContextVar[pa.Table] = ContextVar("the partition of the running task")


def is_dask_frame(X: Any) -> bool:
    return "dask.dataframe" in sys.modules and isinstance(X, sys.modules["dask.dataframe"].DataFrame)


def only_on_client(what: str) -> Error:
    return Error(
        f"With a client, workers read the data themselves, and they cannot read {what}. Give Parquet files on shared "
        "or object storage, or a Dask DataFrame (dask.dataframe.read_csv, from_pandas). Or set client to None."
    )


def _table(partition: Any) -> pa.Table:
    columns = {str(name): as_column(values, f"column {str(name)!r}") for name, values in partition.items()}
    return pa.table({name: arrow.from_numpy(c) if isinstance(c, np.ndarray) else c for name, c in columns.items()})


class _Outline(NamedTuple):
    rows: int
    nbytes: int
    columns: dict[str, pa.DataType]


def _outline(table: pa.Table) -> _Outline:
    return _Outline(len(table), table.nbytes, {field.name: types.storage(field.type) for field in table.schema})


def _checksums(table: pa.Table) -> list[int]:
    return [content_checksum(column) for column in table.columns]


def _title(number: int) -> str:
    return f"partition {number} of {_NAME}"


@contextmanager
def at_hand(table: pa.Table) -> Iterator[None]:
    """On a worker, a shard reads the table that Dask has passed to its task."""
    token = _AT_HAND.set(table)
    try:
        yield
    finally:
        _AT_HAND.reset(token)


@dataclass(frozen=True)
class _Partition:
    source: SpreadFrame
    number: int
    span: range
    batch_rows: int

    @property
    def rows(self) -> int:
        return len(self.span)

    def costs(self) -> Costs:
        return Costs(*[int(4 * min(self.rows, self.batch_rows) * self.source.row_bytes)] * 4)

    def read(self, reading: Reading) -> Iterator[Chunk]:
        source, step = self.source, even_step(self.rows, self.batch_rows)
        table = source.tables[self.number].result() if source.tables else _AT_HAND.get()
        if len(table) != self.rows:
            raise Error(f"When Dask computed it again, {_title(self.number)} had other rows. Save it as Parquet first.")
        for start in range(0, self.rows, step):
            part = table.slice(start, step)
            columns = {name: arrow.single(types.conform(part[name], kind)) for name, kind in source.schema.items()}
            yield Chunk(columns, self.span[start : start + step], source.locate)


class SpreadFrame(Source):
    """Each partition is computed once, as an Arrow table that Dask holds, and is one shard."""

    name = _NAME

    def __init__(self, partitions: Sequence[Any], picked: list[str], client: Any) -> None:
        self._client, self.tables = client, client.compute(partitions)  # Futures.
        try:
            outlines: list[_Outline] = self._of_each(_outline)
            filled = [(_title(k), outline.columns) for k, outline in enumerate(outlines) if outline.rows]
            self.schema = types.common_schema(filled or [(_NAME, outlines[0].columns)], picked)
        except BaseException:
            self.close()
            raise
        self._starts = np.cumsum([0, *(outline.rows for outline in outlines)]).tolist()
        self.rows = self._starts[-1]
        self.locate = Locator([_title(k) for k in range(len(outlines))], np.array(self._starts[:-1]))
        self.row_bytes = max(sum(outline.nbytes for outline in outlines) / max(self.rows, 1), 1.0)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_client": None, "tables": []}

    def _of_each(self, function: Any) -> list[Any]:
        futures = self._client.map(function, self.tables, pure=False)
        try:
            return list(self._client.gather(futures))
        finally:
            for future in futures:
                future.release()

    def shards(self, batch_rows: int) -> list[Shard]:
        spans = starmap(range, pairwise(self._starts))
        return [_Partition(self, number, span, batch_rows) for number, span in enumerate(spans)]

    def fingerprint(self) -> list[Any]:
        return [[_NAME, list(self.schema), self._starts, self._of_each(_checksums)]]

    def close(self) -> None:
        while self.tables:
            self.tables.pop().release()


def _streamed(partitions: Sequence[Any], wanted: Wanted) -> Source:
    from logitmill.sources.streams import SpooledSource

    source = SpooledSource(_NAME, wanted)
    for number, partition in enumerate(partitions):
        table = partition.compute()
        if len(table) or (not source.rows and number == len(partitions) - 1):  # An empty one's types mean little.
            source.add(_title(number), table.to_batches() or [pa.RecordBatch.from_pylist([], table.schema)])
    source.finish()
    return source


def open_frame(frame: Any, wanted: Wanted) -> Source:
    from dask.delayed import delayed

    names = [str(name) for name in frame.columns]
    picked = columns_to_read(names, _NAME, wanted)
    check_unique(names, picked, _NAME)
    needed = [name for name in frame.columns if str(name) in (picked or names[:1])]
    partitions = [delayed(_table)(partition) for partition in frame[needed].to_delayed()]
    source = _streamed(partitions, wanted) if wanted.client is None else SpreadFrame(partitions, picked, wanted.client)
    source.unused = [name for name in names if name not in source.schema]
    return source

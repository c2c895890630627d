"""Row filters: on decoded rows, and on the statistics of a row group."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.encoding.rows import Chunk
from logitmill.errors import Error
from logitmill.sources.base import Wanted
from logitmill.sources.types import conform

_ROW = "\0row"
# Statistics leave NaN out. It fails every plain comparison, but these can let it through.
_ADMITS_NAN = re.compile(r"!=|\w\(")


def columns_to_read(names: list[str], where: str, wanted: Wanted, index: Iterable[str] = ()) -> list[str]:
    """Those that the job picks, and those of its filter. A stored `index` is offered only if it is named."""
    hidden = set(index) - set(wanted.named)
    return with_filter_columns(wanted.pick([name for name in names if name not in hidden], where), names, wanted)


def with_filter_columns(picked: list[str], names: Collection[str], wanted: Wanted) -> list[str]:
    """An expression does not list its columns, so take every name that its text holds."""
    if wanted.filter is None:
        return picked
    text, chosen = str(wanted.filter), set(picked)
    return [name for name in names if name in chosen or _mentions(text, name)]


def _mentions(text: str, name: str) -> bool:
    return bool(name) and name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) is not None


def _objection(expression: Any, schema: Mapping[str, pa.DataType]) -> str | None:
    try:
        pa.schema(schema).empty_table().filter(expression)
    except (pa.ArrowException, TypeError) as error:
        return str(error).splitlines()[0]
    return None


@dataclass(frozen=True)
class RowFilter:
    expression: Any
    schema: dict[str, pa.DataType]  # The columns that it may read.
    takes_codes: bool  # Whether it works on text as chunks hold it, in dictionaries. Few of Arrow's functions do.

    @classmethod
    def checked(cls, expression: Any, schema: Mapping[str, pa.DataType]) -> RowFilter:
        import pyarrow.compute as pc

        if not isinstance(expression, pc.Expression):
            raise Error(f"filter must be a pyarrow expression, such as pc.field('age') > 30, not {expression!r}.")
        text = str(expression)
        used = {name: kind for name, kind in schema.items() if _mentions(text, name)}
        coded = {name: conform(pa.chunked_array([], kind), kind).type for name, kind in used.items()}
        if _objection(expression, coded) is None:
            return cls(expression, used, takes_codes=True)
        used = {name: kind.value_type if pa.types.is_dictionary(kind) else kind for name, kind in used.items()}
        if objection := _objection(expression, used):
            raise Error(f"The filter {text!r} does not fit the data: {objection}")
        return cls(expression, used, takes_codes=False)

    def __call__(self, chunk: Chunk) -> Chunk:
        columns = {name: chunk.columns[name] for name in self.schema}
        columns = {name: arrow.from_numpy(c) if isinstance(c, np.ndarray) else c for name, c in columns.items()}
        if not self.takes_codes:
            columns = {name: column.cast(self.schema[name]) for name, column in columns.items()}
        table = pa.table(columns | {_ROW: arrow.from_numpy(np.arange(len(chunk)))})
        try:
            kept = arrow.view(arrow.single(table.filter(self.expression)[_ROW]))
        except pa.ArrowException as error:
            raise Error(f"The filter {str(self.expression)!r} fails from {chunk.where(0)} on: {error}") from error
        return chunk if len(kept) == len(chunk) else chunk.take(kept)

    def row_groups(self, path: str, filesystem: Any, keys: Mapping[str, Any]) -> list[int] | None:
        """The row groups of a Parquet file that may hold a match, or None if statistics cannot tell."""
        import pyarrow.compute as pc
        import pyarrow.dataset as ds

        known = pc.scalar(True)
        for key, kind in self.schema.items():
            if key in keys:
                value = (keys[key] if isinstance(keys[key], pa.Scalar) else pa.scalar(keys[key])).cast(kind)
                known &= pc.field(key) == value if value.is_valid else pc.field(key).is_null()
        fragment = ds.ParquetFileFormat().make_fragment(path, filesystem, partition_expression=known)
        schema = pa.schema(self.schema)
        try:
            if not list(ds.FileSystemDataset([fragment], schema, fragment.format).get_fragments(self.expression)):
                return []  # The partition keys rule the file out.
            if _ADMITS_NAN.search(str(self.expression)) and any(map(pa.types.is_floating, schema.types)):
                return None
            return [group.id for group in fragment.subset(self.expression, schema).row_groups]
        except pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError:
            return None

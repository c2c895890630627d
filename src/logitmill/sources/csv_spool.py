"""One parse of a CSV file: the query, the checks on its batches, and the types that they settle."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.errors import Error, no_such_column
from logitmill.sources.csv_cells import Spelling, option
from logitmill.sources.csv_kinds import Kind, cell_kinds, column_kind, is_among, texts
from logitmill.sources.csv_layout import File, Layout

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_EMPTY_CELL = texts([""])[0]


@dataclass
class Column:
    name: str
    position: int
    kind: Kind
    declared: bool  # as text or as numeric
    seen: Counter[int] = field(default_factory=Counter)
    narrow: bool = True

    @property
    def is_text(self) -> bool:
        return self.kind in (Kind.TEXT, Kind.EMPTY)

    @property
    def in_doubt(self) -> bool:
        """Whether later cells may change its kind. In a numeric column they raise an error instead."""
        return not self.declared and self.kind in (Kind.EMPTY, Kind.BOOLEAN, Kind.TEXT)


def pick_columns(
    file: File, layout: Layout, names: list[str], text: Collection[str], numbers: Collection[str]
) -> list[Column]:
    positions = {name: position for position, name in layout.names.items()}
    copies = Counter(layout.names.values())
    picked = []
    for name in names:
        if name not in positions:
            raise no_such_column(name, positions, file.shown)
        if copies[name] > 1:
            raise Error(
                f"{file.shown} has {copies[name]} columns named {name!r}. Name all columns with {option('names', ...)}."
            )
        kind = Kind.TEXT if name in text else column_kind(layout.sample[positions[name]], name in numbers)
        picked.append(Column(name, positions[name], kind, name in text or name in numbers))
    return picked


@dataclass
class Spool:
    """One parse of a file, kept on disk with a file for each batch."""

    folder: Path
    file: File
    layout: Layout
    spelling: Spelling
    columns: list[Column]
    batches: int = 0
    rows: int = 0
    parsed: pa.Schema = field(init=False)

    def fill(self, database: "DuckDBPyConnection", source: str) -> bool:
        """Parse the file. False means that the sample misled: the kinds are corrected for another try."""
        for column in self.columns:
            column.seen, column.narrow = Counter(), True
        empty = [column for column in self.columns if column.kind is Kind.EMPTY]
        above = self.layout.above
        batch_rows = 2048 * max(1, 128 // (self.layout.width + 4))  # about 2 MB
        with database.sql(self._query(source)).to_arrow_reader(batch_rows) as reader:
            self.parsed = reader.schema
            for batch in reader:
                batch, above = batch.slice(min(above, len(batch))), max(0, above - len(batch))
                if not len(batch):
                    continue
                self._check(batch)
                batch = self._values(batch)
                with pa.ipc.new_stream(str(self.folder / str(self.batches)), batch.schema) as writer:
                    writer.write_batch(batch)
                self.batches, self.rows = self.batches + 1, self.rows + len(batch)
                # Sparse columns show their kind early, where starting again costs little.
                if self.batches == 1 and self._correct_kinds(empty):
                    return False
        return not self._correct_kinds(self.columns)

    def drain(self) -> Iterator[pa.RecordBatch]:
        schema = pa.schema([(column.name, self._type(column)) for column in self.columns])
        if not self.batches:
            yield pa.record_batch([pa.nulls(0, type) for type in schema.types], schema=schema)
        for index in range(self.batches):
            path = self.folder / str(index)
            with pa.OSFile(str(path)) as stream:
                batch = pa.ipc.open_stream(stream).read_next_batch()
            path.unlink()
            arrays = list(map(_as_type, batch.columns, schema.types))
            yield pa.record_batch(arrays, schema=schema) if arrays else batch.select([])

    def _type(self, column: Column) -> pa.DataType:
        if column.is_text:
            return pa.string() if column.kind is Kind.TEXT else pa.null()
        narrow = column.narrow and column.kind in (Kind.INTEGER, Kind.DATE)
        return self.parsed.field(f"{'n' if narrow else 'v'}{column.position}").type

    def _query(self, source: str) -> str:
        """For the cell c3: itself, or its value v3 and narrow value n3. `problem` is position:text."""
        spelling, width = self.spelling, self.layout.width
        ragged = f"c{width - 1} IS NULL OR trim(c{width}) <> ''"
        values, outputs, problems = ["*"], [], [f"WHEN {ragged} THEN '-1:' || c0"]
        for column in {column.position: column for column in self.columns}.values():
            i, kind = column.position, column.kind
            if column.in_doubt or column.is_text:
                outputs.append(f"c{i}")
            if column.is_text:
                continue
            values.append(f"{spelling.value(f'c{i}', kind)} AS v{i}")
            outputs.append(f"v{i}")
            if narrow := spelling.narrow_value(f"c{i}", f"v{i}", kind):
                outputs.append(f"{narrow} AS n{i}")
            if not column.in_doubt:
                problems.append(f"WHEN {spelling.is_unreadable(f'c{i}', f'v{i}')} THEN '{i}:' || c{i}")
        outputs.append(f"CASE {' '.join(problems)} END AS problem")
        return f"SELECT {', '.join(outputs)} FROM (SELECT {', '.join(values)} {source})"

    def _check(self, batch: pa.RecordBatch) -> None:
        problems = batch["problem"]
        if problems.null_count == len(problems):
            return
        index, problem = next(pair for pair in enumerate(problems.to_pylist()) if pair[1] is not None)
        position, cell = problem.split(":", 1)
        row, cell = self.rows + index, cell.strip()[:80]
        for column in self.columns:
            if column.position == int(position):
                raise self.spelling.unreadable(self.file.shown, column.name, column.kind, cell, row)
        raise Error(
            f"{self.file.shown}: row {row:,}, which starts with {cell!r}, does not have {self.layout.width} "
            f"fields separated by {self.layout.delimiter!r}. Mend or remove that row, or check "
            f"{option('delimiter', ...)} and {option('skip', ...)}."
        )

    def _values(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Note what the batch shows about each column, and keep its values in the narrowest type."""
        arrays = []
        for column in self.columns:
            text = self._text(column, batch[f"c{column.position}"]) if column.is_text or column.in_doubt else None
            arrays.append(text if column.is_text else _narrowest(column, batch))
        # A batch with no columns would lose its length.
        return (
            pa.record_batch(arrays, [column.name for column in self.columns]) if arrays else batch.select(["problem"])
        )

    def _text(self, column: Column, cells: pa.Array) -> pa.Array:
        """The cells trimmed, with their nulls, and counted by kind. Each distinct cell is looked at once."""
        import pyarrow.compute as pc

        coded, spelling = cells.dictionary_encode(null_encoding="encode"), self.spelling
        distinct = pc.coalesce(pc.utf8_trim_whitespace(coded.dictionary), _EMPTY_CELL)
        if column.in_doubt:
            kinds = cell_kinds(distinct, spelling.nulls, spelling.date_format)
            column.seen.update(dict(enumerate(np.bincount(kinds[arrow.view(coded.indices)]).tolist())))
        distinct = pc.if_else(is_among(distinct, ("", *spelling.nulls)), pa.nulls(len(distinct), pa.string()), distinct)
        return cells if distinct.equals(coded.dictionary) else distinct.take(coded.indices)

    def _correct_kinds(self, columns: list[Column]) -> bool:
        wrong = [column for column in columns if column.in_doubt and column_kind(column.seen) != column.kind]
        for column in wrong:
            column.kind = column_kind(column.seen)
        return bool(wrong)


def _narrowest(column: Column, batch: pa.RecordBatch) -> pa.Array:
    wide = batch[f"v{column.position}"]
    narrow = batch[f"n{column.position}"] if column.kind in (Kind.INTEGER, Kind.DATE) else None
    fits = narrow is not None and narrow.cast(wide.type, safe=False).equals(wide)
    column.narrow &= fits
    return narrow if fits else wide


def _as_type(array: pa.Array, type: pa.DataType) -> pa.Array:
    if type == pa.null():
        return pa.nulls(len(array))
    return array if array.type == type else array.cast(type, safe=False)

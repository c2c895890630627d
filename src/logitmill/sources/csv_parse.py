"""The pass over a CSV file: its query, and the checks on its batches."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.errors import Error, no_such_column
from logitmill.sources.csv_cells import Spelling, literal, option
from logitmill.sources.csv_kinds import MISSING, Kind, cell_kinds, column_kind, holds_value, is_among
from logitmill.sources.csv_layout import Layout, cells
from logitmill.sources.csv_lines import MAX_LINE, check_last_line

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_NARROW = {Kind.INTEGER: pa.int64(), Kind.DATE: pa.date32()}
_HEADER = "header"  # The problem of a row that repeats it.


@dataclass
class Column:
    name: str
    position: int
    kind: Kind
    numeric: bool  # Declared to be.
    in_doubt: bool  # Whether later cells may change its kind. In a column of numbers they are an error instead.
    is_plain: bool  # Whether DuckDB's reader converts it, which is faster than a cast that is checked.
    seen: Counter[int] = field(default_factory=Counter)

    def revise(self, is_final: bool) -> bool:
        """Take the kind that the cells so far show. Returns whether it is another."""
        if not self.in_doubt:
            return False
        before, self.kind = self.kind, column_kind(self.seen, self.numeric)
        self.in_doubt = not (is_final or self.numeric or self.kind in (Kind.INTEGER, Kind.NUMBER, Kind.DATE))
        return self.kind != before


def pick_columns(
    shown: str, layout: Layout, names: list[str], text: Collection[str], numbers: Collection[str], may_be_plain: bool
) -> list[Column]:
    positions = {name: position for position, name in layout.names.items()}
    copies, markers = Counter(layout.names.values()), set(MISSING) - {""}
    picked = []
    for name in names:
        if name not in positions:
            raise no_such_column(name, positions, shown)
        if copies[name] > 1:
            raise Error(
                f"{shown} has {copies[name]} columns named {name!r}. "
                f"Name all columns with {option('names', ...)}, and {option('header', True)}."
            )
        i = positions[name]
        kind = Kind.TEXT if name in text else layout.kinds[i]
        is_number = kind in (Kind.INTEGER, Kind.NUMBER)
        is_plain = may_be_plain and is_number and markers.isdisjoint(row[i] for row in layout.sample)
        picked.append(Column(name, i, kind, name in numbers, kind is Kind.TEXT and name not in text, is_plain))
    return picked


class _Misjudged(Exception):
    """The columns have been corrected, and the rows so far are of no use."""


@dataclass
class Parse:
    database: DuckDBPyConnection
    path: str
    shown: str
    layout: Layout
    spelling: Spelling
    columns: list[Column]
    piece: int  # The bytes of text that a thread takes at a time.
    parallel: bool = True
    rows: int = 0  # Those of the last whole pass.

    def batches(self, start_again: Callable[[], None]) -> Iterator[pa.RecordBatch]:
        check_last_line(self.path, self.shown)
        while True:
            try:
                yield from self._attempt()
                return
            except _Misjudged:
                start_again()
            except Exception as error:  # Arrow's reader changes its type.
                if "Conversion Error" not in str(error) or not self._check_every_cell():
                    raise
                start_again()

    def _check_every_cell(self) -> bool:
        plain = [column for column in self.columns if column.is_plain]
        for column in plain:
            column.is_plain = False
        return bool(plain)

    def _attempt(self) -> Iterator[pa.RecordBatch]:
        for column in self.columns:
            column.seen.clear()
        rows, sample = 0, self.layout.sample[:20]
        characters = sum(len(cell) for row in sample for cell in row) // max(len(sample), 1)
        batch_rows = 512 * max(1, 2 * self.piece // 512 // max(8 * len(self.layout.kinds), characters // 2))
        with self.database.sql(self._query()).to_arrow_reader(batch_rows) as reader:
            for batch in reader:
                self._check(batch["problem"], rows)
                values = self._values(batch)
                if not rows:  # Most columns show their kind early, where starting again costs little.
                    self._revise(is_final=False)
                rows += len(batch)
                yield values
            self._revise(is_final=True)
            self.rows = rows
            if not rows:
                yield self._values(pa.record_batch([pa.nulls(0, type) for type in reader.schema.types], reader.schema))

    def _revise(self, is_final: bool) -> None:
        if sum(column.revise(is_final) for column in self.columns):
            raise _Misjudged

    def _query(self) -> str:
        """For the field c3: itself, or its value v3 and, for whole numbers, n3. `problem` is as `_check` reads it."""
        spelling, layout = self.spelling, self.layout
        types = ["VARCHAR"] * len(layout.kinds)
        values, outputs, problems = ["*"], [], []
        for column in {column.position: column for column in self.columns}.values():
            i, is_text = column.position, column.kind in (Kind.TEXT, Kind.EMPTY)
            if column.in_doubt or is_text:
                outputs.append(f"c{i}")
            if column.is_plain:
                types[i] = "DOUBLE"
                outputs.append(f"c{i} AS v{i}")
            elif not is_text:
                values.append(f"{spelling.value(f'c{i}', column.kind)} AS v{i}")
                outputs.append(f"v{i}")
                if column.kind is Kind.INTEGER:
                    outputs.append(f"{spelling.integer(f'c{i}', f'v{i}')} AS n{i}")
                if not column.in_doubt:
                    problems.append(f"WHEN {spelling.is_unreadable(f'c{i}', f'v{i}')} THEN '{i}:' || c{i}")
        if is_header := _is_header(layout, types):
            problems.insert(0, f"WHEN {is_header} THEN '{_HEADER}:'")
        outputs.append(f"CASE {' '.join(problems)} END AS problem" if problems else "NULL::BOOLEAN AS problem")
        buffer = 4 * self.piece if self.piece > MAX_LINE else 2 * MAX_LINE  # DuckDB cuts it in four, or at MAX_LINE.
        source = cells(self.path, layout.delimiter, layout.skip, types, parallel=self.parallel, buffer_size=buffer)
        return f"SELECT {', '.join(outputs)} FROM (SELECT {', '.join(values)} {source} WHERE {_is_filled(types)})"

    def _check(self, problems: pa.Array, rows_before: int) -> None:
        if problems.null_count < len(problems):
            index = int(arrow.valid(problems).argmax())
            position, cell = problems[index].as_py().split(":", 1)
            if position == _HEADER:
                raise Error(
                    f"{self.shown} repeats its header in row {rows_before + index:,}, as files joined end to end do. "
                    "Remove that row, or pass the files as a list. If it is data, pass over the header with "
                    f"{option('skip', self.layout.skip)}, {option('header', False)} and {option('names', ...)}."
                )
            column = next(column for column in self.columns if column.position == int(position))
            cell = cell.strip(" \t")[:80]  # A no-break space may be the cause, so it is shown.
            raise self.spelling.unreadable(self.shown, column.name, column.kind, cell, rows_before + index)

    def _values(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays, has_text = [], any(c.in_doubt or c.kind in (Kind.TEXT, Kind.EMPTY) for c in self.columns)
        for column in self.columns:
            if column.in_doubt or column.kind is Kind.TEXT:
                text = self._text(column, batch[f"c{column.position}"])
            if column.kind in (Kind.TEXT, Kind.EMPTY):
                arrays.append(text if column.kind is Kind.TEXT else pa.nulls(len(batch)))
            else:
                # One of DuckDB's columns keeps its whole batch in memory, text and all.
                values = _narrowest(column, batch)
                arrays.append(pa.concat_arrays([values]) if has_text else values)
        # A batch with no columns would lose its length.
        return pa.record_batch(arrays, [column.name for column in self.columns]) if arrays else batch.select([])

    def _text(self, column: Column, cells: pa.Array) -> pa.Array:
        """The cells as a dictionary, trimmed and counted by kind. Each distinct cell is looked at once."""
        import pyarrow.compute as pc

        coded, spelling = cells.dictionary_encode(), self.spelling
        distinct = pc.utf8_trim_whitespace(coded.dictionary)
        if column.in_doubt:
            kinds = cell_kinds(distinct, spelling.nulls, spelling.date_format)
            codes = arrow.view(coded.indices.drop_null())
            column.seen.update(dict(enumerate(np.bincount(kinds, np.bincount(codes)).astype(int).tolist())))
        is_null = is_among(distinct, ("", *spelling.nulls))
        if not is_null.true_count and distinct.equals(coded.dictionary):
            return coded
        return (
            pc.if_else(is_null, pa.nulls(len(distinct), pa.string()), distinct).dictionary_encode().take(coded.indices)
        )


def _is_filled(types: list[str]) -> str:
    """SQL for whether a row is not blank. Most rows show that in their first number or character."""
    numbers, texts = ([f"c{i}" for i, type in enumerate(types) if type == each] for each in ("DOUBLE", "VARCHAR"))
    first_look = f"coalesce({', '.join(numbers)}) IS NOT NULL" if numbers else "c0 > ' ~'"
    return f"if({first_look}, true, trim(concat({', '.join(texts)}), ' \t') <> '')" if texts else first_look


def _is_header(layout: Layout, types: list[str]) -> str | None:
    """SQL for whether a row holds the header's names, in any order. None if no such row can be found."""
    header = {i: name for i, name in enumerate(layout.header) if name}
    # Above numbers, a name such as 2020 cannot be told from data.
    telling = [i for i, name in header.items() if layout.kinds[i] is Kind.TEXT or not holds_value([name])]
    if not telling or any(types[i] == "DOUBLE" for i in telling):  # There the reader stops, and we come back.
        return None
    names, last = literal([header[i] for i in telling]), telling[-1]
    row = f"[{', '.join(f'c{i}' for i, type in enumerate(types) if type == 'VARCHAR')}]"
    first_look = f"list_contains({names}, {f'trim(c{last})' if last else _unmarked('c0')})"
    return f"if({first_look}, list_has_all(list_transform({row}, lambda c: {_unmarked('c')}), {names}), false)"


def _unmarked(cell: str) -> str:
    """SQL for the cell without the byte-order mark of a joined file, behind which quotes stay in the cell."""
    return rf"""trim(regexp_replace({cell}, '^\x{{feff}}"?(.*?)"?$', '\1'))"""


def _narrowest(column: Column, batch: pa.RecordBatch) -> pa.Array:
    """Integers or dates, where those hold the batch without loss."""
    wide = batch[f"v{column.position}"]
    if column.kind not in _NARROW:
        return wide
    if column.is_plain and (np.abs(arrow.floats(wide)) >= 2**53).any():  # A double drops the last digits of a long id.
        column.is_plain = False
        raise _Misjudged
    is_exact = column.kind is Kind.INTEGER and not column.is_plain
    narrow = batch[f"n{column.position}"] if is_exact else wide.cast(_NARROW[column.kind], safe=False)
    return narrow if narrow.cast(wide.type, safe=False).equals(wide) else wide

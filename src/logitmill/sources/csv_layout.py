"""Where the table lies in a CSV file: its separator, title, header and width."""

import glob
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice, takewhile, zip_longest
from typing import TYPE_CHECKING

from logitmill.errors import Error, listed
from logitmill.sources.csv_cells import Spelling, literal, option
from logitmill.sources.csv_kinds import Kind, cell_kinds, column_kind, texts

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MAX_LINE = 2**20
_SAMPLE_CELLS = 30_000  # the sample passes through Python, so it is kept to a few MB
_SPARE_FIELDS = 8  # beyond the sniffer's count, to see the rows that it thought too long


@dataclass(frozen=True)
class File:
    """UTF-8 text for DuckDB to read. `shown` is the user's path, which differs for a temporary copy."""

    path: str
    shown: str
    skip: int | None

    def arguments(self, **more: str | int) -> str:
        fixed = {"comment": "", "compression": "none", "hive_partitioning": False}
        sizes = {"max_line_size": MAX_LINE, "buffer_size": 2 * MAX_LINE}
        settings = {**fixed, **sizes, **({} if self.skip is None else {"skip": self.skip}), **more}
        named = (f"{k}={literal(v) if isinstance(v, str) else v}" for k, v in settings.items())
        return ", ".join([literal(glob.escape(self.path)), *named])

    def cells(self, delimiter: str, width: int, **more: int) -> str:
        """SQL for the rows that are not blank, as text c0, c1... An empty cell is '', an absent one NULL."""
        # The quote is not sniffed: a sample may have none, or two apostrophes that join rows.
        dialect = {"delim": delimiter, "quote": '"', "escape": '"', "nullstr": "\x01"}
        arguments = self.arguments(auto_detect=False, header=False, null_padding=True, **dialect, **more)
        columns = ", ".join(f"c{i}: 'VARCHAR'" for i in range(width))
        # Most rows show in their first character that they are not blank.
        whole_row = f"concat({', '.join(f'c{i}' for i in range(width))})"
        return (
            f"FROM read_csv({arguments}, columns={{{columns}}}) "
            f"WHERE if(c0 > ' ~', true, trim({whole_row}, ' \t') <> '')"
        )


@dataclass(frozen=True)
class Layout:
    delimiter: str
    width: int  # fields that every row must have
    names: dict[int, str]  # by position; a row index or an empty last column has none
    above: int  # title and header rows, not counting blank ones
    sample: list[Counter[int]]  # for each field, the kinds of its first cells


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    kinds: list[int]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def find_layout(
    database: "DuckDBPyConnection",
    file: File,
    spelling: Spelling,
    delimiter: str | None,
    header: bool | None,
    names: Sequence[str] | None,
) -> Layout:
    """The sniffer finds the separator. Its title and header can swallow data, so rows must earn those."""
    delimiter, rows = _sniff(database, file, spelling, delimiter)
    width = _usual_width(rows)
    title = list(takewhile(lambda row: _is_title(row, width), rows[:-1])) if file.skip is None else []
    first, *body = rows[len(title) :]
    sample = _count_kinds(body, width)
    if header is None:
        header = _is_header(file, first, body, sample, names)
    if not header:
        sample = _count_kinds([first, *body], width)
        if all(len(row.cells) == width for row in title):
            title, sample = [], _count_kinds(rows, width)  # with no header to end them, they are sparse rows
    for row in title:
        if not header and (len(row.cells) > 1 or row.kinds[0] != Kind.TEXT):
            raise Error(
                f"{file.shown} starts with {listed(row.cells)}, which may be a title or a damaged row. "
                f"Give the number of lines above the table with {option('skip', ...)}."
            )

    cells = first.cells if header else [f"column{i}" for i in range(width)]
    if names is not None:
        cells = list(names)
    elif header and len(cells) > 1 and not cells[-1]:
        cells = cells[:-1]
        cells += [""] * any(any(row.cells[len(cells) :]) for row in body)
    # Rows may end in a separator, which is no column.
    if len(cells) > width or (len(cells) < width and sample[-1].total() > sample[-1][Kind.EMPTY]):
        raise Error(
            f"{file.shown} has rows of {width} fields, but {len(cells)} column names: {listed(cells)}. "
            f"Check {option('delimiter', ...)}, {option('skip', ...)} and {option('names', ...)}."
        )
    # pandas and R write their row labels as a first column with no name.
    named = {i: name or f"column{i}" for i, name in enumerate(cells) if name or i > 0}
    return Layout(delimiter, len(cells), named, len(title) + header, sample)


def _sniff(
    database: "DuckDBPyConnection", file: File, spelling: Spelling, delimiter: str | None
) -> tuple[str, list[_Row]]:
    """The separator, and the first rows."""
    given: dict[str, str | int] = {"delim": delimiter} if delimiter else {}
    # Told to ignore odd rows, the sniffer trusts the first line, so decimal commas do not mislead it.
    # A title does, and the strict sniffer sees past that. A title and ragged rows take padding.
    for leniency in ({"ignore_errors": True}, {}, {"null_padding": True}):
        arguments = file.arguments(**given, **leniency, all_varchar=True, sample_size=2048)
        query = f"SELECT Delimiter, len(Columns) FROM sniff_csv({arguments})"
        [(found, fields)] = database.sql(query).fetchall()
        rows = _first_rows(database, file, spelling, found, fields + _SPARE_FIELDS)
        if not rows:
            raise Error(f"{file.shown} is empty.")
        if 1 < _usual_width(rows) <= fields + 1:
            break
    return found, rows


def _usual_width(rows: list[_Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width))


def _first_rows(
    database: "DuckDBPyConnection", file: File, spelling: Spelling, delimiter: str, width: int
) -> list[_Row]:
    source = file.cells(delimiter, width, strict_mode=False, parallel=False)
    found = database.sql(f"{source} LIMIT {max(50, _SAMPLE_CELLS // width)}").fetchall()
    rows = [[cell.strip() for cell in row if cell is not None] for row in found]
    kinds = iter(cell_kinds(texts(chain(*rows)), spelling.nulls, spelling.date_format).tolist())
    return [_Row(cells, list(islice(kinds, len(cells)))) for cells in rows]


def _count_kinds(rows: list[_Row], width: int) -> list[Counter[int]]:
    columns = zip_longest(*(row.kinds[:width] for row in rows), [Kind.EMPTY] * width, fillvalue=Kind.EMPTY)
    return [Counter(column) for column in columns]


def _is_title(row: _Row, width: int) -> bool:
    """Whether a row is too bare to be the header. Spreadsheets pad a title to the table's width."""
    if len(row.cells) < width:
        return len(row.cells) == 1 or 2 * row.filled <= width
    return width > 2 and row.filled == 1


def _is_header(
    file: File, first: _Row, body: list[_Row], sample: list[Counter[int]], names: Sequence[str] | None
) -> bool:
    if names is not None and first.cells == list(names):
        return True
    over_values = [
        kind
        for kind, seen in zip(first.kinds, sample, strict=False)
        if column_kind(seen) not in (Kind.TEXT, Kind.EMPTY) and kind > Kind.PLACEHOLDER
    ]
    recurs = [any(row.cells[i : i + 1] == [cell] for row in body) for i, cell in enumerate(first.cells)]
    if over_values:
        words = over_values.count(Kind.TEXT)
        # Data taken for a header shows when the label is not found, unless `names` covers it up.
        if words == 0 or (words == len(over_values) and not (names and any(recurs))):
            return words > 0
    elif all(recurs) or (not body and any(Kind.INTEGER <= kind <= Kind.BOOLEAN for kind in first.kinds)):
        return False
    elif names is None and all(kind in (Kind.TEXT, Kind.EMPTY) for kind in first.kinds):
        return True
    raise Error(
        f"{file.shown} starts with {listed(first.cells)}, which may be column names or data. "
        f"For names, use {option('header', True)}. For data, use {option('header', False)}."
    )

"""Where the table lies in a CSV file. DuckDB's sniffer decides, and is refused where it would lose or misread rows."""

import glob
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from logitmill.errors import Error, listed
from logitmill.sources.csv_cells import Spelling, literal, option
from logitmill.sources.csv_kinds import MISSING, SNIFFED, Kind, holds_value
from logitmill.sources.csv_lines import MAX_LINE, SEPARATORS, fields, plain_lines, quoted_value

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_FEWEST_LINES, _MOST_LINES, _SAMPLE_CHARACTERS = 30, 200, 2**14
_PADDED = re.compile(rf'([^{SEPARATORS}]*|"[^"]*")[{SEPARATORS}]+\n|\n')


def arguments(path: str | Path, **settings: object) -> str:
    """What DuckDB's reader and sniffer take. The quote is fixed: two apostrophes in a sample would join rows."""
    fixed = {"quote": '"', "escape": '"', "comment": "", "compression": "none", "hive_partitioning": False}
    settings = {**fixed, "max_line_size": MAX_LINE, "buffer_size": 2 * MAX_LINE, **settings}
    named = (f"{name}={literal(value)}" for name, value in settings.items() if value is not None)
    return ", ".join([literal(glob.escape(str(path))), *named])


def cells(path: str | Path, delimiter: str, skip: int, types: Sequence[str], **settings: object) -> str:
    """SQL for the rows, as c0, c1... A row with other fields than these is an error."""
    columns = ", ".join(f"c{i}: '{type}'" for i, type in enumerate(types))
    given = arguments(path, delim=delimiter, skip=skip, auto_detect=False, header=False, **settings)
    return f"FROM read_csv({given}, columns={{{columns}}})"


@dataclass(frozen=True)
class Layout:
    delimiter: str
    skip: int  # The lines above the first row of data.
    names: Mapping[int, str]  # By position. A row index has none.
    kinds: Sequence[Kind]  # One for each field.
    sample: Sequence[Sequence[str]]  # The first rows of data.
    header: Sequence[str]  # As the file has it, or empty.


@dataclass(frozen=True)
class Sniffer:
    database: DuckDBPyConnection
    sample: Path  # Where the file's first lines are put, for DuckDB to read.
    shown: str
    spelling: Spelling
    delimiter: str | None
    skip: int | None
    header: bool | None
    names: Sequence[str] | None

    def layout(self, path: str) -> Layout:
        lines = self._first_lines(path)
        delimiter, skip, header, kinds = self._sniff(lines if self.skip is not None else _unpadded(lines))
        if self._rival(lines[skip:], delimiter) or not self._is_title(lines[: skip + 1], delimiter, len(kinds), header):
            # One odd row, or decimal commas, can make the sniffer give up all above. Now it must keep the first line.
            delimiter, skip, header, kinds = self._sniff(lines, ignore_errors=True)
        if rival := self._rival(lines[skip:], delimiter):
            raise Error(
                f"{self.shown} may have its fields separated by {delimiter!r} or by {rival!r}. Say which with "
                f"{option('delimiter', rival)}, and pass over any title with {option('skip', ...)}."
            )
        self.sample.write_text("\n" * skip + "".join(lines[skip:]), "utf-8")
        found = self.database.sql(cells(self.sample, delimiter, skip, ["VARCHAR"] * len(kinds))).fetchall()
        rows = [[(cell or "").strip() for cell in row] for row in found]
        self._check_header(rows, header)
        names = self._names(rows, header)
        # pandas and R write their row labels as a first column with no name.
        named = {i: name or f"column{i}" for i, name in enumerate(names) if name or i > 0}
        return Layout(delimiter, skip + header, named, kinds[: len(names)], rows[header:], rows[0] if header else [])

    def _first_lines(self, path: str) -> list[str]:
        lines, rows, characters = [], 0, 0
        for line in plain_lines(path, self.shown, self.delimiter):
            lines.append(line)
            if len(lines) > (self.skip or 0) and line != "\n":
                rows, characters = rows + 1, characters + len(line)
            if rows == _MOST_LINES or (rows >= _FEWEST_LINES and characters > _SAMPLE_CHARACTERS):
                break
        if not rows:
            raise Error(f"{self.shown} is empty.")
        return lines

    def _sniff(self, lines: list[str], **leniency: bool) -> tuple[str, int, bool, list[Kind]]:
        """The separator, the lines above the table, whether it has a header, and its columns' kinds."""
        given: dict[str, Any] = {"delim": self.delimiter, "header": self.header, "sample_size": _MOST_LINES}
        given |= {"nullstr": [*MISSING, *self.spelling.nulls], "auto_type_candidates": list(SNIFFED)}
        given |= {"decimal_separator": self.spelling.decimal, "dateformat": self.spelling.date_format}
        start = _first_filled(lines, self.skip or 0)
        self.sample.write_text("".join(lines[start:]), "utf-8")
        source = arguments(self.sample, **given, **leniency, skip=None if self.skip is None else 0)
        query = f"SELECT Delimiter, SkipRows, HasHeader, Columns FROM sniff_csv({source})"
        [(delimiter, skip, header, columns)] = self.database.sql(query).fetchall()
        kinds = [SNIFFED.get(column["type"], Kind.TEXT) for column in columns]
        return delimiter, _first_filled(lines, start + skip), header, kinds

    def _rival(self, table: list[str], delimiter: str) -> str | None:
        """Another separator, outside quotes, in every row. Where the sniffer found one column, in any row."""
        if self.delimiter:
            return None
        rows = [quoted_value(None).sub("", line) if '"' in line else line for line in table if line != "\n"]
        enough = all if any(delimiter in row for row in rows) else any
        others = (mark for mark in SEPARATORS if mark not in (delimiter, self.spelling.decimal))
        return next((mark for mark in others if enough(mark in row for row in rows)), None)

    def _is_title(self, lines: list[str], delimiter: str, width: int, header: bool) -> bool:
        """Whether all but the last, which starts the table, are too bare to be rows or another table's header."""
        if self.skip is not None:
            return True
        *rows, first = [fields(line, delimiter) for line in lines if line != "\n"]
        if not header:
            return all(len(row) == 1 and not holds_value(row) for row in rows)
        filled = ([cell for cell in row if cell] for row in rows)
        return all(len(row) == 1 or (2 * len(row) <= width and not set(row) <= set(first)) for row in filled)

    def _check_header(self, rows: list[list[str]], header: bool) -> None:
        first, *body = rows
        if self.header is not None or (header and first == list(self.names or ())):
            return
        is_like_data = holds_value(first) or all(any(row[i] == cell for row in body) for i, cell in enumerate(first))
        # Data taken for a header shows when the label is not found, unless `names` covers it up.
        if header == is_like_data or (header and self.names):
            raise Error(
                f"{self.shown} starts with {listed(first)}, which may be column names or data. "
                f"For names, use {option('header', True)}. For data, use {option('header', False)}."
            )

    def _names(self, rows: list[list[str]], header: bool) -> Sequence[str]:
        width = len(rows[0])  # Rows may end in a separator, which is no column.
        filled = next((n for n in range(width, 0, -1) if any(row[n - 1] for row in rows)), 1)
        names = self.names or (rows[0][:filled] if header else [f"column{i}" for i in range(width)])
        if not filled <= len(names) <= width:
            raise Error(
                f"{self.shown} has rows of {width} fields, but {len(names)} column names: {listed(names)}. "
                f"Check {option('delimiter', ...)}, {option('skip', ...)} and {option('names', ...)}."
            )
        return names


def _first_filled(lines: list[str], start: int) -> int:
    return next((i for i in range(start, len(lines)) if lines[i] != "\n"), start)


def _unpadded(lines: list[str]) -> list[str]:
    """Spreadsheets pad a title with separators, and the sniffer would take that for the header."""
    count = next((i for i, line in enumerate(lines) if not _PADDED.fullmatch(line)), 0)
    return [line.rstrip(SEPARATORS + "\n") + "\n" for line in lines[:count]] + lines[count:]

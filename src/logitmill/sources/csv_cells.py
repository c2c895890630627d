"""The SQL that turns CSV cells into numbers, dates and booleans, and the error where it cannot.

DuckDB's own types would round a late 1.5 in an integer column, and apply one list of nulls to numbers and text
alike. So all but plain numbers are parsed as text, and cast in the same query.
"""

import re
from dataclasses import dataclass

from logitmill.errors import Error
from logitmill.sources.csv_kinds import ISO_DATE, LOCAL_DATE, MISSING, SPACES, Kind


def literal(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value)


def option(name: str, value: object) -> str:
    """An option as the library and the command line spell it."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"CSV(path, {name}={value}) or --{'' if value else 'no-'}{flag}"
    shown = "..." if value is ... else repr(value)
    return f"CSV(path, {name}={shown}) or --{flag} {shown}"


def _among(cell: str, values: tuple[str, ...]) -> str:
    return f"list_contains({literal(values)}, {cell})"


@dataclass(frozen=True)
class Spelling:
    """How a file writes its values. Each `cell` is an SQL expression of type VARCHAR."""

    nulls: tuple[str, ...] = ()
    decimal: str = "."
    thousands: str | None = None
    date_format: str | None = None

    def value(self, cell: str, kind: Kind) -> str:
        """The cell in the widest type of its kind, or NULL where it cannot be read as one."""
        if kind in (Kind.INTEGER, Kind.NUMBER):
            value = f"try_cast({self._plain_number(cell)} AS DOUBLE)"
        elif kind is Kind.DATE:
            # Only the year-first form is cast: DuckDB would read 01-02-03 as a day in the year 1.
            value = f"if(regexp_full_match(trim({cell}), {literal(ISO_DATE)}), {cell}, NULL)"
            value = f"try_cast({value} AS TIMESTAMPTZ)"
            if self.date_format:
                value = f"coalesce(try_strptime(trim({cell}), {literal(self.date_format)}), {value})"
            value = f"make_timestamp(epoch_us({value}))"
        else:
            value = f"CASE lower(trim({cell})) WHEN 'true' THEN true WHEN 'false' THEN false END"
        return f"if({_among(f'trim({cell})', self.nulls)}, NULL, {value})" if self.nulls else value

    def integer(self, cell: str, value: str) -> str:
        """From the text, because a double drops the last digits of a long id."""
        return f"if({value} IS NULL, NULL, try_cast({self._plain_number(cell)} AS BIGINT))"

    def is_unreadable(self, cell: str, value: str) -> str:
        is_missing = _among(f"trim({cell})", MISSING + self.nulls)
        return f"if({value} IS NULL, NOT {is_missing}, contains({cell}, '_'))"  # The cast reads 18_24 as 1824.

    def _plain_number(self, cell: str) -> str:
        if self.thousands:
            mark = f"[{SPACES}]" if self.thousands in SPACES else rf"\Q{self.thousands}\E"
            grouped = literal(rf"\s*[-+]?\d{{1,3}}({mark}\d{{3}})+(\Q{self.decimal}\E\d*)?\s*")
            joined = f"regexp_replace({cell}, {literal(mark)}, '', 'g')"
            cell = f"if(regexp_full_match({cell}, {grouped}), {joined}, {cell})"
        # Swapping the two marks leaves a stray point unreadable.
        return cell if self.decimal == "." else f"translate({cell}, ',.', '.,')"

    def unreadable(self, where: str, column: str, kind: Kind, cell: str, row: int) -> Error:
        """The error for a cell that does not fit its column, with the options that would settle it."""
        fixes = []
        if kind is Kind.DATE and re.fullmatch(LOCAL_DATE, cell):
            fixes.append(f"Say how its dates are written, as in {option('date_format', _format_of(cell))}.")
        elif re.fullmatch(rf"[-+]?[\d.,'{SPACES}]*\d", cell):
            marks = re.sub(r"[-+\d]", "", cell)
            if marks[-1:] in ({",", "."} - {self.decimal}):
                fixes.append(f"If {marks[-1]!r} is the decimal mark, use {option('decimal', marks[-1])}.")
            if group := re.search(r"\d(\D)\d{3}(?!\d)", cell):
                mark = " " if group[1] in SPACES else group[1]
                fixes.append(f"If {mark!r} separates thousands, use {option('thousands', mark)}.")
        if not fixes:
            fixes.append(f"Mend that cell, or if it means a missing value, use {option('null', cell)}.")
            if row == 0:
                fixes.append(f"If the header has several lines, pass over them with {option('skip', ...)}.")
        expected = {Kind.DATE: "dates", Kind.BOOLEAN: "true or false"}.get(kind, "numbers")
        return Error(
            f"{where}: column {column!r} holds {expected}, but row {row:,} has {cell!r}. {' '.join(fixes)} "
            f"To fit the column as a category, use Features(categorical=[{column!r}]) "
            f"or --categorical {column!r}."
        )


def _format_of(date: str) -> str:
    """A strptime format of this date's shape, with the day first unless that is impossible."""
    _, mark, second, _, year, *time = re.split(r"([-/. :]|(?<=\d)T)", date)
    month = "%m" if second.isdigit() else "%b" if len(second) == 3 else "%B"
    order = [month, "%d"] if second.isdigit() and int(second) > 12 else ["%d", month]
    clock = "".join(gap + code for gap, code in zip(time[::2], ("%H", "%M", "%S"), strict=False))
    return mark.join([*order, "%Y" if len(year) == 4 else "%y"]) + clock

"""How each SQL engine spells names, constants and the reading of a column."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import ClassVar

from logitmill.errors import Error, listed
from logitmill.export.description import refusal

TIME_TYPES = ("date", "timestamp", "timestamp_ns")

_CHAIN = 16  # Operands in a row. Engines limit an expression's depth (to 1,000), and SQLite its brackets too.
# Characters that a server setting, a driver's placeholders or a terminal may read as more than text.
_SPECIAL = re.compile(r"([\\?%\x00-\x1f\x7f-\x9f])")


def chained(operator: str, operands: Sequence[str]) -> str:
    """The operands joined in a shallow tree."""
    while len(operands) > _CHAIN:
        operands = [chained(operator, operands[k : k + _CHAIN]) for k in range(0, len(operands), _CHAIN)]
    return f"({operator.join(operands)})"


def _quoted(text: str, quote: str) -> str:
    return quote + text.replace(quote, quote * 2) + quote


class Dialect:
    """What DuckDB and PostgreSQL share. Methods that take a `column` take it as SQL."""

    title: ClassVar[str]
    has_lists: ClassVar[bool] = True
    holds_nul: ClassVar[bool] = True
    _quote: ClassVar[str] = '"'
    _character: ClassVar[str] = "chr"
    _bytewise: ClassVar[str] = '"C"'

    def name(self, name: str) -> str:
        return _quoted(name, self._quote)

    def _resolved(self, name: str) -> bytes:
        """What the engine compares when it looks for a column."""
        return name.encode().lower()

    def check_names(self, names: Iterable[str]) -> None:
        seen: dict[bytes, str] = {}
        for name in names:
            if not name or "\0" in name:
                raise refusal(self.title, name, "a column's name cannot be empty or hold NUL")
            if (other := seen.setdefault(self._resolved(name), name)) != name:
                raise refusal(self.title, name, f"it would be taken for the column {other!r}")

    def double(self, value: float) -> str:
        text = repr(float(value))
        return text if "e" in text else f"{text}e0"  # Without an exponent, DuckDB reads a decimal.

    def exact(self, value: float) -> str:
        """A constant that is compared or subtracted, so that its last bit matters."""
        return self.double(value) if math.isfinite(value) else f"CAST('{value}' AS DOUBLE PRECISION)"

    def text(self, value: str) -> str:
        pieces = _SPECIAL.split(value)
        if len(pieces) == 1:
            return _quoted(value, "'")
        spelled = [f"{self._character}({ord(p)})" if k % 2 else _quoted(p, "'") for k, p in enumerate(pieces) if p]
        return chained(" || ", spelled)

    def binary(self, value: bytes) -> str:
        raise NotImplementedError

    def as_text(self, column: str) -> str:
        """To be compared byte by byte, whatever the column's collation."""
        return f"(CAST({column} AS TEXT) COLLATE {self._bytewise})"

    def as_number(self, column: str, kind: str) -> str:
        """A double, or NULL for null and NaN."""
        if kind in TIME_TYPES:  # One division of whole ticks, as in training, so that a bin's edge is met exactly.
            per_second = 10**9 if kind == "timestamp_ns" else 10**6
            return f"(CAST({self._ticks(column, per_second)} AS DOUBLE PRECISION) / {self.double(86400 * per_second)})"
        if kind == "boolean":
            return f"CAST(CAST({column} AS INTEGER) AS DOUBLE PRECISION)"
        return self._without_nan(f"CAST({column} AS DOUBLE PRECISION)")

    def _without_nan(self, number: str) -> str:
        return f"NULLIF({number}, CAST('NaN' AS DOUBLE PRECISION))"

    def _ticks(self, column: str, per_second: int) -> str:
        raise NotImplementedError

    def mistyped(self, column: str, kind: str) -> list[str]:
        """Conditions under which `as_number` would misread a value."""
        return []

    def length(self, column: str) -> str:
        return f"array_length({column}, 1)"

    def factor(self, number: str) -> str:
        """A number that is about to be multiplied."""
        return number

    def clamped(self, number: str, limit: int) -> str:
        return f"LEAST(GREATEST({number}, -{limit}), {limit})"


class DuckDB(Dialect):
    title = "DuckDB"

    def binary(self, value: bytes) -> str:
        return f"from_hex('{value.hex()}')"

    def _ticks(self, column: str, per_second: int) -> str:
        return f"epoch_{'ns' if per_second == 10**9 else 'us'}({column})"


class PostgreSQL(Dialect):
    title = "PostgreSQL"
    holds_nul = False

    def _resolved(self, name: str) -> bytes:
        return name.encode()[:63].decode(errors="ignore").encode()

    def double(self, value: float) -> str:
        return f"float8 '{float(value)!r}'"

    def binary(self, value: bytes) -> str:
        return f"decode('{value.hex()}', 'hex')"

    def _ticks(self, column: str, per_second: int) -> str:
        return f"EXTRACT(EPOCH FROM {column}) * {per_second}"

    def length(self, column: str) -> str:
        return f"cardinality({column})"

    def factor(self, number: str) -> str:
        """A product that rounds to 0 is an error here, so what is too small to count is 0 beforehand."""
        return f"CASE WHEN abs({number}) < {self.double(1e-150)} THEN 0 ELSE {number} END"


class SQLite(Dialect):
    title = "SQLite"
    has_lists = False
    _quote = "`"  # A name in double quotes that matches no column is silently taken as text.
    _character = "char"
    _bytewise = "BINARY"

    def exact(self, value: float) -> str:
        """SQLite may round a decimal constant wrongly, but never a whole number times a power of two."""
        if math.isinf(value):
            return "9e999" if value > 0 else "-9e999"
        if value.is_integer() and abs(value) < 2**53:
            return str(int(value))
        fraction, exponent = math.frexp(value)
        return f"({int(fraction * 2**53)} * pow(2, -53) * pow(2, {exponent}))"

    def binary(self, value: bytes) -> str:
        return f"x'{value.hex()}'"

    def _without_nan(self, number: str) -> str:
        return number  # NaN is stored as NULL.

    def _ticks(self, column: str, per_second: int) -> str:
        """From ISO 8601 text. julianday keeps only milliseconds, so the fraction of a second is read apart."""
        fraction = f"CASE substr({column}, 20, 1) WHEN '.' THEN CAST(substr({column}, 20) AS REAL) ELSE 0 END"
        seconds = f"round((julianday({column}) - 2440587.5) * 86400 - {fraction})"
        return f"CAST({seconds} AS INTEGER) * {per_second} + CAST(round({fraction} * {per_second}) AS INTEGER)"

    def mistyped(self, column: str, kind: str) -> list[str]:
        if kind in TIME_TYPES:
            return [f"{column} IS NOT NULL AND (typeof({column}) <> 'text' OR julianday({column}) IS NULL)"]
        return [f"typeof({column}) IN ('text', 'blob')"]

    def clamped(self, number: str, limit: int) -> str:
        return f"min(max({number}, -{limit}), {limit})"


_DIALECTS = {"duckdb": DuckDB, "postgresql": PostgreSQL, "sqlite": SQLite}


def find_dialect(name: str) -> Dialect:
    known = str(name).lower()
    known = "postgresql" if known == "postgres" else known
    if known not in _DIALECTS:
        raise Error(f"dialect must be one of {listed(_DIALECTS)}, not {name!r}.")
    return _DIALECTS[known]()

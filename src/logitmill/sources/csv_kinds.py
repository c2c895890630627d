"""What the cells of a CSV column look like. The sniffer calls a column text for one odd cell, so that is checked."""

import re
from collections import Counter
from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.encoding.levels import Keys
from logitmill.kernels.columns import Array


class Kind(IntEnum):
    """What a cell looks like, or how a column is read."""

    EMPTY = 0
    PLACEHOLDER = 1  # such as "?": says nothing about its column, but is not known to mean null
    INTEGER = 2
    NUMBER = 3
    DATE = 4
    BOOLEAN = 5
    TEXT = 6


# The sniffer's other types would read yes and no as booleans, and 10:30 as a time.
SNIFFED = {"BIGINT": Kind.INTEGER, "DOUBLE": Kind.NUMBER, "DATE": Kind.DATE, "TIMESTAMP": Kind.DATE}
# As R, NumPy, databases and spreadsheets write a missing value. In a text column these are text.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N")
SPACES = " \u00a0\u202f"
_PLACEHOLDERS = ("?", "-", "--", ".", "*")
# Wider than what can be cast, so that a column of "1,5" or "$12" is an error and not a category.
_SIGNS = "-+\u2212("
_NUMBER = rf"[{_SIGNS}]?[$€£]? ?(\d+([.,'{SPACES}]\d{{3}})*([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)? ?[-%)$€£]?"
_TIME = r"([ T]\d\d?:\d\d.*)?"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
ISO_DATE = rf"\d{{4}}[-/]\d\d?[-/]\d\d?{_TIME}"
LOCAL_DATE = rf"(\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\.\d\d?\.\d{{4}}|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}){_TIME}"
_FORMS = {Kind.DATE: f"{ISO_DATE}|{LOCAL_DATE}", Kind.NUMBER: _NUMBER, Kind.INTEGER: "[-+]?[0-9]+"}


def holds_value(cells: Iterable[str]) -> bool:
    """Whether any of a few cells is a number, date or boolean."""
    return any(re.fullmatch("|".join([*_FORMS.values(), "(?i:true|false)"]), cell.strip()) for cell in cells)


@lru_cache(16)
def _value_set(values: tuple[str, ...]) -> pa.Array:
    return Keys.of(value.encode() for value in values).to_arrow().cast(pa.string())


def is_among(cells: pa.Array, values: tuple[str, ...]) -> pa.Array:
    import pyarrow.compute as pc

    return pc.is_in(cells, _value_set(values))


def cell_kinds(cells: pa.Array, nulls: tuple[str, ...], date_format: str | None) -> Array:
    """The Kind of each trimmed cell. Later rules overrule earlier ones."""
    import pyarrow.compute as pc

    kinds = np.full(len(cells), Kind.TEXT, np.int8)
    # The long expressions are slow to compile, and most text cannot match them.
    others = np.flatnonzero(arrow.view(pc.match_substring_regex(cells, r"^[^A-Za-z]*[0-9]")))
    if len(others):
        candidates = cells.take(arrow.from_numpy(others))
        for kind, form in _FORMS.items():
            kinds[others[arrow.view(pc.match_substring_regex(candidates, f"^({form})$"))]] = kind
    kinds[arrow.view(is_among(cells, _PLACEHOLDERS))] = Kind.PLACEHOLDER
    if date_format:
        kinds[arrow.valid(pc.strptime(cells, date_format, "s", error_is_null=True))] = Kind.DATE
    kinds[arrow.view(is_among(pc.ascii_lower(cells), ("true", "false")))] = Kind.BOOLEAN
    kinds[arrow.view(is_among(cells, MISSING + nulls))] = Kind.EMPTY
    return kinds


def column_kind(seen: Counter[int], numeric: bool = False) -> Kind:
    """How to read a column with these counts of cells. `numeric` rules out text."""
    values = seen.total() - seen[Kind.EMPTY] - seen[Kind.PLACEHOLDER]
    if values == 0:
        return Kind.NUMBER if numeric else Kind.TEXT if seen[Kind.PLACEHOLDER] else Kind.EMPTY
    if seen[Kind.BOOLEAN] == values + seen[Kind.PLACEHOLDER] or (numeric and 2 * seen[Kind.BOOLEAN] > values):
        return Kind.BOOLEAN
    if 2 * seen[Kind.DATE] >= values:
        return Kind.DATE
    if numeric or 2 * (seen[Kind.INTEGER] + seen[Kind.NUMBER]) >= values:
        return Kind.NUMBER if seen[Kind.NUMBER] else Kind.INTEGER
    return Kind.TEXT

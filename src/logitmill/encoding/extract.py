"""Turn a chunk into plain arrays, and check its values on the way."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.encoding.features import LARGEST_VALUE
from logitmill.encoding.levels import MISSING, Coded, KeyIndex, Keys, code_type
from logitmill.encoding.recipe import Recipe, Roles
from logitmill.encoding.rows import Chunk, Labels, Rows
from logitmill.encoding.vectors import dense_matrix, sparse_matrix
from logitmill.errors import Error, listed
from logitmill.kernels.columns import KINDS, Array, describe_all
from logitmill.kernels.moments import HIGHEST, LOWEST, find_moments

MAX_CLASSES = 1000
_JULIAN_DAY_ZERO = -2_440_588  # In days since 1970. Parquet's INT96 counts from there, and wraps around to before it.
_WIDER = {"u2": "i4", "u4": "i8", "f2": "f4"}


def _numbers(column: Any) -> Array:
    """The column in a type that kernels read, copied only if it is not in one already."""
    values = column if isinstance(column, np.ndarray) else arrow.floats(column)
    if values.dtype in KINDS and values.flags.aligned:
        return values
    return values.astype(_WIDER.get(values.dtype.str[1:], "f8"))


def coded_levels(column: Any, lasts: bool = True) -> Coded:
    column = arrow.from_numpy(column) if isinstance(column, np.ndarray) else column
    return Coded.from_arrow(arrow.as_levels(column), lasts)


def _product(first: Array, second: Array) -> Array:
    """Infinity times zero stays infinite, so that it is refused and not taken for a gap."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(np.isinf(first) | np.isinf(second), np.inf, np.multiply(first, second, dtype=float))


def _role(chunk: Chunk, given: Any) -> Any:
    if isinstance(given, str):
        return chunk.columns[given]
    if isinstance(chunk.positions, range):
        return arrow.single(given[chunk.positions.start : chunk.positions.stop])
    return arrow.single(
        given.take(chunk.positions if isinstance(given, np.ndarray) else arrow.from_numpy(chunk.positions))
    )


def _refuse(chunk: Chunk, bad: Array, what: str, values: Array, rule: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        found = "null or NaN" if np.isnan(values[row]) else f"{values[row]:g}"
        raise Error(f"In {chunk.where(row)}, {what} is {found}. {rule}")


def _role_numbers(chunk: Chunk, roles: Roles, role: str, lowest: float) -> Array | None:
    if getattr(roles, role) is None:
        return None
    values = np.array(_numbers(_role(chunk, getattr(roles, role))), np.float64)
    rule = f"It must be a finite number, from {lowest:g} to {LARGEST_VALUE:g}."
    _refuse(chunk, ~((values >= lowest) & (values <= LARGEST_VALUE)), roles.title(role), values, rule)
    return values


def too_many_labels(roles: Roles, values: list[Any]) -> Error:
    return Error(
        f"Unknown label type: {roles.title('label')} looks continuous, with values such as {listed(values[:4])}. "
        f"A label names a class, and there can be up to {MAX_CLASSES:,} of them. For counts of successes, give trials."
    )


def _small_whole_labels(values: Any) -> Labels | None:
    """The usual labels are their own codes, which saves hashing each row."""
    if not isinstance(values, np.ndarray):
        if values.null_count or not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
            return None
        values = arrow.view(values)
    if values.dtype.kind not in "iuf":
        return None
    low, high = values.min().item(), values.max().item()
    if not (high - low < 128 and low == int(low)):
        return None
    steps = values - low if low else values
    codes = steps.astype(np.uint8)
    if values.dtype.kind == "f" and not np.array_equal(codes, steps):
        return None
    return Labels(codes, [low + step for step in range(int(high - low) + 1)])


def _labels(chunk: Chunk, roles: Roles) -> tuple[Labels, Array | None]:
    """The labels, and which rows have one (None for all)."""
    column = _role(chunk, roles.label)
    if (small := _small_whole_labels(column)) is not None:
        return small, None
    column = arrow.from_numpy(column) if isinstance(column, np.ndarray) else column
    if pa.types.is_null(column.type):
        return Labels(np.zeros(len(column), np.uint8), [None]), arrow.valid(column)
    if pa.types.is_dictionary(column.type) and len(column.dictionary) > MAX_CLASSES:
        column = column.dictionary_decode()
    column = column.cast(pa.float32()) if pa.types.is_float16(column.type) else column
    column = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    if len(column.dictionary) > MAX_CLASSES + 1:
        raise too_many_labels(roles, column.dictionary[:4].to_pylist())
    names = [_plain_label(value) for value in column.dictionary.to_pylist()]
    codes = arrow.view(column.indices).astype(code_type(len(names) + 1))
    if not column.indices.null_count and None not in names:
        return Labels(codes, names), None
    codes[~arrow.valid(column.indices)] = len(names)
    return Labels(codes, [*names, None]), np.array([name is not None for name in names] + [False])[codes]


def _plain_label(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value if value == value else None
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return float(value) if hasattr(value, "__float__") else str(value)


def _successes(chunk: Chunk, roles: Roles, trials: Array) -> tuple[Array, Array]:
    counts = _numbers(_role(chunk, roles.label))
    rule = "With trials, it counts successes, from 0 to the number of trials."
    _refuse(chunk, (counts < 0) | (counts > trials), roles.title("label"), counts, rule)
    return counts / np.where(trials > 0, trials, 1.0), ~np.isnan(counts)


def _each_number(recipe: Recipe, rows: Rows) -> list[tuple[str, Array]]:
    columns = [column for block in rows.numbers for column in (block.T if block.ndim == 2 else [block])]
    return [*zip(recipe.number_names, columns, strict=True), *rows.values.items()]


def feature_numbers(chunk: Chunk, name: str) -> Array:
    values = _numbers(column := chunk.columns[name])
    if isinstance(column, pa.Array) and pa.types.is_timestamp(column.type):
        rule = "That many days from 1970 is before 4713 BC, so the timestamp overflowed in the file or in its reader."
        _refuse(chunk, values < _JULIAN_DAY_ZERO, f"column {name!r}", values, rule)
    return values


def _features(recipe: Recipe, chunk: Chunk) -> tuple[list[Array], dict[str, Array], dict[str, Coded], dict[str, Any]]:
    numbers, values, coded, sparse = [], {}, {}, {}
    for given in recipe.inputs:
        if given.kind == "number":
            factors = [feature_numbers(chunk, name) for name in given.columns]
            numbers.append(_product(*factors) if factors[1:] else factors[0])
        elif given.kind == "vector":
            numbers.append(_numbers(dense_matrix(chunk, given)))
        elif given.kind == "sparse":
            sparse[given.name] = sparse_matrix(chunk, given)
        if given.kind in ("binned", "slope"):
            values[given.name] = feature_numbers(chunk, given.columns[-1])
        if given.level_columns:
            coded[given.name] = reduce(Coded.cross, (coded_levels(chunk.columns[name]) for name in given.level_columns))
    return numbers, values, coded, sparse


def extract(recipe: Recipe, chunk: Chunk, left_out: tuple[int, int, int] = (0, 0, 0)) -> Rows:
    """Where the recipe has a label, rows that say nothing about it are left out and counted."""
    roles = recipe.roles

    def only(keep: Array, reason: int) -> Rows:
        counts = list(left_out)
        counts[reason] += len(keep) - int(keep.sum())
        if not keep.any():
            return Rows(range(0), [], {}, {}, {}, left_out=(counts[0], counts[1], counts[2]))
        return extract(recipe, chunk.take(np.flatnonzero(keep)), (counts[0], counts[1], counts[2]))

    weight, trials = _role_numbers(chunk, roles, "weight", 0), _role_numbers(chunk, roles, "trials", 0)
    label: Labels | Array | None = None
    if roles.label is not None:
        label, labelled = _labels(chunk, roles) if trials is None else _successes(chunk, roles, trials)
        if labelled is not None and not labelled.all():
            return only(labelled, 0)
        if trials is not None:
            weight = trials if weight is None else weight * trials
        if weight is not None and not weight.all():
            return only(weight > 0, 1)
    offset, time = (_role_numbers(chunk, roles, role, -LARGEST_VALUE) for role in ("offset", "time"))
    group = None if roles.group is None else _group(chunk, roles)
    rows = Rows(chunk.positions, *_features(recipe, chunk), label, weight, trials, offset, group, time, left_out)
    if recipe.missing == "error" or (recipe.missing == "drop" and label is not None):
        gaps = np.zeros(len(rows), bool)
        for name, column in _each_number(recipe, rows):
            gaps |= np.isnan(column)
            if recipe.missing == "error":
                _refuse(chunk, gaps, f"column {name!r}", column, "Set missing to 'mean' or 'drop' to accept that.")
        if gaps.any():
            return only(~gaps, 2)
    return rows


def _group(chunk: Chunk, roles: Roles) -> Coded:
    group = coded_levels(_role(chunk, roles.group))
    absent = (KeyIndex(Keys.of([MISSING])).find(group.keys) == 0)[group.codes]
    _refuse(chunk, absent, roles.title("group"), np.broadcast_to(np.nan, len(absent)), "Every row needs a group.")
    return group


def checked_moments(recipe: Recipe, rows: Rows, locate: Callable[[int], str], moments: Array | None = None) -> Array:
    """The moments of the numbers and then of the other values, or an error if one is infinite."""
    if moments is None:
        lines = np.concatenate([rows.lines, describe_all([*rows.values.values()])]) if rows.values else rows.lines
        moments = find_moments(lines, len(rows), rows.weight)
    wild = np.maximum(moments[:, HIGHEST], -moments[:, LOWEST]) > LARGEST_VALUE
    if np.count_nonzero(wild):
        name, column = _each_number(recipe, rows)[int(wild.argmax())]
        rule = f"Values must not be infinity, or beyond {LARGEST_VALUE:g}. Use null for one that is missing."
        too_large = np.abs(column, dtype=float) > LARGEST_VALUE
        _refuse(Chunk({}, rows.positions, locate), too_large, f"column {name!r}", column, rule)
    return moments

"""A model as plain dicts, lists and numbers: all that scoring needs. docs/export.md gives the layout."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from logitmill.encoding.blocks import Bins, Block, Buckets, Category, Numbers, Slopes, SparseNumbers
from logitmill.encoding.levels import CROSS, MISSING
from logitmill.encoding.recipe import MATRIX, Input
from logitmill.errors import Error
from logitmill.kernels.columns import Array
from logitmill.kernels.moments import GAPS, MEAN
from logitmill.model.parts import Model

Json = dict[str, Any]

FORMAT, VERSION = "logitmill scorer", 1
MATRIX_NAME = "X"  # What exports call data that had no column names.

# Each type of column, and how the names of its Arrow types begin.
_TYPES = {
    "text": "(large_)?string",
    "binary": "(large_|fixed_size_)?binary",
    "boolean": "bool",
    "integer": "u?int[0-9]",
    "float16": "halffloat",
    "float32": "float",
    "float64": "double|null",
    "decimal": "decimal",
    "date": "date",
    "timestamp_ns": r"timestamp\[ns",
    "timestamp": "timestamp",
    "list": "(large_|fixed_size_)?list",
    "sparse": "struct|map",
}


def refusal(form: str, name: str, reason: str) -> Error:
    return Error(f"{form} cannot express {name!r}: {reason}.")


def level_key(level: str | Json | None) -> bytes:
    """The key of a described level."""
    if isinstance(level, str):
        return level.encode()
    return MISSING if level is None else bytes.fromhex(level["hex"])


def _level(key: bytes) -> str | Json | None:
    try:
        return key.decode()
    except UnicodeDecodeError:
        return None if key == MISSING else {"hex": key.hex()}


def _column_type(model: Model, name: str) -> str:
    arrow_type = model.record.column_types[name].removeprefix("dictionary<values=")
    return next((kind for kind, start in _TYPES.items() if re.match(start, arrow_type)), "other")


def _columns(model: Model, given: Input) -> Json:
    if given.name == MATRIX and given.kind == "vector":
        return {name: {"type": "float64"} for name in given.position_names()}
    if given.kind in ("vector", "sparse"):
        return {given.name or MATRIX_NAME: {"type": _column_type(model, given.name), "length": given.size}}
    return {name: {"type": _column_type(model, name)} for name in given.columns}


def _numbers(block: Numbers, coef: Array, centres: Array) -> Iterator[Json]:
    given, count = block.input, len(block.moments)
    if_missing = coef[:count] * (block.moments[:, MEAN] - centres[:count])[:, None]
    if_missing[block.gappy] += coef[count:]
    for position, name in enumerate(given.position_names()):
        is_in_vector = given.kind == "vector" and given.name != MATRIX
        yield {
            "kind": "number",
            "name": name,
            "columns": [name] if given.name == MATRIX else list(given.columns),
            **({"position": position} if is_in_vector else {}),
            "centre": float(centres[position]),
            "coef": coef[position].tolist(),
            "if_missing": if_missing[position].tolist(),
            "complete": not block.moments[position, GAPS],
        }


def _levels(block: Category, coef: Array) -> Json:
    """Every level seen is listed: a reference has the coefficient 0, and pooled levels repeat theirs."""
    keys, width = block.keys.to_list(), len(block.input.level_columns)
    levels = [[_level(part) for part in (key.split(CROSS) if width > 1 else [key])] for key in keys]
    if any(len(level) != width for level in levels):
        raise refusal("An export", block.input.name, "it crosses binary levels that hold the byte 0xFF")
    codes = np.minimum(np.arange(len(keys)), len(block.weights) - 1)
    return {"levels": levels, "coef": coef[codes].tolist(), "if_unseen": coef[-1].tolist()}


def _features(block: Block, coef: Array, centres: Array) -> Iterator[Json]:
    """`coef` is the block's own, [slots, outputs]."""
    if isinstance(block, Numbers):
        yield from _numbers(block, coef, centres)
        return
    given = block.input
    feature: Json = {"kind": given.kind, "name": given.name, "columns": list(given.columns)}
    if given.name == MATRIX:
        feature |= {"name": MATRIX_NAME, "columns": [MATRIX_NAME]}
    if isinstance(block, SparseNumbers):
        feature["coef"] = coef.tolist()
    if isinstance(block, Buckets):
        feature["coef"] = coef[:-1].tolist()
    if isinstance(block, Category):
        feature |= _levels(block, coef)
    if isinstance(block, Slopes):
        feature["mean"] = float(block.moments[0, MEAN])
    if isinstance(block, Bins):
        feature["edges"], feature["coef"] = block.edges.tolist(), coef[: len(block.edges) + 1].tolist()
        feature["if_missing"] = coef[block.missing_code].tolist()
    if isinstance(block, Slopes | Bins):
        feature["complete"] = not block.moments[0, GAPS]
    yield feature


def _intercept(model: Model) -> Array:
    """Numbers keep their centres, which spare a large offset from rounding. Indicators give theirs up."""
    indicators = 1 + np.flatnonzero(model.encoding.dense_sources[1])
    return np.asarray(model.coef[:, 0] - model.coef[:, indicators] @ model.encoding.slot_centres[indicators])


def describe(model: Model) -> Json:
    encoding, roles = model.encoding, model.record.roles
    columns: Json = {}
    features: list[Json] = []
    for block in encoding.blocks:
        span = encoding.spans[block.input.name]
        columns |= _columns(model, block.input)
        features += _features(block, model.coef[:, span].T, encoding.slot_centres[span])
    if (offset := roles.get("offset")) is not None:
        columns[offset] = {"type": _column_type(model, offset)}
    return {
        "format": FORMAT,
        "version": VERSION,
        "classes": list(model.classes.values),
        "columns": columns,
        "matrix": [block.input.name for block in encoding.blocks] == [MATRIX],
        "allows_missing": encoding.missing != "error",
        "offset": {"column": offset} if "offset" in roles else None,
        "intercept": _intercept(model).tolist(),
        "features": features,
    }

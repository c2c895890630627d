"""Levels as values of their column's type. logitmill matches their text, which other engines print differently."""

from collections.abc import Callable
from datetime import date
from typing import Any

import numpy as np

from logitmill.export.description import Json, level_key, refusal

Value = str | bytes | int | float | None

_EXACT_DIGITS = 15  # Decimals of this many digits are all different as doubles.


def _decimal(text: str) -> float:
    if sum(character.isdigit() for character in text) > _EXACT_DIGITS:
        raise ValueError(f"it has more than {_EXACT_DIGITS} digits")
    return float(text)


_PARSERS: dict[str, Callable[[str], Value]] = {
    "text": str,
    "integer": int,
    "boolean": ["false", "true"].index,
    "float16": lambda text: float(np.float16(text)),
    "float32": lambda text: float(np.float32(text)),
    "float64": float,
    "decimal": _decimal,
    "date": lambda text: float((date.fromisoformat(text) - date(1970, 1, 1)).days),
}


def level_columns(feature: Json) -> list[str]:
    return list(feature["columns"][:1] if feature["kind"] == "slope" else feature["columns"])


def _value(level: Any, column: str, kind: str, form: str) -> Value:
    if level is None:
        return None
    if kind == "binary":
        return level_key(level)
    if kind not in _PARSERS:
        raise refusal(form, column, f"its levels have the type {kind!r}. Make them text, whole numbers or dates")
    try:
        return _PARSERS[kind](level_key(level).decode())
    except ValueError as error:
        raise refusal(form, column, f"its level {level!r} cannot be matched exactly ({error})") from error


def level_values(feature: Json, columns: Json, form: str) -> list[tuple[Value, ...]]:
    """For each level, a value for each column. Booleans are 0 and 1, and dates are days since 1970."""
    names = level_columns(feature)
    return [
        tuple(_value(part, name, columns[name]["type"], form) for part, name in zip(level, names, strict=True))
        for level in feature["levels"]
    ]

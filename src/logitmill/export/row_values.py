"""The values in a dict, read as Arrow would read them."""

from datetime import UTC, date, datetime, timedelta
from math import isnan, nan
from typing import Any

import numpy as np

from logitmill.encoding.features import LARGEST_VALUE
from logitmill.encoding.learn import key_of

_NUMPY_INTEGERS = {np.dtype(code).type for code in "bhilqBHILQ"}
NUMBER_TYPES = frozenset({float, int, bool, np.float64, np.float32, np.bool_, *_NUMPY_INTEGERS})
_LEVEL_TYPES = frozenset({type(None), bytes, float, int, bool, date, np.str_, np.float64, np.bool_, *_NUMPY_INTEGERS})
_ELEMENT_TYPES = frozenset({type(None), float, int})
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)


class Unhandled(Exception):
    """The row is unusual or wrong, so the general path must score it or word the error."""


def _check_width(value: Any) -> None:
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise Unhandled


def as_number(value: Any) -> float:
    """NaN for a missing one."""
    if type(value) in NUMBER_TYPES:
        _check_width(value)
        return _within_limits(float(value))
    if value is None:
        return nan
    raise Unhandled


def as_days(value: Any, takes_days: bool) -> float:
    """Since 1970, for a date or timestamp. NaN for a missing one."""
    kind = type(value)
    if kind is date:
        return float(value.toordinal() - _EPOCH.toordinal())
    if kind is datetime:
        elapsed = value - (_EPOCH if value.tzinfo is None else _EPOCH.replace(tzinfo=UTC))
        return float(elapsed // _MICROSECOND) / 86_400e6
    if isnan(number := as_number(value)) or takes_days:
        return number
    raise Unhandled


def _within_limits(number: float) -> float:
    if abs(number) > LARGEST_VALUE:
        raise Unhandled
    return number


def as_vector(value: Any, length: int) -> list[Any]:
    """The elements, each still to be read as a number. A null vector is missing in every position."""
    if value is None:
        return [None] * length
    if type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind in "if" and value.dtype.isnative:
        value = value.tolist()
    if type(value) not in (list, tuple) or len(value) != length:
        raise Unhandled
    kinds = set(map(type, value))
    if not kinds <= _ELEMENT_TYPES or (int in kinds and any(type(v) is int and abs(v) > 2**53 for v in value)):
        raise Unhandled  # Arrow may refuse the mixture.
    return list(value)


def as_key(value: Any) -> bytes:
    if type(value) is str:
        return value.encode()
    if type(value) not in _LEVEL_TYPES:
        raise Unhandled
    _check_width(value)
    return key_of(value)

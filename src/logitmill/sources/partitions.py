"""Hive partition keys as columns."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.encoding.levels import Keys
from logitmill.sources.base import Wanted
from logitmill.sources.files import File

_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,17}")
_PADDED_NUMBER = re.compile(r"-?\d{1,18}")  # For a key that was a number in training.


def key_values(file: File) -> dict[str, Any]:
    return file.distant_keys | file.keys


def key_types(files: list[File], wanted: Wanted) -> dict[str, pa.DataType]:
    """A key is a number only if every value is written as one, so 007 stays text."""
    values = defaultdict(list)
    for file in files:
        for key, value in key_values(file).items():
            if key in file.keys or key in wanted.named:
                values[key].append(value)
    return {key: _key_type(key, found, wanted) for key, found in values.items()}


def _key_type(key: str, values: list[Any], wanted: Wanted) -> pa.DataType:
    if isinstance(values[0], pa.Scalar):
        return values[0].type
    form = _PADDED_NUMBER if key in wanted.numbers else _WHOLE_NUMBER
    is_whole = key not in wanted.text and all(value is None or form.fullmatch(value) for value in values)
    return pa.int64() if is_whole else pa.string()


def key_column(value: Any, kind: pa.DataType, rows: int) -> pa.ChunkedArray:
    if isinstance(value, pa.Scalar):
        only = pa.repeat(value, 1)
        column = only.take(arrow.from_numpy(np.zeros(rows, np.int32)))
    elif value is None:
        column = pa.nulls(rows, kind)
    elif arrow.is_number(kind):
        column = arrow.from_numpy(np.full(rows, int(value)))
    else:
        text = Keys.of([str(value).encode()]).to_arrow().cast(pa.large_string())
        column = pa.DictionaryArray.from_arrays(arrow.from_numpy(np.zeros(rows, np.int32)), text)
    return pa.chunked_array([column])

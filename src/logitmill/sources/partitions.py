"""Hive partition keys as columns."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.encoding.levels import Keys
from logitmill.sources.base import Wanted
from logitmill.sources.files import File

_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,17}")


def key_values(file: File) -> dict[str, Any]:
    return file.distant_keys | file.keys


def key_types(files: list[File], wanted: Wanted) -> dict[str, pa.DataType]:
    """A key is a number only if every value is written as one, so 007 stays text."""
    is_whole: dict[str, bool] = {}
    for file in files:
        for key, value in key_values(file).items():
            if key in file.keys or key in wanted.named:
                fits = value is None or bool(_WHOLE_NUMBER.fullmatch(str(value)))
                is_whole[key] = is_whole.get(key, key not in wanted.text) and fits
    return {key: pa.int64() if whole else pa.string() for key, whole in is_whole.items()}


def key_column(value: Any, kind: pa.DataType, rows: int) -> pa.ChunkedArray:
    if value is None:
        column = pa.nulls(rows, kind)
    elif arrow.is_number(kind):
        column = arrow.from_numpy(np.full(rows, int(value)))
    else:
        text = Keys.of([str(value).encode()]).to_arrow().cast(pa.large_string())
        column = pa.DictionaryArray.from_arrays(arrow.from_numpy(np.zeros(rows, np.int32)), text)
    return pa.chunked_array([column])

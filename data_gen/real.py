"""Public tables, if they lie beside the repository, in the workloads' form: numbers, then strings, then `y`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data" / "real"


@dataclass(frozen=True)
class RealTable:
    file: str
    rows: int
    label: int  # The column's position.
    csv_options: Mapping[str, Any] | None  # None for LIBSVM text.


TABLES = {
    "adult": RealTable("adult.data.gz", 32_561, -1, {"header": None, "skipinitialspace": True}),
    "bank": RealTable("bank-full.csv.gz", 45_211, -1, {"sep": ";"}),
    "bank_additional": RealTable("bank-additional-full.csv.gz", 41_188, -1, {"sep": ";"}),
    "letter": RealTable("letter-recognition.data", 20_000, 0, {"header": None}),
    "a9a": RealTable("a9a.gz", 32_561, -1, None),
}


def is_absent(name: str) -> bool:
    return name in TABLES and not (FOLDER / TABLES[name].file).exists()


def read(name: str, rows: int) -> pa.Table:
    """So many rows, spread evenly over the table."""
    import pandas as pd
    from sklearn.datasets import load_svmlight_file

    table = TABLES[name]
    if table.csv_options is None:
        X, y = load_svmlight_file(str(FOLDER / table.file))
        frame = pd.DataFrame(np.column_stack([X.toarray(), y]).astype(np.int8))
    else:
        frame = pd.read_csv(FOLDER / table.file, **table.csv_options)
    frame = frame.iloc[np.linspace(0, len(frame) - 1, rows).round().astype(int)]
    y = pd.factorize(frame.pop(frame.columns[table.label]), sort=True)[0].astype(np.int8)
    numbers = {f"x{name}": column.to_numpy() for name, column in frame.select_dtypes("number").items()}
    strings = {f"c{name}": column.tolist() for name, column in frame.select_dtypes(exclude="number").items()}
    return pa.table(numbers | strings | {"y": y})

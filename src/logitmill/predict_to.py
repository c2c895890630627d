"""Stream predictions to a Parquet file."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from logitmill.encoding import arrow
from logitmill.encoding.levels import Keys
from logitmill.encoding.recipe import Roles
from logitmill.engine.budget import Needs
from logitmill.engine.dataset import SCAN_DEPTH
from logitmill.errors import Error
from logitmill.model import Model
from logitmill.objective.sums import row_values
from logitmill.outputs import Path, atomic, check_writable
from logitmill.prediction import Encoded, Resources, applying, decisions, scan
from logitmill.sources.base import MIB


def _class_array(model: Model) -> pa.Array:
    classes = model.classes.to_array()
    if classes.dtype.kind in "biuf":
        return arrow.from_numpy(classes)
    return Keys.of(str(value).encode() for value in classes).to_arrow().cast(pa.string())


class PredictionTable:
    """Builds the output for each batch: the kept columns, the probabilities, and the predicted class."""

    def __init__(self, model: Model, kept: dict[str, pa.DataType], threshold: float) -> None:
        self._model, self._threshold, self._classes = model, threshold, _class_array(model)
        values = model.classes.values
        names = ["probability"] if len(values) == 2 else [f"probability_{value}" for value in values]
        own = [*((name, pa.float64()) for name in names), ("prediction", self._classes.type)]
        for name in kept.keys() & dict(own).keys():
            raise Error(f"Cannot keep the column {name!r}, as the output has one of that name.")
        self.schema = pa.schema([*kept.items(), *own])

    def __call__(self, item: Encoded) -> pa.Table:
        model = self._model
        values = row_values(item.batch, model.encoding.frame, model.coef, probabilities=True)
        columns = [arrow.from_numpy(c) if isinstance(c, np.ndarray) else c for c in item.kept.values()]
        columns += [arrow.from_numpy(row) for row in (values[1:] if len(values) == 2 else values)]
        columns.append(self._classes.take(arrow.from_numpy(decisions(values, self._threshold))))
        typed = [c if c.type == kind else c.cast(kind) for c, kind in zip(columns, self.schema.types, strict=True)]
        return pa.Table.from_arrays(typed, schema=self.schema)


def predict_to(
    model: Model, X: Any, path: Path, keep: Sequence[str], offset: Any, threshold: float, resources: Resources
) -> int:
    """Returns the number of rows written."""
    check_writable(path)
    row_bytes = (SCAN_DEPTH + 4) * (8 * len(model.classes.values) + 16 + 48 * len(keep))

    def needs(rows: int) -> Needs:
        return Needs(16 * MIB, rows * row_bytes)

    with applying(model, X, Roles(offset=offset), resources, needs, keep=keep) as data:
        table = PredictionTable(model, {name: data.source.schema[name] for name in keep}, threshold)
        # Probabilities neither repeat nor compress, and trying costs more than the prediction.
        repeating = [name for name in table.schema.names if name in keep or name == "prediction"]
        options = {"use_dictionary": repeating, "compression": dict.fromkeys(repeating, "snappy")}
        with (
            atomic(path, data.source.paths) as file,
            pq.ParquetWriter(file, table.schema, write_statistics=list(keep), **options) as writer,
            closing(scan(data, table)) as parts,
        ):
            for part in parts:
                writer.write_table(part)
                del part
                data.hold_ceiling()
        return data.rows

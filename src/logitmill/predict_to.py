"""Stream predictions to a Parquet file."""

from collections.abc import Sequence
from contextlib import closing
from typing import IO, Any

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
from logitmill.reasons import Reasons
from logitmill.sources.base import MIB


def _class_array(model: Model) -> pa.Array:
    classes = model.classes.to_array()
    if classes.dtype.kind in "biuf":
        return arrow.from_numpy(classes)
    return Keys.of(str(value).encode() for value in classes).to_arrow().cast(pa.string())


class PredictionTable:
    """Builds the output for each batch: the kept columns, the probabilities, the predicted class, and reasons."""

    def __init__(self, model: Model, kept: dict[str, pa.DataType], threshold: float, reasons: Reasons | None) -> None:
        self._model, self._threshold, self._classes = model, threshold, _class_array(model)
        self._kept, self._reasons, values = list(kept), reasons, model.classes.values
        names = ["probability"] if len(values) == 2 else [f"probability_{value}" for value in values]
        own = [*((name, pa.float64()) for name in names), ("prediction", self._classes.type)]
        own += reasons.fields if reasons else []
        self._repeating = [*kept, *(name for name, kind in own if name == "prediction" or kind != pa.float64())]
        for name in kept.keys() & dict(own).keys():
            raise Error(f"Cannot keep the column {name!r}, as the output has one of that name.")
        self.schema = pa.schema([*kept.items(), *own])

    def writer(self, file: IO[bytes]) -> pq.ParquetWriter:
        # Probabilities neither repeat nor compress, and trying costs more than the prediction.
        options = {"use_dictionary": self._repeating, "compression": dict.fromkeys(self._repeating, "snappy")}
        return pq.ParquetWriter(file, self.schema, write_statistics=self._kept, **options)

    def __call__(self, item: Encoded) -> pa.Table:
        model = self._model
        values = row_values(item.batch, model.encoding.frame, model.coef, probabilities=True)
        columns = [arrow.from_numpy(c) if isinstance(c, np.ndarray) else c for c in item.kept.values()]
        columns += [arrow.from_numpy(row) for row in (values[1:] if len(values) == 2 else values)]
        predicted = decisions(values, self._threshold)
        columns.append(self._classes.take(arrow.from_numpy(predicted)))
        columns += self._reasons(item.batch, predicted) if self._reasons else []
        typed = [c if c.type == kind else c.cast(kind) for c, kind in zip(columns, self.schema.types, strict=True)]
        return pa.Table.from_arrays(typed, schema=self.schema)


def predict_to(
    model: Model,
    X: Any,
    path: Path,
    keep: Sequence[str],
    reason_count: int,
    offset: Any,
    threshold: float,
    resources: Resources,
) -> int:
    """Returns the number of rows written."""
    if resources.client is None:
        check_writable(path)
    reasons = Reasons(model, reason_count) if reason_count else None
    row_bytes = 8 * len(model.classes.values) + 16 + 48 * len(keep) + (reasons.row_bytes if reasons else 0)

    def needs(rows: int) -> Needs:
        return Needs(16 * MIB, (SCAN_DEPTH + 4) * rows * row_bytes) + (reasons.needs if reasons else Needs())

    with applying(model, X, Roles(offset=offset), resources, needs, keep=keep) as data:
        table = PredictionTable(model, {name: data.source.schema[name] for name in keep}, threshold, reasons)
        if resources.client is not None:
            from logitmill.cluster.parts import write_parts

            return write_parts(data, table, table.writer, path)
        with (
            atomic(path, data.source.paths) as file,
            table.writer(file) as writer,
            closing(scan(data, table)) as parts,
        ):
            for part in parts:
                writer.write_table(part)
                del part
                data.hold_ceiling()
        return data.rows

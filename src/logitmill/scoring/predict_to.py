"""Stream predictions to a Parquet file."""

import os
from collections.abc import Sequence
from contextlib import closing
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from logitmill.encoding import arrow
from logitmill.encoding.levels import Keys, recode
from logitmill.encoding.recipe import Roles
from logitmill.engine.budget import Needs
from logitmill.engine.dataset import SCAN_DEPTH
from logitmill.errors import Error
from logitmill.model.parts import Model
from logitmill.outputs import Path, atomic, check_writable, saving_alongside
from logitmill.scoring.encoder import Encoded, Scoring
from logitmill.scoring.prediction import Resources, applying, decisions, scan
from logitmill.scoring.reasons import Reasons
from logitmill.sources.base import MIB
from logitmill.sources.csv import is_csv

_WRITE_BATCH = 1 << 14  # The rows between two looks at the size of a page.
_PAGE_ROWS = 1 << 17  # Arrow takes Python's lock to write each page, which holds up the readers.


def _class_array(model: Model) -> pa.Array:
    classes = model.classes.to_array()
    if classes.dtype.kind in "iu" and np.array_equal(narrow := classes.astype(np.int32), classes):
        classes = narrow  # Parquet's narrowest integers are the quickest to write.
    if classes.dtype.kind in "biuf":
        return arrow.from_numpy(classes)
    return Keys.of(str(value).encode() for value in classes).to_arrow().cast(pa.string())


class PredictionTable:
    """Builds the output for each batch: the kept columns, the probabilities, the predicted class, and reasons."""

    def __init__(self, model: Model, kept: dict[str, pa.DataType], threshold: float, reasons: Reasons | None) -> None:
        self._threshold, self._classes = threshold, _class_array(model)
        self._kept, self._reasons, values = list(kept), reasons, model.classes.values
        names = ["probability"] if len(values) == 2 else [f"probability_{value}" for value in values]
        own = [*((name, pa.float64()) for name in names), ("prediction", self._classes.type)]
        own += reasons.fields if reasons else []
        for name in kept.keys() & dict(own).keys():
            raise Error(f"Cannot keep the column {name!r}, as the output has one of that name.")
        self.schema = pa.schema([*kept.items(), *(pa.field(name, kind, nullable=False) for name, kind in own)])

    def writer(self, file: IO[bytes], pool: pa.MemoryPool | None = None) -> pq.ParquetWriter:
        # Probabilities neither repeat nor compress, and trying costs more than the prediction.
        floats = {field.name for field in self.schema if field.type == pa.float64()} - {*self._kept, "prediction"}
        # Small whole numbers pack as tightly by their differences as in a dictionary, in half the time.
        packed = {"prediction": "DELTA_BINARY_PACKED"} if pa.types.is_integer(self._classes.type) else {}
        repeating = [name for name in self.schema.names if name not in floats and name not in packed]
        return pq.ParquetWriter(
            file,
            self.schema,
            write_statistics=self._kept,
            use_dictionary=repeating,
            compression=dict.fromkeys(repeating, "snappy"),
            column_encoding=packed or None,
            write_batch_size=_WRITE_BATCH,
            max_rows_per_page=_PAGE_ROWS,
            memory_pool=pool,
        )

    def __call__(self, item: Encoded) -> pa.Table:
        values = item.values
        columns = [arrow.from_numpy(c) if isinstance(c, np.ndarray) else c for c in item.kept.values()]
        columns += [arrow.from_numpy(row) for row in values]
        predicted = decisions(values, self._threshold)
        if pa.types.is_integer(self._classes.type):  # Several times quicker than Arrow's take.
            columns.append(arrow.from_numpy(recode(predicted, arrow.view(self._classes))))
        else:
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
    if is_csv(os.fspath(path)):
        raise Error(f"Predictions are written as Parquet, but {os.fspath(path)!r} is named as text. Use .parquet.")
    reasons = Reasons(model, reason_count) if reason_count else None
    row_bytes = 8 * len(model.classes.values) + 16 + 48 * len(keep) + (reasons.row_bytes if reasons else 0)

    def needs(rows: int) -> Needs:
        return Needs(16 * MIB, (SCAN_DEPTH + 4) * rows * row_bytes) + (reasons.needs if reasons else Needs())

    scoring = Scoring(model.coef, probabilities=True, needs_slots=reasons is not None, both=False)
    with applying(model, X, Roles(offset=offset), resources, needs, keep=keep, scoring=scoring) as data:
        table = PredictionTable(model, {name: data.source.schema[name] for name in keep}, threshold, reasons)
        if resources.client is not None:
            from logitmill.scoring.parts import write_parts

            return write_parts(data, table, table.writer, path)
        with (
            atomic(path, data.source.paths) as file,
            saving_alongside(file) as start_saving,
            table.writer(file, data.pool) as writer,
            closing(scan(data, table)) as parts,
        ):
            for part in parts:
                writer.write_table(part)
                start_saving()
                del part
                data.hold_ceiling()
        return data.rows

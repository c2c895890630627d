"""Run an exported model on the real engine. Each gives [rows, classes], with NaN where there is no answer."""

import json
import sqlite3
from datetime import date

import duckdb
import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
from psycopg.sql import Identifier

from logitmill.export.row import RowScorer
from tests.export_cases import as_rows, quietly

_POSTGRES_TYPES = {"bool": "boolean", "double": "float8", "float": "real", "string": "text", "binary": "bytea"}


def _decoded(column):
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


class SqlEngine:
    def __call__(self, model, table):
        self.load(table)
        return np.column_stack([self.select(model.to_sql(self.dialect, label=k)) for k in model.classes_.tolist()])

    def select(self, expression):
        rows = self.connection.execute(f"SELECT {expression} FROM t ORDER BY {self.order}").fetchall()
        return np.array([value for (value,) in rows], float)


class DuckDB(SqlEngine):
    dialect, order = "duckdb", "rowid"

    def __init__(self):
        config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
        self.connection = duckdb.connect(config=config)

    def load(self, table):
        self.connection.execute("DROP TABLE IF EXISTS t")
        self.connection.from_arrow(table).create("t")


class SQLite(SqlEngine):
    dialect, order = "sqlite", "rowid"

    def __init__(self):
        self.connection = sqlite3.connect(":memory:")

    def load(self, table):
        names = ", ".join('"' + name.replace('"', '""') + '"' for name in table.column_names)
        rows = zip(*([self._stored(value) for value in column.to_pylist()] for column in table.columns), strict=True)
        self.connection.executescript(f"DROP TABLE IF EXISTS t; CREATE TABLE t ({names})")
        self.connection.executemany(f"INSERT INTO t VALUES ({', '.join('?' * table.num_columns)})", rows)

    @staticmethod
    def _stored(value):
        if isinstance(value, date):
            return value.isoformat()
        return float(value) if hasattr(value, "quantize") else value


class PostgreSQL(SqlEngine):
    dialect, order = "postgresql", "place"

    def __init__(self, connection):
        self.connection = connection

    def _type(self, kind):
        if pa.types.is_list(kind):
            return f"{self._type(kind.value_type)}[]"
        if pa.types.is_timestamp(kind):
            return "timestamptz" if kind.tz else "timestamp"
        if pa.types.is_date(kind):
            return "date"
        return "bigint" if pa.types.is_integer(kind) else _POSTGRES_TYPES.get(str(kind), "numeric")

    def load(self, table):
        columns = [_decoded(column) for column in table.columns]
        names = [Identifier(name).as_string(self.connection) for name in table.column_names]
        fields = ", ".join(f"{name} {self._type(column.type)}" for name, column in zip(names, columns, strict=True))
        self.connection.execute(f"DROP TABLE IF EXISTS t; CREATE TABLE t (place serial, {fields})")
        with (
            self.connection.cursor() as cursor,
            cursor.copy(f"COPY t ({', '.join(names)}) FROM STDIN") as copy,
        ):
            for row in zip(*(column.to_pylist() for column in columns), strict=True):
                copy.write_row(row)


def onnx_session(proto):
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _onnx_input(column, declared, missing_text):
    column = _decoded(column)
    if declared.type == "tensor(string)":
        return np.array(column.cast(pa.string()).fill_null(missing_text).to_pylist(), object)
    if len(declared.shape) == 2:
        length = declared.shape[1]
        return np.array([row or [None] * length for row in column.to_pylist()], float).reshape(-1, length)
    if pa.types.is_temporal(column.type):
        return (column.to_numpy() - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    return np.array(column.to_pylist(), float)


def run_onnx(model, table, output="probabilities"):
    session = onnx_session(model.to_onnx())
    missing_text = session.get_modelmeta().custom_metadata_map["missing_text"]
    feed = {each.name: _onnx_input(table[each.name], each, missing_text) for each in session.get_inputs()}
    place = ["probabilities", "margins"].index(output)
    return session.run(None, feed)[place]


def run_json(model, table):
    scorer, no_answer = RowScorer(json.loads(model.to_json())), [np.nan] * len(model.classes_)
    with quietly():
        return np.array([scorer.probabilities(row) or no_answer for row in as_rows(table)])

"""Exported models give what predict_proba gives, on the real engines."""

import json
import os
import re
import sqlite3
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import logitmill
from logitmill import Features
from logitmill.export.dialects import find_dialect
from tests.export_cases import CASES, LATER, TRAINING, case, expected, fitted
from tests.export_engines import DuckDB, PostgreSQL, SQLite, onnx_session, run_json, run_onnx
from tests.postgres_server import find_binaries, postgres_connection

SQL = ["duckdb", "sqlite", "postgresql"]
ENGINES = [*SQL, "onnx", "json"]
AWKWARD = [
    "it's",
    'say "hi"',
    "back\\slash",
    "ends\\",
    "\\'); DROP TABLE t; --",
    "what?",
    "100%s",
    ":name $1 {x} `tick` [1]",
    "/* open",
    "two\nlines\t",
    "東京",
    "مرحبا",
    "🙂",
    "é",
    "e\u0301",
    "NULL",
    "<missing>",
    "probabilities",
    "constant0",
]


@pytest.fixture(scope="module")
def postgres():
    if (binaries := find_binaries()) is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("PostgreSQL is not installed")
    with postgres_connection(binaries) as connection:
        yield PostgreSQL(connection)


@pytest.fixture(scope="module")
def run(request):
    """The engine that the parameter names."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres")
    return {"duckdb": DuckDB(), "sqlite": SQLite(), "onnx": run_onnx, "json": run_json}[request.param]


def on(*engines):
    return pytest.mark.parametrize("run", engines, indirect=True)


def labelled(columns, seed=0):
    table = pa.table(columns)
    return table.append_column("y", [np.random.default_rng(seed).permutation(len(table)) % 2])


def assert_agrees(run, model, table):
    assert_allclose(run(model, table), expected(model, table), rtol=1e-11, atol=1e-300, equal_nan=False)


def assert_refused(export, name):
    with pytest.raises(logitmill.Error, match=f"cannot express {re.escape(repr(name))}"):
        export()


@on(*ENGINES)
@pytest.mark.parametrize("name", [name for name in CASES if name not in ("vectors", "hashed")])
def test_every_kind_of_term_gives_what_predict_proba_gives(run, name):
    assert_agrees(run, case(name), pa.concat_tables([TRAINING, LATER]).drop_columns("vector"))


@on("duckdb", "postgresql", "onnx", "json")
def test_vectors(run):
    assert_agrees(run, case("vectors"), LATER)


def test_json_holds_hashed_columns():
    assert_agrees(run_json, case("hashed"), LATER)


@on(*ENGINES)
@pytest.mark.parametrize("shift", [0, 1e9 + 0.1])
def test_probabilities_are_the_closed_form_ones(run, t8, shift):
    table = t8.set_column(0, "x", [t8["x"].to_numpy() + shift])
    assert_allclose(run(fitted(table, alpha=0), table)[:, 1], [0.25] * 4 + [0.75] * 4, rtol=1e-9)


@on(*ENGINES)
@pytest.mark.parametrize("label", ["y", "three"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_extreme_margins_neither_overflow_nor_underflow(run, label, fit_intercept):
    features = Features(columns=["x", "complete"], crosses=[("x", "complete"), ("city", "x")])
    model = fitted(TRAINING, label, features=features, fit_intercept=fit_intercept)
    values = [sign * size for sign in (1, -1) for size in (5e-324, 1e-200, 300, 1e4, 1e20, 1e100)]
    table = pa.table({"x": values, "complete": [1e-200] * len(values), "city": ["Oslo"] * len(values)})
    assert_allclose(run(model, table), expected(model, table), rtol=1e-9, atol=1e-300, equal_nan=False)


@on(*ENGINES)
@pytest.mark.parametrize(
    ("settings", "row"),
    [
        ({"features": ["x"]}, {"x": np.inf}),
        ({"features": ["x"], "label": "three"}, {"x": -1e101}),
        ({"features": Features(columns=["x"], bins={"x": 3})}, {"x": -np.inf}),
        ({"features": Features(columns=["city"], crosses=[("city", "x")])}, {"x": np.inf}),
        ({"features": Features(columns=["x"], crosses=[("x", "complete")])}, {"x": 1e60, "complete": 1e60}),
        ({"features": Features(columns=["x"], crosses=[("x", "complete")])}, {"x": 1e300, "complete": 1e300}),
        ({"features": Features(columns=["complete"], missing="error")}, {"complete": None}),
        ({"features": Features(columns=["complete"], missing="error", bins={"complete": 3})}, {"complete": np.nan}),
        ({"features": Features(columns=["x"], crosses=[("x", "complete")])}, {"x": 0.0, "complete": np.inf}),
        ({"features": ["x"], "offset": "exposure"}, {"exposure": None}),
    ],
)
def test_a_row_that_predict_proba_refuses_gets_no_probability(run, settings, row):
    model, sound = fitted(TRAINING, **settings), {"x": 1.0, "complete": 1.0, "exposure": 1.0, "city": "Oslo"}
    table = pa.Table.from_pylist([sound, sound | row])
    with pytest.raises(logitmill.Error), np.errstate(over="ignore"):
        expected(model, table)
    found = run(model, table)
    assert_allclose(found[:1], expected(model, table[:1]), rtol=1e-11)
    assert np.isnan(found[1]).all()


@on("duckdb", "postgresql", "json")
def test_a_vector_of_the_wrong_length_gets_no_probability(run):
    table = pa.table({"x": [0.0] * 3, "count": [1] * 3, "vector": [[1.0, 2], [], [1.0, 2, 3, 4]]})
    assert np.isnan(run(case("vectors"), table)).all()


@on(*ENGINES)
def test_awkward_levels_stay_text(run):
    levels = [*AWKWARD, "?" * 2000, None]
    model = fitted(labelled({"g": levels * 5, "h": levels[::-1] * 5}), features=Features(crosses=[("g", "h")]))
    table = pa.table({"g": [*levels, "it", "what"], "h": [*levels[::-1], "ends", "100"]})
    assert_agrees(run, model, table)


@on(*ENGINES)
def test_awkward_names_stay_text(run):
    rng = np.random.default_rng(0)
    table = labelled(
        {name: rng.normal(size=40) if k % 2 else rng.choice(["a", "b"], 40) for k, name in enumerate(AWKWARD)}
    )
    assert_agrees(run, fitted(table), table)


@on(*ENGINES)
def test_a_level_with_nul_is_not_taken_for_its_beginning(run):
    table = pa.table({"g": ["a\0b", "a\0b", "a\0c", "a", "a", "\0"], "y": [1, 1, 0, 0, 0, 1]})
    rows = pa.table({"g": ["a", "ab", ""]})
    assert_agrees(
        run, fitted(table), rows if isinstance(run, PostgreSQL) else pa.concat_tables([rows, table.select([0])])
    )


@on(*ENGINES)
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=6), min_size=3, unique=True))
def test_any_text_can_be_a_level(run, levels):
    table = labelled({"g": levels[1:] * 3})
    assert_agrees(run, fitted(table), pa.table({"g": levels}))


@on(*SQL, "json")
def test_binary_levels_need_not_be_text(run):
    table = labelled({"g": [b"\x80", b"\xc3", b"\xc3\xa9", None] * 5})
    assert_agrees(run, fitted(table), table)


@on(*SQL, "onnx")
@pytest.mark.parametrize("categorical", [[], ["price"]])
def test_decimals(run, categorical):
    table = labelled({"price": [Decimal("1.50"), Decimal("-0.10"), Decimal("20.07"), None] * 5})
    assert_agrees(run, fitted(table, features=Features(categorical=categorical)), table)


def test_postgresql_reads_backslashes_alike_under_either_setting(postgres):
    model, table = fitted(labelled({"g": AWKWARD * 5})), pa.table({"g": AWKWARD})
    with postgres.connection.transaction():
        postgres.connection.execute("SET LOCAL standard_conforming_strings = off")
        assert_agrees(postgres, model, table)


def test_levels_hold_nothing_that_a_driver_takes_for_a_placeholder():
    model = fitted(labelled({"g": AWKWARD * 5}))
    assert not any(set(model.to_sql(dialect)) & set("?%\\") for dialect in SQL)


@on("duckdb", "sqlite")
def test_a_collation_does_not_merge_levels(run):
    model, cities = case("references"), ["Paris", "paris", "PARIS"]
    run.connection.execute("DROP TABLE IF EXISTS t")
    run.connection.execute("CREATE TABLE t (x DOUBLE, kind TEXT, city TEXT COLLATE NOCASE)")
    run.connection.executemany("INSERT INTO t VALUES (0, 'a', ?)", [[city] for city in cities])
    table = pa.table({"x": [0.0] * 3, "kind": ["a"] * 3, "city": cities})
    assert_allclose(run.select(model.to_sql(run.dialect)), expected(model, table)[:, 1], rtol=1e-11)


def test_sqlite_does_not_read_an_absent_column_or_stray_text_as_zero():
    engine, model = SQLite(), fitted(TRAINING, features=["x", "day"])
    table = pa.table({"x": ["many", None, None], "day": ["2020-01-02", "soon", "2020-01-02"]})
    assert np.isnan(engine(model, table)[:, 1]).tolist() == [True, True, False]
    with pytest.raises(sqlite3.OperationalError, match="no such column: day"):
        engine(model, table.drop_columns("day"))


@on("sqlite")
@given(st.floats(-1e100, 1e100))
def test_sqlite_constants_are_exact(run, value):
    assert run.connection.execute(f"SELECT {find_dialect('sqlite').exact(value)}").fetchone() == (value,)


@pytest.fixture(scope="module")
def large():
    """More numbers than engines allow levels of nesting, and thousands of levels."""
    rng = np.random.default_rng(0)
    columns = {f"n{j}": rng.integers(9, size=3000).astype(np.float32) for j in range(1100)}
    table = labelled(columns | {"g": [f"level {k}" for k in range(3000)]})
    model = logitmill.LogisticRegression().partial_fit(table, "y")
    return model, table[:5]


@on(*ENGINES)
def test_thousands_of_terms(run, large):
    assert_agrees(run, *large)


@on(*SQL, "json")
def test_a_model_fitted_on_an_array_reads_x0_x1_and_so_on(run):
    X = np.random.default_rng(0).normal(size=(50, 3))
    assert_agrees(run, fitted(X, np.arange(50) % 2), pa.table({f"x{j}": X[:, j] for j in range(3)}))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_onnx_takes_a_matrix_and_an_offset_as_training_did(form):
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(50, 3)).clip(0), rng.normal(size=50)
    model = fitted(form(X), np.arange(50) % 2, offset)
    probabilities, margins = onnx_session(model.to_onnx()).run(["probabilities", "margins"], {"X": X, "offset": offset})
    assert_allclose(probabilities, model.predict_proba(form(X), offset=offset), rtol=1e-12)
    assert_allclose(margins[:, 0], X @ model.coef_[0] + model.intercept_ + offset, atol=1e-12)


@pytest.mark.parametrize("rows", [0, 1])
def test_onnx_takes_any_number_of_rows(rows):
    assert_agrees(run_onnx, case("softmax"), LATER[:rows])


def test_onnx_names_its_classes():
    metadata = {entry.key: entry.value for entry in case("softmax").to_onnx().metadata_props}
    assert json.loads(metadata["classes"]) == ["lo", "mid", "top"]


def test_json_holds_the_coefficients_in_the_columns_own_units():
    model = case("offset")
    number, city = json.loads(model.to_json())["features"]
    coef = dict(zip(model.terms_, model.coef_[0], strict=True))
    assert number["coef"] == [coef["x"]]
    assert city["coef"][city["levels"].index(["Oslo"])] == [coef["city=Oslo"]]
    assert city["coef"][city["levels"].index([None])] == [coef["city=<missing>"]]


@pytest.mark.parametrize("form", [*SQL, "onnx"])
def test_what_a_format_cannot_express_is_refused_by_name(form):
    def exporter(model):
        return model.to_onnx if form == "onnx" else lambda: model.to_sql(form)

    def as_levels(values):
        return exporter(fitted(labelled({"g": values * 4}), features=Features(categorical=["g"])))

    assert_refused(exporter(case("hashed")), "rare")
    assert_refused(exporter(fitted(labelled({"a\0b": [1.0, 2, 3, 4]}))), "a\0b")
    assert_refused(as_levels(TRAINING["moment"].to_pylist()[:5]), "g")
    assert_refused(as_levels([Decimal("0.12345678901234567890"), Decimal("0.12345678901234567891")]), "g")


def test_refusals_of_one_format():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 2)), np.arange(20) % 2
    alike, long = labelled({"Age": X[:, 0], "age": X[:, 1]}), labelled({"n" * 63: X[:, 0], "n" * 64: X[:, 1]})
    assert_refused(lambda: case("vectors").to_sql("sqlite", label="lo"), "vector")
    assert_refused(fitted(scipy.sparse.csr_array(X), y).to_sql, "X")
    assert_refused(fitted(X, y, offset=X[:, 0]).to_sql, "offset")
    assert_refused(lambda: fitted(alike).to_sql("duckdb"), "age")
    assert_refused(lambda: fitted(alike).to_sql("sqlite"), "age")
    assert_refused(lambda: fitted(long).to_sql("postgresql"), "n" * 64)
    assert_refused(fitted(labelled({"g": [b"\x80", b"a"] * 4})).to_onnx, "g")
    crossed = labelled({"g": [b"\xff", b"a"] * 4, "h": ["a"] * 8})
    assert_refused(fitted(crossed, features=Features(crosses=[("g", "h")])).to_json, "g:h")


def test_dialect_and_label_are_checked():
    binary, softmax = case("offset"), case("softmax")
    assert binary.to_sql("postgres") == binary.to_sql("postgresql", label=1)
    with pytest.raises(logitmill.Error, match="'sqlite', not 'oracle'"):
        binary.to_sql("oracle")
    with pytest.raises(logitmill.Error, match="label from 'lo', 'mid', 'top'"):
        softmax.to_sql()
    with pytest.raises(logitmill.Error, match="label 'low'"):
        softmax.to_sql(label="low")


def test_absent_onnx_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(logitmill.Error, match=r"pip install .*\[onnx\]"):
        case("offset").to_onnx()


def test_the_command_writes_what_the_library_gives(run_cli, tmp_path):
    model, saved, output = case("softmax"), tmp_path / "m.model", tmp_path / "out"
    model.save(saved)

    def export(*options):
        result = run_cli("export", saved, "--output", output, "--format", *options)
        assert result.returncode == 0, result.stderr
        return output.read_bytes()

    assert (
        export("sql", "--dialect", "postgres", "--label", "mid").decode()
        == model.to_sql("postgres", label="mid") + "\n"
    )
    assert json.loads(export("json")) == json.loads(model.to_json())
    assert onnx.load_from_string(export("onnx")) == model.to_onnx()


def test_the_examples_in_the_docs_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (Path(__file__).parents[1] / "docs" / "export.md").read_text(encoding="utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    wanted = names["model"].predict_proba(names["people"])
    assert_allclose([row[0] for row in names["scores"]], wanted[:, 1], rtol=1e-12)
    assert_allclose(names["probabilities"], wanted, rtol=1e-12)
    assert_allclose(names["first"], wanted[0], rtol=1e-12)

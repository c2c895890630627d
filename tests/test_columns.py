"""How each type of column becomes terms."""

import json
import tracemalloc
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from logitmill import Error, Features, Holdout, LogisticRegression, LogisticRegressionCV
from logitmill.encoding.blocks import Category
from logitmill.encoding.levels import Keys
from logitmill.encoding.recipe import Input
from logitmill.errors import DataWarning
from tests.reference import draw, fitted, newton

L = np.log(3)
SPARK = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


def with_x(t8, low, high, kind=None, name="x"):
    return t8.set_column(0, name, pa.array([low] * 4 + [high] * 4, kind))


def spark_vector(row, as_sparse):
    if not as_sparse:
        return {"type": 1, "values": row.tolist()}
    return {"type": 0, "size": len(row), "indices": np.flatnonzero(row).tolist(), "values": row[row != 0].tolist()}


@pytest.mark.parametrize(
    ("low", "high", "kind"),
    [
        *[(0, 1, pa.type_for_alias(name)) for name in ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]],
        (0.0, 1.0, pa.float16()),
        (False, True, pa.bool_()),
        *[(Decimal(0), Decimal(1), make(5, 2)) for make in (pa.decimal32, pa.decimal128, pa.decimal256)],
        *[(date(1970, 1, 1), date(1970, 1, 2), kind) for kind in (pa.date32(), pa.date64())],
        *[(datetime(1970, 1, 1), datetime(1970, 1, 2), pa.timestamp(unit)) for unit in ("s", "ms", "us", "ns")],
        (datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 2, tzinfo=UTC), pa.timestamp("us", "Asia/Tokyo")),
    ],
    ids=str,
)
def test_every_kind_of_number_is_one_term(t8, tmp_path, low, high, kind):
    table = with_x(t8, low, high, kind)
    pq.write_table(table, tmp_path / "a.parquet")
    for data in (table, tmp_path / "a.parquet"):
        model = LogisticRegression(alpha=0).fit(data, "y")
        assert fitted(model) == pytest.approx([-L, 2 * L], rel=1e-6)
    with pytest.warns(DataWarning, match="'x' in 1 row"):
        gappy = pa.table({"x": pa.array([high, low, None, high], kind)}).slice(1)
        assert model.predict_proba(gappy)[:, 1] == pytest.approx([0.25, 0.5, 0.75])
    as_levels = LogisticRegression(alpha=0, features=Features(categorical=["x"])).fit(table, "y")
    assert fitted(as_levels) == pytest.approx([-L, 2 * L], rel=1e-6)


@pytest.mark.parametrize("gap", [None, np.nan])
def test_a_gap_takes_the_mean_and_an_indicator(gap):
    X, y = draw(300, 2)
    absent = np.arange(300) % 7 == 0
    table = pa.table({"a": [gap if a else x for a, x in zip(absent, X[:, 0], strict=True)], "b": X[:, 1], "y": y})
    model = LogisticRegression().fit(table, "y")
    design = np.column_stack([np.where(absent, X[~absent, 0].mean(), X[:, 0]), absent, X[:, 1]])
    assert model.terms_ == ["a", "a=<missing>", "b"]
    np.testing.assert_allclose(fitted(model), newton(design, y)[0], rtol=1e-6)
    np.testing.assert_allclose(model.decision_function(table), design @ model.coef_[0] + model.intercept_)

    dropped = LogisticRegression(features=Features(missing="drop")).fit(table, "y")
    np.testing.assert_allclose(fitted(dropped), newton(X[~absent], y[~absent])[0], rtol=1e-6)
    with pytest.warns(DataWarning, match="'a' in 43 rows"):
        assert len(dropped.predict(table)) == 300
    with pytest.raises(Error, match=r"row 0.*'a'"):
        LogisticRegression(features=Features(missing="error")).fit(table, "y")


def test_what_a_null_slot_holds_is_never_read(t8):
    values, is_valid = np.r_[9.0, t8["x"].to_numpy(), np.inf], np.arange(10) < 9
    x = pa.Array.from_buffers(pa.float64(), 10, [pa.array(is_valid).buffers()[1], pa.py_buffer(values)])
    table = pa.table({"x": x, "y": [0, *t8["y"].to_pylist(), 1]}).slice(1)
    model = LogisticRegression(alpha=0, features=Features(missing="drop")).fit(table, "y")
    assert fitted(model) == pytest.approx([-L, 2 * L], rel=1e-6)


@pytest.mark.parametrize("kind", [pa.null(), pa.float32(), pa.string()])
def test_a_column_of_only_nulls_changes_nothing(t8, kind):
    table = t8.append_column("z", pa.nulls(8, kind))
    expected = LogisticRegression().fit(t8, "y").predict_proba(t8)
    np.testing.assert_allclose(LogisticRegression().fit(table, "y").predict_proba(table), expected, rtol=1e-6)


def test_a_label_alone_gives_its_log_odds():
    assert LogisticRegression().fit(pa.table({"y": [0, 1, 1, 1]}), "y").intercept_ == pytest.approx([L])


@pytest.mark.parametrize(
    "features",
    [
        Features(),
        Features(bins={"x": 2}),
        Features(columns=["g"], crosses=[("g", "x")]),
        Features(columns=["g"], crosses=[("x", "zero")]),
    ],
)
def test_infinity_is_an_error_naming_file_column_and_row(t8, tmp_path, features):
    table = t8.append_column("g", [list("abababab")]).append_column("zero", [[0.0] * 8])
    pq.write_table(table, tmp_path / "a.parquet")
    pq.write_table(table.set_column(0, "x", [[0.0] * 6 + [-np.inf, 1]]), tmp_path / "b.parquet", row_group_size=4)
    message = r"row 6 of .*b\.parquet.*column '.*x.*' is -?inf"
    with pytest.raises(Error, match=message):
        LogisticRegression(features=features).fit(tmp_path, "y")
    with pytest.raises(Error, match=message):
        LogisticRegression(features=features).fit(table, "y").predict(tmp_path)


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.binary(1), pa.dictionary("i1", "str")]
)
def test_text_gives_a_term_for_each_level_but_the_reference(t8, kind):
    table = with_x(t8, "b", "a", kind, "g")
    assert LogisticRegression().fit(table, "y").terms_ == ["g=a", "g=b"]
    free = LogisticRegression(alpha=0).fit(table, "y")
    assert free.terms_ == ["g=b"]
    assert fitted(free) == pytest.approx([L, -2 * L], rel=1e-6)


def test_null_and_the_empty_string_are_levels(t8):
    model = LogisticRegression(alpha=0).fit(with_x(t8, "", None, name="g"), "y")
    assert model.terms_ == ["g=<missing>"]
    assert model.predict_proba({"g": None})[0, 1] == pytest.approx(0.75)


def test_row_groups_may_number_their_levels_differently(t8, tmp_path):
    order, path = [0, 4, 1, 5, 6, 2, 7, 3], tmp_path / "a.parquet"
    labels = t8["y"].take(order).combine_chunks()
    first = pa.DictionaryArray.from_arrays(pa.array([0, 1, 0, 1], "i1"), ["a", "b"])
    second = pa.DictionaryArray.from_arrays(pa.array([0, 1, 0, 1], "i1"), ["b", "a"])
    table = pa.table({"g": pa.chunked_array([first, second]), "y": labels})
    pq.write_table(table, path, row_group_size=4)
    for data in (table, path):
        model = LogisticRegression(alpha=0).fit(data, "y")
        assert model.predict_proba(pa.table({"g": ["a", "b"]}))[:, 1] == pytest.approx([0.25, 0.75], rel=1e-6)
    with pytest.warns(DataWarning, match="'g' in 2 rows") as caught:
        assert model.predict_proba(pa.table({"g": ["c", "b", None]}))[:, 1] == pytest.approx([0.5, 0.75, 0.5])
    assert len(caught) == 1


def test_dictionaries_may_hold_nulls_repeats_and_unused_levels(t8):
    first = pa.DictionaryArray.from_arrays([0, 2, 2, 0], ["a", "unused", "a", None])
    second = pa.DictionaryArray.from_arrays([0, None, 0, 0], [None, "a"])
    model = LogisticRegression(alpha=0).fit(t8.set_column(0, "g", pa.chunked_array([first, second])), "y")
    assert model.terms_ == ["g=<missing>"]
    assert fitted(model) == pytest.approx([-L, 2 * L], rel=1e-6)


def test_chunks_may_have_more_levels_than_their_codes_can_number():
    chunks = [pa.DictionaryArray.from_arrays(pa.array(range(100), "i1"), np.arange(100) + start) for start in (0, 100)]
    model = LogisticRegression().fit(pa.table({"k": pa.chunked_array(chunks)}), [0, 1] * 100)
    assert model.terms_ == [f"k={k}" for k in range(200)]


@pytest.mark.parametrize("alpha", [0, 1])
def test_an_unseen_level_adds_nothing_or_the_mean_effect(t8, alpha):
    table = with_x(t8, "a", "b", name="g")
    model = LogisticRegression(alpha=alpha).fit(table, "y", [1] * 4 + [3] * 4)
    expected = model.intercept_[0] if alpha else (-L + 3 * L) / 4
    with pytest.warns(DataWarning, match="'g'"):
        assert model.decision_function({"g": "c"})[0] == pytest.approx(expected)


def test_coefficients_stay_with_their_names(t8):
    table = t8.add_column(1, "z", [2 * t8["x"].to_numpy()])
    model = LogisticRegression().fit(table, "y")
    assert fitted(model) == pytest.approx([-0.7368761691, 0.2947504676, 0.5895009353], rel=1e-6)
    np.testing.assert_array_equal(model.predict_proba(table.select(["z", "x"])), model.predict_proba(table))


@pytest.mark.parametrize("kind", [pa.list_(pa.float64()), pa.large_list(pa.float32()), pa.list_(pa.int16(), 3), SPARK])
def test_a_vector_gives_a_term_for_each_position(tmp_path, kind):
    X, y = draw(200, 3)
    X = np.round(X)
    rows = [spark_vector(row, i % 2) if kind == SPARK else row.astype(int).tolist() for i, row in enumerate(X)]
    table = pa.table({"v": pa.array(rows, kind), "y": y})
    pq.write_table(table.slice(7), tmp_path / "a.parquet", row_group_size=50)
    for data in (table.slice(7), tmp_path / "a.parquet"):
        model = LogisticRegression().fit(data, "y")
        assert model.terms_ == ["v[0]", "v[1]", "v[2]"]
        np.testing.assert_allclose(fitted(model), newton(X[7:], y[7:])[0], rtol=1e-6)
    at_the_mean = X[7:].mean(axis=0) @ model.coef_[0] + model.intercept_[0]
    for absent in ({"v": None}, pa.table({"v": pa.array([None, rows[0]], kind)})):
        with pytest.warns(DataWarning, match="missing"):
            assert model.decision_function(absent)[0] == pytest.approx(at_the_mean)


def test_wide_spark_vectors_and_scipy_matrices_agree_with_the_dense_fit():
    X, y = draw(150, 200)
    X[np.abs(X) < 2] = 0
    expected = newton(X, y)[0]
    table = pa.table({"v": pa.array([spark_vector(row, i % 9) for i, row in enumerate(X)], SPARK)})
    for data in (table, sparse.csr_array(X), sparse.csc_matrix(X), sparse.coo_array(X)):
        model = LogisticRegression().fit(data, y)
        np.testing.assert_allclose(fitted(model), expected, atol=1e-6)
        np.testing.assert_allclose(model.decision_function(data), X @ expected[1:] + expected[0], atol=1e-5)


@pytest.mark.parametrize(
    ("index", "value", "message"), [(1, np.nan, "'x1'.*row 1"), (1, 1e200, "'x1'"), (9, 1, "width")]
)
def test_a_damaged_sparse_matrix_is_refused(index, value, message):
    matrix = sparse.csr_array(([1.0, value], [0, index], [0, 1, 2]), shape=(2, 2))
    with pytest.raises(Error, match=message):
        LogisticRegression().fit(matrix, [0, 1])


def test_vectors_of_uneven_length_are_refused(t8):
    with pytest.raises(Error, match=r"'v'.*length 1 in row 4"):
        LogisticRegression().fit(with_x(t8, [1, 2], [1], name="v"), "y")


@pytest.mark.parametrize("value", [time(1), timedelta(1), ["a"], [[1]], {"a": 1}], ids=repr)
def test_another_type_is_an_error_that_says_how_to_exclude_it(t8, value):
    table = t8.append_column("odd", pa.array([value] * 8))
    with pytest.raises(Error, match=r"'odd'.*exclude"):
        LogisticRegression().fit(table, "y")
    assert LogisticRegression(features=Features(exclude=["odd"])).fit(table, "y").terms_ == ["x"]


def test_a_million_levels():
    ids = pa.array(np.arange(1_000_000)).cast(pa.string())
    model = LogisticRegression(memory_limit="2GB").fit(pa.table({"id": ids, "y": np.arange(1_000_000) % 2}), "y")
    # By symmetry the intercept is 0, and each level's effect b solves b = 1 - expit(b).
    margins = model.decision_function(pa.table({"id": ["999999", "123456"]}))
    assert model.coef_.shape == (1, 1_000_000)
    assert margins == pytest.approx([0.40105814, -0.40105814], abs=1e-4)


def test_ids_that_would_exhaust_memory_are_refused_by_name(tmp_path):
    ids = pa.array(np.arange(1_000_000)).cast(pa.string())
    pq.write_table(pa.table({"id": ids, "y": np.arange(1_000_000) % 2}), tmp_path / "a.parquet", row_group_size=50_000)
    with pytest.raises(Error, match=r"'id'.*exclude.*hashed"):
        LogisticRegression(memory_limit="200MB").fit(tmp_path, "y")
    hashed = LogisticRegression(memory_limit="200MB", features=Features(hashed={"id": 64})).fit(tmp_path, "y")
    assert len(hashed.terms_) == 64


@pytest.mark.parametrize(("levels", "length"), [(2**15 - 1, 5), (2**15, 5), (2**15, 100)])
def test_the_memory_planned_for_a_category_is_what_it_takes(levels, length):
    keys, probe = Keys.of(b"%0*d" % (length, level) for level in range(levels)), Keys.of([b"new"])
    block, twin = (
        Category(Input("g", "category", ("g",)), np.ones(levels), np.empty(0), keys, np.empty(0)) for _ in "ab"
    )
    twin.codes_of(probe)  # Loads the kernels.
    tracemalloc.start()
    block.codes_of(probe)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert block.table_bytes == pytest.approx(keys.nbytes + peak, rel=0.01)


def in_every_form(table, folder):
    pq.write_table(table, folder / "new.parquet")
    pyarrow.csv.write_csv(table, folder / "new.csv")
    return [table, table.to_pandas(), table.to_pylist()[0], folder / "new.parquet", folder / "new.csv"]


@pytest.mark.parametrize("features", [None, Features(bins={"x": 2}), Features(columns=["g"], crosses=[("g", "x")])])
@pytest.mark.parametrize(
    "dates", [(date(2024, 1, 1), date(2024, 2, 1)), (datetime(2024, 1, 1, 5), datetime(2024, 2, 1))]
)
def test_dates_and_numbers_do_not_stand_in_for_each_other(t8, tmp_path, features, dates):
    t8 = t8.append_column("g", pa.array(["a", "b"] * 4))
    dated = with_x(t8, *dates)
    for training, other, was in [(t8, dated, "number"), (dated, t8, "date")]:
        model = LogisticRegression(features=features).fit(training, "y")
        for X in in_every_form(other, tmp_path):
            with pytest.raises(Error, match=f"Column 'x' of .* in training it was a {was}"):
                model.predict_proba(X)
        with pytest.raises(Error, match=f"it was a {was}"):
            model.evaluate(other, "y")
        for X in in_every_form(training, tmp_path):
            assert model.predict_proba(X)[0] == pytest.approx(model.predict_proba(training)[0])


def test_a_date_column_takes_timestamps_gaps_of_any_type_and_days_in_an_array(t8, tmp_path):
    model = LogisticRegression(alpha=0).fit(with_x(t8, date(1970, 1, 1), date(1970, 1, 2)), "y")
    for X in [*in_every_form(with_x(t8, datetime(1970, 1, 2), None)[:1], tmp_path), np.ones((1, 1)), np.ones((2, 1))]:
        assert model.predict_proba(X)[0, 1] == pytest.approx(0.75)
    for X in in_every_form(with_x(t8, np.nan, None), tmp_path):
        with pytest.warns(DataWarning, match="missing"):
            assert model.predict_proba(X)[0, 1] == pytest.approx(0.5)


def test_a_model_of_a_matrix_refuses_dates(t8):
    model = LogisticRegression().fit(np.c_[t8["x"]], t8["y"])
    with pytest.raises(Error, match=r"'x0'.*it was a number"):
        model.predict({"x0": date(2024, 1, 1)})


def test_a_holdout_and_partial_fit_keep_dates_and_numbers_apart(t8):
    dated = with_x(t8, date(2024, 1, 1), date(2024, 2, 1))
    for training, other, was in [(t8, dated, "number"), (dated, t8, "date")]:
        with pytest.raises(Error, match=f"Column 'x' of .* in training it was a {was}"):
            LogisticRegressionCV(alphas=[1, 2], cv=Holdout(other)).fit(training, "y")
        model = LogisticRegression().partial_fit(training, "y")
        with pytest.raises(Error, match=f"Column 'x' of .* in training it was a {was}"):
            model.partial_fit(other, "y")


@pytest.mark.parametrize("gaps", [pa.null(), pa.float64(), pa.date32()])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("has_dates", [False, True])
def test_a_chunk_of_gaps_does_not_settle_a_type(t8, has_dates, order, gaps):
    dated = with_x(t8, date(2024, 1, 1), date(2024, 2, 1))
    (own, other), model = (dated, t8) if has_dates else (t8, dated), LogisticRegression()
    for chunk in [own, with_x(t8, None, None, gaps)][::order]:
        model.partial_fit(chunk, "y")
    assert model.predict_proba(own).shape == (8, 2)
    with pytest.raises(Error, match=f"it was a {'date' if has_dates else 'number'}"):
        model.predict_proba(other)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("wide", "name"), [((0.5, 1.5), "float64"), (("a", "b"), "text")])
def test_partial_fit_records_a_type_that_holds_every_chunk(t8, order, wide, name):
    model = LogisticRegression(features=Features(categorical=["x"]))
    for values in [wide, (0, 1)][::order]:
        model.partial_fit(with_x(t8, *values), "y")
    assert json.loads(model.to_json())["columns"]["x"]["type"] == name


@pytest.mark.parametrize("unit", ["D", "h", "s", "ns"])
def test_dates_in_an_array_are_days(t8, unit):
    X = np.array([["1970-01-01"]] * 4 + [["1970-01-02"]] * 4, f"datetime64[{unit}]")
    model = LogisticRegression(alpha=0).fit(X, t8["y"])
    assert fitted(model) == pytest.approx([-L, 2 * L])
    objects = [[date(1970, 1, 2)]], [[datetime(1970, 1, 2)]], np.array([[np.datetime64(86_400, "s")]], object)
    for last in [X, X[-1:], np.ma.array(X), *objects]:
        assert model.predict_proba(last)[-1, 1] == pytest.approx(0.75)
    with pytest.warns(DataWarning, match="missing"):
        assert model.predict_proba(np.full_like(X, "NaT"))[0, 1] == pytest.approx(0.5)
    with pytest.raises(Error, match="durations"):
        model.predict_proba((X - X)[:1])

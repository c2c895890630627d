"""The quick path for one row agrees with the general path, or stands aside."""

import pickle
import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import logitmill
from logitmill import Features
from logitmill.errors import DataWarning
from logitmill.export.row import RowScorer, row_scorer
from tests.export_cases import CASES, LATER, TRAINING, as_rows, case, fitted, quietly

SOUND = TRAINING.drop_null().drop_columns("nanos").to_pylist()[0] | {"x": 0.5, "nanos": datetime(2021, 4, 1)}
ODD_VALUES = [
    *(None, float("nan"), float("inf"), 1e100, -1e101, 1e60, 0.0, -0.0, 7, 7.0, True, 2**60, 2**63, 10**400, 1j),
    *(np.float32(0.1), np.float64(2.5), np.int8(7), np.uint64(2**63), np.bool_(True), np.float32("nan")),
    *("7", "Oslo", "", "\ud800", np.str_("Oslo"), b"Oslo", b"\xfe", Decimal("7"), object(), {"a": 1}),
    *(date(2020, 1, 2), datetime(2021, 4, 1, 2, 3, 4, 5), datetime(1900, 1, 1, tzinfo=UTC)),
    *([1.0, None, 3], (1, 2, 3), [None] * 3, [1.0], [True, 1.0, 2.0], [2**60, 0.5, 1], np.ones(3, np.float32)),
]


def scorer_of(model):
    return row_scorer(model._fitted, 1 << 30)


@cache
def scorer_for(name):
    return scorer_of(case(name))


def as_table(row):
    """A table never takes the quick path."""
    return pa.table({name: pa.array([value], from_pandas=True) for name, value in row.items()})


def with_warnings(function, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return function(*arguments), [(each.category, str(each.message), each.filename) for each in caught]


def assert_agrees_or_stands_aside(name, row):
    """Returns whether the row was scored."""
    found, warned = with_warnings(scorer_for(name).probabilities, row)
    if found is None:
        assert not warned
        return False
    wanted, general_warned = with_warnings(case(name).predict_proba, as_table(row))
    assert_allclose(found, wanted[0], rtol=0, atol=1e-12)
    assert warned == general_warned
    return True


def columns_of(name):
    return [column for column in SOUND if column in case(name)._fitted.record.column_types]


@pytest.mark.parametrize("name", CASES)
def test_usual_rows_get_the_same_results_and_warnings(name):
    rows = LATER.drop_columns("nanos").append_column("nanos", LATER["moment"])  # Python has no nanoseconds.
    for row in as_rows(rows)[:25]:
        assert assert_agrees_or_stands_aside(name, row)
    with quietly():
        margins = [scorer_for(name).margins(row) for row in as_rows(rows)]
        assert_allclose(np.squeeze(margins), case(name).decision_function(rows), rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("numbers", "complete"),
        ("bins", "complete"),
        ("crosses", "city"),
        ("crosses", "code"),
        ("crosses", "single"),
        ("crosses", "x"),
        ("hashed", "code"),
        ("typed levels", "day"),
        ("offset", "exposure"),
        ("vectors", "vector"),
    ],
)
def test_odd_values_are_scored_alike_or_left_to_the_general_path(name, column):
    scored = [assert_agrees_or_stands_aside(name, SOUND | {column: value}) for value in ODD_VALUES]
    assert any(scored) and not all(scored)


@settings(max_examples=150)
@given(st.sampled_from(list(CASES)), st.data())
def test_mixtures_of_values_are_scored_alike_or_left_to_the_general_path(name, data):
    values = st.one_of(st.floats(), st.integers(), st.none(), st.dates(), st.text(max_size=3), st.booleans())
    changes = data.draw(st.dictionaries(st.sampled_from(columns_of(name)), values, max_size=3))
    assert_agrees_or_stands_aside(name, SOUND | changes)


@pytest.mark.parametrize("value", [1, True, np.float32(0.1), np.float64(0.1), np.int16(3), None])
def test_common_types_of_number_take_the_quick_path(value):
    assert assert_agrees_or_stands_aside("numbers", SOUND | {"far": 1e9, "x": value})


def test_a_warning_points_at_the_caller():
    with pytest.warns(DataWarning, match="'city' in 1 rows") as caught:
        scorer_for("offset").margins(SOUND | {"city": "Atlantis"})
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("row", "message"),
    [({"x": 1.0}, "no column 'complete'"), ({"complete": None}, "null or NaN"), ({"complete": "1"}, "was a number")],
)
def test_errors_are_left_to_the_general_path(row, message):
    model = fitted(TRAINING, features=Features(columns=["complete"], missing="error"))
    assert scorer_of(model).probabilities(row) is None
    with pytest.raises(logitmill.Error, match=message):
        model.predict_proba(row)


def test_a_dict_that_invents_values_is_not_asked_for_them():
    row = defaultdict(float)
    assert scorer_for("numbers").margins(row) is None and not row


def test_an_offset_may_be_given_apart():
    X = np.random.default_rng(0).normal(size=(40, 2))
    model, row = fitted(X, np.arange(40) % 2, offset=X[:, 0] ** 2), {"x0": 0.5, "x1": -2}
    assert scorer_of(model).margins(row) is None
    assert_allclose(scorer_of(model).margins(row, [3.0]), model.coef_ @ [0.5, -2] + model.intercept_ + 3, rtol=1e-12)


def test_sparse_vectors():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 200)).clip(0), np.arange(40) % 2
    spark = [{"type": 1, "size": None, "indices": None, "values": row} for row in X.tolist()]
    kinds = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    model = fitted(pa.table({"v": pa.array(spark, pa.struct(kinds)), "y": y}))
    assert_allclose(scorer_of(model).margins({"v": X[0]}), model.coef_ @ X[0] + model.intercept_, rtol=1e-12)
    assert scorer_of(fitted(scipy.sparse.csr_array(X), y)).margins({"X": X[0]}) is None


def test_threads_may_share_a_scorer_that_was_pickled():
    scorer, rows = pickle.loads(pickle.dumps(scorer_for("softmax"))), TRAINING.to_pylist()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(scorer.probabilities, rows))
    assert_allclose(found, case("softmax").predict_proba(TRAINING), rtol=0, atol=1e-12)


def test_no_scorer_is_built_beyond_the_memory_limit():
    assert row_scorer(case("softmax")._fitted, 10_000) is None


def test_json_of_another_version_is_refused():
    with pytest.raises(logitmill.Error, match="version 1"):
        RowScorer({"format": "logitmill scorer", "version": 2})

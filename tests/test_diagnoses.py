"""Separation, collinear columns and tiny units are named, and ordinary data raises no alarm."""

import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from logitmill import ConvergenceWarning, DataWarning, LogisticRegression
from tests import reference

T8_FIT, T8_ERRORS = [-math.log(3), 2 * math.log(3)], np.sqrt([4 / 3, 8 / 3])
T8_X, T8_Y = np.repeat([0.0, 1.0], 4), np.array([1, 0, 0, 0, 1, 1, 1, 0])


def separated_by(names, X, y, **options):
    with pytest.warns(ConvergenceWarning, match=f"separation by {names}: .*alpha > 0.*firth=True"):
        model = LogisticRegression(**{"alpha": 0} | options).fit(X, y)
    assert not model.converged_
    return model


def is_separable(X, y):
    """Konis's linear programme."""
    signed = np.column_stack([np.ones(len(X)), X]) * (2 * y - 1)[:, None]
    return linprog(-signed.sum(axis=0), -signed, np.zeros(len(X)), bounds=(-1, 1)).fun < -1e-7


def many_levels(count, seed=0):
    """Level numbers, labels that hold both classes in each level, and a number."""
    random, rows = np.random.default_rng(seed), np.arange(8 * count)
    return (
        rows // 8,
        np.where(rows % 8 < 2, rows % 2, random.integers(2, size=len(rows))),
        random.normal(size=len(rows)),
    )


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-6, 0), (1e6, 0), (1, 1e9)])
def test_quasi_separation_by_a_column(scale, shift):
    model = separated_by("'x'", pa.table({"x": T8_X * scale + shift}), [*T8_Y[:-1], 1], std_errors="model")
    expected = [np.inf if shift else T8_ERRORS[0], np.inf]
    assert_allclose(model.summary().table["std_error"], expected, 1e-6)


@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_a_descent_that_cannot_converge_is_told_why(solver):
    separated_by("'x0'", T8_X[:, None], T8_X, solver=solver, max_iter=20)


def test_a_penalty_ends_separation():
    model = LogisticRegression().fit(T8_X[:, None], [*T8_Y[:-1], 1])
    assert_allclose(reference.fitted(model), [0.0297001506, 1.029697968], 1e-6)


def test_an_unpenalised_column_can_still_separate():
    X = pa.table({"x": T8_X, "other": np.arange(8.0) % 3})
    separated_by("'x'", X, [*T8_Y[:-1], 1], alpha=1, unpenalized=["x"])


def test_a_bound_ends_separation():
    assert LogisticRegression(alpha=0, bounds={"x0": (None, 40)}).fit(T8_X[:, None], [*T8_Y[:-1], 1]).coef_ > 10


@pytest.mark.parametrize("rows", [300, 400_000])
def test_quasi_separation_by_a_combination(rows):
    random = np.random.default_rng(0)
    X = np.column_stack([random.integers(4, size=(rows, 2)), random.normal(size=rows)])
    y = np.where(X[:, 0] == X[:, 1], random.integers(2, size=rows), X[:, 0] > X[:, 1])
    model = separated_by("('x0', 'x1'|'x1', 'x0')", X, y, std_errors="robust")
    assert np.isinf(model.summary().table["std_error"]).tolist() == [False, True, True, False]


def test_complete_separation_leaves_no_finite_error():
    X, _ = reference.draw(200, 3)
    model = separated_by(".*'x0'.*", X, X[:, 0] > X[:, 1], std_errors="model")
    assert np.isinf(model.summary().table["std_error"]).all()


@pytest.mark.parametrize("level", ["a", "c"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_pure_level_is_named_even_if_it_is_the_reference(level, classes):
    X, y = reference.draw(400, 1, classes=classes)
    levels = np.resize(list("abcd"), 400)
    y[(levels == level) & (y == 0)] = 1
    separated_by(f"'g={level}'", pa.table({"x": X[:, 0], "g": levels}), y)


def test_a_pure_level_and_a_column_are_both_named():
    levels, y, _ = many_levels(10)
    y[levels == 4] = 0
    flag = (np.arange(len(y)) < 30) & (y == 1)
    separated_by("('g=4', 'flag'|'flag', 'g=4')", pa.table({"flag": flag, "g": levels.astype(str)}), y)


def test_pure_levels_among_thousands():
    levels, y, _ = many_levels(6000)
    y[levels == 17], y[levels == 4321] = 1, 0
    separated_by("'g=17', 'g=4321'", pa.table({"g": levels.astype(str)}), y)


def test_separation_in_a_sparse_matrix():
    X, y = reference.draw(300, 3)
    X[:, 1] = np.abs(X[:, 1]) * (y == 1) * (np.arange(300) < 20)
    separated_by("'x1'", scipy.sparse.csr_array(X), y)


@pytest.mark.parametrize("far", [1e3, 1e6, 1e9, 1e12])
def test_a_far_outlier_is_not_separation(far):
    model = LogisticRegression(alpha=0, std_errors="model").fit(np.append(T8_X, far)[:, None], [*T8_Y, 1])
    assert model.converged_
    assert_allclose(reference.fitted(model), T8_FIT, 1e-6)
    assert_allclose(model.summary().table["std_error"], T8_ERRORS, 1e-6)


def test_a_far_outlier_does_not_hide_separation():
    separated_by("'x0'", np.append(T8_X, 1e9)[:, None], [*T8_Y[:-1], 1, 1])


def test_a_rare_class_is_not_separation():
    X, _ = reference.draw(200_000, 3)
    assert LogisticRegression(alpha=0).fit(X, np.arange(len(X)) % 40_000 == 0).converged_


@pytest.mark.filterwarnings("ignore::logitmill.ConvergenceWarning")
@given(st.integers(0, 10_000))
def test_the_verdict_is_that_of_a_linear_programme(seed):
    X, y = reference.draw(16, 3, seed)
    X, y[:2] = np.round(X * 2) if seed % 2 else X, (0, 1)
    model = LogisticRegression(alpha=0).fit(X, y)
    assert model.converged_ != is_separable(X, y)
    assert model.converged_ or "separation" in str(model.summary())


def test_the_later_of_two_collinear_columns_has_no_coefficient_or_error():
    with pytest.warns(DataWarning, match="'z' follows from 'x'"):
        model = LogisticRegression(alpha=0, std_errors="model").fit(pa.table({"x": T8_X, "z": 2 * T8_X}), T8_Y)
    assert_allclose(reference.fitted(model), [*T8_FIT, 0], 1e-6)
    assert model.summary().table["std_error"].to_pylist() == [*map(pytest.approx, T8_ERRORS), None]
    assert dict(model.summary().facts())["not estimated"] == "'z'"


def test_a_penalty_shares_an_effect_between_collinear_columns():
    model = LogisticRegression().fit(np.c_[T8_X, 2 * T8_X], T8_Y)
    assert_allclose(reference.fitted(model), [-0.7368761691, 0.2947504676, 0.5895009353], 1e-6)


def test_a_constant_column_has_no_error():
    with pytest.warns(DataWarning, match="constant.*'c'"):
        model = LogisticRegression(alpha=0, std_errors="robust").fit(pa.table({"c": [7] * 8, "x": T8_X}), T8_Y)
    assert model.summary().table["std_error"].is_null().to_pylist() == [False, True, False]


def test_a_level_of_one_class_above_a_large_category_that_nearly_nests_in_it():
    random = np.random.default_rng(3)
    ad = random.integers(1600, size=50_000)
    campaign = np.where(random.random(len(ad)) < 0.03, random.integers(60, size=len(ad)), ad % 60)
    y = (random.random(len(ad)) < 0.5) | (campaign == 7)
    separated_by("'ad=[0-9]*7'.*", pa.table({"ad": ad.astype(str), "campaign": campaign.astype(str)}), y)


def test_a_number_that_a_large_category_determines_is_dropped():
    levels, y, _ = many_levels(1600)
    with pytest.warns(DataWarning, match="'budget' follows from 'ad="):
        model = LogisticRegression(alpha=0).fit(pa.table({"ad": levels.astype(str), "budget": levels % 7}), y)
    assert model.converged_
    assert model.coef_[0, -1] == 0


def test_nested_and_collinear_columns_among_too_many_terms_to_search():
    order = np.random.default_rng(0).permutation(48_000)
    levels, y, x = (values[order] for values in many_levels(6000))
    X = pa.table({"x": x, "z": 3 * x, "ad": levels.astype(str), "campaign": (levels // 100).astype(str)})
    with pytest.warns(DataWarning) as caught:
        model = LogisticRegression(alpha=0).fit(X, y)
    first, second, third = (str(each.message) for each in caught)
    assert "'z' follows from 'x'" in first
    assert "'campaign' follows from 'ad'" in second
    assert "too many terms" in third
    assert model.converged_
    assert not model.coef_[0, [1, *range(-59, 0)]].any()


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_column_in_tiny_units_is_named(l1_ratio):
    X, y = reference.draw(2000, 2)
    table = pa.table({"usual": X[:, 0], "tiny": X[:, 1] * 1e-4})
    with pytest.warns(DataWarning, match="erases them: 'tiny'. Set standardize=True"):
        LogisticRegression(l1_ratio=l1_ratio).fit(table, y)
    for remedy in ({"standardize": True}, {"alpha": 0}, {"unpenalized": ["tiny"]}):
        assert abs(LogisticRegression(l1_ratio=l1_ratio, **remedy).fit(table, y).coef_[0, 1]) > 100


@pytest.mark.parametrize("alpha", [1, 1e8])
def test_ordinary_units_and_rare_indicators_are_not_tiny(alpha, recwarn):
    X, y = reference.draw(50_000, 2)
    LogisticRegression(alpha=alpha).fit(np.c_[X[:, 0], X[:, 1] / 100, np.arange(len(y)) == 5], y)
    LogisticRegression(alpha=alpha).fit(T8_X[:, None], T8_Y)
    assert not recwarn


def test_adult_raises_no_alarm_by_default(shared_data, recwarn):
    frame = pd.read_csv(shared_data / "real" / "adult.data.gz", names=list("abcdefghijklmny"))
    assert LogisticRegression().fit(frame, "y").converged_
    assert not recwarn

"""Small tables whose fits are known in closed form, or to ten digits."""

import itertools
from math import log

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import logitmill
from logitmill import ConvergenceWarning, DataWarning, LogisticRegression
from tests.reference import fitted

L = log(3)
X = np.array([0.0, 0, 0, 0, 1, 1, 1, 1])
Y = np.array([1, 0, 0, 0, 1, 1, 1, 0])


def fit(x=X, y=Y, weight=None, alpha=0, **settings):
    return LogisticRegression(alpha=alpha, **settings).fit(pa.table({"x": x, "y": y}), "y", weight)


def check(model, intercept, slope):
    assert model.converged_
    assert fitted(model) == pytest.approx([intercept, slope], rel=1e-6, abs=1e-8 * (0 in (intercept, slope)))


@pytest.mark.parametrize("scale", [1, 1e6, 1e-6])
def test_the_slope_scales_with_its_column(scale):
    model = fit(X * scale)
    check(model, -L, 2 * L / scale)
    assert 8 * model.objective_ == pytest.approx(4.498681157, rel=1e-9)


def test_a_large_offset_loses_nothing():
    model = fit(X + 1e9)
    check(model, -L - 2 * L * 1e9, 2 * L)
    assert model.predict_proba(np.array([[1e9], [1e9 + 1]]))[:, 1] == pytest.approx([1 / 4, 3 / 4], rel=1e-12)


def test_a_nearly_constant_float32_column():
    repeats = np.where(X == 1, 300_000, 1)
    check(fit(np.repeat(X, repeats).astype("f4"), np.repeat(Y, repeats), tol=1e-6), -L, 2 * L)


@pytest.mark.parametrize("outlier", [1e3, 1e6, 999_999_999])
def test_a_far_outlier_on_the_right_side_changes_nothing(outlier):
    model = fit(np.r_[X, outlier], np.r_[Y, 1])
    check(model, -L, 2 * L)
    assert 9 * model.objective_ == pytest.approx(4.498681157, rel=1e-9)


def test_the_penalty_is_in_the_columns_own_units():
    check(fit(alpha=1), -0.3343601988, 0.6687203975)
    check(fit(10 * X, alpha=1), -1.070272004, 0.2140544008)
    assert fit(10 * X, alpha=4, standardize=True).coef_[0, 0] == pytest.approx(0.06687203975)


@pytest.mark.filterwarnings("ignore::logitmill.DataWarning")
def test_the_intercept_is_not_penalised():
    repeats = np.where(Y == 0, 3, 1)
    check(fit(np.repeat(X, repeats), np.repeat(Y, repeats), alpha=1e8), -1.098612294, 1.5e-8)


def test_l1_and_elastic_net():
    check(fit(alpha=0.5, l1_ratio=1), log(3 / 5), 2 * log(5 / 3))
    check(model := fit(alpha=1 / 0.9, l1_ratio=1), 0, 0)
    assert model.coef_[0, 0] == 0
    check(fit(alpha=1, l1_ratio=0.5), -0.2506520528, 0.5013041056)


def test_extreme_weights_and_tolerances():
    weight = np.where(Y == 0, 1e6, 1)
    for tol in (0.01, 1e-6, 1e-12, 0):
        check(fit(weight=weight, tol=tol), -log(3e6), 2 * L)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = fit(weight=weight, max_iter=1)
    assert (model.converged_, model.n_iter_) == (False, 1)


@pytest.mark.parametrize("group_rows", [1, 3, 100])
def test_files_sorted_by_label_in_any_order(t8, tmp_path, group_rows):
    paths = [tmp_path / f"{label}.parquet" for label in (0, 1, 2)]
    for label, path in enumerate(paths):
        pq.write_table(t8.filter(label == Y), path, row_group_size=group_rows)
    for order in itertools.permutations(paths):
        check(LogisticRegression(alpha=0).fit(list(order), "y"), -L, 2 * L)


def test_a_warm_start_continues():
    with pytest.warns(ConvergenceWarning):
        model = fit(alpha=1, max_iter=1, warm_start=True)
    steps = model.set_params(max_iter=None).fit(pa.table({"x": X}), Y).n_iter_
    check(model, -0.3343601988, 0.6687203975)
    assert steps < fit(alpha=1).n_iter_


@pytest.mark.parametrize("coding", [(-1, 1), (1, 2), (False, True), ("no", "yes"), (0.5, 1.5), (-(2**62), 2**62)])
def test_any_two_labels(coding):
    model = fit(y=np.array(coding)[Y])
    check(model, -L, 2 * L)
    assert model.predict(X[:, None]).tolist() == [coding[0]] * 4 + [coding[1]] * 4
    flipped = fit(y=np.array(coding)[Y], positive=coding[0])
    check(flipped, L, -2 * L)
    assert flipped.classes_.tolist() == [coding[1], coding[0]]
    assert flipped.predict(X[:, None]).tolist() == model.predict(X[:, None]).tolist()


def test_an_even_chance_is_not_the_positive_class():
    assert fit(alpha=10, l1_ratio=1).predict(X[:, None]).tolist() == [0] * 8


def test_a_third_class_in_the_last_row_group(tmp_path):
    pq.write_table(pa.table({"x": X, "y": np.r_[Y[:-1], 2]}), tmp_path / "t.parquet", row_group_size=1)
    with pytest.warns(DataWarning, match="stray"):
        model = LogisticRegression().fit(tmp_path / "t.parquet", "y")
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.coef_.shape == (3, 1)


def test_one_class_is_refused():
    with pytest.raises(logitmill.Error, match="only one class, 0, in the label column 'y'"):
        fit(y=0 * Y)

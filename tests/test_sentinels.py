"""Rows with a vast value in several columns: the fit reaches the optimum, or says that it has not."""

import warnings
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
from scipy.special import expit

from logitmill import ConvergenceWarning, LogisticRegression, LogisticRegressionCV
from logitmill.errors import DataWarning
from tests.reference import draw, newton

SENTINEL = 999_999_999


def spoiled(rows, columns, far, labels):
    """The first rows have these labels, and `far` in the first two columns."""
    X, y = draw(rows, columns)
    X[: len(labels), :2], y[: len(labels)] = far, labels
    return X, y


def optimum(X, y, alpha):
    """By Newton's method on x0 and x1 - x0. Only one of those is vast, so scaling makes the problem well posed."""
    X = scipy.sparse.csr_array(X)
    design = scipy.sparse.hstack([X[:, [0]], X[:, [1]] - X[:, [0]], X[:, 2:], np.ones((len(y), 1))], "csr")
    design = design.toarray() if design.nnz > design.shape[0] * design.shape[1] / 2 else design  # For speed.
    ridge = alpha * scipy.sparse.block_diag([[[1, -1], [-1, 2]], scipy.sparse.eye_array(X.shape[1] - 2), [[0]]], "csr")
    coef, signs = np.zeros(design.shape[1]), 2.0 * y - 1

    def value(coef):
        return np.logaddexp(0, -signs * (design @ coef)).sum() + coef @ ridge @ coef / 2

    for _ in range(200):
        margins = signs * (design @ coef)
        hessian = design.T * (expit(margins) * expit(-margins)) @ design + ridge
        scale = scipy.sparse.diags_array(hessian.diagonal() ** -0.5)
        gradient = ridge @ coef - design.T @ (signs * expit(-margins))
        step = scale @ scipy.sparse.linalg.spsolve(scipy.sparse.csc_array(scale @ hessian @ scale), scale @ gradient)
        if (np.abs(design @ step) < 1e-7 * (1 + np.abs(margins))).all():
            return value(coef)
        while value(coef - step) > value(coef) * (1 + 1e-14):
            step /= 2
        coef = coef - step
    raise AssertionError("The reference has not converged.")


def check(data, X, y, alpha=1.0, may_warn=False):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = LogisticRegression(alpha=alpha).fit(data, y)
    if may_warn and not model.converged_:
        assert [isinstance(each.message, ConvergenceWarning) for each in caught] == [True]
        assert "far beyond their usual ones: 'x0', 'x1'." in str(caught[0].message)
        return
    assert model.converged_ and not caught
    X, coef = scipy.sparse.csr_array(X), model.coef_[0]
    margins, (first, second) = X[:, 2:] @ coef[2:] + model.intercept_, X[:, :2].toarray().T
    margins += first * float(Fraction(coef[0]) + Fraction(coef[1])) + (second - first) * coef[1]
    value = np.logaddexp(0, np.where(y, -margins, margins)).sum() + alpha * coef @ coef / 2
    assert value == pytest.approx(optimum(X, y, alpha), rel=1e-9)


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("labels", [[0], [1], [0, 1, 1, 0, 1]])
@pytest.mark.parametrize("far", [SENTINEL, 1e11, 1e16, 1e30])
def test_vast_values_in_two_columns(far, labels, alpha):
    X, y = spoiled(1000, 5, far, labels)
    check(X, X, y, alpha, may_warn=far > SENTINEL)


@pytest.mark.parametrize("share", [0.1, 0.6])
@pytest.mark.parametrize("far", [SENTINEL, -1e13, 1e20])
def test_vast_values_in_many_rows(far, share):
    X, y = draw(2000, 4)
    X[np.random.default_rng(1).random(len(y)) < share, :2] = far
    check(X, X, y, may_warn=far != SENTINEL)


@pytest.mark.parametrize(("rows", "columns", "labels"), [(250_000, 5, [0, 1, 1, 0, 1]), (12_000, 110, [0])])
def test_sentinels_in_data_that_is_sampled(rows, columns, labels):
    X, y = spoiled(rows, columns, SENTINEL, labels)
    check(X, X, y)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("far", [SENTINEL, 1e13, 1e20])
def test_vast_values_beside_many_levels(far, is_sparse):
    X, y = spoiled(3400, 3, far, [0, 1, 1, 0, 1])
    levels = np.arange(len(y)) % 1700
    design = scipy.sparse.hstack([X, scipy.sparse.eye_array(1700, format="csr")[levels]], "csr")
    table = pa.table({**{f"x{j}": X[:, j] for j in range(3)}, "g": np.char.zfill(levels.astype(str), 4)})
    check(design if is_sparse else table, design, y, may_warn=far > SENTINEL or is_sparse)


def beside_sparse_levels(X):
    return scipy.sparse.hstack([X, scipy.sparse.eye_array(5100, format="csr")[np.arange(len(X)) % 5100]], "csr")


@pytest.mark.parametrize("far", [SENTINEL, 1e11, 1e20])
def test_vast_values_in_a_sparse_model_too_large_for_a_hessian(far):
    X, y = spoiled(10_200, 3, far, [0, 1, 1, 0, 1])
    check(design := beside_sparse_levels(X), design, y, may_warn=True)


@pytest.mark.parametrize("classes", [2, 3])
def test_sparse_columns_that_are_merely_large_raise_no_alarm(classes):
    X, y = draw(10_200, 3, classes=classes)
    small, large = (LogisticRegression(standardize=True).fit(beside_sparse_levels(X * unit), y) for unit in (1, 1e9))
    assert large.converged_
    assert large.objective_ == pytest.approx(small.objective_, rel=1e-9)


@pytest.mark.parametrize("far", [SENTINEL, 1e13, 1e16])
def test_each_fold_is_right_or_reported(far):
    X, y = spoiled(900, 5, far, [0, 1, 1, 0, 1])
    folds = [(np.flatnonzero(np.arange(900) % 3 != k), np.flatnonzero(np.arange(900) % 3 == k)) for k in range(3)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        LogisticRegressionCV(alphas=[1.0], cv=folds).fit(X, y)
        reported = sum(int(str(each.message)[0]) for each in caught if "on the path" in str(each.message))
        alone = [LogisticRegression().fit(X[train], y[train]).converged_ for train, _ in folds]
    assert bool(reported) == (not all(alone)) == (far > SENTINEL)


@pytest.mark.parametrize("far", [1e4, 1e6, 1e7, SENTINEL, 1e20])
def test_firth_is_right_or_warns(far):
    """Its estimates follow a change of columns, and x1 - x0 is not vast."""
    X, y = spoiled(1000, 5, far, [0, 1, 1, 0, 1])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model, best = (LogisticRegression(alpha=0, firth=True).fit(Z, y) for Z in (X, X - X[:, :1] * np.eye(5)[1]))
    assert model.converged_ or far > 1e6
    assert not model.converged_ or model.coef_[0, 1:] == pytest.approx(best.coef_[0, 1:], abs=1e-4)


def test_no_distance_is_given_that_vast_values_would_make_too_small():
    with pytest.warns(ConvergenceWarning, match=r"stopped at max_iter=2\. .* 'x0', 'x1'"):
        LogisticRegression(max_iter=2).fit(*spoiled(1000, 5, 1e11, [0, 1, 1, 0, 1]))


@pytest.mark.parametrize("settings", [{"l1_ratio": 1}, {"fit_intercept": False}, {"bounds": {"x0": (-5, 5)}}])
def test_other_settings_warn_too(settings):
    with pytest.warns(ConvergenceWarning, match="'x0', 'x1'"):
        assert not LogisticRegression(**settings).fit(*spoiled(1000, 5, 1e20, [0, 1, 1, 0, 1])).converged_


def test_vast_values_in_separate_rows_raise_no_alarm():
    X, y = draw(1000, 4)
    X[:2, 0], X[2:4, 1], y[:4] = 1e20, 1e20, [0, 1, 0, 1]
    model, units = LogisticRegression(alpha=0).fit(X, y), np.array([1e20, 1e20, 1, 1])
    assert model.converged_
    np.testing.assert_allclose(model.coef_[0] * units, newton(X / units, y, 0)[0][1:], rtol=1e-9)


def test_one_vast_value_among_three_classes():
    """It bears on a coefficient for each class, so one column is enough."""
    X, y = draw(1000, 5, classes=3)
    X[0, 0] = 1e13
    best = LogisticRegression().fit(X, y).objective_  # Further out, the optimum no longer changes.
    X[0, 0] = 1e20
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = LogisticRegression().fit(X, y)
    assert not model.converged_ or model.objective_ == pytest.approx(best, rel=1e-9)


def test_only_the_collinear_term_is_dropped_beside_sentinels():
    X, y = spoiled(1000, 4, SENTINEL, [0, 1, 1])
    with pytest.warns(DataWarning, match=r"coefficient 0: 'x4' follows from 'x3'\.$"):
        model = LogisticRegression(alpha=0).fit(np.c_[X, 2 * X[:, 3]], y)
    assert model.objective_ * len(y) == pytest.approx(optimum(X, y, 0), rel=1e-9)

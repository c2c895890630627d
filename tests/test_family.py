"""L1, elastic net, bounds and softmax, judged by their optimality conditions and by peers."""

import gzip
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import linear_model
from sklearn.datasets import load_svmlight_file

import logitmill
from logitmill import LogisticRegression
from tests.reference import draw, fitted, objective
from tests.test_exactness import many_levels

pytestmark = pytest.mark.filterwarnings("ignore::logitmill.DataWarning")


def violation(X, y, model, lower=-np.inf, upper=np.inf, penalized=1.0):
    """How far a proximal gradient step would move the coefficients. It is zero only at the optimum."""
    coef, l1 = model.coef_, model.alpha * model.l1_ratio * penalized
    margins = X @ coef.T + model.intercept_
    residuals = expit(margins) - y[:, None] if len(coef) == 1 else softmax(margins, 1) - np.eye(len(coef))[y]
    moved = coef - (X.T @ residuals).T - model.alpha * (1 - model.l1_ratio) * penalized * coef
    moved = np.clip(np.sign(moved) * np.maximum(np.abs(moved) - l1, 0), lower, upper)
    return max(np.abs(moved - coef).max(), np.abs(residuals.sum(axis=0)).max())


@given(
    shape=st.sampled_from([(40, 60), (300, 5), (1000, 30)]),
    classes=st.sampled_from([2, 3, 4]),
    alpha=st.floats(0.1, 30),
    l1_ratio=st.sampled_from([0, 0.3, 1]),
    is_bounded=st.booleans(),
    seed=st.integers(0, 999),
)
def test_every_member_meets_its_optimality_conditions(shape, classes, alpha, l1_ratio, is_bounded, seed):
    X, y = draw(*shape, seed, classes)
    lower, upper = np.full((2, shape[1]), np.inf) * [[-1], [1]]
    if is_bounded:
        lower[:3], upper[1:4] = (0, 0.05, -0.1), (0.3, 0.1, 0)
    bounds = {f"x{j}": ends for j, ends in enumerate(zip(lower, upper, strict=True))} if is_bounded else None
    model = LogisticRegression(alpha=alpha, l1_ratio=l1_ratio, bounds=bounds).fit(X, y)
    assert model.converged_
    assert violation(X, y, model, lower, upper) < 1e-7
    assert ((lower <= model.coef_) & (model.coef_ <= upper)).all()


def test_l1_on_sampled_data_has_true_zeros_and_few_passes():
    X, y = draw(200_000, 20)
    model = LogisticRegression(alpha=3000, l1_ratio=1).fit(X, y)
    tight = LogisticRegression(alpha=3000, l1_ratio=1, tol=0).fit(X, y)
    assert violation(X, y, tight) < 1e-6
    assert 0 < (model.coef_ == 0).sum() < 20
    assert ((model.coef_ == 0) == (tight.coef_ == 0)).all()
    assert model.objective_ == pytest.approx(tight.objective_, rel=1e-9)
    assert model.n_passes_ <= 5


@pytest.mark.parametrize("name", ["independent", "nested", "nearly nested"])
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_l1_with_thousands_of_levels(name, l1_ratio):
    table, design, y = many_levels(name)
    model = LogisticRegression(alpha=2, l1_ratio=l1_ratio).fit(table, y)
    assert model.converged_
    assert (model.coef_ == 0).mean() > 0.3
    assert violation(design, y.astype(int), model) < 1e-4


def test_softmax_with_thousands_of_levels():
    table, design, y = many_levels("nested", 30_000)
    y = y + (np.random.default_rng(0).random(len(y)) < 0.3).astype(int)
    model = LogisticRegression().fit(table, y)
    assert model.converged_
    assert violation(design, y, model) < 1e-6


def test_unpenalized_terms_and_bounds_go_by_name():
    X, y = draw(2000, 3)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "g": np.where(X[:, 2] > 0, "u", "v")})
    model = LogisticRegression(alpha=300, unpenalized=["b"], bounds={"g=u": (0.2, None), "a": (None, -1)}).fit(frame, y)
    design = np.c_[X[:, :2], X[:, 2] > 0, X[:, 2] <= 0]

    def value(v):
        return objective(design, y, v[1:], v[0], 300) - 150 * v[2] ** 2

    limits = [(None, None), (None, -1), (None, None), (0.2, None), (None, None)]
    peer = scipy.optimize.minimize(value, np.zeros(5), bounds=limits, options={"ftol": 1e-15})
    np.testing.assert_allclose(fitted(model), peer.x, atol=1e-5)
    assert model.coef_[0, 0] == -1


@pytest.mark.parametrize("solver", ["auto", "gd"])
@pytest.mark.parametrize("alpha", [0, 2])
def test_softmax_follows_scikit_learns_convention(alpha, solver):
    X, y = draw(3000, 5, classes=4)
    peer = linear_model.LogisticRegression(alpha=alpha, solver="newton-cg", tol=1e-11).fit(X + 2, y)
    model, atol = LogisticRegression(alpha=alpha, solver=solver).fit(X + 2, y), 1e-7 if solver == "auto" else 1e-3
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=atol)
    np.testing.assert_allclose(model.intercept_, peer.intercept_, atol=atol)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=atol)
    np.testing.assert_allclose(model.decision_function(X), peer.decision_function(X), atol=10 * atol)


def test_letter_recognition_is_as_low_as_a_tight_peer(shared_data):
    path = shared_data / "real" / "letter-recognition.data"
    frame = pd.read_csv(path, header=None)
    X, y = frame.iloc[:, 1:].to_numpy(float), np.unique(frame[0], return_inverse=True)[1]
    model = LogisticRegression().fit(path, "column0")
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y)
    ours, theirs = (objective(X, y, each.coef_, each.intercept_) for each in (model, peer))
    assert ours <= theirs * (1 + 1e-13)


def test_a9a_with_l1_is_as_low_as_a_tight_peer(shared_data):
    with gzip.open(shared_data / "real" / "a9a.gz") as file:
        X, y = load_svmlight_file(file)
    X.indices, X.indptr, y = X.indices.astype("i4"), X.indptr.astype("i4"), (y > 0).astype(int)
    model = LogisticRegression(l1_ratio=1, fit_intercept=False).fit(X, y)
    with warnings.catch_warnings(action="ignore"):
        peer = linear_model.LogisticRegression(l1_ratio=1, solver="liblinear", tol=1e-6, fit_intercept=False).fit(X, y)
    ours, theirs = (objective(X, y, each.coef_, 0, 1, 1) for each in (model, peer))
    assert ours <= theirs * (1 + 1e-13)
    assert violation(X, y, LogisticRegression(l1_ratio=1).fit(X, y)) < 1e-6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpha": -1}, "alpha"),
        ({"alpha": float("nan")}, "alpha"),
        ({"l1_ratio": 2}, "l1_ratio"),
        ({"bounds": {"x": (1, 0)}}, "'x' cross"),
        ({"bounds": {"x": 1}}, "low, high"),
        ({"solver": "newton"}, "solver"),
        ({"max_iter": 0}, "max_iter"),
        ({"memory_limit": "lots"}, "memory_limit"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_settings_are_refused_before_the_data_is_opened(settings, message):
    with pytest.raises(logitmill.Error, match=message):
        LogisticRegression(**settings).fit("no such file", "y")


@pytest.mark.parametrize("rows", [50, 5000])
def test_a_continuous_label_is_refused(rows):
    X, _ = draw(rows, 2)
    with pytest.raises(logitmill.Error, match="'price' looks continuous"):
        LogisticRegression().fit(pd.DataFrame({"x": X[:, 0], "price": X[:, 1]}), "price")


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_l1_softmax_slides_along_its_flat_directions(l1_ratio, seed):
    """A weak penalty alone decides how to shift all classes, or all levels of a column."""
    X, y = draw(600, 3, seed, classes=4)
    levels = np.eye(5)[np.random.default_rng(seed).integers(5, size=600)]
    X = np.c_[X * [1, 30, 1000], levels]
    model = LogisticRegression(alpha=1e-3, l1_ratio=l1_ratio).fit(X, y)
    assert model.n_iter_ < 30
    assert violation(X, y, model) < 1e-6


def test_bounds_on_a_reference_level_are_refused():
    frame = pd.DataFrame({"g": list("aabbab"), "y": [0, 1, 0, 1, 1, 0]})
    with pytest.raises(logitmill.Error, match="'g=a', which is a reference level"):
        LogisticRegression(alpha=0, bounds={"g=a": (1, 2)}).fit(frame, "y")

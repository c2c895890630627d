"""The default fit keeps its promise on data that is large enough to be sampled, and hard to sample."""

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
import scipy.sparse.linalg
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import logitmill
from logitmill import LogisticRegression
from tests.reference import draw, fitted, newton, objective

pytestmark = pytest.mark.filterwarnings("ignore::logitmill.DataWarning")


def check_exact(X, y, alpha=1.0, weight=None):
    model = LogisticRegression(alpha=alpha).fit(X, y, weight)
    best, errors = newton(X, y, alpha, weight)
    X, total = np.asarray(X, float), len(y) if weight is None else weight.sum()
    optimum = objective(X, y, best[1:], best[0], alpha, weight=weight)
    assert model.converged_
    assert (np.abs(fitted(model) - best) / errors).max() <= 0.01
    assert objective(X, y, model.coef_, model.intercept_, alpha, weight=weight) <= optimum * (1 + 1e-9)
    assert model.objective_ == pytest.approx(optimum / total, rel=1e-9)
    return model


def relabel(X, y, random):
    y[:] = random.random(len(y)) < expit(X[:, :4].sum(axis=1) - 13)


def spoil(name, X, y, random):
    rows, weight = len(y), None
    few = random.choice(rows, 12, replace=False)
    match name:
        case "units":
            X[:] = (X + 5) * np.geomspace(1e-3, 1e4, X.shape[1])
        case "rare column":
            X[:, 0], X[few, 0], y[few] = 0, 1, np.arange(12) > 1
        case "rare burst":
            X[:, 0], X[5000:5300, 0], y[5000:5250] = 0, 1, 1
        case "long burst":
            X[:, 0], X[5000 : 5000 + rows // 50, 0] = 0, 1
        case "rare class":
            relabel(X, y, random)
        case "outliers":
            X[few, 1] = 1e4 * random.normal(size=12)
        case "sentinel":
            X[few, 1] = 999_999_999
        case "heavy tails":
            X[:, :3] = random.standard_cauchy((rows, 3))
        case "nearly collinear":
            X[:, 1] = X[:, 0] + 1e-4 * random.normal(size=rows)
        case "nearly separable":
            y[:] = X[:, 0] + 0.003 * random.logistic(size=rows) > 0
        case "sorted by label":
            X[:], y[:] = X[np.argsort(y)], np.sort(y)
        case "drift":
            X *= np.linspace(0.1, 10, rows)[:, None]
            X[:, 0] += np.linspace(0, 100, rows)
        case "heavy weights":
            weight = random.pareto(1.0, rows)
        case "tiny weights":
            weight = np.full(rows, 1e-6)
    return weight


HARD = ["plain", "units", "rare column", "rare burst", "rare class", "outliers", "sentinel", "heavy tails"]
HARD += ["nearly collinear", "nearly separable", "sorted by label", "drift", "heavy weights", "tiny weights"]


@pytest.mark.parametrize(("rows", "columns", "alpha"), [(300_000, 4, 0), (25_000, 110, 1)])
@pytest.mark.parametrize("name", HARD)
def test_hard_data(name, rows, columns, alpha):
    X, y = draw(rows, columns)
    weight = spoil(name, X, y, np.random.default_rng(1))
    check_exact(X, y, alpha, weight)


@pytest.mark.parametrize("name", ["plain", "rare burst", "long burst"])
def test_data_so_long_that_the_hessian_is_thinned(name):
    X, y = draw(3_100_000, 2)
    spoil(name, X, y, np.random.default_rng(2))
    model = check_exact(np.asfortranarray(X, np.float32), y)
    assert name != "plain" or model.n_passes_ <= 4


@given(rows=st.integers(30, 3000), columns=st.integers(1, 12), alpha=st.floats(0.01, 100), seed=st.integers(0, 999))
def test_small_data_goes_on_to_rounding(rows, columns, alpha, seed):
    X, y = draw(rows, columns, seed)
    found = fitted(LogisticRegression(alpha=alpha).fit(X, y))
    np.testing.assert_allclose(found, newton(X, y, alpha)[0], rtol=1e-9, atol=1e-11)


def many_levels(name, rows=60_000):
    """A table with thousands of terms, and its design matrix in the order of `terms_`."""
    random = np.random.default_rng(3)
    ad, site = (random.zipf(1.2, rows) % size for size in (3000, 400))
    columns = {"x": random.normal(size=rows), "ad": ad, "site": site, "campaign": random.integers(50, size=rows)}
    if name in ("nested", "nearly nested", "two children"):
        is_stray = random.random(rows) < 0.02 * (name == "nearly nested")
        columns["campaign"] = np.where(is_stray, columns["campaign"], ad % 50)
        columns["advertiser"] = columns["campaign"] % 7
    if name == "two children":
        columns["site"] = site % 8 * 50 + ad % 50
    if name == "number from level":
        columns["x"] = random.normal(size=3000)[ad]
    if name == "twin levels":
        columns["site"] = np.where(ad % 5 == 3, 400 + ad, site)
    effects = random.normal(size=3500) / 2
    y = random.random(rows) < expit(columns["x"] / 2 + effects[ad] + effects[columns["site"]] - 1)
    blocks = [scipy.sparse.csr_array(columns["x"][:, None])]
    for key in list(columns)[1:]:
        columns[key] = np.char.zfill(columns[key].astype(str), 4)
        codes = np.unique(columns[key], return_inverse=True)[1]
        blocks.append(scipy.sparse.csr_array((np.ones(rows), (np.arange(rows), codes))))
    return pa.table(columns), scipy.sparse.hstack(blocks, "csr"), y


@pytest.mark.parametrize("has_intercept", [True, False])
@pytest.mark.parametrize(
    ("name", "most_passes"),
    [
        ("independent", 20),
        ("nested", 25),
        ("nearly nested", 40),
        ("two children", 200),
        ("number from level", 100),
        ("twin levels", 100),
    ],
)
def test_thousands_of_levels(name, most_passes, has_intercept):
    table, design, y = many_levels(name, 300_000)
    model = LogisticRegression(fit_intercept=has_intercept).fit(table, y)
    coef, ridge = fitted(model), np.r_[0.0, np.ones(design.shape[1])]
    design = scipy.sparse.hstack([np.ones((len(y), 1)), design], "csr")
    p = expit(design @ coef)
    gradient = design.T @ (p - y) + ridge * coef
    hessian = ((design.T * (p * (1 - p))) @ design + scipy.sparse.diags_array(ridge)).tocsr()
    free = slice(not has_intercept, None)
    step = scipy.sparse.linalg.splu(hessian[free, free].tocsc(), "MMD_AT_PLUS_A").solve(gradient[free])
    assert model.converged_
    assert np.sqrt(step @ gradient[free]) <= 0.01  # This bounds every coefficient's distance in standard errors.
    assert model.n_passes_ <= most_passes


@pytest.mark.parametrize("seconds", [0.1, 10, 1000])
@pytest.mark.parametrize("rows", [30_000, 600_000])
def test_a_signal_in_the_difference_of_two_timestamps(rows, seconds):
    random = np.random.default_rng(0)
    start, z = 1.7e9 + random.uniform(0, 3e8, rows), random.normal(size=rows)
    end, y = start + 60 + seconds * z, random.random(rows) < expit(2 * z)
    model = LogisticRegression().fit(np.c_[start, end], y)
    # In these coordinates the same penalised problem is well conditioned.
    rotated = LogisticRegression(tol=0).fit(np.c_[end + start, end - start] / np.sqrt(2), y)
    assert model.converged_
    (first, second), precise = model.coef_[0], np.longdouble  # In float64, the two products swamp their sum.
    margins = (precise(first) * start + precise(second) * end + model.intercept_[0]).astype(float)
    value = np.logaddexp(0, np.where(y, -margins, margins)).sum() + (first**2 + second**2) / 2
    assert value / rows == pytest.approx(rotated.objective_, rel=1e-9)


@pytest.mark.parametrize("columns", [5, 2000])
def test_a_sparse_column_with_a_large_offset(columns):
    random = np.random.default_rng(0)
    x, rest = random.normal(size=(30_000, 1)), scipy.sparse.random(30_000, columns, 2 / columns, random_state=0)
    y = random.random(30_000) < expit(x[:, 0])
    plain, moved = (LogisticRegression().fit(scipy.sparse.hstack([x + shift, rest]), y) for shift in (0, 1e7))
    assert moved.objective_ == pytest.approx(plain.objective_, rel=1e-9)


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("shift", [2000, -1000])
def test_an_offset_that_saturates_every_row(shift, alpha):
    X, y = draw(400, 2)
    model = LogisticRegression(alpha=alpha).fit(X, y, offset=np.full(400, shift))
    np.testing.assert_allclose(fitted(model), newton(X, y, alpha)[0] - [shift, 0, 0], rtol=1e-9)


def test_an_offset_that_a_column_must_cancel():
    X, y = draw(400, 2)
    model = LogisticRegression(alpha=0).fit(X, y, offset=1e5 * X[:, 0])
    np.testing.assert_allclose(fitted(model), newton(X, y, 0)[0] - [0, 1e5, 0], rtol=1e-7)


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("far", [1e20, -1e30])
@pytest.mark.parametrize(("rows", "columns", "seed"), [(1000, 3, 0), (30_000, 3, 2), (4000, 110, 0), (12_000, 110, 0)])
def test_one_vast_value(rows, columns, seed, far, label):
    """Its row costs nothing if the column's slope suits its label. Otherwise it holds that slope at zero."""
    X, y = draw(rows, columns, seed)
    best, errors = newton(X[1:], y[1:])
    if (best[2] * far > 0) != label:
        best = np.insert(newton(np.delete(X[1:], 1, axis=1), y[1:])[0], 2, 0)
    X[0, 1], y[0] = far, label
    model = LogisticRegression().fit(X, y)
    assert model.converged_
    assert (np.abs(fitted(model) - best) / errors).max() <= 0.01
    assert objective(X, y, model.coef_, model.intercept_) <= objective(X[1:], y[1:], best[1:], best[0]) * (1 + 1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_an_outlier_in_a_sparse_matrix(seed):
    X, y = draw(160_000, 8, seed)
    X[seed, 3] = 1e6
    model, (best, errors) = LogisticRegression().fit(scipy.sparse.csr_array(X), y), newton(X, y)
    assert (np.abs(fitted(model) - best) / errors).max() <= 0.01


def test_thousands_of_levels_without_a_penalty_some_of_them_pure():
    random = np.random.default_rng(0)
    level, x = random.integers(1600, size=12_000), random.normal(size=12_000)
    y = random.random(12_000) < expit(x + random.normal(size=1600)[level])
    table = pa.table({"level": level.astype(str), "x": x})
    with pytest.warns(logitmill.ConvergenceWarning, match="separation"):
        model = LogisticRegression(alpha=0).fit(table, y)
    is_mixed = (np.bincount(level, y) % np.maximum(np.bincount(level), 1) > 0)[level]
    limit = LogisticRegression(alpha=0).fit(table.filter(is_mixed), y[is_mixed])
    assert model.objective_ * len(y) == pytest.approx(limit.objective_ * is_mixed.sum(), rel=1e-8)
    assert model.n_passes_ < 150


def awkward_rows(seed):
    """Few rows for their columns, so that the fit goes on with an old Hessian."""
    random = np.random.default_rng(seed)
    columns = int(random.choice([10, 30, 100, 150, 300, 500]))
    rows = min(int(max(random.choice([1.3e6, 4e6, 1.5e7]) / columns, random.choice([15, 60]) * columns)), 400_000)
    X = random.standard_normal((columns, rows), "f4")
    match random.choice(["plain", "factors", "heavy rows", "skewed", "flags", "drift", "bursts"]):
        case "factors":
            X += random.standard_normal((columns, 4), "f4") @ random.standard_normal((4, rows), "f4")
        case "heavy rows":
            X /= np.sqrt(random.chisquare(3, rows) / 3).astype("f4")
        case "skewed":
            X = np.exp(X)
        case "flags":
            X[: columns // 2] = random.random((columns // 2, rows)) < np.geomspace([0.3], 30 / rows, columns // 2)
        case "drift":
            X *= np.linspace(0.2, 3, rows, dtype="f4")
        case "bursts":
            X[:3] *= np.where(random.random(rows) < 0.01, 30, 1).astype("f4")
    margins = random.normal(size=columns).astype("f4") @ X
    margins = (margins - margins.mean()) / margins.std() * random.choice([0.1, 0.9, 2, 4]) - random.choice([0, 0, 3, 5])
    y, kind = (random.logistic(size=rows) < margins).astype(float), random.choice(6)
    uneven = np.where(random.random(rows) < 0.05, 1, 0.01), np.exp(1.5 * random.normal(size=rows))
    return X.T, y, [None, None, *uneven, np.full(rows, 0.01), random.exponential(50, rows)][kind]


@pytest.mark.parametrize("seed", [2, 66, 189, 228, 285, 573, 617])
def test_one_lucky_step_on_an_old_hessian_does_not_end_the_fit(seed):
    X, y, weight = awkward_rows(seed)
    check_exact(X, y, weight=weight)

"""Long files take one pass, and a guess from a few row groups never changes the answer."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

from logitmill import DataWarning, LogisticRegression
from logitmill.training import head_start
from tests.reference import draw, fitted, newton, objective

pytestmark = pytest.mark.filterwarnings("ignore::logitmill.DataWarning")
ROWS = 2_000_000


@pytest.fixture(scope="module")
def rows():
    X, y = draw(ROWS, 3)
    return (X + np.array([0, 5, 1000])).astype("f4"), y.astype("i1")


@pytest.mark.parametrize(
    ("change", "settings"),
    [
        ("none", {}),
        ("none", {"alpha": 3e4, "l1_ratio": 1}),
        ("late gap", {}),
        ("late class", {}),
        ("sorted", {}),
        ("constant in the preview", {}),
        ("collinear", {"alpha": 0}),
    ],
)
def test_it_equals_a_fit_without_one(rows, tmp_path, change, settings):
    X, y = (array.copy() for array in rows)
    match change:
        case "late gap":
            X[-50:, 0] = np.nan
        case "late class":
            y[-5000:] = 2
        case "sorted":
            X, y = X[np.argsort(y)], np.sort(y)
        case "constant in the preview":
            X[:-100_000, 0] = 0
        case "collinear":
            X[:, 2] = 2 * X[:, 0]
    table = pa.table({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": y})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=200_000, compression=None, use_dictionary=False)
    model = LogisticRegression(**settings).fit(tmp_path / "t.parquet", "y")
    tight = LogisticRegression(tol=0, **settings).fit(table, "y")
    assert model.converged_
    assert model.objective_ == pytest.approx(tight.objective_, rel=1e-9)
    np.testing.assert_allclose(model.predict_proba(table[:1000]), tight.predict_proba(table[:1000]), atol=1e-5)
    assert change != "none" or model.n_passes_ == 1


def awkward(kind, X, random):
    """Columns whose effect a sample may miss, and the margins that go with them."""
    margins = X @ [0.8, -0.5, 0.3]
    match kind:
        case "rare indicator":
            X[:, 1] = random.random(ROWS) < 2e-4
            margins = X @ [0.8, 1.5, 0.3]
        case "heavy tail":
            X[:, 0] = random.lognormal(0, 1.5, ROWS)
            margins = X @ [0.05, -0.5, 0.3]
        case "late outliers":
            X[-30:, 2] = 300
        case "one odd row group":
            margins[:200_000] *= -0.2
        case "drift":
            margins += np.linspace(-1, 1, ROWS) ** 2 / 10
        case "rare class":
            margins -= 6
    return margins


@pytest.mark.parametrize(
    "kind",
    ["plain", "weights", "rare indicator", "heavy tail", "late outliers", "one odd row group", "drift", "rare class"],
)
def test_it_is_exact_in_however_many_passes(tmp_path, kind):
    random = np.random.default_rng(1)
    X = random.standard_normal((ROWS, 3), "f4")
    y = (random.logistic(size=ROWS) < awkward(kind, X, random)).astype("i1")
    weight = random.lognormal(size=ROWS) if kind == "weights" else None
    table = pa.table({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": y})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=200_000, compression=None, use_dictionary=False)
    model = LogisticRegression().fit(tmp_path / "t.parquet", "y", weight)

    design, coef, w = np.column_stack([np.ones(ROWS), X]), fitted(model), 1 if weight is None else weight
    p, ridge = expit(design @ coef), np.array([0, 1, 1, 1])
    gradient, hessian = design.T @ (w * (p - y)) + ridge * coef, design.T * (w * p * (1 - p)) @ design + np.diag(ridge)
    assert model.converged_
    assert np.sqrt(gradient @ np.linalg.solve(hessian, gradient)) < 0.01
    value = objective(design[:, 1:], y, coef[1:], coef[0], weight=weight) / (ROWS if weight is None else weight.sum())
    assert model.objective_ == pytest.approx(value, rel=1e-9)
    assert kind != "plain" or model.n_passes_ == 1


@pytest.mark.parametrize("effect", [0, 0.5])
def test_columns_of_few_values_are_exact_in_one_pass(tmp_path, effect):
    """With no effect, all rows have the same curvature, and so would all be rounded alike."""
    random = np.random.default_rng(3)
    cells = random.integers(8, size=ROWS)
    values = np.array([[0.1, 0.7], [2000, 2020], [0, 1]], "f4")[np.arange(3), np.arange(8)[:, None] >> np.arange(3) & 1]
    y = (random.logistic(size=ROWS) < effect * (cells & 1)).astype("i1")
    columns = {"a": values[cells, 0], "b": values[cells, 1], "c": values[cells, 2].astype("i1"), "y": y}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", row_group_size=200_000)
    model = LogisticRegression().fit(tmp_path / "t.parquet", "y")
    X = values[cells].astype(float)
    optimum, errors = newton(X, y)
    assert model.n_passes_ == 1
    assert np.abs((fitted(model) - optimum) / errors).max() < 0.01
    assert model.objective_ == pytest.approx(objective(X, y, optimum[1:], optimum[0]) / ROWS, rel=1e-9)


def assert_exact_by_cells(folder, values, cells, y):
    """Each row has one of a few columns of `values`, so the optimum is that of a small weighted fit."""
    table = pa.table({f"x{j}": column[cells] for j, column in enumerate(values.astype("f4"))} | {"y": y})
    pq.write_table(table, folder / "t.parquet", row_group_size=100_000, compression=None, use_dictionary=False)
    model = LogisticRegression().fit(folder / "t.parquet", "y")
    X, labels = np.tile(values.astype("f4").T.astype(float), (2, 1)), np.repeat([0, 1], values.shape[1])
    weight = np.bincount(cells + values.shape[1] * y.astype(int), minlength=len(X)).astype(float)
    optimum, errors = newton(X, labels, weight=weight)
    assert np.abs((fitted(model) - optimum) / errors).max() < 0.01
    value = objective(X, labels, optimum[1:], optimum[0], weight=weight) / len(y)
    assert model.objective_ == pytest.approx(value, rel=1e-9)


@pytest.mark.parametrize("seed", [15, 79, 82, 124, 128, 148, 283])
def test_a_chain_of_columns_is_exact_though_no_pivot_is_small(tmp_path, seed):
    random = np.random.default_rng(seed)
    size, factor, kind = random.integers(3, 8), random.choice([0, 1.5, 2.5, 3.5, 5]), random.integers(3)
    values = (signs := random.choice([-1.0, 1.0], (size, 3 << size))).copy()
    values[1:] -= factor * signs[:-1]
    values *= random.uniform(0.1, 3, (size, 1)) if kind == 2 else 1
    cells, effect = random.integers(3 << size, size=2_400_000), random.choice([0, 0, 0.5])
    y = (random.logistic(size=len(cells)) < effect * signs[0, cells]).astype("i1")
    assert_exact_by_cells(tmp_path, values, cells, y)


def test_columns_that_are_collinear_only_outside_the_preview_are_exact(tmp_path):
    random, rows = np.random.default_rng(18), 2_400_000
    y, bits = random.integers(0, 2, rows).astype("i1"), random.integers(0, 2, (3, rows))
    values = np.arange(16) >> np.arange(4)[:, None] & 1
    cells = [1, 2, 4] @ bits + 8 * (np.arange(rows) < 100_000)
    assert_exact_by_cells(tmp_path, values[:3] + np.outer([30, 30, 0], values[3]), cells, y)


def test_a_guess_that_is_too_far_off_is_not_evaluated_twice(tmp_path, monkeypatch):
    monkeypatch.setattr("logitmill.solvers.extrapolation.Reach.is_likely_from", lambda *_: True)
    random = np.random.default_rng(4)
    X = np.column_stack([random.standard_normal(ROWS, "f4"), random.random((ROWS, 2)) < 3e-3]).astype("f4")
    y = (random.logistic(size=ROWS) < X @ [0.3, -5, 4]).astype("i1")
    table = pa.table({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": y})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=200_000, use_dictionary=False)
    model = LogisticRegression().fit(tmp_path / "t.parquet", "y")
    assert model.history_[0]["passes"] == 2


def test_one_pass_gives_the_same_bits_and_means_however_it_is_run(rows, tmp_path):
    X, y = rows
    table = pa.table({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": y})
    pq.write_table(table, path := tmp_path / "t.parquet", row_group_size=200_000)
    first = LogisticRegression().fit(path, "y")
    assert first.n_passes_ == 1
    for settings in ({"n_jobs": 1}, {"memory_limit": "100MB"}, *[{"checkpoint": tmp_path / "checkpoint"}] * 2):
        np.testing.assert_array_equal(fitted(LogisticRegression(**settings).fit(path, "y")), fitted(first))
    with pytest.warns(DataWarning, match="count as the mean"):
        at_means = first.decision_function(np.full((2, 3), np.nan))
    np.testing.assert_allclose(at_means, first.intercept_[0] + X.mean(axis=0, dtype=float) @ first.coef_[0], atol=1e-9)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("units", [8e-23, 1e20])
def test_a_column_that_the_guess_never_saw_vary_may_have_any_units(rows, tmp_path, units):
    X, y = rows
    late = np.random.default_rng(0).normal(size=ROWS) * (np.arange(ROWS) < 400_000)
    fits = []
    for scale in (1, units):
        table = pa.table({"a": X[:, 0], "late": (scale * late).astype("f4"), "y": y})
        pq.write_table(table, path := tmp_path / "t.parquet", row_group_size=200_000, use_dictionary=False)
        fits.append(fitted(LogisticRegression(alpha=0).fit(path, "y")) * [1, 1, scale])
    np.testing.assert_allclose(fits[1], fits[0], atol=2e-5)


@pytest.fixture
def wide_is_long(monkeypatch):
    monkeypatch.setattr(head_start, "_FEWEST_VALUES", 0)


def wide_file(folder, kind="plain"):
    random, rows = np.random.default_rng(2), 100_000
    X = random.standard_normal((150, rows), "f4") + random.standard_normal(rows, "f4") + 3
    coef = random.normal(size=150) / 10
    match kind:
        case "rare indicators":
            X[:20] = random.random((20, rows)) < 1e-3
        case "a burst":  # In one tile, which a thinned Hessian leaves out.
            X[0], X[0, 1100:2000] = 0, 1
        case "late outliers":
            X[0, -30:] = 300
        case "nearly collinear":
            X[1] = X[0] + random.standard_normal(rows, "f4") / 1000
        case "drift":
            X *= np.linspace(0.3, 3, rows, dtype="f4")
    margins = coef @ X
    y = (random.logistic(size=rows) < margins - margins.mean() - 4 * (kind == "rare class")).astype("i1")
    if kind == "sorted":
        X, y = X[:, np.argsort(margins)], y[np.argsort(margins)]
    table = pa.table({f"x{j}": column for j, column in enumerate(X)} | {"y": y})
    pq.write_table(table, folder / "t.parquet", row_group_size=10_000, compression=None, use_dictionary=False)
    return folder / "t.parquet", X.T, y


@pytest.mark.parametrize(
    "kind",
    ["plain", "rare indicators", "a burst", "late outliers", "nearly collinear", "drift", "rare class", "sorted"],
)
def test_wide_data_is_exact_from_a_thinned_hessian(tmp_path, wide_is_long, kind):
    path, X, y = wide_file(tmp_path, kind)
    model, (optimum, errors) = LogisticRegression().fit(path, "y"), newton(X, y)
    assert model.converged_
    assert np.abs((fitted(model) - optimum) / errors).max() < 0.01
    assert model.objective_ == pytest.approx(objective(X, y, optimum[1:], optimum[0]) / len(y), rel=1e-9)


def test_wide_data_takes_fewer_passes_and_the_same_bits_however_it_is_run(tmp_path, monkeypatch):
    path, _, _ = wide_file(tmp_path)
    without = LogisticRegression().fit(path, "y")
    monkeypatch.setattr(head_start, "_FEWEST_VALUES", 0)
    first = LogisticRegression().fit(path, "y")
    assert first.n_passes_ <= 4 <= without.n_passes_ - 2
    for settings in ({"n_jobs": 1}, {"memory_limit": "150MB"}, *[{"checkpoint": tmp_path / "checkpoint"}] * 2):
        np.testing.assert_array_equal(fitted(LogisticRegression(**settings).fit(path, "y")), fitted(first))

"""Firth's estimates, against closed forms and a general-purpose minimiser."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit

from logitmill import DataWarning, Error, LogisticRegression
from tests import reference


def firth(**options):
    return LogisticRegression(alpha=0, firth=True, **options)


def penalized_loss(coef, X, y, weight=1.0, offset=0.0):
    design = np.column_stack([np.ones(len(X)), X])
    margins = design @ coef + offset
    hessian = design.T * (weight * expit(margins) * expit(-margins)) @ design
    return (weight * (np.logaddexp(0, margins) - y * margins)).sum() - np.linalg.slogdet(hessian)[1] / 2


@given(st.integers(0, 1000), st.sampled_from([2, 3, 4]))
def test_with_one_category_it_adds_a_half_to_each_cell(seed, classes):
    counts = np.random.default_rng(seed).integers(0, 4, (5, classes))
    counts[0] += 1
    counts[:, 0] += counts.sum(axis=1) == 0
    levels, labels = np.indices(counts.shape).reshape(2, -1)
    model = firth().fit(pa.table({"g": levels.astype(str)}), labels, counts.ravel())
    expected = (counts + 0.5) / (counts + 0.5).sum(axis=1, keepdims=True)
    assert model.converged_
    assert_allclose(model.predict_proba(pa.table({"g": list("01234")})), expected, 1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_separated_classes_get_the_optimum_of_the_penalised_likelihood(seed):
    random = np.random.default_rng(seed)
    X, weight, offset = random.normal(size=(40, 3)), random.uniform(0.5, 2, 40), random.normal(size=40) / 3
    y = (X[:, 0] > X[:, 1]).astype(int)
    model = firth().fit(X, y, weight, offset=offset)
    best = minimize(penalized_loss, np.zeros(4), (X, y, weight, offset), jac="3-point", options={"gtol": 1e-9})
    assert model.converged_
    assert_allclose(reference.fitted(model), best.x, atol=1e-5)
    assert model.objective_ == pytest.approx(best.fun / weight.sum())


def test_trials_are_so_many_rows():
    x, successes = np.arange(4.0), np.array([0, 0, 3, 5])
    grouped = firth().fit(x[:, None], successes, trials=np.full(4, 5))
    single = firth().fit(np.repeat(x, 5)[:, None], (np.arange(5) < successes[:, None]).ravel())
    assert_allclose(reference.fitted(grouped), reference.fitted(single), 1e-8)


def test_a_streamed_file_with_a_rare_pure_column_solves_the_modified_score(tmp_path):
    X, y = reference.draw(300_000, 4)
    X[:, 0] = (np.arange(len(y)) % 50_000 < 2) & (y == 1)
    pq.write_table(pa.table([*X.T, y], list("abcdy")), tmp_path / "rows.parquet", row_group_size=40_000)
    model = firth(memory_limit="100MB").fit(tmp_path / "rows.parquet", "y")
    design = np.column_stack([np.ones(len(y)), X])
    p = expit(design @ reference.fitted(model))
    covariance = np.linalg.inv(design.T * (p * (1 - p)) @ design)
    score = design.T @ (y - p + p * (1 - p) * (design @ covariance * design).sum(axis=1) * (0.5 - p))
    assert model.converged_
    assert np.sqrt(score @ covariance @ score) < 0.01


def test_collinear_columns_are_dropped_first(t8):
    with pytest.warns(DataWarning, match="'z' follows from 'x'"):
        model = firth().fit(t8.append_column("z", [2 * t8["x"].to_numpy()]), "y")
    assert_allclose(reference.fitted(model), [np.log(3 / 7), 2 * np.log(7 / 3), 0], 1e-8)


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"alpha": 1}, "firth needs alpha=0"), ({"solver": "gd"}, "solver='auto'"), ({"std_errors": "robust"}, "'model'")],
)
def test_what_cannot_go_with_it_is_refused(options, reason):
    with pytest.raises(Error, match=reason):
        firth().set_params(**options).fit("absent.parquet", "y")

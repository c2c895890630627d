"""Gradient descent and SGD."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

import logitmill
from bench import numpy_baseline
from logitmill import GD, SGD, ConvergenceWarning, LogisticRegression
from tests.reference import draw, fitted, newton, objective

stops_short = pytest.mark.filterwarnings("ignore::logitmill.ConvergenceWarning")


def unscaled(rows, classes=2):
    X, y = draw(rows, 8, classes=classes)
    return (X + 5) * np.geomspace(0.1, 1000, 8), y


def textbook(X, y, rate, batch_size, epochs):
    w, b = np.zeros(X.shape[1]), 0.0
    for _ in range(epochs):
        for start in range(0, len(y), batch_size):
            x, labels = X[start : start + batch_size], y[start : start + batch_size]
            error = labels - expit(x @ w + b)
            w, b = w + rate * (error[:, None] * x).mean(axis=0), b + rate * error.mean()
    return np.r_[b, w]


def written(tmp_path, X, y, group_rows):
    table = pa.table({f"x{j}": column for j, column in enumerate(X.T)} | {"y": y})
    pq.write_table(table, tmp_path / "data.parquet", row_group_size=group_rows)
    return tmp_path / "data.parquet"


@pytest.mark.parametrize("steps", [1, 2, 25])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_gd_follows_the_numpy_baseline(tmp_path, steps, dtype):
    X, y = draw(5000, 6)
    X = (X + 0.5).astype(dtype)
    model = LogisticRegression(solver=GD(learning_rate=0.3), alpha=0, tol=0, max_iter=steps)
    with pytest.warns(ConvergenceWarning):
        model.fit(written(tmp_path, X, y, 1500), "y")
    np.testing.assert_allclose(fitted(model), textbook(X.astype(float), y, 0.3, 5000, steps), rtol=1e-9)
    baseline = numpy_baseline.descend(X.astype(float), y.astype(float), 0.3, steps)
    np.testing.assert_allclose(fitted(model), np.r_[baseline.intercept, baseline.coef], rtol=1e-9)
    assert model.n_iter_ == len(model.history_) == steps
    assert model.objective_ == pytest.approx(objective(X, y, model.coef_, model.intercept_, 0) / 5000, rel=1e-12)


def test_gd_alone_descends_to_the_optimum_on_unscaled_columns():
    X, y = unscaled(5000)
    model, (best, errors) = LogisticRegression(solver="gd").fit(X, y), newton(X, y)
    assert model.converged_
    assert (np.abs(fitted(model) - best) / errors).max() < 0.01
    assert (np.diff([step["objective"] for step in model.history_]) < 1e-12).all()


@pytest.mark.parametrize("solver", [GD(1.0), GD(1e300), SGD(1.0), SGD(1e305)])
@pytest.mark.parametrize("max_iter", [3, 100])
def test_a_rate_that_diverges_is_an_error(solver, max_iter):
    with pytest.raises(logitmill.Error, match=r"diverged.*learning_rate"):
        LogisticRegression(solver=solver, max_iter=max_iter).fit(*unscaled(500))


@stops_short
@pytest.mark.parametrize(("rows", "batch_size"), [(700, 1), (700, 32), (90_001, 1500), (700, 10_000)])
def test_sgd_in_order_is_the_textbook_rule_across_row_groups(tmp_path, rows, batch_size):
    X, y = draw(rows, 4)
    solver = SGD(learning_rate=0.05, batch_size=batch_size, shuffle=False)
    model = LogisticRegression(solver=solver, alpha=0, tol=0, max_iter=3).fit(written(tmp_path, X, y, rows // 3), "y")
    np.testing.assert_allclose(fitted(model), textbook(X, y, 0.05, batch_size, 3), rtol=1e-9)


@stops_short
def test_a_shuffled_epoch_takes_every_row_once():
    X, y = draw(250_007, 3)
    model = LogisticRegression(solver=SGD(learning_rate=0.5, batch_size=10**6), alpha=0, tol=0, max_iter=2).fit(X, y)
    np.testing.assert_allclose(fitted(model), textbook(X, y, 0.5, 10**6, 2), rtol=1e-9)


@stops_short
def test_sgd_repeats_for_a_seed():
    X, y = draw(3000, 4)
    first, again, other = (LogisticRegression(solver="sgd", random_state=s).fit(X, y).coef_ for s in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).all()


@stops_short
def test_averaging_and_decay_each_calm_a_high_rate():
    X, y = draw(20_000, 4)

    def excess(**options):
        solver = SGD(learning_rate=0.5, batch_size=4, **options)
        return LogisticRegression(solver=solver, max_iter=4, tol=0).fit(X, y).objective_ - best

    best = LogisticRegression().fit(X, y).objective_
    assert max(excess(average=True), excess(schedule="decay")) < excess() / 4


@pytest.mark.parametrize(("rows", "classes"), [(1000, 2), (300_000, 2), (30_000, 4)])
def test_sgd_defaults_stop_early_near_the_optimum_on_unscaled_columns(rows, classes):
    X, y = unscaled(rows, classes)
    model, best = LogisticRegression(solver="sgd").fit(X, y), LogisticRegression().fit(X, y)
    assert model.converged_
    assert best.objective_ <= model.objective_ < best.objective_ * (1 + 2e-4)
    assert model.objective_ == pytest.approx(objective(X, y, model.coef_, model.intercept_) / rows, rel=1e-12)


@pytest.mark.parametrize("penalty", [{"l1_ratio": 1, "alpha": 150}, {"bounds": {"x0": (0, None), "x1": (None, 0)}}])
@pytest.mark.parametrize("solver", ["gd", GD(0.5), "sgd"])
def test_descent_takes_a_proximal_step(solver, penalty):
    X, y = draw(10_000, 6)
    X = np.c_[X * np.sign(newton(X, y)[0][1:]) * [-1, 1, 1, 1, 1, 1], np.random.default_rng(1).normal(size=(10_000, 3))]
    model, best = LogisticRegression(solver=solver, **penalty).fit(X, y), LogisticRegression(**penalty).fit(X, y)
    assert model.objective_ == pytest.approx(best.objective_, rel=2e-4 if solver == "sgd" else 1e-9)
    assert (best.coef_ == 0).any()
    assert np.abs(model.coef_[best.coef_ == 0]).max() <= (0.01 if solver == "sgd" else 0)


def test_partial_fit_learns_from_a_stream_of_small_tables():
    X, y = unscaled(40_000)
    city = np.where(np.arange(len(y)) < 500, "old", np.where(y == (X[:, 0] * 1e4 % 10 < 7), "new", "old"))
    table = pa.table({f"x{j}": column for j, column in enumerate(X.T)} | {"city": city, "y": y})
    model, best = LogisticRegression(), LogisticRegression().fit(table, "y")
    model.partial_fit(table.slice(0, 1), "y", classes=[0, 1])
    for start in range(1, len(y), 500):
        model.partial_fit(table.slice(start, 500), "y")
    assert model.terms_ == best.terms_
    assert -np.log(model.predict_proba(table)[np.arange(len(y)), y]).mean() < best.objective_ * 1.01


def test_partial_fit_continues_the_textbook_rule_after_saving(tmp_path):
    X, y = draw(600, 3)
    model = LogisticRegression(solver=SGD(learning_rate=0.1, batch_size=1, shuffle=False), alpha=0)
    model.partial_fit(X[:250], y[:250], classes=[0, 1]).save(tmp_path / "model")
    model = logitmill.load(tmp_path / "model").partial_fit(X[250:], y[250:])
    np.testing.assert_allclose(fitted(model), textbook(X, y, 0.1, 1, 1), rtol=1e-9)
    with pytest.raises(logitmill.Error, match="2 in the label"):
        model.partial_fit(X[:3], [0, 1, 2])


def test_partial_fit_learns_one_row_at_a_time():
    X, y = draw(1000, 2)
    model, best = LogisticRegression(), LogisticRegression().fit(X + 10, y)
    for row, label in zip(X + 10, y, strict=True):
        model.partial_fit(row[None], [label], classes=[0, 1])
    assert objective(X + 10, y, model.coef_, model.intercept_) / 1000 < best.objective_ * 1.05


def test_gd_does_not_pass_separation_off_as_convergence():
    X, y = draw(600, 2)
    X[:, 1] = (y == 1) & (X[:, 1] > 2)
    with pytest.warns(ConvergenceWarning, match="separation by 'x1'"):
        assert not LogisticRegression(alpha=0, solver="gd").fit(X, y).converged_


@stops_short
def test_the_textbook_rule_moves_a_constant_column_too():
    X, y = draw(200, 2)
    X[:, 1] = 2
    model = LogisticRegression(alpha=0, solver=GD(0.2), tol=0, max_iter=5).fit(X, y)
    np.testing.assert_allclose(fitted(model), textbook(X, y, 0.2, 200, 5), rtol=1e-9)


@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_a_descent_knows_that_it_missed_the_difference_of_two_timestamps(solver):
    random = np.random.default_rng(0)
    start, z = 1.7e9 + random.uniform(0, 3e8, 30_000), random.normal(size=30_000)
    with pytest.warns(ConvergenceWarning):
        LogisticRegression(solver=solver, max_iter=5).fit(
            np.c_[start, start + 10 * z], random.random(30_000) < expit(2 * z)
        )

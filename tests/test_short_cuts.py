"""What saves a pass, or part of one, gives the sums and the model of the plain way."""

import weakref

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

from logitmill import SGD, ConvergenceWarning, Features, LogisticRegression, LogisticRegressionCV
from logitmill.encoding.batch import Binder
from logitmill.objective import chains
from logitmill.solvers import plain
from logitmill.training import strategy
from tests.reference import draw, fitted, newton
from tests.streaming import bits, make_table, write

pytestmark = pytest.mark.filterwarnings("ignore::logitmill.DataWarning")


def spy(monkeypatch, owner, name):
    """The results of each call."""
    original, results = getattr(owner, name), []

    def recording(*arguments):
        results.append(original(*arguments))
        return results[-1]

    monkeypatch.setattr(owner, name, recording)
    return results


def null_objective(y, offset):
    margins = offset + np.log(y.mean() / (1 - y.mean())) - np.median(offset)
    return np.logaddexp(0, np.where(y, -margins, margins)).mean() * (1 - 1e-6)


def ads(rows, strays=0.02, classes=2):
    random = np.random.default_rng(0)
    ad = random.zipf(1.1, rows) % 2000
    campaign = np.where(random.random(rows) < strays, random.integers(60, size=rows), ad % 60)
    x = random.normal(size=rows)
    y = np.digitize(x + np.sin(ad) + random.logistic(size=rows), np.linspace(0, 1, classes - 1))
    levels = {"campaign": campaign, "ad": ad, "site": random.integers(9, size=rows), "advertiser": campaign % 7}
    numbers = {"x": np.where(random.random(rows) < 0.1, np.nan, 5 + x), "w": random.random(rows) + 0.5, "y": y}
    return pa.table({name: values.astype(str) for name, values in levels.items()} | numbers)


@pytest.mark.parametrize(("positive", "weight"), [("no", None), ("yes", "w")])
def test_the_survey_knows_the_gradient_at_the_null_model(monkeypatch, tmp_path, positive, weight):
    table = ads(70_000)
    is_yes = table["y"].to_numpy() == 1
    table = table.drop_columns("y").append_column("y", [np.where(is_yes, "yes", "no")])
    pq.write_table(table, tmp_path / "ads.parquet", row_group_size=5000)
    monkeypatch.setattr("logitmill.engine.budget.batch_rows", lambda *_: 5120)
    found = spy(monkeypatch, strategy, "null_sums")
    features = Features(["ad", "x"], min_count=12)
    model = LogisticRegression(features=features, positive=positive, class_weight={"yes": 3})
    model.fit(tmp_path / "ads.parquet", "y", weight)

    plain_weight = np.ones(len(table)) if weight is None else table["w"].to_numpy()
    w, y, x = plain_weight * np.where(is_yes, 3, 1), is_yes == (positive == "yes"), table["x"].to_numpy()
    share, gaps = np.average(y, weights=w), np.isnan(x)
    residuals = w * (share - y)
    filled = np.where(gaps, np.average(x[~gaps], weights=plain_weight[~gaps]), x)
    names = np.char.add("ad=", table["ad"].to_numpy().astype(str))
    levels = [name for name in model.terms_ if name.startswith("ad=")]
    codes = np.array(
        [*map({name: k for k, name in enumerate(levels)}.get, names, [len(levels) - 1] * len(names), strict=True)]
    )
    (sums,) = found
    assert levels[-1] == "ad=<other>"
    expected = [0, residuals @ filled, residuals @ gaps, *np.bincount(codes, residuals), 0]
    np.testing.assert_allclose(sums.gradient[0], expected, atol=1e-7)
    np.testing.assert_allclose(sums.diagonal[0, 3:-1], np.bincount(codes, w) * share * (1 - share), rtol=1e-9)


@pytest.mark.parametrize(
    ("strays", "classes", "settings", "roles"),
    [
        (0, 2, {}, {}),
        (0.02, 2, {}, {"sample_weight": "w"}),
        (0.02, 2, {"features": Features(crosses=[("site", "w")])}, {"offset": np.linspace(0, 1, 40_000)}),
        (0.02, 3, {}, {}),
    ],
)
def test_nested_columns_looked_up_once_give_the_same_model(monkeypatch, strays, classes, settings, roles):
    table, splits = ads(40_000, strays, classes), spy(monkeypatch, chains.Chains, "split")
    quick = LogisticRegression(tol=1e-5, **settings).fit(table, "y", **roles)
    nested, set_aside = splits[0]
    assert len(nested.codes) == 2
    assert (set_aside is None) == (strays == 0)
    monkeypatch.setattr(chains.Chains, "of", lambda *_: None)
    slow = LogisticRegression(tol=1e-5, **settings).fit(table, "y", **roles)
    assert quick.objective_ == pytest.approx(slow.objective_, rel=1e-12)
    np.testing.assert_allclose(quick.coef_, slow.coef_, atol=1e-5)


def test_so_do_they_in_folds_and_from_a_checkpoint(monkeypatch, tmp_path):
    table, splits = ads(40_000), spy(monkeypatch, chains.Chains, "split")
    first, again = (LogisticRegression(checkpoint=tmp_path).fit(table, "y") for _ in range(2))
    assert bits(first) == bits(again)
    splits.clear()
    quick = LogisticRegressionCV(alphas=[10, 1], cv=2).fit(table, "y")
    assert splits
    monkeypatch.setattr(chains.Chains, "of", lambda *_: None)
    slow = LogisticRegressionCV(alphas=[10, 1], cv=2).fit(table, "y")
    np.testing.assert_allclose(quick.cv_scores_, slow.cv_scores_, rtol=1e-5)


@pytest.mark.parametrize("trouble", [None, "nearly collinear", "nearly separated", "offsets", "rare in late rows"])
def test_plain_newton_reaches_rounding_or_hands_over(monkeypatch, trouble):
    (X, y), offset = draw(5000, 6), np.zeros(5000)
    match trouble:
        case "nearly collinear":
            X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
        case "nearly separated":
            X[:, 0] += 12 * y
        case "offsets":
            offset = 15 * X[:, 0]
        case "rare in late rows":
            X[:, 0] = (np.arange(5000) // 100 == 15) * (1 + y)
    steps, handed_over = spy(monkeypatch, plain, "ridge_step"), spy(monkeypatch, strategy, "newton")
    model = LogisticRegression().fit(X, y, offset=offset)
    assert steps
    assert bool(handed_over) == (trouble is not None)
    assert model.converged_
    np.testing.assert_allclose(fitted(model), newton(X, y, offset=offset)[0], rtol=1e-8, atol=1e-9)
    objectives = [step["objective"] for step in model.history_]
    assert np.diff(objectives).max() < 1e-12
    with pytest.warns(ConvergenceWarning):
        assert LogisticRegression(max_iter=1).fit(X, y, offset=offset).objective_ < null_objective(y, offset)


@pytest.mark.parametrize("order", ["shuffled", "sorted", "reversed at the end", "late gap", "late class"])
def test_sgd_keeps_its_streamed_epoch_only_if_that_converged(tmp_path, order):
    random = np.random.default_rng(0)
    X = random.standard_normal((2_000_000, 2), "f4")
    y = (random.random(len(X)) < expit(X @ [1, -0.5])).astype("i1")
    match order:
        case "sorted":
            X, y = X[np.argsort(y)], np.sort(y)
        case "reversed at the end":
            X[-400_000:] *= -1
        case "late gap":
            X[-10, 0] = np.nan
        case "late class":
            y[-3000:] = 2
    table = pa.table({"a": X[:, 0], "b": X[:, 1], "y": y})
    pq.write_table(table, path := tmp_path / "t.parquet", row_group_size=200_000, use_dictionary=False)
    model, best = LogisticRegression(solver="sgd").fit(path, "y"), LogisticRegression().fit(table, "y")
    assert model.converged_
    assert 0 <= model.objective_ / best.objective_ - 1 < 1.1e-4
    penalty = (model.coef_**2).sum() / 2 / len(y)
    assert model.objective_ == pytest.approx(model.evaluate(table, "y").log_loss + penalty, rel=1e-9)
    assert (model.n_passes_ == 2) == (order == "shuffled")
    if order == "shuffled":
        assert bits(LogisticRegression(solver="sgd").fit(path, "y")) == bits(model)
        assert bits(LogisticRegression(solver=SGD(), random_state=1).fit(path, "y")) != bits(model)


def test_the_streamed_epoch_holds_no_more_batches_than_the_plan_gives_its_readers(monkeypatch, tmp_path):
    path = write(make_table(2_000_000, 2), tmp_path / "t.parquet", row_group_size=200_000)
    monkeypatch.setattr("logitmill.engine.budget.batch_rows", lambda *_: 20_480)
    bind, alive, counts = Binder.__call__, weakref.WeakValueDictionary(), []

    def counting(binder, rows):
        batch = bind(binder, rows)
        if len(batch) > 10_000:  # The sample's are smaller.
            alive[id(batch)] = batch
            counts.append(len(alive))
        return batch

    monkeypatch.setattr(Binder, "__call__", counting)
    assert LogisticRegression(solver="sgd", n_jobs=4, memory_limit="150MB").fit(path, "y").n_passes_ == 2
    assert max(counts) <= 2 * 4 + 1  # Two for each reader, and the one in training.

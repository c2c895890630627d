"""Each point of a path, and each fold's score, equals a separate fit."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from sklearn.model_selection import ShuffleSplit, StratifiedKFold

import logitmill
from logitmill import Holdout, LogisticRegression, LogisticRegressionCV, TimeFolds
from logitmill.fitting.folds import fold_of_position
from tests.reference import draw
from tests.test_exactness import many_levels

pytestmark = pytest.mark.filterwarnings("ignore::logitmill.DataWarning")
ALPHAS = [300, 20, 0.5]


def separate_scores(X, y, pairs, weight=None, alphas=ALPHAS, **settings):
    weight = np.ones(len(y)) if weight is None else weight

    def score(alpha, train, test):
        model = LogisticRegression(alpha=alpha, tol=0, **settings).fit(X[train], y[train], weight[train])
        return log_loss(y[test], model.predict_proba(X[test]), sample_weight=weight[test], labels=model.classes_)

    return np.array([[score(alpha, *pair) for pair in pairs] for alpha in alphas])


def position_pairs(rows, count, seed=0):
    folds = fold_of_position(np.arange(rows), count, seed)
    return [(folds != k, folds == k) for k in range(count)]


@pytest.mark.parametrize(
    ("rows", "classes", "l1_ratio", "tolerance"), [(900, 2, 0, 1e-10), (900, 3, 0.5, 1e-10), (150_000, 2, 1, 1e-6)]
)
def test_path_and_scores_equal_separate_fits(rows, classes, l1_ratio, tolerance):
    X, y = draw(rows, 8, classes=classes)
    weight = np.random.default_rng(0).random(rows) + 0.5
    model = LogisticRegressionCV(alphas=ALPHAS[::-1], cv=3, l1_ratio=l1_ratio, random_state=7).fit(X, y, weight)
    scores = separate_scores(X, y, position_pairs(rows, 3, 7), weight, l1_ratio=l1_ratio)
    assert model.alphas_.tolist() == ALPHAS
    np.testing.assert_allclose(model.cv_scores_, scores, rtol=tolerance)
    assert model.alpha_ == ALPHAS[scores.mean(axis=1).argmin()]
    for alpha, coef, intercept in zip(ALPHAS, model.coef_path_, model.intercept_path_, strict=True):
        alone = LogisticRegression(alpha=alpha, l1_ratio=l1_ratio, tol=0).fit(X, y, weight)
        np.testing.assert_allclose(coef, alone.coef_, atol=50 * tolerance)
        np.testing.assert_allclose(intercept, alone.intercept_, atol=50 * tolerance)
    assert (model.coef_ == model.coef_path_[ALPHAS.index(model.alpha_)]).all()


def test_thousands_of_levels_in_less_memory_than_all_fits_need():
    table, design, y = many_levels("nested", 20_000)
    model = LogisticRegressionCV(alphas=ALPHAS, cv=3, memory_limit="60MB").fit(table, y)
    np.testing.assert_allclose(model.cv_scores_, separate_scores(design, y, position_pairs(len(y), 3)), rtol=1e-7)


def test_a_long_path_shares_its_passes_and_starts_empty():
    X, y = draw(150_000, 8)
    model = LogisticRegressionCV(l1_ratio=1).fit(X, y)
    assert model.cv_scores_.shape == (30, 5)
    assert model.n_passes_ <= 15
    assert [np.count_nonzero(model.coef_path_[k]) > 0 for k in (0, 1)] == [False, True]


@pytest.mark.parametrize(
    "splitter", [StratifiedKFold(3), ShuffleSplit(4, test_size=0.2, train_size=0.5, random_state=0)]
)
def test_splitters_and_lists_of_indices(splitter):
    X, y = draw(500, 4)
    pairs = list(splitter.split(X, y))
    for cv in (splitter, pairs):
        model = LogisticRegressionCV(alphas=ALPHAS, cv=cv).fit(X, y)
        np.testing.assert_allclose(model.cv_scores_, separate_scores(X, y, pairs), rtol=1e-10)


def test_groups_stay_together():
    X, y = draw(600, 3)
    groups = np.random.default_rng(0).choice(["a", "b", "c"], 600)
    model = LogisticRegressionCV(alphas=ALPHAS, cv=3).fit(X, y, groups=groups)
    scores = separate_scores(X, y, [(groups != name, groups == name) for name in "abc"])
    np.testing.assert_allclose(np.sort(model.cv_scores_), np.sort(scores), rtol=1e-10)
    with pytest.raises(logitmill.Error, match="4 folds, but there are only 3 groups"):
        LogisticRegressionCV(cv=4).fit(X, y, groups=groups)


def test_time_folds_train_on_the_past():
    X, y = draw(800, 2)
    day = np.random.default_rng(0).permutation(800)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "day": np.datetime64("2020-01-01") + day, "y": y})
    model = LogisticRegressionCV(alphas=ALPHAS, cv=TimeFolds("day", 3)).fit(frame, "y")
    pairs = [(day < end, (end <= day) & (day < end + 200)) for end in (200, 400, 600)]
    np.testing.assert_allclose(model.cv_scores_, separate_scores(X, y, pairs), rtol=1e-10)
    assert model.terms_ == ["a", "b"]


def test_a_validation_file(tmp_path):
    X, y = draw(700, 2)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y})
    frame[500:].to_parquet(tmp_path / "later.parquet")
    model = LogisticRegressionCV(alphas=ALPHAS, cv=Holdout(tmp_path / "later.parquet")).fit(frame[:500], "y")
    np.testing.assert_allclose(model.cv_scores_, separate_scores(X, y, [(slice(500), slice(500, None))]), rtol=1e-10)
    with pytest.raises(logitmill.Error, match=r"absent\.parquet"):
        LogisticRegressionCV(cv=Holdout(tmp_path / "absent.parquet")).fit(frame, "y")


def test_the_one_standard_error_rule():
    X, y = draw(400, 10)
    best, simple = (LogisticRegressionCV(l1_ratio=1, one_standard_error=rule).fit(X, y) for rule in (False, True))
    means = best.cv_scores_.mean(axis=1)
    ceiling = means.min() + best.cv_scores_[means.argmin()].std(ddof=1) / np.sqrt(5)
    assert best.alpha_ < simple.alpha_ == best.alphas_[means <= ceiling].max()


def test_a_saved_model_keeps_its_alpha_and_path(tmp_path):
    X, y = draw(300, 3)
    model = LogisticRegressionCV(alphas=ALPHAS).fit(X, y)
    model.save(tmp_path / "model")
    loaded = logitmill.load(tmp_path / "model")
    assert loaded.alpha_ == model.alpha_
    assert (loaded.cv_scores_ == model.cv_scores_).all()
    assert (loaded.predict_proba(X) == model.predict_proba(X)).all()


@pytest.mark.parametrize("settings", [{"cv": 1}, {"cv": "5"}, {"alphas": [-1]}, {"alphas": []}, {"solver": "sgd"}])
def test_bad_settings_are_refused_before_the_data_is_opened(settings):
    with pytest.raises(logitmill.Error, match=r"folds|alphas|solver"):
        LogisticRegressionCV(**settings).fit("no such file", "y")

"""The estimators among scikit-learn's tools, and beside its own logistic regression."""

import copy
import pickle
import subprocess
import sys
import threading
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_html_repr
from sklearn.utils.estimator_checks import check_estimator

import logitmill
from logitmill import SGD, Features, Holdout, LogisticRegression, LogisticRegressionCV


def draw(rows=300, classes=2, width=4):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, width))
    return X, (X @ rng.normal(size=(width, classes)) + rng.gumbel(size=(rows, classes))).argmax(axis=1)


def theirs(**params):
    return linear_model.LogisticRegression(solver="newton-cg", tol=1e-11, max_iter=1000, **params)


def frame_of(X):
    return pd.DataFrame(X, columns=list("abcd"))


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit", "ignore::logitmill.DataWarning")
@pytest.mark.parametrize("estimator", [LogisticRegression(), LogisticRegressionCV()], ids=repr)
def test_every_estimator_check_passes(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    unpassed = {each["check_name"]: each["exception"] for each in results if each["status"] != "passed"}
    # scikit-learn skips this one for every estimator, unless SciPy was imported in a special mode.
    assert "SCIPY_ARRAY_API" in str(unpassed.pop("check_array_api_input", "SCIPY_ARRAY_API"))
    assert not unpassed
    assert len(results) > 50 and is_classifier(estimator) and not isinstance(estimator, BaseEstimator)


def test_fitting_a_file_imports_neither_scikit_learn_nor_pandas(tmp_path, t8):
    pq.write_table(t8, tmp_path / "t8.parquet")
    code = """
import pickle, sys, logitmill
model = pickle.loads(pickle.dumps(logitmill.LogisticRegression().fit("t8.parquet", "y")))
model.predict_proba({"x": 1.0}), model.predict_to("t8.parquet", "out.parquet", reasons=1), model._repr_html_()
print(sorted({"sklearn", "pandas"} & sys.modules.keys()))
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, frame_of])
@pytest.mark.parametrize(
    "params", [{}, {"fit_intercept": False}, {"class_weight": "balanced"}, {"class_weight": {0: 3.0}}], ids=str
)
def test_changing_the_import_gives_the_same_model(params, form, classes):
    X, y = draw(classes=classes)
    X, weight = form(X), np.random.default_rng(1).uniform(0.5, 2, len(y))
    ours, expected = LogisticRegression(**params).fit(X, y, weight), theirs(**params).fit(X, y, weight)
    for name in ("coef_", "intercept_", "classes_", "n_features_in_"):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(expected, name))
        assert_allclose(getattr(ours, name), getattr(expected, name), atol=1e-6)
    for method in ("decision_function", "predict_proba", "predict_log_proba", "predict"):
        for rows in (X, X[:1]):
            assert_allclose(getattr(ours, method)(rows), getattr(expected, method)(rows), atol=1e-6, strict=True)
    assert ours.score(X, y, weight) == pytest.approx(expected.score(X, y, weight))


def test_set_params_changes_the_next_fit():
    X, y = draw()
    model = LogisticRegression().fit(X, y)
    model.predict_proba(X[:1])
    expected = theirs(alpha=50).fit(X, y).predict_proba(X[:1])
    assert_allclose(model.set_params(alpha=50).fit(X, y).predict_proba(X[:1]), expected, atol=1e-7)
    with pytest.raises(logitmill.Error, match=r"'alhpa'.*nearest names are 'alpha'"):
        model.set_params(tol=5, alhpa=1)
    assert model.tol == 0.01


def test_partial_fit_takes_scikit_learns_steps():
    X, y = draw()
    ours = LogisticRegression(alpha=0, solver=SGD(learning_rate=0.05, batch_size=1, shuffle=False))
    expected = linear_model.SGDClassifier("log_loss", penalty=None, learning_rate="constant", eta0=0.05, shuffle=False)
    for part in (np.flatnonzero(y == 1)[:10], slice(0, 150), slice(150, None)):
        for model in (ours, expected):
            model.partial_fit(X[part], y[part], classes=[0, 1])
    assert_allclose(ours.coef_, expected.coef_, rtol=1e-8)
    assert_allclose(ours.intercept_, expected.intercept_, rtol=1e-8)
    assert not hasattr(LogisticRegressionCV(), "partial_fit")


@pytest.mark.parametrize(
    ("params", "advice"),
    [
        ({"C": 0.1}, "write alpha=10 "),
        ({"C": np.inf}, "write alpha=0 "),
        ({"penalty": "l1"}, "write l1_ratio=1"),
        ({"penalty": None}, "write alpha=0"),
        ({"penalty": "elasticnet", "l1_ratio": 0.5}, "keep l1_ratio"),
        ({"C": 4, "penalty": "l1", "solver": "saga"}, "alpha=0.25 .*l1_ratio=1.*solver='auto'"),
        ({"multi_class": "ovr"}, "softmax"),
    ],
)
def test_their_parameters_are_answered_with_what_to_write(params, advice):
    for call in (LogisticRegression, LogisticRegression().set_params):
        with pytest.raises(logitmill.Error, match=advice):
            call(**params)


def test_their_solvers_and_grids_are_answered_with_what_to_write():
    for solver in ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"):
        with pytest.raises(logitmill.Error, match="write solver='auto'"):
            LogisticRegression(solver=solver).fit(*draw())
    with pytest.raises(logitmill.Error, match=r"write alphas=\[10, 0.5\]"):
        LogisticRegressionCV(Cs=[0.1, 2])
    with pytest.raises(logitmill.Error, match="write alphas=7"):
        LogisticRegressionCV(Cs=7)


def test_a_grid_search_on_worker_processes_matches_theirs():
    X, y = draw()
    alphas, options = np.array([0.1, 10, 1000]), {"scoring": "neg_log_loss", "cv": 3, "error_score": "raise"}
    ours, expected = (make_pipeline(StandardScaler(), last) for last in (LogisticRegression(), theirs()))
    ours = GridSearchCV(ours, {"logisticregression__alpha": alphas}, n_jobs=2, **options).fit(X, y)
    expected = GridSearchCV(expected, {"logisticregression__alpha": alphas}, **options).fit(X, y)
    assert_allclose(ours.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"], rtol=1e-6)
    assert_allclose(ours.predict_proba(X), expected.predict_proba(X), atol=1e-6)
    assert "LogisticRegression" in estimator_html_repr(ours)


@pytest.mark.parametrize("classes", [2, 3])
def test_calibration_matches_theirs(classes):
    X, y = draw(classes=classes)
    y = np.array(["no", "yes", "maybe"])[y]
    ours, expected = (CalibratedClassifierCV(base, cv=3).fit(X, y) for base in (LogisticRegression(), theirs()))
    assert_allclose(ours.predict_proba(X), expected.predict_proba(X), atol=1e-5)


def test_metadata_is_routed_as_it_is_to_theirs():
    X, y = draw()
    params = {"exposure": np.random.default_rng(1).uniform(0.1, 5, len(y)), "groups": np.arange(len(y)) % 7}
    with sklearn.config_context(enable_metadata_routing=True):
        ours, expected = (
            cross_validate(
                model.set_fit_request(sample_weight="exposure").set_score_request(sample_weight="exposure"),
                *(X, y),
                params=params,
                cv=GroupKFold(3),
                return_estimator=True,
            )
            for model in (LogisticRegression().set_fit_request(groups=False), theirs())
        )
        with pytest.raises(sklearn.exceptions.UnsetMetadataPassedError):
            cross_validate(LogisticRegression(), X, y, params={"sample_weight": params["exposure"]})
        with pytest.raises(TypeError, match="'weight'"):
            LogisticRegressionCV().set_fit_request(weight=True)
    assert_allclose(ours["test_score"], expected["test_score"])
    assert_allclose(ours["estimator"][0].coef_, expected["estimator"][0].coef_, atol=1e-6)
    with pytest.raises(RuntimeError, match="enable_metadata_routing"):
        LogisticRegression().set_fit_request(sample_weight=True)


def test_an_offset_is_routed_through_a_pipeline():
    X, y = draw()
    offset = np.linspace(-1, 1, len(y))
    with sklearn.config_context(enable_metadata_routing=True):
        last = LogisticRegression().set_fit_request(offset=True).set_predict_proba_request(offset=True)
        found = make_pipeline(clone(last)).fit(X, y, offset=offset).predict_proba(X, offset=offset)
    assert_array_equal(found, LogisticRegression().fit(X, y, offset=offset).predict_proba(X, offset=offset))


@pytest.mark.parametrize("estimator", [LogisticRegression, LogisticRegressionCV])
def test_a_pickle_predicts_alike_and_does_not_grow_with_use(estimator):
    X, y = draw()
    table = frame_of(X).assign(city=np.array(["Oslo", "Lima", "Pune"])[np.arange(len(y)) % 3])
    model = estimator(features=Features(bins={"a": 3})).fit(table, y)
    size, row = len(pickle.dumps(model)), table.iloc[0].to_dict()
    expected = model.predict_proba(table), model.predict_proba(row)
    assert len(pickle.dumps(model)) == size
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert type(twin) is estimator and twin.get_params() == model.get_params()
        assert_array_equal(twin.predict_proba(table), expected[0])
        assert_array_equal(twin.predict_proba(row), expected[1])
    assert not hasattr(clone(model), "coef_") and clone(model).get_params() == model.get_params()


def test_a_client_is_shared_by_clones_and_left_out_of_pickles():
    client = threading.Lock()  # Like a client, it cannot be copied.
    model = LogisticRegression().fit(*draw()).set_params(client=client)
    assert clone(model).client is client
    assert pickle.loads(pickle.dumps(model)).client is None and model.client is client


def test_the_keys_to_a_holdout_stay_out_of_pickles_and_reprs(t8):
    """Nothing is opened."""
    keyed = pyarrow.fs.S3FileSystem(
        access_key="dummy", secret_key="hunter2", region="us-east-1", endpoint_override="http://127.0.0.1:9"
    )
    dataset = pyarrow.dataset.FileSystemDataset([], t8.schema, pyarrow.dataset.ParquetFileFormat(), keyed)
    uri = "s3://dummy:hunter2@bucket/a?region=us-east-1&endpoint_override=127.0.0.1:9"
    for data in (uri, logitmill.CSV([uri]), dataset):
        model = LogisticRegressionCV(cv=Holdout(data))
        assert b"hunter2" not in pickle.dumps(model) and "hunter2" not in repr(model)
        with pytest.raises(logitmill.Error, match="set it again"):
            pickle.loads(pickle.dumps(model)).fit(t8, "y")
    assert pickle.loads(pickle.dumps(LogisticRegressionCV(cv=Holdout("a@b.parquet")))).cv.data == "a@b.parquet"


def test_feature_names_are_kept_only_where_there_were_some():
    X, y = draw()
    model = LogisticRegression().fit(frame_of(X).assign(y=y), "y")
    assert_array_equal(model.feature_names_in_, np.array(list("abcd"), object), strict=True)
    assert not hasattr(model.fit(X, y), "feature_names_in_")
    assert not hasattr(LogisticRegression(), "feature_names_in_")


@pytest.mark.parametrize("classes", [2, 3])
def test_log_probabilities_stay_finite(classes):
    X, y = draw(classes=classes)
    model = LogisticRegression().fit(X, y)
    logs, margins = model.predict_log_proba(1e6 * X), model.decision_function(1e6 * X)
    assert_allclose(logs.min(axis=1), -np.abs(margins) if classes == 2 else -np.ptp(margins, axis=1))


def test_errors_and_warnings_are_also_of_their_types():
    with pytest.raises(sklearn.exceptions.NotFittedError) as caught:
        LogisticRegression().predict({"x": 1})
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), logitmill.NotFittedError)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sklearn.exceptions.ConvergenceWarning)
        assert not LogisticRegression(solver="gd", max_iter=1).fit(*draw()).converged_


def test_a_notebook_shows_the_summary_with_names_as_text(t8):
    model = LogisticRegression(alpha=2, features=["<b>x"])
    assert repr(model) == "LogisticRegression(alpha=2, features=['<b>x'])" and "Not fitted" in model._repr_html_()
    page = model.fit(t8.rename_columns(["<b>x", "y"]), "y")._repr_html_()
    assert "<table>" in page and "&lt;b&gt;x" in page and "<b>" not in page


def test_a_subclass_may_have_parameters_of_its_own():
    class WithC(LogisticRegression):
        def __init__(self, C=1.0):
            super().__init__()
            self.C = C

    assert clone(WithC(C=3)).set_params(C=4).get_params() == {"C": 4}


@pytest.mark.parametrize(("order", "dtype"), [("C", "f8"), ("F", "f8"), ("C", "f4"), ("F", "i4"), ("C", "u1")])
@pytest.mark.parametrize("is_mapped", [False, True])
def test_an_array_is_not_copied_whole(tmp_path, order, dtype, is_mapped):
    X, y = draw(20_000, width=64)
    X, y = np.array(np.tile(np.clip(8 * X + 100, 0, 255).astype(dtype), (30, 1)), order=order), np.tile(y, 30)
    if is_mapped:
        np.save(tmp_path / "X.npy", X)
        X = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = LogisticRegression(n_jobs=1)
    expected = clone(model).set_params(alpha=1 / 30).fit(X[:20_000], y[:20_000]).predict_proba(X[:20_000])
    tracemalloc.start()
    before = pa.total_allocated_bytes()
    found = model.fit(X, y).predict_proba(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes * 0.6 and pa.total_allocated_bytes() <= before
    assert_allclose(found[:20_000], expected, atol=2e-3)

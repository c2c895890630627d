"""Public tables, as they were published."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn import linear_model
from sklearn.datasets import load_svmlight_file

from logitmill import Error, Features, LogisticRegression
from tests.reference import objective


def read_adult(path, **options):
    return pd.read_csv(path, header=None, skipinitialspace=True, **options).add_prefix("column")


def assert_as_low_as_scikit_learn(X, y, coef, intercept):
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12, max_iter=200).fit(X, y)
    least = objective(X, y, peer.coef_, peer.intercept_)
    assert objective(X, y, np.array(coef), np.array(intercept)) <= least * (1 + 1e-9)


def design(frame, terms):
    return pd.get_dummies(frame, prefix_sep="=").reindex(columns=terms, fill_value=0).to_numpy(float)


@pytest.mark.parametrize(
    ("name", "label"), [("adult.data.gz", "column14"), ("bank-full.csv.gz", "y"), ("bank-additional-full.csv.gz", "y")]
)
def test_tables_fit_from_the_command_line_with_no_options(shared_data, run_cli, name, label):
    path = shared_data / "real" / name
    result = run_cli("fit", path, "--label", label, "--json")
    assert (result.returncode, result.stderr) == (0, "")
    model = json.loads(result.stdout)
    frame = read_adult(path) if "adult" in name else pd.read_csv(path, sep=";")
    y = (frame.pop(label) == model["positive"]).to_numpy(int)
    assert sorted(model["terms"]) == sorted(pd.get_dummies(frame, prefix_sep="="))
    assert model["rows"] == len(frame)
    assert_as_low_as_scikit_learn(design(frame, model["terms"]), y, model["coef"], model["intercept"])


def test_adult_predicts_its_test_file(shared_data, run_cli, tmp_path):
    test = shared_data / "real/adult.test.gz"
    model = LogisticRegression().fit(shared_data / "real/adult.data.gz", "column14")
    model.save(tmp_path / "model")
    result = run_cli("predict", tmp_path / "model", test, "--output", tmp_path / "out.parquet")
    assert (result.returncode, result.stderr) == (0, "")
    margins = design(read_adult(test, skiprows=1), model.terms_) @ model.coef_[0] + model.intercept_
    np.testing.assert_allclose(pq.read_table(tmp_path / "out.parquet")["probability"], 1 / (1 + np.exp(-margins)))
    with pytest.raises(Error, match=r"50K\.'.*'<=50K', '>50K'"):  # The test file's labels end in a dot.
        model.score(test, "column14")


def test_a9a_as_a_sparse_matrix(shared_data):
    X, y = load_svmlight_file(str(shared_data / "real/a9a.gz"))
    model = LogisticRegression().fit(X, y)
    assert model.classes_.tolist() == [-1, 1]
    assert_as_low_as_scikit_learn(X, (y > 0).astype(int), model.coef_, model.intercept_)
    test, _ = load_svmlight_file(str(shared_data / "real/a9a.t.gz"), n_features=123)
    np.testing.assert_allclose(model.decision_function(test), test @ model.coef_[0] + model.intercept_, atol=1e-9)
    with pytest.raises(Error, match=r"122.*123"):
        model.predict(test[:, :122])


@pytest.mark.parametrize("name", ["default", "birthwt", "hsb2", "housing", "budworm", "budworm_interaction"])
def test_published_coefficients(shared_data, name):
    folder = shared_data / "published"
    [fit] = [fit for fit in json.loads((folder / "published.json").read_text())["fits"] if fit["id"] == name]
    features = Features(
        columns=[column for column in fit["features"] if ":" not in column],
        crosses=[column.split(":") for column in fit["features"] if ":" in column],
        categorical=list(fit["reference_levels"]),
        reference=fit["reference_levels"],
    )
    model = LogisticRegression(alpha=0, features=features)
    model.fit(folder / fit["file"], fit["label"], fit.get("frequency_weight"), trials=fit.get("trials"))
    terms, printed = ["intercept", *model.terms_], fit["printed"]["coef"]
    assert sorted(terms) == sorted(fit["printed"]["terms"])
    coef = np.column_stack([model.intercept_, model.coef_])[:, [terms.index(t) for t in fit["printed"]["terms"]]]
    if "reference_class" in fit:
        classes = model.classes_.tolist()
        coef = coef[[classes.index(label) for label in printed]] - coef[classes.index(fit["reference_class"])]
        printed = list(printed.values())
    # The file records how far the printed numbers are from an exact fit.
    gap = 1.01 * fit["refit"]["max_abs_diff_coef"]
    np.testing.assert_allclose(coef, np.atleast_2d(np.array(printed, float)), rtol=0, atol=gap)

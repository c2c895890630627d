"""Standard errors, tests and marginal effects, against closed forms and statsmodels."""

import math
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import logitmill
from logitmill import Error, Features, LogisticRegression
from logitmill.engine.dataset import Dataset
from tests import reference

L, T8_ERRORS = math.log(3), np.sqrt([4 / 3, 8 / 3])
T8_X, T8_Y = np.repeat([0.0, 1.0], 4), np.array([1, 0, 0, 0, 1, 1, 1, 0])


def exact(std_errors="model", **options):
    return LogisticRegression(alpha=0, std_errors=std_errors, **options)


def column(table, name):
    return table[name].to_numpy()


def errors(model, **options):
    return column(model.summary(**options).table, "std_error")


def fitted_by(model, kind, groups):
    return model.fit(disp=0, cov_type=kind, **{"cov_kwds": {"groups": groups}} if kind == "cluster" else {})


def mixed(rows=600, classes=2, seed=0):
    """A frame with two numbers and a category, its design matrix, and labels."""
    X, y = reference.draw(rows, 2, seed, classes)
    levels = np.random.default_rng(seed + 1).choice(list("abc"), rows)
    frame = pd.DataFrame({"u": 10 * X[:, 0] + 50, "g": levels, "v": X[:, 1]})
    return frame, np.column_stack([np.ones(rows), frame.u, levels == "b", levels == "c", frame.v]), y


@pytest.mark.parametrize("kind", ["model", "robust"])
@pytest.mark.parametrize("scale", [1, 1e6, 1e-6])
def test_errors_follow_the_scale_of_a_column(kind, scale):
    assert_allclose(errors(exact(kind).fit(T8_X[:, None] * scale, T8_Y)), T8_ERRORS / [1, scale], 1e-9)


def test_a_large_shift_leaves_the_slopes_error():
    found = errors(exact().fit(T8_X[:, None] + 1e9, T8_Y))
    assert_allclose(found, [T8_ERRORS[1] * 1e9, T8_ERRORS[1]], 1e-8)


def test_a_few_rows_among_a_million_in_float32():
    repeats = np.repeat([1, 300_000], 4)
    model = exact().fit(np.repeat(T8_X, repeats).astype(np.float32)[:, None], np.repeat(T8_Y, repeats))
    assert_allclose(errors(model), [1.154700538, 1.154702463], 1e-6)
    assert_allclose(reference.fitted(model), [-L, 2 * L], 1e-6)


@pytest.mark.parametrize("kind", ["model", "robust"])
def test_frequency_weights_give_the_errors_of_the_rows_they_stand_for(kind):
    model = exact(kind, weight_type="frequency").fit([[0.0], [0], [1], [1]], [1, 0, 1, 0], [1, 3, 3, 1])
    assert_allclose(errors(model), T8_ERRORS, 1e-9)


@pytest.mark.parametrize("rows", [1_000_000, 16_000_000])
def test_errors_of_a_streamed_file_shrink_with_its_rows(tmp_path, rows):
    group = pa.table({"x": np.tile(T8_X, 12_500), "y": np.tile(T8_Y, 12_500)})
    with pq.ParquetWriter(tmp_path / "t8.parquet", group.schema) as writer:
        for _ in range(rows // len(group)):
            writer.write_table(group)
    model = exact(memory_limit="128MB").fit(tmp_path / "t8.parquet", "y")
    assert_allclose(errors(model), T8_ERRORS / math.sqrt(rows / 8), 1e-6)
    assert_allclose(reference.fitted(model), [-L, 2 * L], 1e-6)


@pytest.mark.parametrize("kind", ["nonrobust", "HC0", "cluster"])
def test_adult_matches_statsmodels(shared_data, kind):
    names = [
        "age",
        "work",
        "fnlwgt",
        "school",
        "years",
        "marital",
        "job",
        "relation",
        "race",
        "sex",
        "gain",
        "loss",
        "hours",
        "country",
        "y",
    ]
    frame = pd.read_csv(shared_data / "real" / "adult.data.gz", names=names, skipinitialspace=True)
    X, y = frame.drop(columns=["work", "school", "country", "y"]), frame.y == ">50K"
    model = exact("model" if kind == "nonrobust" else "robust")
    table = model.fit(X, y, groups=frame.country if kind == "cluster" else None).summary().table
    design = pd.get_dummies(X, prefix_sep="=", dtype=float).assign(intercept=1.0)[table["term"].to_pylist()]
    theirs = fitted_by(sm.Logit(y, design), kind, pd.factorize(frame.country)[0])
    assert_allclose(column(table, "estimate"), theirs.params, 1e-6)
    assert_allclose(column(table, "std_error"), theirs.bse, 1e-6)


@pytest.mark.parametrize("kind", ["nonrobust", "HC0", "cluster"])
def test_every_table_and_statistic_matches_statsmodels(kind):
    frame, design, y = mixed()
    groups = np.random.default_rng(3).integers(40, size=len(y)) if kind == "cluster" else None
    summary = exact("model" if kind == "nonrobust" else "robust").fit(frame, y, groups=groups).summary(level=0.9)
    theirs = fitted_by(sm.Logit(y, design), kind, groups)
    expected = [theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues, *theirs.conf_int(0.1).T]
    assert_allclose([values.to_numpy() for values in summary.table.columns[1:]], expected, 1e-7)
    assert_allclose(column(summary.odds_ratios, "upper"), np.exp(expected[-1]), 1e-7)
    wald, effects = theirs.wald_test(np.eye(5)[2:4], scalar=True), theirs.get_margeff()
    assert summary.wald_tests.to_pylist() == [
        {"column": "g", "chi2": pytest.approx(wald.statistic), "df": 2, "p_value": pytest.approx(wald.pvalue)}
    ]
    assert_allclose(column(summary.marginal_effects, "estimate"), effects.margeff, 1e-7)
    assert_allclose(column(summary.marginal_effects, "std_error"), effects.margeff_se, 1e-7)
    assert summary.statistics == pytest.approx(
        {
            "log_likelihood": theirs.llf,
            "deviance": -2 * theirs.llf,
            "null_deviance": -2 * theirs.llnull,
            "aic": theirs.aic,
            "bic": theirs.bic,
            "pseudo_r2": theirs.prsquared,
        }
    )


@pytest.mark.parametrize("kind", ["nonrobust", "HC0", "cluster"])
def test_softmax_matches_statsmodels(kind):
    frame, design, y = mixed(classes=4)
    groups = np.arange(len(y)) % 50 if kind == "cluster" else None
    summary = exact("model" if kind == "nonrobust" else "robust").fit(frame, y, groups=groups).summary(base=0)
    theirs = fitted_by(sm.MNLogit(y, design), kind, groups)
    assert_allclose(column(summary.table, "estimate"), theirs.params.T.ravel(), 1e-7)
    assert_allclose(column(summary.table, "std_error"), theirs.bse.T.ravel(), 1e-7)
    effects = theirs.get_margeff()
    assert_allclose(column(summary.marginal_effects, "estimate"), effects.margeff.T.ravel(), 1e-7)
    assert_allclose(column(summary.marginal_effects, "std_error"), effects.margeff_se.T.ravel(), 1e-6)
    chosen = [2, 3, 7, 8, 12, 13]
    values, covariance = theirs.params.T.ravel()[chosen], theirs.cov_params()[np.ix_(chosen, chosen)]
    assert_allclose(column(summary.wald_tests, "chi2"), values @ np.linalg.solve(covariance, values), 1e-7)


def test_a_softmax_table_reports_coef_by_default():
    frame, design, y = mixed(classes=3)
    model, theirs = exact().fit(frame, y), sm.MNLogit(y, design).fit(disp=0)
    centring = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(5))
    assert_allclose(column(model.summary().table, "estimate"), np.c_[model.intercept_, model.coef_].ravel())
    assert_allclose(errors(model), np.sqrt(np.diag(centring @ theirs.cov_params() @ centring.T)), 1e-7)


@pytest.mark.parametrize("kind", ["nonrobust", "HC0"])
@pytest.mark.parametrize("intercept", [True, False])
def test_trials_and_an_offset(kind, intercept):
    random = np.random.default_rng(0)
    X, offset, trials = random.normal(size=(200, 2)), random.normal(size=200), random.integers(1, 9, 200)
    successes = random.binomial(trials, 1 / (1 + np.exp(-X[:, 0] - offset)))
    model = exact("model" if kind == "nonrobust" else "robust", fit_intercept=intercept)
    summary = model.fit(X, successes, offset=offset, trials=trials).summary()
    counts, design = np.c_[successes, trials - successes], sm.add_constant(X) if intercept else X
    theirs = sm.GLM(counts, design, sm.families.Binomial(), offset).fit(cov_type=kind, tol=1e-13)
    assert_allclose(column(summary.table, "std_error"), theirs.bse, 1e-6)
    found = [summary.statistics[name] for name in ("log_likelihood", "deviance", "aic")]
    assert_allclose(found, [theirs.llf, theirs.deviance, theirs.aic], 1e-8)
    at_offset = sm.families.Binomial().deviance(successes / trials, 1 / (1 + np.exp(-offset)), trials)
    assert_allclose(summary.statistics["null_deviance"], theirs.null_deviance if intercept else at_offset, 1e-7)


@given(st.integers(0, 1000), st.sampled_from([2, 3]), st.sampled_from(["model", "robust", "clustered"]))
def test_a_frequency_weight_is_a_repeated_row_in_any_order(seed, classes, kind):
    frame, _, y = mixed(200, classes, seed)
    random = np.random.default_rng(seed)
    frame["y"], weights = y, random.integers(0, 4, len(y))
    frame["id"] = random.integers(30, size=len(y)).astype(str) if kind == "clustered" else None
    repeated = frame.iloc[random.permutation(np.repeat(np.arange(len(y)), weights))]
    options = {"std_errors": "model" if kind == "model" else "robust", "features": ["u", "g", "v"]}
    groups = "id" if kind == "clustered" else None
    weighted = exact(weight_type="frequency", **options).fit(frame, "y", weights, groups=groups)
    plain = exact(**options).fit(repeated, "y", groups=groups)
    assert_allclose(errors(weighted), errors(plain), 1e-7)
    assert weighted.summary().statistics == pytest.approx(plain.summary().statistics)


def test_sampling_and_class_weights_are_squared():
    frame, design, y = mixed()
    weights = np.random.default_rng(1).uniform(0.2, 5, len(y))
    model = exact("robust", weight_type="sampling", class_weight={0: 10}).fit(frame, y, weights)
    total, p = weights * np.where(y == 0, 10, 1), model.predict_proba(frame)[:, 1]
    bread, scores = np.linalg.inv(design.T * (total * p * (1 - p)) @ design), design.T * (total * (p - y))
    assert_allclose(errors(model), np.sqrt(np.diag(bread @ scores @ scores.T @ bread)), 1e-8)
    assert "aic" not in model.summary().statistics


def test_clusters_span_files_and_batches_with_gaps_and_slopes(tmp_path):
    frame, design, y = mixed(60_000)
    frame["y"], frame["id"] = y, np.random.default_rng(5).integers(3000, size=len(y))
    frame.loc[::7, "v"] = np.nan
    for k in range(3):
        pq.write_table(pa.Table.from_pandas(frame[k::3]), tmp_path / f"{k}.parquet", row_group_size=7000)
    model = exact("robust", features=Features(crosses=[("g", "u")]), tol=1).fit(tmp_path, "y", groups="id")
    slopes = design[:, 2:4] * design[:, 1:2]
    design = np.column_stack([design[:, :4], frame.v.fillna(frame.v.mean()), frame.v.isna(), slopes])
    theirs = sm.Logit(y, design).fit(disp=0, cov_type="cluster", cov_kwds={"groups": frame.id})
    assert_allclose(errors(model), theirs.bse, 1e-6)


def test_a_sparse_matrix_has_the_errors_of_its_dense_copy():
    X, y = reference.draw(500, 4)
    X[np.abs(X) < 1] = 0
    sparse, dense = (exact("robust").fit(M, y, groups=np.arange(500) // 5) for M in (scipy.sparse.csr_array(X), X))
    assert_allclose(errors(sparse), errors(dense), 1e-8)


def test_large_data_with_a_rare_column_is_polished_to_the_optimum():
    X, y = reference.draw(150_000, 10)
    X[:, 0] = np.arange(len(X)) % 5000 == 0
    model, (coef, expected) = exact().fit(X, y), reference.newton(X, y, alpha=0)
    assert_allclose(reference.fitted(model), coef, 1e-6)
    assert_allclose(errors(model), expected, 1e-6)


@pytest.mark.parametrize("options", [{"std_errors": "robust"}, {"std_errors": "model", "firth": True}])
def test_folds_can_be_pickled_and_a_checkpoint_replays_them(tmp_path, monkeypatch, options):
    frame, _, y = mixed(classes=3)
    fold, groups = Dataset.fold, None if "firth" in options else np.arange(len(y)) % 9

    def after_a_trip(data, given, *rest):
        return fold(data, pickle.loads(pickle.dumps(given)) if data.binder else given, *rest)

    monkeypatch.setattr(Dataset, "fold", after_a_trip)
    first, again = (exact(checkpoint=tmp_path, **options).fit(frame, y, groups=groups) for _ in range(2))
    assert again.n_passes_ == 0
    assert again.summary().table == first.summary().table


def test_everything_is_in_the_model_file(tmp_path):
    frame, _, y = mixed(classes=3)
    model = exact("robust").fit(frame, y, groups=np.arange(len(y)) % 20)
    model.save(tmp_path / "model")
    loaded = logitmill.load(tmp_path / "model")
    assert loaded.summary().to_dict() == model.summary().to_dict()
    assert loaded.std_errors == "robust"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"alpha": 1}, "needs alpha=0"),
        ({"bounds": {"x": (0, None)}}, "bounds, here on 'x'"),
        ({"solver": "sgd"}, "solver='auto'"),
        ({"std_errors": "HC3"}, "'model' or 'robust'"),
        ({"weight_type": "analytic"}, "'frequency' or 'sampling'"),
        ({"class_weight": "balanced"}, "weight_type='frequency'"),
        ({"class_weight": "balanced", "weight_type": "sampling"}, "Use std_errors='robust'"),
    ],
)
def test_errors_that_would_be_wrong_are_refused_before_any_data_is_opened(options, reason):
    with pytest.raises(Error, match=reason):
        exact().set_params(**options).fit("absent.parquet", "y")


def test_sample_weights_need_a_type():
    with pytest.raises(Error, match="weight_type"):
        exact("robust").fit("absent.parquet", "y", "w")


def test_partial_fit_refuses_errors(t8):
    with pytest.raises(Error, match="needs fit"):
        exact().partial_fit(t8, "y")


def test_groups_that_model_errors_ignore_get_a_warning(t8):
    with pytest.warns(logitmill.DataWarning, match="no notice of groups"):
        exact().fit(t8, "y", groups=np.arange(8) // 2)


def test_limits_are_refused_after_one_pass(monkeypatch, t8):
    passes, begin = [], Dataset.begin_pass
    monkeypatch.setattr(Dataset, "begin_pass", lambda *given: (passes.append(1), begin(*given)))
    rows = np.arange(60_000)
    with pytest.raises(Error, match="6,000 coefficients, and the limit for standard errors is 5,000"):
        exact().fit(pa.table({"g": (rows // 10).astype(str)}), rows % 2)
    with pytest.raises(Error, match=r"too small for standard errors of 600 coefficients in 60,000 groups.*would do"):
        exact("robust", memory_limit="256MB").fit(pa.table({"g": (rows // 100).astype(str)}), rows % 2, groups=rows)
    with pytest.raises(Error, match="two or more groups"):
        exact("robust").fit(t8, "y", groups=np.zeros(8))
    assert len(passes) == 3


def test_a_fit_that_is_cut_short_gives_no_errors(t8):
    with pytest.warns(logitmill.ConvergenceWarning, match="max_iter"):
        summary = exact(max_iter=1).fit(t8, "y").summary()
    assert summary.table["std_error"].null_count == 2
    assert "stopped short" in dict(summary.facts())["errors"]


def test_a_wald_test_needs_more_clusters_than_levels():
    frame, _, y = mixed()
    tests = exact("robust").fit(frame, y, groups=np.arange(len(y)) % 2).summary().wald_tests
    assert tests.to_pylist() == [{"column": "g", "chi2": None, "df": 2, "p_value": None}]

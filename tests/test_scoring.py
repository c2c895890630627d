"""Predictions streamed to Parquet, reason codes, and single rows through the estimator."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import logitmill
from logitmill import DataWarning, Features, LogisticRegression
from tests.peak import measure

ROWS = 2500


def people(seed=0, classes=2):
    rng = np.random.default_rng(seed)
    age, city = rng.normal(40, 10, ROWS), rng.choice(["Oslo", "Lima", "Pune"], ROWS)
    columns = {
        "city": city,
        "age": pa.array(age, mask=rng.random(ROWS) < 0.1),
        "far": 1e9 + rng.normal(size=ROWS),
        "shop": rng.integers(0, 30, ROWS).astype(str),
        "taste": list(rng.normal(size=(ROWS, 3))),
        "spend": rng.exponential(size=ROWS).astype("f4"),
        "visits": rng.poisson(3, ROWS),
        "w": rng.uniform(0.1, 3, ROWS),
    }
    margin = 0.05 * (age - 40) + (city == "Oslo") + rng.logistic(size=ROWS)
    return pa.table(columns | {"y": np.digitize(margin, [0, 1][: classes - 1])})


def written(model, X, tmp_path, **options):
    rows = model.predict_to(X, tmp_path / "out.parquet", **options)
    table = pq.read_table(tmp_path / "out.parquet")
    assert rows == len(table)
    return table


def assert_ranks(table, names, contributions, count):
    """`contributions` is [rows, columns]."""
    assert sum(name.startswith("reason_") for name in table.column_names) == count
    numbers = {name: j for j, name in enumerate(names)}
    named = np.array([[numbers[name] for name in table[f"reason_{k + 1}"].to_pylist()] for k in range(count)]).T
    found = np.array([table[f"contribution_{k + 1}"] for k in range(count)]).T
    assert_allclose(found, np.take_along_axis(contributions, named, 1), atol=1e-7)
    assert_allclose(np.abs(found), -np.sort(-np.abs(contributions))[:, :count], atol=1e-7)
    assert np.diff(np.sort(named)).all()


def margins_of_one_input(model, name, table):
    """[rows, outputs], from the estimator's own predictions with every other coefficient at zero."""
    own, alone = model._fitted, LogisticRegression()
    coef, span = np.zeros_like(own.coef), own.encoding.spans[name]
    coef[:, span] = own.coef[:, span]
    alone._adopt(type(own)(**{key: getattr(own, key) for key in own.__dataclass_fields__} | {"coef": coef}))
    return alone.decision_function(table).reshape(len(table), -1)


def test_reasons_of_t8_are_the_slope_times_the_distance_from_the_mean(t8, tmp_path):
    table = written(LogisticRegression(alpha=0).fit(t8, "y"), t8, tmp_path, keep=["y"], reasons=3)
    assert table.column_names == ["y", "probability", "prediction", "reason_1", "contribution_1"]
    assert table["reason_1"].to_pylist() == ["x"] * 8
    assert_allclose(table["contribution_1"], np.log(3) * np.repeat([-1, 1], 4))


@pytest.mark.parametrize(("classes", "fit_intercept", "count"), [(2, True, 3), (3, True, 20), (2, False, 1)])
@pytest.mark.filterwarnings("ignore:Some levels were not seen")
def test_reasons_cover_every_kind_of_column(tmp_path, classes, fit_intercept, count):
    crosses = [("city", "spend"), ("city", "shop"), ("age", "visits"), ("shop", "visits")]
    exclude = () if fit_intercept else ("far",)
    features = Features(exclude=exclude, crosses=crosses, bins={"spend": 4}, hashed={"shop": 16}, min_count=20)
    training, later = people(0, classes), people(1)
    later = later.set_column(0, "city", pa.array(["Atlantis", *later["city"].to_pylist()[1:]]))
    model = LogisticRegression(features=features, fit_intercept=fit_intercept).fit(training, "y", "w")
    names = [block.input.name for block in model._fitted.encoding.blocks]
    outputs = model.predict(later) * (classes > 2)
    contributions = [
        margins_of_one_input(model, name, later)
        - np.average(margins_of_one_input(model, name, training), 0, training["w"])
        for name in names
    ]
    contributions = np.array(contributions)[:, np.arange(ROWS), outputs].T
    assert_ranks(written(model, later, tmp_path, reasons=count), names, contributions, min(count, len(names)))


@pytest.mark.parametrize(
    ("form", "width", "classes"), [(np.array, 6, 2), (scipy.sparse.csr_array, 6, 3), (scipy.sparse.csr_array, 1100, 2)]
)
def test_each_position_of_a_matrix_is_a_reason(tmp_path, form, width, classes):
    rng = np.random.default_rng(0)
    X, y = rng.normal(2, 1, (1200, width)) * (rng.random((1200, width)) < 2 / width), rng.integers(0, classes, 1200)
    model = LogisticRegression().fit(form(X), y)
    contributions = (X - X.mean(axis=0)) * model.coef_[model.predict(form(X)) * (classes > 2)]
    assert_ranks(written(model, form(X), tmp_path, reasons=4), [f"x{j}" for j in range(width)], contributions, 4)


def test_a_gap_in_a_matrix_counts_towards_its_position(tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(500, 3)), rng.integers(0, 2, 500)
    X[::5, 1] = np.nan
    model, gaps = LogisticRegression().fit(X, y), np.isnan(X[:, 1])
    contributions = np.nan_to_num(X - np.nanmean(X, axis=0)) * model.coef_[0, :3]
    contributions[:, 1] += (gaps - gaps.mean()) * model.coef_[0, 3]
    assert_ranks(written(model, X, tmp_path, reasons=3), ["x0", "x1", "x2"], contributions, 3)


def test_equal_contributions_keep_the_order_of_the_columns(tmp_path):
    table = people().select(["city", "age", "spend", "y"])
    found = written(LogisticRegression(alpha=1e9, l1_ratio=1).fit(table, "y"), table, tmp_path, reasons=3)
    assert [set(found[f"reason_{k}"].to_pylist()) for k in (1, 2, 3)] == [{"city"}, {"age"}, {"spend"}]


def test_many_files_are_scored_in_order_with_their_kept_columns(tmp_path):
    table = people().append_column("id", pa.array([f"id{k}" for k in range(ROWS)]))
    model = LogisticRegression(features=["age", "city", "far"], n_jobs=3).fit(table, "y")
    paths = [tmp_path / f"{k}.parquet" for k in range(4)]
    for path, (start, rows) in zip(paths, [(0, 1000), (1000, 0), (1000, 1), (1001, ROWS)], strict=True):
        pq.write_table(table.slice(start, rows), path, row_group_size=130)
    found = written(model, paths, tmp_path, keep=["id", "taste", "city"], reasons=2, threshold=0.7)
    assert found.select(range(3)).to_pydict() == table.select(["id", "taste", "city"]).to_pydict()
    assert_allclose(found["probability"], model.predict_proba(table)[:, 1])
    assert_array_equal(found["prediction"], found["probability"].to_numpy() > 0.7)
    assert found["reason_2"].to_pylist() == written(model, table, tmp_path, reasons=2)["reason_2"].to_pylist()
    assert written(model, paths[1], tmp_path, reasons=2).column_names == found.column_names[3:]


def test_bad_requests_for_reasons_are_refused(t8, tmp_path):
    model = LogisticRegression().fit(t8, "y")
    for count in (-1, 1.5, True, "2"):
        with pytest.raises(logitmill.Error, match="reasons must be a whole number"):
            written(model, t8, tmp_path, reasons=count)
    with pytest.raises(logitmill.Error, match="'reason_1'"):
        written(model, t8.rename_columns(["x", "reason_1"]), tmp_path, keep="reason_1", reasons=1)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_reasons_stay_within_the_memory_limit(tmp_path):
    rng, limit = np.random.default_rng(0), 96 << 20
    group = pa.table({f"x{j}": rng.integers(0, 9, 100_000, "i1") for j in range(12)} | {"y": rng.random(100_000) < 0.5})
    pq.write_table(pa.concat_tables([group] * 20), tmp_path / "data.parquet", row_group_size=100_000)
    LogisticRegression().fit(group, "y").save(tmp_path / "model")
    code = f"""
import logitmill, pathlib, sys
from tests.peak import _status
folder = pathlib.Path(sys.argv[1])
model = logitmill.load(folder / "model").set_params(memory_limit={limit})
model.predict_to(folder / "small.parquet", folder / "out.parquet", reasons=1)
pathlib.Path("/proc/self/clear_refs").write_text("5")
before = _status("VmRSS")
model.predict_to(folder / "data.parquet", folder / "out.parquet", reasons=12)
print(_status("VmHWM") - before)
"""
    pq.write_table(group[:10], tmp_path / "small.parquet")
    done = subprocess.run([sys.executable, "-c", code, tmp_path], cwd=Path(__file__).parents[1], capture_output=True)
    assert not done.returncode, done.stderr
    assert int(done.stdout) <= limit < (tmp_path / "out.parquet").stat().st_size


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("method", ["predict_proba", "predict_log_proba", "decision_function", "predict"])
def test_a_dict_is_scored_as_a_table_is_but_without_the_engine(monkeypatch, classes, method):
    table = people(classes=classes)
    score = getattr(LogisticRegression().fit(table, "y", offset="w"), method)
    expected = score(table[:20])
    monkeypatch.delattr("logitmill.estimators.fitted.predict_rows")
    assert_allclose(np.concatenate([score(row) for row in table[:20].to_pylist()]), expected, atol=1e-9, strict=True)


def test_a_single_row_gets_the_usual_warnings_and_errors():
    model = LogisticRegression(features=["city", "spend"]).fit(people(), "y")
    with pytest.warns(DataWarning, match="'city' in 1 rows"):
        model.predict({"city": "Atlantis", "spend": 1})
    with pytest.raises(logitmill.Error, match="no column 'spend'"):
        model.predict({"city": "Oslo"})
    model.set_params(features=["spend", "visits"]).fit(people(), "y")
    assert model.decision_function(np.array([[1, 2]])) == pytest.approx(model.intercept_ + model.coef_ @ [1, 2])
    with pytest.raises(logitmill.Error, match="infinity"):
        model.predict(np.array([[1, np.inf]]))
    with pytest.raises(logitmill.Error, match="X has 3 features"):
        model.predict(np.ones((1, 3)))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("alpha", [1, 1e9], ids=["plain", "zero coefficients"])
@pytest.mark.parametrize("method", ["predict_proba", "decision_function"])
@pytest.mark.parametrize("row", [3, ROWS - 1])
def test_float32_gaps_and_infinities_are_noticed_as_in_float64(classes, alpha, method, row):
    """These take a path that checks the results in place of the numbers."""
    table = people(classes=classes)
    X = np.array([table["spend"], table["visits"]], np.float32).T
    score = getattr(LogisticRegression(alpha=alpha, l1_ratio=0.5).fit(X, table["y"]), method)
    X[row, 1] = 1e30
    assert_allclose(score(X), score(X.astype(float)), atol=1e-12)
    X[row, 1] = np.nan
    with pytest.warns(DataWarning, match="'x1' in 1 rows") as caught:
        assert_allclose(score(X), score(X.astype(float)), atol=1e-12)
    assert len(caught) == 2
    for X[row, 1] in (np.inf, -np.inf):
        with pytest.raises(logitmill.Error, match=f"row {row} .*'x1'.*infinity"):
            score(X)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("method", ["predict_proba", "decision_function"])
def test_a_zero_coefficient_excuses_a_vast_number_but_not_infinity(classes, method):
    table = people(classes=classes)
    X = np.c_[table["spend"], np.full(ROWS, 5.0)]
    score = getattr(LogisticRegression().fit(X, table["y"]), method)
    assert_array_equal(score(X * [1, 1e300]), score(X))
    for factors, name in [([1, np.inf], "x1"), ([1e300, 1], "x0")]:
        with pytest.raises(logitmill.Error, match=f"'{name}'.*infinity"):
            score(X * factors)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("rows", [40, 5000])
def test_levels_add_their_coefficients_whether_they_repeat_much_or_little(rows, classes):
    random = np.random.default_rng(0)

    def table(count, letters):
        return pa.table({"x": random.normal(size=count)} | {name: random.choice(letters, count) for name in "gh"})

    model = LogisticRegression().fit(table(300, list("abcd")), random.integers(classes, size=300))
    new, effects = table(rows, list("dzbay")), dict(zip(model.terms_, model.coef_.T, strict=True))
    expected = np.array(
        [
            model.intercept_ + row["x"] * effects["x"] + sum(effects.get(f"{name}={row[name]}", 0) for name in "gh")
            for row in new.to_pylist()
        ]
    )
    unseen = [np.isin(new[name], ["y", "z"]).sum() for name in "gh"]
    with pytest.warns(DataWarning, match=f"'g' in {unseen[0]:,} rows, 'h' in {unseen[1]:,} rows"):
        np.testing.assert_allclose(model.decision_function(new), expected.squeeze(), atol=1e-14)


def test_many_classes_of_hashed_ids_are_scored_within_the_memory_limit(tmp_path):
    random, names = np.random.default_rng(0), [f"id{j}" for j in range(20)]
    table = pa.table({name: pa.array(random.integers(10**6, size=200_000)).cast(pa.string()) for name in names})
    pq.write_table(table, tmp_path / "ids.parquet", row_group_size=50_000)
    model = LogisticRegression(features=Features(hashed=dict.fromkeys(names, 4)), alpha=1e4)
    model.fit(table[:2000], np.arange(2000) % 40).save(tmp_path / "model")
    found = measure(tmp_path / "ids.parquet", "predict_to", model=str(tmp_path / "model"), memory_limit="200MB")
    assert found["added"] <= 200e6

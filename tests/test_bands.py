"""Large row groups are scored a few columns at a time. The same rows in memory are scored whole."""

import datetime
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import logitmill
from logitmill import Features, LogisticRegression
from logitmill.scoring import bands
from tests.streaming import make_table, write

ROWS = 9001


@pytest.fixture
def finished(monkeypatch):
    """A list that grows with each shard that was scored in bands, which small ones now are."""
    shards, original = [], bands.BandEncoder._finished
    monkeypatch.setattr(bands, "_pays", lambda rows, columns: columns > 0)
    monkeypatch.setattr(bands.BandEncoder, "_finished", lambda *given: shards.append(1) or original(*given))
    return shards


def varied(seed, is_new=False):
    """New rows have gaps where the others have none, and levels that they lack."""
    rng = np.random.default_rng(seed)

    def gappy(values, share=0.1):
        return pa.array(values, mask=rng.random(ROWS) < share)

    x = rng.normal(size=(6, ROWS))
    return pa.table(
        {
            "single": gappy(x[0].astype("f4"), 0.01 * is_new),
            "city": gappy(rng.integers(0, 30 + 2 * is_new, ROWS).astype(str), 0.01 * is_new),
            "far": 1e9 + x[1],
            "age": gappy(x[2] + 40),
            "nan": np.where(x[3] > 2, np.nan, x[3]),
            "small": rng.integers(-9, 9, ROWS).astype("i1"),
            "unsigned": rng.integers(0, 9, ROWS).astype("u4"),
            "flag": gappy(rng.random(ROWS) < 0.3),
            "day": pa.array(rng.integers(19_000, 19_050, ROWS).astype("i4"), pa.date32()),
            "shop": gappy(rng.zipf(1.5, ROWS).astype(str)),
            "user": rng.integers(0, 10**6, ROWS).astype(str),
            "zone": rng.integers(0, 5 + is_new, ROWS),
            "taste": list(rng.normal(size=(ROWS, 2))),
            "spend": x[4],
            "base": x[5] / 4,
            "y": rng.logistic(size=ROWS) < x[0] + x[1] + x[2],
        }
    )


def with_warnings(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return call(), [str(each.message) for each in caught]


def test_a_large_file_gives_the_textbook_probabilities(tmp_path, monkeypatch):
    table, calls, original = make_table(200_003, 24, levels=50), [], bands.add_numbers
    monkeypatch.setattr(bands, "add_numbers", lambda *given: calls.append(1) or original(*given))
    model = LogisticRegression(n_jobs=2).fit(table[:20_000], "y")
    coef = dict(zip(model.terms_, model.coef_[0], strict=True))
    margin = sum(coef[f"x{j}"] * table[f"x{j}"].to_numpy().astype(float) for j in range(24))
    margin += [coef[f"city={city}"] for city in table["city"].to_pylist()] + model.intercept_
    model.predict_to(write(table, tmp_path / "in.parquet", row_group_size=100_001), tmp_path / "out.parquet")
    assert len(calls) == 2 * 24  # The last row group, of one row, is read as usual.
    assert_allclose(pq.read_table(tmp_path / "out.parquet")["probability"], expit(margin), 1e-12)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "features",
    [
        {"hashed": {"user": 64}, "categorical": ["zone"], "min_count": 3},
        {"exclude": ["user", "taste", "far"]},
        {"exclude": ["user"], "bins": {"spend": 4}, "crosses": [("city", "flag"), ("shop", "age")]},
    ],
)
def test_every_kind_of_column_scores_and_warns_as_in_memory(tmp_path, finished, features, fit_intercept):
    settings = {"features": Features(**features), "fit_intercept": fit_intercept, "max_iter": 3, "n_jobs": 1}
    model, _ = with_warnings(lambda: LogisticRegression(**settings).fit(varied(0), "y", offset="base"))
    table = varied(1, is_new=True)
    pq.write_table(table, path := tmp_path / "in.parquet", row_group_size=ROWS)
    expected, expected_warnings = with_warnings(lambda: model.decision_function(table))
    assert not finished and len(expected_warnings) == 2
    found, found_warnings = with_warnings(lambda: model.decision_function(path))
    assert finished and found_warnings == expected_warnings
    assert_allclose(found, expected, 1e-9, 1e-9)
    with_warnings(lambda: model.predict_to(path, tmp_path / "out.parquet", keep=["user", "city", "small"]))
    written = pq.read_table(tmp_path / "out.parquet")
    assert_allclose(written["probability"], expit(expected), 1e-8)
    assert written.select(["user", "city", "small"]).to_pydict() == table.select(["user", "city", "small"]).to_pydict()


def test_partition_keys_and_files_of_other_types(tmp_path, finished):
    table = make_table(600_000, 2, levels=5)
    table = table.append_column("part", [np.repeat(["a", "b"], 300_000)])
    model, offset = LogisticRegression(n_jobs=1).fit(table, "y"), np.linspace(0, 1, len(table))
    wider = table.schema.set(0, pa.field("x0", pa.float64())).set(2, pa.field("city", pa.large_string()))
    for key, rows in (("a", table[:300_000]), ("b", table[300_000:].cast(wider))):
        (tmp_path / f"part={key}").mkdir()
        write(rows.drop_columns("part"), tmp_path / f"part={key}" / "0.parquet")
    found = model.decision_function(tmp_path, offset=offset)
    assert len(finished) == 2
    assert_allclose(found, model.decision_function(table) + offset, atol=1e-12)


@pytest.mark.parametrize(
    ("value", "missing", "message"),
    [
        (np.inf, "mean", r"row 77 of .*column 'x1' is inf"),
        (1e200, "mean", r"row 77 of .*column 'x1' is 1e\+200"),
        (np.nan, "error", r"row 77 of .*column 'x1' is null or NaN"),
    ],
)
@pytest.mark.parametrize("alpha", [1, 1e9])
def test_a_bad_value_is_named_even_if_its_coefficient_is_zero(tmp_path, finished, value, missing, message, alpha):
    table = make_table(ROWS)
    if missing == "mean":
        table = table.set_column(0, "x0", [np.where(np.arange(ROWS) % 9, table["x0"], np.nan)])
    model = LogisticRegression(alpha=alpha, l1_ratio=1, features=Features(missing=missing), n_jobs=1).fit(table, "y")
    table = table.set_column(1, "x1", [np.where(np.arange(ROWS) == 77, value, table["x1"].cast(pa.float64()))])
    with pytest.raises(logitmill.Error, match=message):
        model.predict_proba(write(table, tmp_path / "in.parquet"))


def test_a_huge_value_is_scored(tmp_path, finished):
    model, table = LogisticRegression(n_jobs=1).fit(make_table(ROWS), "y"), make_table(ROWS, seed=1)
    table = table.set_column(0, "x0", [np.where(np.arange(ROWS) == 77, 1e20, table["x0"])])
    assert_allclose(model.decision_function(write(table, tmp_path / "in")), model.decision_function(table), 1e-12)


def test_dates_for_numbers_and_damaged_pages_are_refused(tmp_path, finished):
    table = make_table(ROWS)
    model = LogisticRegression(n_jobs=1).fit(table, "y")
    with pytest.raises(logitmill.Error, match=r"'x0' .* in training it was a number"):
        model.predict(write(table.set_column(0, "x0", [[datetime.date(2020, 1, 1)] * ROWS]), tmp_path / "dates"))
    content = bytearray(write(table, tmp_path / "damaged", write_page_checksum=True).read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "damaged").write_bytes(content)
    with pytest.raises(logitmill.Error, match="damaged', which may be damaged"):
        model.predict(tmp_path / "damaged")

"""Each option of Features, against a design matrix built here."""

import json
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.utils import murmurhash3_32

from logitmill import Error, Features, LogisticRegression, load
from logitmill.encoding.quantiles import Histogram
from tests.reference import fitted, newton


@pytest.fixture(scope="module")
def frame():
    random, rows = np.random.default_rng(0), 1000
    frame = pd.DataFrame(
        {
            "x": random.normal(size=rows),
            "g": random.choice(["b", "a", "é"], rows),
            "k": random.choice([10, 2, -1], rows),
            "z": random.exponential(100, rows),
            "tail": [f"t{n}" for n in random.zipf(1.7, rows)],
        }
    )
    frame["z"] += 300 * (frame.g == "a")
    return frame.assign(y=random.binomial(1, expit(frame.x * (frame.g == "a") + frame.k / 10)))


def levels(values, name, without=()):
    return {f"{name}={level}": values == level for level in sorted(set(values)) if level not in without}


def assert_fits(frame, design, features, alpha=1.0):
    model = LogisticRegression(alpha=alpha, features=features).fit(frame, "y")
    assert model.terms_ == list(design)
    matrix = np.column_stack(list(design.values())).astype(float)
    expected = newton(matrix, frame.y.to_numpy(), alpha)[0]
    np.testing.assert_allclose(fitted(model), expected, rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(model.decision_function(frame), matrix @ expected[1:] + expected[0], atol=1e-5)
    return model


def test_terms_keep_the_order_of_the_data(frame):
    design = {"x": frame.x, **levels(frame.g, "g"), "k": frame.k}
    assert_fits(frame, design, ["k", "g", "x"])
    assert_fits(frame, design, Features(exclude=["tail", "z"]))


@pytest.mark.parametrize("alpha", [0, 1])
def test_numbers_as_levels_sort_as_numbers(frame, alpha):
    assert_fits(frame, levels(frame.k, "k", [] if alpha else [-1]), Features(["k"], categorical=["k"]), alpha)


def test_equal_numbers_are_one_level_whatever_their_type(t8):
    model = LogisticRegression(features=Features(categorical=["x"]))
    expected = model.fit(t8, "y").predict_proba(t8)
    for values in ([0, 0, 0, 0, 1, 1, 1, 1], [0.0, -0.0] * 2 + [1.0] * 4, [Decimal("0.00")] * 4 + [Decimal(1)] * 4):
        table = t8.set_column(0, "x", pa.array(values))
        np.testing.assert_allclose(model.predict_proba(table), expected)
        assert model.fit(table, "y").terms_ == ["x=0", "x=1"]


@pytest.mark.parametrize(
    ("name", "forms"),
    [
        ("123456789012", [[123456789012], [123456789012.0], [Decimal("123456789012.000")]]),
        ("0", [[0], [-0.0], pa.array([0], pa.decimal128(38, 18))]),
        ("100.5", [[100.5], pa.array([100.5], "f4").dictionary_encode(), [Decimal("100.50")]]),
        ("2020-01-10", [[date(2020, 1, 10)], pa.array([datetime(2020, 1, 10)], pa.timestamp("ns", "Asia/Tokyo"))]),
        ("2020-01-10 10:00:00", [pa.array([datetime(2020, 1, 10, 10)], pa.timestamp(unit)) for unit in ("s", "us")]),
    ],
)
def test_a_level_has_one_name(name, forms):
    for values in map(pa.array, forms):
        model = LogisticRegression(features=Features(categorical=["k"])).fit(
            pa.table({"k": values.take([0, 0])}), [0, 1]
        )
        assert model.terms_ == [f"k={name}"]


@pytest.mark.parametrize(
    ("level", "name"), [("<missing>", "<missing>"), (None, "<missing>"), ("<other>", "<other>"), (2, "2.0")]
)
def test_a_reference_may_be_named_as_it_is_shown(level, name):
    table = pa.table({"g": ["2.0", "2.0", None, None, "rare", "rarer"], "y": [0, 1] * 3})
    model = LogisticRegression(features=Features(min_count=2, reference={"g": level})).fit(table, "y")
    assert {"g=2.0", "g=<missing>", "g=<other>"} - set(model.terms_) == {f"g={name}"}


@pytest.mark.parametrize("alpha", [0, 1])
def test_reference_levels(frame, alpha):
    design = levels(frame.g, "g", ["b"]) | levels(frame.k, "k", [10])
    assert_fits(frame, design, Features(["g", "k"], categorical=["k"], reference={"g": "b", "k": np.int8(10)}), alpha)


def test_rare_levels_are_pooled(frame):
    counts = frame["tail"].map(frame["tail"].value_counts())
    design = levels(frame["tail"].where(counts >= 10, "~"), "tail", ["~"]) | {"tail=<other>": counts < 10}
    assert_fits(frame, design, Features(["tail"], min_count=10))


def test_hashing_is_murmur3_of_the_text(frame):
    def buckets(texts, name, size):
        codes = np.array([murmurhash3_32(text, positive=True) % size for text in texts])
        return {f"{name}=#{bucket}": codes == bucket for bucket in range(size)}

    design = buckets(frame.k.astype(str), "k", 5) | buckets(frame["tail"], "tail", 13)
    design |= buckets(
        [f"{g}".encode() + b"\xff" + str(k).encode() for g, k in zip(frame.g, frame.k, strict=True)], "g:k", 7
    )
    assert_fits(frame, design, Features(["k", "tail"], crosses=[("g", "k")], hashed={"k": 5, "tail": 13, "g:k": 7}))


@pytest.mark.parametrize("alpha", [0, 1])
def test_two_categories_crossed(frame, alpha):
    g, k = levels(frame.g, "g", [] if alpha else ["b"]), levels(frame.k, "k", [] if alpha else [-1])
    features = Features(["g", "k"], categorical=["k"], crosses=[("g", "k")], reference={} if alpha else {"g": "b"})
    cells = {f"{a}:{b}": g[a] & k[b] for a in g for b in sorted(k)}
    assert_fits(frame, g | k | cells, features, alpha)


@pytest.mark.parametrize("alpha", [0, 1])
def test_a_category_crossed_with_a_number(frame, alpha):
    g = levels(frame.g, "g", [] if alpha else ["a"])
    slopes = {f"{name}:x": rows * frame.x for name, rows in g.items()}
    assert_fits(frame, {"x": frame.x} | g | slopes, Features(["x", "g"], crosses=[("g", "x")]), alpha)
    slopes = {f"x:{name}": rows * frame.x for name, rows in levels(frame.g, "g").items()}
    assert_fits(frame, g | slopes, Features(["g"], crosses=[("x", "g")]), alpha)


def test_two_numbers_crossed(frame):
    assert_fits(frame, {"x": frame.x, "x:z": frame.x * frame.z}, Features(["x"], crosses=[("x", "z")]))


@pytest.mark.parametrize("alpha", [0, 1])
def test_quantile_bins(frame, alpha):
    frame = frame.assign(x=frame.x.mask(frame.index % 5 == 0))
    edges = [-np.inf, *np.nanquantile(frame.x, [0.25, 0.5, 0.75], method="inverted_cdf"), np.inf]
    design = {f"x=({edges[i]:g}, {edges[i + 1]:g}]": frame.x.between(*edges[i : i + 2], "right") for i in range(4)}
    design = dict(list(design.items())[alpha == 0 :]) | {"x=<missing>": frame.x.isna()}
    assert_fits(frame, design, Features(["x"], bins={"x": 4}), alpha)


def test_ties_give_fewer_bins(frame):
    design = {"k=(-inf, -1]": frame.k == -1, "k=(-1, 2]": frame.k == 2, "k=(2, inf]": frame.k == 10}
    assert_fits(frame, design, Features(["k"], bins={"k": 10}))


def test_a_coarse_histogram_counts_each_row_in_its_own_bin():
    values = np.r_[np.random.default_rng(0).normal(size=200_000), np.full(100_000, 0.1)]
    whole, parts = Histogram.of(values, None), Histogram.of(values[::2], None).merged(Histogram.of(values[1::2], None))
    edges = whole.edges(10)
    assert whole.lost_bits > 0
    np.testing.assert_array_equal(parts.edges(10), edges)
    counted = np.bincount(np.searchsorted(edges, whole.values), whole.weights)
    np.testing.assert_array_equal(counted, np.bincount(np.searchsorted(edges, values)))


def test_standardize_penalises_per_standard_deviation(frame):
    design = {"x": frame.x, **levels(frame.g, "g"), "z": frame.z}
    design |= {f"{name}:z": rows * frame.z for name, rows in levels(frame.g, "g").items()}
    matrix = np.column_stack(list(design.values())).astype(float)
    features = Features(["x", "g", "z"], crosses=[("g", "z")])
    model = LogisticRegression(alpha=50, standardize=True, features=features).fit(frame, "y")
    expected = newton(matrix / matrix.std(axis=0), frame.y.to_numpy(), 50)[0] / np.r_[1, matrix.std(axis=0)]
    np.testing.assert_allclose(fitted(model), expected, rtol=1e-5)


def test_partial_fit_learns_the_spread_of_slopes_with_gaps_and_pooled_levels(frame):
    frame = frame.assign(z=frame.z.mask(frame.index % 5 == 0))
    model = LogisticRegression(features=Features([], crosses=[("tail", "z")], min_count=50))
    encoding = model.partial_fit(frame[:500], "y").partial_fit(frame[500:], "y")._fitted.encoding
    pooled = frame["tail"].where(frame["tail"].map(frame["tail"].value_counts()) >= 50, "~")
    expected = [np.var(rows * frame.z.fillna(frame.z.mean())) for rows in levels(pooled, "tail").values()]
    np.testing.assert_allclose(encoding.statistics[1, encoding.term_slots], expected)


def test_without_an_intercept_the_first_category_keeps_every_level(frame):
    features = Features(["g", "k"], categorical=["k"])
    model = LogisticRegression(alpha=0, fit_intercept=False, features=features).fit(frame, "y")
    assert model.terms_ == ["g=a", "g=b", "g=é", "k=2", "k=10"]


def test_options_name_the_columns_of_an_array(frame):
    X = frame[["x", "k"]].to_numpy()
    model = LogisticRegression(features=Features(categorical=["x1"])).fit(X, frame.y)
    named = LogisticRegression(features=Features(["x", "k"], categorical=["k"])).fit(frame, "y")
    np.testing.assert_allclose(model.predict_proba(X), named.predict_proba(frame))


def test_the_command_line_has_every_option(frame, tmp_path, run_cli):
    frame.to_csv(tmp_path / "a.csv", index=False)
    options = "--categorical k --reference g=b --hashed tail=8 --cross g:x --cross g:k --bins z=3 --min-count 105"
    arguments = [*options.split(), "--missing", "error", "--standardize", "--output", tmp_path / "m", "--json"]
    result = run_cli("fit", tmp_path / "a.csv", "--label", "y", *arguments)
    assert result.returncode == 0, result.stderr
    features = Features(
        categorical=["k"],
        reference={"g": "b"},
        hashed={"tail": 8},
        crosses=[("g", "x"), ("g", "k")],
        bins={"z": 3},
        min_count=105,
    )
    model = LogisticRegression(features=features, standardize=True).fit(frame, "y")
    assert json.loads(result.stdout)["terms"] == model.terms_
    np.testing.assert_allclose(load(tmp_path / "m").predict_proba(frame), model.predict_proba(frame), rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["X"]}, "no column 'X'.*'x'"),
        ({"exclude": ["nope"]}, "no column 'nope'"),
        ({"exclude": 3}, "exclude must be"),
        ({"columns": ["y"]}, "'y' is the label"),
        ({"columns": ["x"], "categorical": ["k"]}, "'k'.*not one of the columns"),
        ({"reference": {"g": "c"}}, "'g' has no level 'c'"),
        ({"reference": {"k": 2}}, "'k'.*categorical"),
        ({"reference": {"g": "a"}, "hashed": {"g": 4}}, "'g'.*hashed"),
        ({"hashed": {"g": 10**9}}, "hashed must"),
        ({"hashed": {"g:x": 4}, "crosses": [("g", "x")]}, "'g:x'"),
        ({"bins": {"g": 4}}, "'g' is in bins"),
        ({"bins": ["x"]}, "bins must"),
        ({"crosses": ("g", "k")}, "pair"),
        ({"crosses": [("g", "k"), ("k", "g")]}, "twice"),
        ({"min_count": -1}, "min_count"),
        ({"missing": "zero"}, "missing"),
    ],
)
def test_mistaken_options_are_refused(frame, options, message):
    with pytest.raises(Error, match=message):
        LogisticRegression(features=Features(**options)).fit(frame, "y")

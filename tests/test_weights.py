"""Sample weights, class weights, offsets and trials."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

from logitmill import GD, SGD, Error, Features, LogisticRegression
from tests.reference import draw, fitted, newton, objective

L = np.log(3)


def test_four_weighted_rows_are_t8():
    table = pa.table({"x": [0, 0, 1, 1], "y": [1, 0, 1, 0], "w": [1, 3, 3, 1]})
    assert fitted(LogisticRegression(alpha=0).fit(table, "y", "w")) == pytest.approx([-L, 2 * L], rel=1e-6)
    assert fitted(LogisticRegression().fit(table, "y", "w")) == pytest.approx([-0.3343601988, 0.6687203975], rel=1e-6)


def test_weights_are_not_normalised(t8):
    expected = pytest.approx([-0.6109943879, 1.221988776], rel=1e-6)
    assert fitted(LogisticRegression().fit(t8, "y", [3] * 8)) == expected
    assert fitted(LogisticRegression().fit(pa.concat_tables([t8] * 3), "y")) == expected


def test_weights_undo_downsampling(t8):
    weights = np.where(t8["y"].to_numpy() == 0, 10, 1)
    for model in (
        LogisticRegression(alpha=0).fit(t8, "y", weights),
        LogisticRegression(alpha=0, class_weight={0: 10}).fit(t8, "y"),
    ):
        assert fitted(model) == pytest.approx([-np.log(30), 2 * L], rel=1e-6)
        assert model.predict_proba(t8)[[0, 7], 1] == pytest.approx([1 / 31, 3 / 13], rel=1e-6)


@pytest.mark.filterwarnings("ignore::logitmill.errors.ConvergenceWarning")
@pytest.mark.parametrize("role", ["weight", "class_weight", "balanced", "offset", "trials", "all"])
@pytest.mark.parametrize(
    ("solver", "max_iter", "gap"),
    [("auto", None, 1e-9), (GD(), 500, 1e-6), (SGD(), 30, 2e-3)],
    ids=["auto", "gd", "sgd"],
)
def test_every_solver_minimises_the_weighted_objective(role, solver, max_iter, gap):
    random = np.random.default_rng(0)
    X, _ = draw(3000, 2)
    level, margin = random.integers(3, size=3000), X @ [1, -0.5] - 1
    weight = random.integers(4, size=3000) * (1 + (X[:, 0] > 0)) if role in ("weight", "all") else None
    offset = X[:, 1] + 0.5 if role in ("offset", "all") else None
    trials = random.integers(6, size=3000) if role in ("trials", "all") else None
    counts = np.ones(3000, int) if trials is None else trials
    y = random.binomial(counts, expit(margin + level / 2))
    factors = {"class_weight": (0.5, 4), "all": (0.5, 4), "balanced": 1500 / np.bincount(y)[:2]}.get(role, (1, 1))
    class_weight = "balanced" if role == "balanced" else dict(enumerate(factors))

    table = pa.table({"a": X[:, 0], "b": X[:, 1], "g": level.astype(str), "y": y})
    model = LogisticRegression(solver=solver, max_iter=max_iter, class_weight=class_weight)
    model.fit(table, "y", weight, offset=offset, trials=trials)

    # Each row as one success and one failure, weighted by their counts.
    design, labels = np.tile(np.column_stack([X, np.eye(3)[level]]), (2, 1)), np.repeat([1, 0], 3000)
    weights = np.r_[y * factors[1], (counts - y) * factors[0]] * (1 if weight is None else np.tile(weight, 2))
    offsets = 0.0 if offset is None else np.tile(offset, 2)
    best = newton(design, labels, 1.0, weights, offsets)[0]
    least, found = (objective(design, labels, c[1:], c[0], 1, 0, weights, offsets) for c in (best, fitted(model)))
    assert found <= least * (1 + gap)
    assert model.objective_ == pytest.approx(found / weights.sum(), rel=1e-9)


def test_a_weight_is_a_repeated_row_in_means_bins_and_pooling():
    random = np.random.default_rng(1)
    columns = {name: np.where(random.random(200) < 0.1, np.nan, random.normal(size=200)) for name in "ab"}
    table = pa.table({**columns, "g": random.integers(30, size=200).astype(str), "y": random.integers(3, size=200)})
    weights = random.integers(4, size=200)
    settings = {"features": Features(bins={"b": 4}, crosses=[("g", "a")], min_count=8), "standardize": True}
    weighted = LogisticRegression(**settings).fit(table, "y", weights)
    repeated = LogisticRegression(**settings).fit(table.take(np.repeat(np.arange(200), weights)), "y")
    assert weighted.terms_ == repeated.terms_
    np.testing.assert_allclose(weighted.coef_, repeated.coef_, atol=1e-7)


@pytest.mark.parametrize(
    ("role", "value"),
    [
        *[(role, value) for role in ("sample_weight", "trials") for value in (-1.0, np.nan, None, np.inf)],
        *[("offset", value) for value in (np.nan, None, -np.inf)],
        ("groups", None),
    ],
)
def test_a_bad_value_is_an_error_naming_the_row(t8, tmp_path, role, value):
    values = [1.0] * 5 + [value] + [2.0] * 2
    pq.write_table(t8.append_column("r", [values]), tmp_path / "a.parquet", row_group_size=2)
    with pytest.raises(Error, match=r"row 5 of .*a\.parquet.*'r'"):
        LogisticRegression().fit(tmp_path / "a.parquet", "y", **{role: "r"})
    with pytest.raises(Error, match="row 5"):
        LogisticRegression().fit(t8, "y", **{role: values})


def test_successes_cannot_exceed_trials():
    with pytest.raises(Error, match=r"row 1.*'y' is 4"):
        LogisticRegression().fit(pa.table({"x": [0, 1], "y": [1, 4], "n": [3, 3]}), "y", trials="n")


@pytest.mark.parametrize(("weights", "message"), [([1] * 7, "8 rows.*7"), (["a"] * 8, "numbers"), ([0] * 8, "zero")])
def test_unusable_weights_are_refused(t8, weights, message):
    with pytest.raises(Error, match=message):
        LogisticRegression().fit(t8, "y", weights)


def test_a_class_with_no_weight_is_not_a_class(t8):
    with pytest.raises(Error, match="only one class"):
        LogisticRegression().fit(t8, "y", t8["y"])


def test_a_model_with_an_offset_needs_one_to_predict(t8):
    table = t8.append_column("o", [[1.0] * 8])
    named = LogisticRegression(alpha=0).fit(table, "y", offset="o")
    assert named.terms_ == ["x"]
    assert fitted(named) == pytest.approx([-L - 1, 2 * L], rel=1e-6)
    assert named.predict_proba(table)[0, 1] == pytest.approx(0.25)
    assert named.decision_function(t8, offset=np.zeros(8))[0] == pytest.approx(-L - 1)
    with pytest.raises(Error, match="'o'"):
        named.predict(t8)
    with pytest.raises(Error, match="offset"):
        LogisticRegression().fit(t8, "y", offset=np.ones(8)).predict(t8)

import itertools
import json
import pickle
import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import ks_2samp
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from logitmill import DataWarning, Error, LogisticRegression
from logitmill.engine.dataset import Dataset
from logitmill.metrics import room, sorting
from logitmill.sources.spool import Spool
from tests.peak import measure

TOLERANCES = {"auc": 1e-6, "average_precision": 1e-5, "ks": 1e-5}


@pytest.fixture(scope="module")
def identity():
    """A model whose margin is x."""
    table = pa.table({"x": [np.log(3)] * 4 + [-np.log(3)] * 4, "y": [1, 1, 1, 0, 1, 0, 0, 0]})
    return LogisticRegression(alpha=0).fit(table, "y")


@pytest.fixture
def streamed(monkeypatch):
    """Treat small data as large, with tables of the given size."""

    def use(cells):
        monkeypatch.setattr(room, "_MOST_SORTED", 0)
        monkeypatch.setattr(room, "_LARGEST_TABLE", cells)
        monkeypatch.setattr(room, "_SMALLEST_TABLE", min(cells, 1 << 16))

    return use


@pytest.fixture
def disk(monkeypatch):
    """Say whether scores may go to the temporary folder, whatever this machine's is like."""
    return lambda is_usable: monkeypatch.setattr(room, "is_in_memory", lambda _: not is_usable)


def rank_metrics(y, p, weight=None):
    false, true, _ = sk.roc_curve(y, p, sample_weight=weight, drop_intermediate=False)
    precision = sk.average_precision_score(y, p, sample_weight=weight)
    return {"auc": sk.auc(false, true), "average_precision": precision, "ks": np.abs(true - false).max()}


def assert_within_bounds(found, y, p, weight=None):
    for name, exact in rank_metrics(y, p, weight).items():
        assert abs(getattr(found, name) - exact) <= found.error_bounds[name] + 1e-11, name
        assert found.error_bounds[name] <= TOLERANCES[name], name


def draw(kind, rows, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=rows)
    y = rng.random(rows) < expit(1.5 * z - (8 if kind == "rare" else 0))
    x = {
        "smooth": 1.5 * z,
        "rare": 1.5 * z - 8,
        "ties": np.round(z),
        "cluster": 0.3 + 1e-10 * z,
        "clusters": np.round(z) + 1e-13 * rng.normal(size=rows) + 1e-13 * y,
        "tie beside others": np.where(rng.random(rows) < 0.7, 0.4, 0.4 + 1e-9 * z),
        "saturated": 500 * z,
        "reversed": -z,
        "constant": 0 * z,
    }[kind]
    return pa.table({"x": x, "y": y.astype(int), "w": rng.lognormal(size=rows)})


KINDS = ["smooth", "rare", "ties", "cluster", "clusters", "tie beside others", "saturated", "reversed", "constant"]


def test_eight_rows_by_hand(t8):
    found = LogisticRegression(alpha=0).fit(t8, "y").evaluate(t8, "y")
    assert found.log_loss == pytest.approx(-0.75 * np.log(0.75) - 0.25 * np.log(0.25))
    assert (found.auc, found.ks, found.brier, found.accuracy) == pytest.approx((0.75, 0.5, 3 / 16, 0.75))
    assert found.average_precision == pytest.approx(0.75 * 0.75 + 0.25 * 0.5)
    assert found.null_log_loss == pytest.approx(np.log(2))
    assert found.confusion_matrix.tolist() == [[3, 1], [1, 3]]


@pytest.mark.parametrize("weight", [None, "w"])
def test_small_data_matches_scikit_learn_exactly(identity, weight):
    table = draw("smooth", 5000)
    found, p = identity.evaluate(table, "y", weight), identity.predict_proba(table)[:, 1]
    y, w = table["y"].to_numpy(), weight and table["w"].to_numpy()
    assert found.n_passes == 1 and not any(found.error_bounds.values())
    assert_within_bounds(found, y, p, w)
    assert found.auc == pytest.approx(sk.roc_auc_score(y, p, sample_weight=w), abs=1e-12)
    assert found.log_loss == pytest.approx(sk.log_loss(y, p, sample_weight=w), rel=1e-12)
    assert found.brier == pytest.approx(sk.brier_score_loss(y, p, sample_weight=w), rel=1e-12)
    for threshold in (0, 0.123456789, p[7], np.nextafter(p[7], 0), 0.5, 1):
        outcome = found.confusion(threshold)
        np.testing.assert_allclose(outcome.matrix, sk.confusion_matrix(y, p > threshold, sample_weight=w), atol=1e-8)
        expected = sk.precision_recall_fscore_support(
            y, p > threshold, sample_weight=w, average="binary", zero_division=np.nan
        )
        np.testing.assert_allclose((outcome.precision, outcome.recall, outcome.f1), expected[:3])
        assert outcome.uncertain < 1e-8


def test_ks_and_calibration_match_scipy_and_scikit_learn(identity):
    table = draw("smooth", 20_000)
    found, p, y = identity.evaluate(table, "y"), identity.predict_proba(table)[:, 1], table["y"].to_numpy()
    assert found.ks == pytest.approx(ks_2samp(p[y == 1], p[y == 0]).statistic, abs=1e-12)
    uniform, quantile = found.calibration(), found.calibration(7, "quantile")
    np.testing.assert_allclose(
        (uniform.observed, uniform.predicted), calibration_curve(y, p, n_bins=10, strategy="uniform")
    )
    np.testing.assert_allclose(quantile.weight, len(y) / 7, rtol=0.03)
    members = [(low < p) & (p <= high) for low, high in zip(quantile.low, quantile.high, strict=True)]
    np.testing.assert_allclose(quantile.observed, [y[rows].mean() for rows in members])
    assert quantile.error == pytest.approx(sum(abs((y - p)[rows].sum()) for rows in members) / len(y))


@pytest.mark.parametrize(("cells", "has_disk"), [(1 << 14, False), (1 << 14, True), (1 << 20, True)])
@pytest.mark.parametrize("kind", KINDS)
def test_streamed_metrics_are_within_their_proven_bounds(identity, streamed, disk, kind, cells, has_disk):
    streamed(cells)
    disk(has_disk)
    table = draw(kind, 40_000)
    found, p = identity.evaluate(table, "y", "w"), identity.predict_proba(table)[:, 1]
    y, w = table["y"].to_numpy(), table["w"].to_numpy()
    assert_within_bounds(found, y, p, w)
    assert found.n_passes <= 2 or not has_disk
    assert_curve_is_close(found, y, p, w)


def assert_curve_is_close(found, y, p, w):
    for threshold in (0, 0.0025, 0.5, 0.731, np.median(p), 0.3141592, 1):
        outcome = found.confusion(threshold)
        error = np.abs(outcome.matrix - sk.confusion_matrix(y, p > threshold, sample_weight=w))
        assert error[:, 1].sum() <= outcome.uncertain + 1e-7
        assert outcome.uncertain < (1e-7 if threshold == round(threshold, 4) else 0.005 * w.sum())
    false, true = found.of_class().curve.roc()
    assert np.trapezoid(true, false) == pytest.approx(found.auc, abs=1e-3)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("kind", KINDS)
def test_scores_that_are_sorted_from_disk_give_exact_metrics(identity, disk, monkeypatch, kind, weight):
    disk(True)
    monkeypatch.setattr(room, "_SCORES_SHARE", 0)
    monkeypatch.setattr(room, "_LARGEST_TABLE", 0)  # So the curve keeps only some of the scores.
    monkeypatch.setattr(sorting, "_WORTH_HALVING", 1000)
    table = draw(kind, 40_000)
    found, p = identity.evaluate(table, "y", weight), identity.predict_proba(table)[:, 1]
    y, w = table["y"].to_numpy(), table["w"].to_numpy() if weight else np.ones(len(table))
    assert found.n_passes == 1 and not any(found.error_bounds.values())
    assert len(found.of_class().curve.thresholds) < 20_000
    assert_within_bounds(found, y, p, w)
    assert_curve_is_close(found, y, p, w)


@pytest.mark.parametrize("most_sorted", [0, room._MOST_SORTED])
def test_a_disk_that_fills_costs_passes_and_no_accuracy(identity, disk, monkeypatch, tmp_path, most_sorted):
    disk(True)
    for name, value in {"_SCORES_SHARE": 0, "_LARGEST_TABLE": 0, "_MOST_SORTED": most_sorted}.items():
        monkeypatch.setattr(room, name, value)
    pq.write_table(table := draw("smooth", 300_000), path := tmp_path / "a.parquet", row_group_size=50_000)
    write, writes = Spool.write, itertools.count()

    def write_until_full(spool, item):
        if next(writes):
            raise OSError("No space left on device")
        return write(spool, item)

    monkeypatch.setattr(Spool, "write", write_until_full)
    found = identity.evaluate(path, "y")
    assert found.n_passes > 1
    assert_within_bounds(found, table["y"].to_numpy(), identity.predict_proba(table)[:, 1])


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")
@pytest.mark.parametrize(("classes", "rows"), [(10, 600_000), (2, 3_000_000), (2, 8_000_000)])
def test_a_tight_limit_holds_and_takes_one_pass(disk, tmp_path, classes, rows):
    rng = np.random.default_rng(3)
    x = rng.normal(size=rows).astype("f4")
    y = np.clip((x + rng.normal(size=rows) + 2) * classes / 4, 0, classes - 1).astype("i1")
    pq.write_table(table := pa.table({"x": x, "y": y}), path := tmp_path / "a.parquet", row_group_size=100_000)
    model = LogisticRegression().fit(table[:5000], "y")
    model.save(tmp_path / "model")
    disk(True)
    expected, found = model.evaluate(path, "y"), model.set_params(memory_limit="64MB").evaluate(path, "y")
    assert found.n_passes == 1
    for name, tolerance in TOLERANCES.items():
        assert getattr(found, name) == pytest.approx(getattr(expected, name), abs=tolerance, rel=0)
    # Last, so that the kernels have been compiled.
    assert measure(path, "evaluate", model=str(tmp_path / "model"), memory_limit="64MB").get("added", np.inf) <= 64e6


@given(st.integers(0, 10**6), st.sampled_from(KINDS), st.integers(2, 3000), st.floats(0, 6))
def test_bounds_hold_for_any_scores_and_weights(identity, seed, kind, rows, spread):
    table = draw(kind, rows, seed)
    y, w = np.append([0, 1], table["y"].to_numpy()[2:]), table["w"].to_numpy() ** spread
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(room, "_MOST_SORTED", 0)
        patch.setattr(room, "_LARGEST_TABLE", 0)
        found = identity.evaluate(table, y, w)
    p = identity.predict_proba(table)[:, 1]
    assert_within_bounds(found, y, p, w)
    assert_within_bounds(identity.evaluate(table, y, w), y, p, w)


@pytest.mark.parametrize(("kind", "expected"), [("smooth", 1), ("ties", 1), ("constant", 1), ("cluster", 2)])
def test_a_second_pass_is_made_only_where_the_bound_needs_it(identity, streamed, kind, expected):
    streamed(room._LARGEST_TABLE)
    assert identity.evaluate(draw(kind, 100_000), "y").n_passes == expected


def test_one_positive_in_a_thousand_on_more_rows_than_are_sorted(monkeypatch):
    monkeypatch.setattr(room, "_MOST_SORTED", 1 << 20)
    table = draw("rare", 1_200_000).drop_columns("w")
    model = LogisticRegression().fit(table, "y")
    found = model.evaluate(table, "y")
    assert found.of_class().observed_rate == pytest.approx(0.001, rel=0.1) and found.n_passes <= 2
    assert_within_bounds(found, table["y"].to_numpy(), model.predict_proba(table)[:, 1])


def test_memory_does_not_grow_with_rows(identity, streamed, tmp_path):
    streamed(1 << 16)
    pq.write_table(draw("ties", 50_000).drop_columns("w"), path := tmp_path / "0.parquet")
    for k in range(1, 200):
        (tmp_path / f"{k}.parquet").write_bytes(path.read_bytes())
    model, peaks = pickle.loads(pickle.dumps(identity)).set_params(n_jobs=1), []
    for count in (1, 50, 200):  # The first run loads the kernels. By the second, batches have their full size.
        tracemalloc.start()
        assert model.evaluate([tmp_path / f"{k}.parquet" for k in range(count)], "y").rows == 50_000 * count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_folds_and_their_results_survive_pickling_and_threads_change_nothing(
    identity, streamed, disk, monkeypatch, tmp_path
):
    streamed(1 << 16)
    disk(False)  # As on a cluster.
    pq.write_table(draw("smooth", 150_000), path := tmp_path / "a.parquet", row_group_size=20_000)
    expected, fold = identity.evaluate(path, "y", "w"), Dataset.fold

    def travelled(value):
        return pickle.loads(pickle.dumps(value))

    monkeypatch.setattr(Dataset, "fold", lambda data, given: travelled(fold(data, travelled(given))))
    found = travelled(identity).set_params(n_jobs=1).evaluate(path, "y", "w")
    assert found.n_passes > 1 and travelled(found).to_dict() == expected.to_dict()


@pytest.mark.parametrize("cells", [None, 1 << 16])
def test_softmax_is_scored_class_by_class(streamed, cells):
    rng = np.random.default_rng(1)
    X, w = rng.normal(size=(8000, 3)), rng.lognormal(size=8000)
    y = np.array(["a", "b", "c"])[(X + rng.gumbel(size=X.shape)).argmax(axis=1)]
    model = LogisticRegression().fit(X, y)
    if cells:
        streamed(cells)
    found, p, predicted = model.evaluate(X, y, w), model.predict_proba(X), model.predict(X)
    assert found.log_loss == pytest.approx(sk.log_loss(y, p, sample_weight=w), rel=1e-12)
    assert found.auc == pytest.approx(sk.roc_auc_score(y, p, sample_weight=w, multi_class="ovr"), abs=1e-6)
    assert found.brier == pytest.approx(np.average(((p - (y[:, None] == model.classes_)) ** 2).sum(axis=1), weights=w))
    np.testing.assert_allclose(found.confusion_matrix, sk.confusion_matrix(y, predicted, sample_weight=w))
    precision, recall, _, _ = sk.precision_recall_fscore_support(y, predicted, sample_weight=w, average=None)
    for k, label in enumerate("abc"):
        assert_within_bounds(found.per_class[label], y == label, p[:, k], w)
        outcome = found.confusion(label=label)
        assert (outcome.precision, outcome.recall) == pytest.approx((precision[k], recall[k]))
        assert found.confusion(0.2, label=label).true_positive == pytest.approx(w[(y == label) & (p[:, k] > 0.2)].sum())
    with pytest.raises(Error, match="Name one with label="):
        found.confusion(0.5)


def headline(found):
    return [found.weight, found.log_loss, found.auc, found.average_precision, found.ks, found.brier, found.accuracy]


def test_weights_and_trials_equal_repeated_rows(identity):
    rng = np.random.default_rng(2)
    x, trials, weight = rng.normal(size=200), rng.integers(0, 5, 200), rng.integers(0, 3, 200)
    wins = rng.binomial(trials, expit(x))
    counts = np.append(wins * weight, (trials - wins) * weight)
    repeated = pa.table({"x": np.tile(x, 2).repeat(counts), "y": np.repeat([1, 0], 200).repeat(counts)})
    found = identity.evaluate(pa.table({"x": x}), wins, weight, trials=trials)
    assert headline(found) == pytest.approx(headline(identity.evaluate(repeated, "y")), rel=1e-12)
    assert found.left_out == (0, np.count_nonzero(trials * weight == 0), 0)


def test_an_offset_is_found_by_its_training_name_and_class_weights_play_no_part():
    table = draw("smooth", 2000)
    model = LogisticRegression(class_weight={1: 5}).fit(table, "y", offset="w")
    y, margin = table["y"].to_numpy(), model.intercept_ + model.coef_[0] * table["x"] + table["w"]
    loss = np.mean(np.logaddexp(0, margin) - y * margin)  # Some probabilities round to 1, so they will not do.
    found = model.evaluate(table, "y")
    assert (found.log_loss, found.auc) == pytest.approx((loss, sk.roc_auc_score(y, margin)))


def test_filtered_and_unlabelled_rows_are_left_out(identity, tmp_path):
    table = draw("smooth", 3000)
    is_labelled = np.arange(3000) >= 1100  # The first row group has no label at all.
    gappy = table.set_column(1, "y", pa.array(table["y"].to_numpy(), mask=~is_labelled))
    pq.write_table(gappy, path := tmp_path / "a.parquet", row_group_size=1000)
    found, chosen = identity.evaluate(path, "y", filter=pc.field("w") > 1), table["w"].to_numpy() > 1
    assert headline(found) == pytest.approx(headline(identity.evaluate(table.filter(chosen & is_labelled), "y")))
    assert found.left_out == (unlabelled := np.count_nonzero(chosen & ~is_labelled), 0, 0)
    assert f"{unlabelled} left out with no label" in str(found)
    with pytest.raises(Error, match="no labelled rows"):
        identity.evaluate(path, "y", filter=pc.field("w") < 0)
    with pytest.raises(Error, match="no labelled rows"):
        identity.evaluate(table.slice(0, 0), "y")


def test_unseen_levels_warn_once_however_many_passes(streamed, disk):
    disk(False)
    table = draw("smooth", 30_000).drop_columns("w")
    model = LogisticRegression().fit(table.append_column("c", pa.array(["a", "b"] * 15_000)), "y")
    streamed(1 << 14)
    with pytest.warns(DataWarning, match="'c' in 15,000 rows") as caught:
        assert model.evaluate(table.append_column("c", pa.array(["a", "z"] * 15_000)), "y").n_passes > 1
    assert len(caught) == 1


def test_an_absent_class_gives_nan_and_a_warning(identity):
    with pytest.warns(DataWarning, match="class 1, so AUC and KS are undefined"):
        found = identity.evaluate(pa.table({"x": [0.0, 0.0], "y": [0, 0]}), "y")
    assert np.isnan([found.auc, found.ks, found.average_precision]).all()
    assert found.log_loss == pytest.approx(np.log(2))
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["auc"] is None
    assert "n/a" in str(found)


def test_log_loss_is_not_clipped_at_extreme_margins(identity):
    found = identity.evaluate(pa.table({"x": [1e4, -1e4], "y": [0, 1]}), "y")
    assert (found.log_loss, found.auc, found.brier) == pytest.approx((1e4, 0, 1))


def test_a_tiny_log_loss_keeps_its_digits(identity):
    table = pa.table({"x": [40.0, -45.0], "y": [1, 0]})
    loss = np.exp(-np.abs(identity.decision_function(table))).mean()
    assert identity.evaluate(table, "y").log_loss == pytest.approx(loss, rel=1e-12, abs=0)


def test_bad_input_is_named(identity, t8):
    found = identity.evaluate(t8, "y")
    for call, message in [
        (lambda: identity.evaluate(t8, [0, 1, 2, 0, 1, 0, 1, 0]), "There is a 2"),
        (lambda: identity.evaluate(t8, "why"), "no column 'why'"),
        (lambda: found.confusion(1.5), "threshold"),
        (lambda: found.confusion(label=0), "positive class"),
        (lambda: found.calibration(0), "bins"),
        (lambda: found.calibration(5, "even"), "strategy"),
        (lambda: LogisticRegression().fit(t8, "y").set_params(memory_limit="1MB").evaluate(t8, "y"), "too small"),
    ]:
        with pytest.raises(Error, match=message):
            call()

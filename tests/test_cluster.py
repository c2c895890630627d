"""Fits on a real cluster of worker processes, against the same fits on this machine."""

import json
import os
import pickle
import signal
import sys
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import logitmill
from data_gen import generate
from logitmill import Error, Features, LogisticRegression, LogisticRegressionCV
from logitmill.cluster import tree
from logitmill.cluster.connection import connected
from logitmill.cluster.parcels import pack
from logitmill.engine.dataset import Dataset
from logitmill.engine.monitor import Monitor
from logitmill.errors import DataWarning

distributed = pytest.importorskip("distributed")
dd = pytest.importorskip("dask.dataframe")

LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2GiB", "silence_logs": 100}
    with distributed.LocalCluster(**options, **LOOPBACK) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """Whatever a test does, it must leave nothing on the workers."""
    with distributed.Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2)
        yield client
        wait_until(lambda: not cluster.scheduler.tasks and not any(client.run(leftovers).values()))


def leftovers(dask_worker):
    from logitmill.cluster.worker import SITES

    return len(SITES) + len(dask_worker.data)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def before_pass(monkeypatch, number, action):
    begin_pass = Dataset.begin_pass

    def hooked(data):
        begin_pass(data)
        if data.passes == number:
            action()

    monkeypatch.setattr(Dataset, "begin_pass", hooked)


@pytest.fixture(scope="module")
def workloads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workloads")
    generate("tall", folder / "tall.parquet", rows=200_000, row_group_rows=20_000)
    generate("clicks", folder / "clicks.parquet", rows=60_000, row_group_rows=10_000)
    return {name: folder / f"{name}.parquet" for name in ("tall", "clicks")}


def mixed_table(rows, seed=0):
    random = np.random.default_rng(seed)
    x, city = random.normal(size=(2, rows)), random.integers(6, size=rows)
    return pa.table(
        {
            "id": np.arange(rows),
            "a": x[0],
            "b": pa.array(x[1], mask=random.random(rows) < 0.05),
            "city": np.array(list("uvwxyz"))[city],
            "shop": random.integers(40, size=rows),
            "w": random.uniform(0.5, 2, rows),
            "y": (random.logistic(size=rows) < x[0] - x[1] + city / 4).astype(int),
        }
    )


def write_files(table, folder, count):
    folder.mkdir()
    for k, batch in enumerate(table.to_batches(len(table) // count)):
        pq.write_table(pa.table(batch), folder / f"{k:04}.parquet")
    return folder


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return write_files(mixed_table(12_000), tmp_path_factory.mktemp("mixed") / "data", 6)


@pytest.fixture
def small_shards(monkeypatch):
    """The client settles the size of a shard, so this gives small data a tree of several levels."""
    monkeypatch.setattr("logitmill.engine.budget.batch_rows", lambda *_: 2048)


COLUMNS = ["a", "b", "city"]


def assert_same_model(found, expected):
    assert found.terms_ == expected.terms_
    assert_allclose(found.coef_, expected.coef_, rtol=0, atol=1e-8)
    assert_allclose(found.intercept_, expected.intercept_, rtol=0, atol=1e-8)
    assert found.objective_ == pytest.approx(expected.objective_, rel=1e-12)
    assert found.n_passes_ == expected.n_passes_


def assert_same_bits(found, expected):
    assert_array_equal(found.coef_, expected.coef_)
    assert_array_equal(found.intercept_, expected.intercept_)


class Killer(distributed.WorkerPlugin):
    """Its worker dies on starting the second task of its second pass, with a sum unmerged and shards cached."""

    name = "killer"

    def __init__(self, victim, marker):
        self.victim, self.marker, self.passes = victim, marker, Counter()

    def setup(self, worker):
        self.is_victim = worker.address == self.victim

    def transition(self, key, start, finish, **_):
        if self.is_victim and finish == "executing" and key[0].startswith("logitmill-sum"):
            self.passes[key[0]] += 1
            if len(self.passes) >= 2 and self.passes[key[0]] == 2:
                self.marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("name", ["tall", "clicks"])
def test_the_model_is_the_local_one_and_a_killed_worker_changes_no_bit(client, workloads, name, tmp_path, small_shards):
    calm = LogisticRegression(client=client).fit(workloads[name], "y")
    assert_same_model(calm, LogisticRegression().fit(workloads[name], "y"))
    client.register_plugin(Killer(min(client.nthreads()), tmp_path / "died"))
    try:
        shaken = LogisticRegression(client=client).fit(workloads[name], "y")
    finally:
        client.wait_for_workers(2)
        client.unregister_worker_plugin("killer")
    assert (tmp_path / "died").exists()
    assert_same_bits(shaken, calm)


def test_a_head_start_takes_the_local_steps(client, workloads, small_shards, monkeypatch):
    monkeypatch.setattr("logitmill.training.head_start._FEWEST_ROWS", 0)
    found, expected = (LogisticRegression(client=c).fit(workloads["tall"], "y") for c in (client, None))
    assert_same_model(found, expected)


def summed_tasks(dask_worker):
    return sum(entry[0][0].startswith("logitmill-sum") for entry in dask_worker.state.log if entry[1] == "compute-task")


def test_other_workers_and_one_that_joins_change_no_bit(client, tmp_path, small_shards, monkeypatch):
    folder = write_files(mixed_table(80_000), tmp_path / "data", 40)
    expected = LogisticRegression(features=COLUMNS, client=client).fit(folder, "y")
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=3, processes=False, **LOOPBACK) as other,
        distributed.Client(other, set_as_default=False) as growing,
    ):
        before_pass(monkeypatch, 2, lambda: (other.scale(2), growing.wait_for_workers(2)))
        assert_same_bits(LogisticRegression(features=COLUMNS, client=growing).fit(folder, "y"), expected)
        assert [count > 0 for count in growing.run(summed_tasks).values()] == [True, True]


@given(st.integers(1, 1500), st.integers(1, 300))
def test_tasks_are_subtrees_that_hold_each_shard_once(shards, threads):
    def nodes(span):
        return {span}.union(*map(nodes, tree.branches(span))) if len(span) > 1 else {span}

    spans = tree.task_spans(shards, threads)
    assert [number for span in spans for number in span] == list(range(shards))
    assert set(spans) <= nodes(range(shards))


def test_tasks_stay_at_home_unless_workers_come_or_go():
    rows = dict.fromkeys(tree.task_spans(24, 24), 100)
    first = tree.rehomed({}, rows, {"a": 1, "b": 2})
    assert Counter(first.values()) == {"a": 8, "b": 16}
    assert tree.rehomed(first, rows, {"a": 1, "b": 2}) == first
    joined = tree.rehomed(first, rows, {"a": 1, "b": 2, "c": 1})
    assert [home for span, home in joined.items() if home != first[span]] == ["c"] * 6
    left = tree.rehomed(joined, rows, {"a": 1, "c": 1})
    assert Counter(left.values()) == {"a": 12, "c": 12}
    assert all(left[span] == home for span, home in joined.items() if home != "b")


def cached_shards():
    from logitmill.cluster.worker import SITES

    return [(set(site.data.store.shards), site.data.limit) for site in SITES.values()]


@pytest.mark.parametrize(("limit", "expected"), [(None, 1 << 30), ("200MiB", 200 << 20)])
def test_workers_keep_their_shards_within_their_own_limit(client, mixed, small_shards, monkeypatch, limit, expected):
    seen = []
    before_pass(monkeypatch, 3, lambda: seen.extend(client.run(cached_shards).values()))
    LogisticRegression(features=COLUMNS, memory_limit=limit, client=client).fit(mixed, "y")
    (first, first_limit), (second, second_limit) = (site for (site,) in seen)
    assert first and second and first | second == set(range(6))
    assert first_limit == second_limit == expected


def test_a_pass_carries_neither_files_nor_levels_nor_role_arrays(client, tmp_path, monkeypatch):
    sizes, get = [], client.get

    def measured(graph, *arguments, **options):
        sizes.append(sum(len(pickle.dumps(task)) for task in graph.values()))
        return get(graph, *arguments, **options)

    monkeypatch.setattr(client, "get", measured)
    table = mixed_table(20_000)
    table = table.append_column("long", pa.array([f"{shop:01000}" for shop in table["shop"].to_pylist()]))
    folder = write_files(table, tmp_path / "data", 200)
    fit = LogisticRegression(features=["a", "long"], client=client).fit(folder, "y", table["w"].to_numpy())
    assert_same_model(fit, LogisticRegression(features=["a", "long"]).fit(folder, "y", "w"))
    assert len(sizes) == fit.n_passes_
    # The first two bring each worker the files (over 20,000 bytes), the weights (160,000) and the levels (40,000).
    assert max(sizes[2:]) < 8000


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ({"solver": "gd", "features": ["a", "b"]}, {}),
        ({"l1_ratio": 0.5, "alpha": 30, "class_weight": "balanced"}, {"sample_weight": "w"}),
        ({"features": Features(COLUMNS, bins={"a": 5}, hashed={"city": 16})}, {"filter": pc.field("id") > 4500}),
        ({"alpha": 0, "std_errors": "robust"}, {"groups": "shop"}),
    ],
    ids=["gd", "elastic net", "filter", "errors"],
)
def test_what_is_built_on_folds_works(client, mixed, small_shards, options, arguments):
    options = {"features": COLUMNS} | options
    found, expected = (LogisticRegression(**options, client=c).fit(mixed, "y", **arguments) for c in (client, None))
    assert_same_model(found, expected)
    if "std_errors" in options:
        assert_allclose(*(model.summary().table["std_error"] for model in (found, expected)), rtol=1e-8)


def test_a_cross_validated_path_is_the_local_one(client, mixed, small_shards):
    options = {"features": COLUMNS, "alphas": [300, 30, 1], "cv": 3, "l1_ratio": 0.5}
    found, expected = (LogisticRegressionCV(**options, client=c).fit(mixed, "y", groups="shop") for c in (client, None))
    assert found.alpha_ == expected.alpha_
    assert_same_model(found, expected)


def test_an_interrupted_fit_cleans_up_and_goes_on_from_its_checkpoint(client, mixed, small_shards, tmp_path):
    expected = LogisticRegression(features=COLUMNS, client=client).fit(mixed, "y")
    model, rows = LogisticRegression(features=COLUMNS, client=client, checkpoint=tmp_path), []

    def advance(_, count):
        rows.append(count)
        if sum(rows) > 24_000:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt) as interrupt:
        patch.setattr(Monitor, "advance", advance)
        model.fit(mixed, "y")
    wait_until(lambda: not any(client.run(leftovers).values()))
    assert interrupt.traceback  # It is still held, as a notebook would hold it.
    assert_same_bits(model.fit(mixed, "y"), expected)
    assert model.n_passes_ == expected.n_passes_ - 2


@pytest.fixture
def model(mixed, client):
    known = pc.field("city") != "z"
    return LogisticRegression(features=COLUMNS).fit(mixed, "y", filter=known).set_params(client=client)


def unseen_levels(mixed):
    count = pq.read_table(mixed)["city"].to_pylist().count("z")
    return pytest.warns(DataWarning, match=f"'city' in {count:,} rows")


def test_evaluate_gives_the_local_metrics_and_warnings(model, mixed, small_shards):
    with unseen_levels(mixed):
        found = model.evaluate(mixed, "y", "w")
    with unseen_levels(mixed):
        expected = model.set_params(client=None).evaluate(mixed, "y", "w")
    assert (found.log_loss, found.auc) == pytest.approx((expected.log_loss, expected.auc), rel=1e-12)


def test_predict_to_writes_ordered_parts_and_leaves_no_stale_one(model, mixed, small_shards, tmp_path):
    with unseen_levels(mixed):
        assert model.predict_to(mixed, tmp_path / "out", keep=["id"]) == 12_000
    with unseen_levels(mixed):
        expected = model.predict_proba(pq.read_table(mixed))[:, 1]
    assert sorted(os.listdir(tmp_path / "out")) == [f"part-0000{k}.parquet" for k in range(6)]
    assert_array_equal(pq.read_table(tmp_path / "out")["id"], np.arange(12_000))
    assert_allclose(pq.read_table(tmp_path / "out")["probability"], expected, rtol=1e-12)
    with pytest.warns(DataWarning):
        model.predict_to(mixed / "0001.parquet", tmp_path / "out")
    assert [path.name for path in sorted(tmp_path.rglob("*"))] == ["out", "part-00000.parquet"]


def test_predict_to_destroys_nothing(model, mixed, small_shards, tmp_path):
    table = mixed_table(6000).filter(pc.field("city") != "z")
    pq.write_table(table, tmp_path / "good.parquet")
    pq.write_table(table.set_column(1, "a", pa.array(np.full(len(table), np.inf))), tmp_path / "bad.parquet")
    model.predict_to(tmp_path / "good.parquet", tmp_path / "out")
    earlier = pq.read_table(tmp_path / "out")
    with pytest.raises(Error, match=r"row 0 of .*bad\.parquet.*column 'a'"):
        model.predict_to([tmp_path / "good.parquet", tmp_path / "bad.parquet"], tmp_path / "out")
    assert pq.read_table(tmp_path / "out") == earlier
    for target, reason in ((mixed, "the inputs"), (tmp_path, "holds 'bad"), (tmp_path / "good.parquet", "is a file")):
        with pytest.raises(Error, match=reason):
            model.predict_to(mixed, target)
    assert sorted(os.listdir(tmp_path)) == ["bad.parquet", "good.parquet", "out"]


@pytest.mark.parametrize("is_spread", [True, False])
def test_a_dask_frame_is_valid_data(client, mixed, tmp_path, is_spread):
    frame = dd.read_parquet(mixed)
    frame = frame[frame["id"] >= 2500]  # This leaves one partition empty.
    table = pq.read_table(mixed).slice(2500)
    model = LogisticRegression(features=COLUMNS, checkpoint=tmp_path / "kept", client=client if is_spread else None)
    expected = LogisticRegression(features=COLUMNS).fit(table, "y")
    assert_allclose(model.fit(frame, "y").coef_, expected.coef_, atol=1e-7)
    assert model.evaluate(frame, "y").auc == pytest.approx(expected.evaluate(table, "y").auc)
    model.predict_to(frame, tmp_path / "out", keep="id")
    assert pq.read_table(tmp_path / "out")["id"] == table["id"]
    assert_allclose(model.predict_proba(frame), expected.predict_proba(table), atol=1e-7)
    with pytest.raises(Error, match="other data"):
        model.fit(frame.assign(a=frame["a"] + 1), "y")
    with pytest.raises(Error, match=r"row 0 of partition \d of the Dask DataFrame"):
        model.set_params(checkpoint=None).fit(frame.assign(a=np.inf), "y")


def test_data_that_only_the_client_has_is_refused(client, t8, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n0,0\n1,1\n")
    for X in (t8, t8.to_pandas(), t8.to_reader(), np.zeros((8, 1)), tmp_path / "t.csv", tmp_path):
        with pytest.raises(Error, match=r"workers read the data themselves.*Dask DataFrame"):
            LogisticRegression(client=client).fit(X, t8["y"])


def test_settings_that_cannot_work_are_refused(client, cluster, mixed):
    with pytest.raises(Error, match="solver='auto'"):
        LogisticRegression(solver="sgd", client=client).fit(mixed, "y")
    with pytest.raises(Error, match="solver='auto'"):
        LogisticRegression(client=client).partial_fit(mixed, "y")
    with pytest.raises(Error, match=r"must be a dask\.distributed\.Client"):
        LogisticRegression(client=cluster.scheduler_address).fit(mixed, "y")
    with pytest.raises(Error, match="smallest that would do"):
        LogisticRegression(client=client, memory_limit="1MB").fit(mixed, "y")
    with distributed.Client(cluster, set_as_default=False) as closed:
        pass
    with pytest.raises(Error, match="client is closed"):
        LogisticRegression(client=closed).fit(mixed, "y")


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="it needs a path that differs between processes")
def test_a_worker_that_cannot_see_the_files_says_so(client, mixed):
    with chdir(mixed), pytest.raises(Error, match=r"worker at tcp://127.* cannot see '/proc/self/cwd/0000.parquet'"):
        LogisticRegression(client=client).fit("/proc/self/cwd/0000.parquet", "y")


def set_version(version):
    logitmill.__version__ = version


def test_a_worker_with_another_version_says_so(client, mixed, small_shards):
    odd = max(client.nthreads())
    client.run(set_version, "0.0.1", workers=[odd])
    try:
        with pytest.raises(Error, match=f"worker at {odd} has logitmill 0.0.1, and the client has"):
            LogisticRegression(client=client).fit(mixed, "y")
    finally:
        client.run(set_version, logitmill.__version__)


def test_keys_are_not_sent_to_workers(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "dummy-of-the-environment")
    place = {"region": "us-east-1", "endpoint_override": "127.0.0.1:1", "scheme": "http"}  # Nothing is opened.
    assert b"dummy" not in pack(pa.fs.S3FileSystem(**place)).content
    with pytest.raises(Error, match="never sent to workers"):
        pack(pa.fs.S3FileSystem(access_key="dummy", secret_key="dummy", **place))


def test_the_commands_take_a_scheduler(client, cluster, mixed, tmp_path, capsys):
    from logitmill.cli.app import app

    def run(*arguments):
        before = sum(client.run(summed_tasks).values())
        app([*map(str, arguments), "--scheduler", cluster.scheduler_address, "--json"], standalone_mode=False)
        assert sum(client.run(summed_tasks).values()) > before
        return json.loads(capsys.readouterr().out)

    client.run(lambda dask_worker: dask_worker.state.log.clear())
    run("fit", mixed, "--label", "y", "--exclude", "id", "--output", tmp_path / "model")
    local = LogisticRegression(features=Features(exclude=["id"])).fit(mixed, "y")
    assert_same_model(logitmill.load(tmp_path / "model"), local)
    metrics = run("evaluate", tmp_path / "model", mixed, "--label", "y")
    assert metrics["log_loss"] == pytest.approx(local.evaluate(mixed, "y").log_loss)
    for _ in range(2):
        assert run("predict", tmp_path / "model", mixed, "--output", tmp_path / "out")["rows"] == 12_000
    assert_allclose(pq.read_table(tmp_path / "out")["probability"], local.predict_proba(mixed)[:, 1])


def test_a_scheduler_needs_a_port_and_the_extra(monkeypatch):
    with pytest.raises(Error, match="HOST:8786"), connected("127.0.0.1"):
        pass
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(Error, match="'dask' extra"), connected("tcp://127.0.0.1:8786"):
        pass

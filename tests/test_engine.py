import pickle
import runpy

import pytest
from numba.core import caching

from logitmill.engine import machine
from logitmill.engine.threads import in_order
from logitmill.sources.base import Reading, Wanted
from logitmill.sources.opening import open_source
from tests.streaming import make_table, write


@pytest.mark.parametrize(
    ("membership", "folder", "names"),
    [
        ("0::/pod/job", "pod", ("memory.max", "memory.current")),
        ("4:memory:/pod/job", "memory/pod", ("memory.limit_in_bytes", "memory.usage_in_bytes")),
    ],
)
def test_a_container_limit_bounds_the_available_memory(tmp_path, monkeypatch, membership, folder, names):
    (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "cgroup").write_text(membership)
    for name, text in zip((*names, "memory.stat"), ("9000000", "5000000", "inactive_file 1000000"), strict=True):
        (tmp_path / folder / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "_cgroup_folders", machine._cgroup_folders.__wrapped__)
    assert machine.available_memory() == 5_000_000


@pytest.mark.parametrize(("threads", "depth", "ahead"), [(1, 1, 1), (3, 1, 0), (8, 4, 8)])
def test_results_come_in_order(threads, depth, ahead):
    tasks = [lambda _, k=k: range(7 * k, 7 * k + 7) for k in range(30)]
    assert list(in_order(tasks, threads, depth, ahead)) == list(range(210))


def test_a_pickled_shard_reads_the_same_rows(tmp_path):
    path = write(table := make_table(5000), tmp_path / "data.parquet", row_group_size=1000)
    (shard,) = open_source(path, Wanted(lambda names, _: names)).shards(8192)
    (chunk,) = pickle.loads(pickle.dumps(shard)).read(Reading())
    assert chunk.columns["x0"].to_pylist() == table["x0"].to_pylist()


@pytest.fixture
def new_kernel(tmp_path):
    source = "from logitmill.kernels.compiling import kernel\n@kernel\ndef double(x):\n    return 2 * x\n"
    (tmp_path / "tiny.py").write_text(source)
    return lambda: runpy.run_path(str(tmp_path / "tiny.py"), run_name="tests")["double"]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_kernel_cache_is_rebuilt(new_kernel, tmp_path, monkeypatch, pattern):
    monkeypatch.setattr(caching.config, "CACHE_DIR", str(tmp_path))
    assert new_kernel()(2) == 4
    (file,) = tmp_path.rglob(pattern)
    file.write_bytes(file.read_bytes()[:20])
    assert new_kernel()(3) == 6


def test_kernels_run_where_no_folder_is_writable(new_kernel, tmp_path, monkeypatch):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    assert new_kernel()(2) == 4
    assert not list(tmp_path.rglob("*.nbi"))

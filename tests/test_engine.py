import pickle
import runpy
import subprocess
import sys
import threading
import time
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
from numba.core import caching

from logitmill import LogisticRegression
from logitmill.engine import machine
from logitmill.engine.threads import Crew, in_order, taking_turns
from logitmill.kernels.simd import HAS_AVX512
from logitmill.sources.base import Reading, Wanted
from logitmill.sources.opening import open_source
from tests.streaming import before_pass, interrupt, make_table, write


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


@pytest.mark.parametrize("helps", [False, True])
@pytest.mark.parametrize(("threads", "depth", "ahead"), [(1, 1, 1), (3, 1, 0), (8, 4, 8)])
def test_results_come_in_order(threads, depth, ahead, helps):
    tasks = [lambda _, k=k: range(7 * k, 7 * k + 7) for k in range(30)]
    assert list(in_order(tasks, threads, depth, ahead, helps)) == list(range(210))


@pytest.mark.parametrize("helps", [False, True])
def test_the_first_failure_in_order_is_raised(helps):
    def task(number, _):
        time.sleep(0.02 * (number == 2))
        if number >= 2:
            raise KeyError(number)
        return [number]

    with pytest.raises(KeyError, match="2"):
        list(in_order([partial(task, number) for number in range(9)], 3, ahead=2, helps=helps))


def test_a_crew_serves_every_pass_with_the_same_threads():
    meeting, crew = threading.Barrier(3, timeout=20), Crew()

    def task(_):
        meeting.wait()
        return [threading.current_thread()]

    first, second = (set(in_order([task] * 3, 3, helps=True, crew=crew)) for _ in range(2))
    crew.dismiss()
    assert first == second
    assert [thread for thread in first if thread.is_alive()] == [threading.current_thread()]


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_no_thread_outlives_a_fit(tmp_path, monkeypatch, is_interrupted):
    path, before = write(make_table(600_000), tmp_path / "t.parquet", row_group_size=100_000), threading.enumerate()
    if is_interrupted:
        before_pass(monkeypatch, 2, interrupt)
    with pytest.raises(KeyboardInterrupt) if is_interrupted else nullcontext():
        LogisticRegression(n_jobs=3).fit(path, "y").predict(path)
    assert set(threading.enumerate()) <= set(before)


def test_interrupts_during_a_pass_leave_no_lock_held_and_no_thread():
    script = """
import gc, random, signal, threading, time
from logitmill.engine.threads import in_order
signal.signal(signal.SIGALRM, signal.default_int_handler)
random.seed(0)
tasks = [lambda _: [1]] * 1_000_000
for turn in range(400):
    results = in_order(tasks, 3, ahead=2, helps=turn % 2)
    next(results)  # Python's own Thread.start can turn an interrupt into a RuntimeError.
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 2e-3))
        for _ in results:
            pass
    except KeyboardInterrupt:
        results.close()
gc.collect()
time.sleep(0.5)
print(sum(thread.is_alive() for thread in threading.enumerate()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=60) == b"1\n"


def test_a_fork_watches_its_own_memory():
    script = """
import os
from logitmill.engine.ceiling import resident
resident()
if os.fork():
    os.wait()
else:
    before, held = resident(), b"x" * 2**26
    print(resident() - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) == pytest.approx(2**26, rel=0.1)


@pytest.mark.skipif(not HAS_AVX512, reason="Arrow has no choice here")
@pytest.mark.parametrize(("given", "level"), [(None, "avx2"), ("AVX512", "avx512")])
def test_arrow_uses_avx2_unless_the_user_has_chosen(monkeypatch, given, level):
    monkeypatch.delenv("ARROW_USER_SIMD_LEVEL", raising=False)
    if given:
        monkeypatch.setenv("ARROW_USER_SIMD_LEVEL", given)
    code = "print(pyarrow.runtime_info().simd_level, os.environ.get('ARROW_USER_SIMD_LEVEL'))"
    script = f"import os, pyarrow; from logitmill import LogisticRegression; {code}"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"{level} {given}\n"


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


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("failing", [None, 0, 3, 4, 11])
def test_tasks_take_turns_in_order_and_a_failure_ends_them(threads, failing):
    delays, used, crew, busy = np.random.default_rng(threads).random(12) / 200, [], Crew(), threading.Lock()

    def task(number, _):
        time.sleep(delays[number])
        if number == failing:
            raise KeyError(number)
        return [(number, part) for part in range(number % 3)]

    def use(item):
        assert busy.acquire(blocking=False)
        time.sleep(0.001)
        used.append(item)
        busy.release()

    with nullcontext() if failing is None else pytest.raises(KeyError, match=str(failing)):
        taking_turns([partial(task, number) for number in range(12)], use, threads, crew)
    crew.dismiss()
    expected = [(number, part) for number in range(12 if failing is None else failing) for part in range(number % 3)]
    assert (used if failing is None else used[: len(expected)]) == expected


def test_an_interrupt_does_not_wait_for_its_turn():
    began, used, crew = threading.Event(), [], Crew()

    def task(_):
        if threading.current_thread() is threading.main_thread():
            if began.wait(0.2):
                raise KeyboardInterrupt
            return []
        began.set()
        return range(2000)

    with pytest.raises(KeyboardInterrupt):
        taking_turns([task] * 50, lambda item: (used.append(item), time.sleep(0.005)), 2, crew)
    crew.dismiss()
    assert len(used) < 2000


def test_a_kernel_can_call_one_that_came_from_the_cache(tmp_path):
    (tmp_path / "pair.py").write_text(
        "from logitmill.kernels.compiling import kernel\n"
        "@kernel\ndef inner(x):\n    return 2 * x\n"
        "@kernel\ndef outer(x):\n    return inner(x) + 1\n"
    )
    for call, expected in ("inner(3)", "6"), ("outer(3)", "7"), ("outer(4)", "9"):
        command = [sys.executable, "-c", f"from pair import *; print({call})"]
        assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.strip() == expected

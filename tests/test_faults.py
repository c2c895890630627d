import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

from logitmill import Error, LogisticRegression
from logitmill.engine import dataset
from logitmill.engine.budget import Plan
from logitmill.engine.store import Store
from logitmill.outputs import atomic
from tests.streaming import before_pass, bits, make_table, write


@pytest.fixture
def path(tmp_path):
    return write(make_table(200_000), tmp_path / "data.parquet", row_group_size=30_000, write_page_checksum=True)


@pytest.fixture
def streamed(monkeypatch):
    monkeypatch.setattr(dataset, "make_plan", lambda *_: Plan(2, 1 << 30, 0, False))


def fit(path):
    return LogisticRegression().fit(path, "y")


@pytest.mark.parametrize("is_cached", [True, False])
@pytest.mark.parametrize(
    ("harm", "words"),
    [(os.unlink, "vanished"), (lambda path: os.truncate(path, 999), "changed"), (os.utime, "changed")],
)
def test_a_file_that_is_harmed_between_passes_is_named(path, monkeypatch, request, harm, words, is_cached):
    if not is_cached:
        request.getfixturevalue("streamed")
    before_pass(monkeypatch, 2, lambda: harm(path))
    with pytest.raises(Error, match=rf"data\.parquet' has {words}"):
        fit(path)


def test_a_flipped_bit_and_a_cut_file_are_named(path):
    content = bytearray(path.read_bytes())
    content[pq.read_metadata(path).row_group(3).column(1).data_page_offset + 5000] ^= 1
    path.write_bytes(content)
    with pytest.raises(Error, match=r"data\.parquet.*checksum"):
        fit(path)
    path.write_bytes(content[:-100])
    with pytest.raises(Error, match=r"data\.parquet.*cut short"):
        fit(path)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("logitmill")]


def test_a_disk_that_fills_up_falls_back_to_the_source(path, streamed, monkeypatch):
    expected, pwrite, refused = bits(fit(path)), os.pwrite, []

    def filling(descriptor, data, offset):
        if offset > 1_500_000:
            refused.append(offset)
            raise OSError(28, "No space left on device")
        return pwrite(descriptor, data, offset)

    monkeypatch.setattr(os, "pwrite", filling)
    monkeypatch.setattr(Store, "_should_spill", lambda _: True)
    assert bits(fit(path)) == expected
    assert refused


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_command_and_leaves_only_a_checkpoint(path, tmp_path, number):
    options = ["--label=y", "--solver=sgd", "--tol=0", "--max-iter=100000", "--checkpoint=saved", "--output=m.model"]
    command, environment = [sys.executable, "-m", "logitmill", "fit", path, *options], {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | environment, stderr=subprocess.PIPE) as process:
        try:
            while process.poll() is None and not (tmp_path / "saved" / "record-000008.zip").exists():
                time.sleep(0.02)
            process.send_signal(number)
            assert b"Traceback" not in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 128 + number
    assert sorted(os.listdir(tmp_path)) == ["data.parquet", "saved"]


def test_an_output_is_whole_or_untouched(tmp_path):
    (target := tmp_path / "out").write_text("old")
    with pytest.raises(Error, match=r"out.*No space"), atomic(target) as file:
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert (target.read_text(), os.listdir(tmp_path)) == ("old", ["out"])


def test_an_output_is_never_an_input(path, tmp_path):
    model = fit(path)
    (tmp_path / "link").symlink_to(path)
    with pytest.raises(Error, match="one of the inputs"):
        model.save(tmp_path / "link")
    with pytest.raises(Error, match="one of the inputs"):
        model.predict_to(path, path)
    with pytest.raises(Error, match=r"folder .* does not exist"):
        model.predict_to("not even opened", tmp_path / "absent" / "out")


def test_fits_run_in_threads_and_in_a_forked_child(path, streamed):
    expected = bits(fit(path))
    with ThreadPoolExecutor(4) as pool:
        assert [bits(model) for model in pool.map(fit, [path] * 4)] == [expected] * 4
    if not (child := os.fork()):
        try:
            os._exit(int(bits(fit(path)) != expected))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0

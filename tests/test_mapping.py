"""Files are read in place only while nobody can cut them short."""

import fcntl
import os
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from logitmill import Error, LogisticRegression
from logitmill.sources import decoding
from logitmill.sources.mapping import Pace, mapped
from tests.reference import draw, fitted


@pytest.fixture
def path(tmp_path):
    X, y = draw(400_000, 4)
    pq.write_table(pa.table([*X.T, y], list("abcdy")), path := str(tmp_path / "t.parquet"), row_group_size=200_000)
    try:
        with open(path) as file:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except AttributeError, OSError:
        pytest.skip("this file system grants no lease")
    return path


def test_only_a_file_that_is_in_memory_is_mapped(path):
    with mapped(path, 5000) as mapping:
        assert mapping[:4] == b"PAR1"
    os.truncate(path, 1 << 30)  # Nothing has read the hole.
    with mapped(path, 1 << 29) as mapping:
        assert mapping is None
        os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))  # A lease would refuse it.


def test_a_writer_waits_until_the_mapping_is_done_with(path):
    size = os.path.getsize(path)
    with mapped(path, 0) as mapping:
        code = "import sys; print(flush=True); open(sys.argv[1], 'wb')"
        writer = subprocess.Popen([sys.executable, "-c", code, path], stdout=subprocess.PIPE)
        writer.stdout.readline()
        time.sleep(0.2)
        assert os.path.getsize(path) == size
        assert mapping[-4:] == b"PAR1"
    writer.communicate(timeout=20)
    assert os.path.getsize(path) == 0


def test_a_file_that_is_open_for_writing_is_read_and_gives_the_same_bits(path):
    in_place = LogisticRegression().fit(path, "y")
    with open(path, "ab"), mapped(path, 0) as mapping:
        assert mapping is None
        np.testing.assert_array_equal(fitted(LogisticRegression().fit(path, "y")), fitted(in_place))


def test_a_file_cut_short_just_before_it_is_mapped_is_an_error(path, monkeypatch):
    def after_cutting(name, offset):
        os.truncate(name, offset + 100)
        return mapped(name, offset)

    monkeypatch.setattr(decoding, "mapped", after_cutting)
    with pytest.raises(Error, match=r"t\.parquet"):
        LogisticRegression(n_jobs=1).fit(path, "y")


@pytest.mark.parametrize("quicker", [True, False])
def test_the_quicker_way_is_soon_used_and_a_change_is_noticed(quicker):
    pace, choices = Pace(), []
    for turn in range(200):
        choices.append(maps := pace.favours_mapping())
        is_quick = (maps == quicker) == (turn < 50)
        pace.note(maps, maps, 9.0 if turn < 2 else 1.0 if is_quick else 1.5)  # The first reads are of cold memory.
    assert choices[6:50].count(quicker) >= 40
    assert choices[-50:].count(not quicker) >= 45


def test_a_file_that_cannot_be_mapped_is_tried_only_now_and_then():
    pace, tries = Pace(), []
    for turn in range(200):
        tries.append(tried := pace.favours_mapping())
        was_mapped = tried and turn >= 100  # By then it is in memory.
        pace.note(tried, was_mapped, 1.0 if was_mapped else 1.5)
    assert sum(tries[:100]) < 15
    assert sum(tries[120:]) > 70

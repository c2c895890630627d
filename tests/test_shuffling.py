import numpy as np
import pyarrow.compute as pc
import pytest

from logitmill import LogisticRegression
from logitmill.errors import DataWarning
from logitmill.sources.spool import Spool
from tests.streaming import bits, make_table, write

pytestmark = pytest.mark.filterwarnings("ignore::logitmill.errors.ConvergenceWarning")
STREAMED_SGD = {"solver": "sgd", "max_iter": 2, "memory_limit": "80MB"}


@pytest.fixture(scope="module")
def by_label():
    table = make_table(1_200_000, 12)
    table = table.set_column(0, "x0", pc.add(pc.multiply(table["x0"], np.float32(1000)), np.float32(5000)))
    return table.sort_by("y"), LogisticRegression().fit(table, "y").objective_


@pytest.mark.parametrize("row_group_size", [100_000, 1_200_000])
def test_two_epochs_on_sorted_files_come_close_and_repeat(by_label, tmp_path, row_group_size):
    table, optimum = by_label
    path = write(table, tmp_path / "data.parquet", row_group_size=row_group_size)
    model = LogisticRegression(**STREAMED_SGD).fit(path, "y")
    assert 0 <= model.objective_ / optimum - 1 < 1e-3
    assert bits(LogisticRegression(**STREAMED_SGD).fit(path, "y")) == bits(model)


def test_a_full_disk_leaves_a_weaker_shuffle_and_a_warning(by_label, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Spool, "write", full)
    path = write(
        by_label[0].take(np.random.default_rng(0).permutation(1_200_000)), tmp_path / "d", row_group_size=50_000
    )
    with pytest.warns(DataWarning, match="only shuffle nearby rows"):
        assert LogisticRegression(**STREAMED_SGD).fit(path, "y").objective_ / by_label[1] - 1 < 1e-3

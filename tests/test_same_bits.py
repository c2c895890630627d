import numpy as np
import pytest

from logitmill import Features, LogisticRegression
from logitmill.engine import dataset
from logitmill.engine.budget import Plan
from logitmill.engine.store import Store
from logitmill.sources import row_groups
from tests.streaming import bits, make_table, write

pytestmark = pytest.mark.filterwarnings("ignore::logitmill.errors.ConvergenceWarning")


@pytest.fixture(scope="module", params=["auto", "gd"])
def case(request, tmp_path_factory):
    table = make_table(320_000, 3, levels=40)
    table = table.append_column("w", [np.random.default_rng(1).random(len(table))])
    path = write(table, tmp_path_factory.mktemp("bits") / "data.parquet", row_group_size=300_000)
    settings = {"solver": request.param, "max_iter": 4, "features": Features(hashed={"city": 16})}

    def fit(**resources):
        return bits(LogisticRegression(**settings, **resources).fit(path, "y", "w"))

    return fit, fit(n_jobs=1)


@pytest.mark.parametrize("n_jobs", [2, 7])
def test_threads_do_not_change_a_bit(case, n_jobs):
    fit, expected = case
    assert fit(n_jobs=n_jobs) == expected


@pytest.mark.parametrize("way", ["whole", "staged", "paged", "spilled"])
@pytest.mark.parametrize(("cache", "spills"), [(0, False), (7 << 20, True)])
def test_neither_does_the_way_of_reading_or_keeping(case, monkeypatch, way, cache, spills):
    fit, expected = case
    monkeypatch.setattr(row_groups, "_WAYS", (way,))
    monkeypatch.setattr(dataset, "make_plan", lambda *_: Plan(2, 1 << 40, cache, False, 2))
    monkeypatch.setattr(Store, "_should_spill", lambda _: spills)
    assert fit() == expected

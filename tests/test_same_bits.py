import numpy as np
import pytest

from logitmill import GD, Features, LogisticRegression
from logitmill.engine import dataset
from logitmill.engine.budget import Plan
from logitmill.engine.store import Store
from logitmill.sources import decoding, row_groups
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


@pytest.mark.parametrize("threads", [1, 3])
def test_a_pass_starts_with_the_row_groups_that_the_last_one_ended_on(tmp_path, monkeypatch, threads):
    path = write(make_table(800_000, 12), tmp_path / "data.parquet", row_group_size=100_000)
    model = LogisticRegression(solver=GD(learning_rate=0.5), max_iter=4, tol=0, n_jobs=threads)
    expected, decoded, original = bits(model.fit(path, "y")), [], decoding.read_columns
    monkeypatch.setattr(
        decoding, "read_columns", lambda *given, **named: decoded.append(given) or original(*given, **named)
    )
    monkeypatch.setattr(dataset, "make_plan", lambda *_: Plan(threads, 1 << 40, 0, False, threads))
    monkeypatch.setattr(Store, "_should_spill", lambda _: False)
    assert bits(model.fit(path, "y")) == expected
    # The plan is made anew after the first pass. Threads that seldom work at once leave fewer row groups.
    passes = model.n_passes_
    assert 8 * passes - threads * (passes - 2) <= len(decoded) <= 8 * passes - (passes - 2)

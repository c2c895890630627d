"""Large data has its numbers copied into blocks, or decoded again where new memory is dear. Neither changes a bit."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from logitmill import Features, LogisticRegression
from logitmill.engine import dataset
from logitmill.engine.budget import Plan
from logitmill.sources import decoding, row_groups, shelves
from logitmill.sources.desks import Desk
from logitmill.training import session
from tests.streaming import bits, make_table, write

pytestmark = pytest.mark.filterwarnings("ignore::logitmill.errors.LogitmillWarning")


@given(rows=st.integers(1, 5000), step=st.sampled_from([1024, 2048, 8192]), skipped=st.integers(0, 9))
def test_a_shelf_gives_back_each_batch_of_each_column(rows, step, skipped):
    random = np.random.default_rng(rows)
    values = {kind: random.integers(-99, 99, skipped + rows).astype(kind) for kind in ("i1", "f8", "i2", "f4", "i8")}
    columns = {name: pa.chunked_array([column]).slice(skipped) for name, column in values.items()}
    gaps, text = pa.chunked_array([pa.nulls(rows, pa.float32())]), pa.chunked_array([["a"] * rows])
    kinds = {name: column.type for name, column in columns.items()} | {"gaps": gaps.type}
    shelved = shelves.Shelf(kinds, rows, step, dict)(columns | {"gaps": gaps, "text": text})
    assert shelved["gaps"] is gaps and shelved["text"] is text
    for name, column in values.items():
        parts = [shelved[name].slice(k, step) for k in range(0, rows, step)] if rows > step else [shelved[name]]
        np.testing.assert_array_equal(np.concatenate(parts), column[skipped:], strict=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Eight row groups of two batches. The files disagree on one type, and one column has nulls."""
    folder, table = tmp_path_factory.mktemp("shelves"), make_table(160_000, 6, levels=5)
    x = table["x0"].to_numpy()
    table = table.append_column("gappy", pa.array(x**2, mask=x > 2)).append_column("count", [(x**2).astype("i2") + 1])
    write(table[:80_000], folder / "a.parquet", row_group_size=20_000)
    write(
        table[80_000:].set_column(1, "x1", table["x1"][80_000:].cast("f8")), folder / "b.parquet", row_group_size=20_000
    )
    return folder


@pytest.fixture
def shelve(monkeypatch):
    """Treat small data as large from here on. The list gets each shelf."""
    monkeypatch.setattr(session.budget, "batch_rows", lambda *_: 10_240)

    def begin():
        made, original = [], decoding.Shelf.__init__
        monkeypatch.setattr(session, "_BYTES_TO_SHELVE", 0)
        for name, value in {"_WORTH_A_SHELF": 0, "_MOSTLY_IN_PLACE": 0, "BYTES_AT_A_TIME": 200_000}.items():
            monkeypatch.setattr(decoding, name, value)
        monkeypatch.setattr(decoding.Shelf, "__init__", lambda *given: made.append(original(*given)))
        return made

    return begin


@pytest.mark.parametrize("way", ["cached", "whole", "staged"])
@pytest.mark.parametrize(
    ("settings", "roles"),
    [
        ({}, {}),
        ({"features": Features(crosses=[("x2", "x3"), ("city", "x4")])}, {"filter": pc.field("x5") > -1}),
        ({"features": ["x0", "count"], "solver": "gd", "max_iter": 3}, {"sample_weight": "count"}),
    ],
)
def test_shelves_change_no_bit(folder, monkeypatch, shelve, way, settings, roles):
    model = LogisticRegression(n_jobs=2, **settings)
    expected, made = bits(model.fit(folder, "y", **roles)), shelve()
    if way != "cached":
        monkeypatch.setattr(row_groups, "_WAYS", (way,))
        monkeypatch.setattr(dataset, "make_plan", lambda *_: Plan(2, 1 << 40, 1 << 20, False, 2))
    assert bits(model.fit(folder, "y", **roles)) == expected
    assert made or (way != "staged" and roles.keys() == {"sample_weight"})  # Those few columns are read at once.


@pytest.mark.parametrize(("price", "solver", "is_kept"), [(0.5, "auto", True), (50, "auto", False), (50, "gd", True)])
def test_rows_are_decoded_again_if_new_memory_is_dearer(folder, monkeypatch, shelve, price, solver, is_kept):
    model = LogisticRegression(solver=solver, max_iter=4, n_jobs=1)
    expected, made, original = bits(model.fit(folder, "y")), shelve(), shelves.Price.note
    monkeypatch.setattr(shelves.Price, "note", lambda self, *_: original(self, price, 1))
    assert bits(model.fit(folder, "y")) == expected
    assert len(made) == (8 if is_kept else 8 + 7 * (model.n_passes_ - 1))  # A pass starts where the last one ended.


def test_a_fit_that_goes_on_keeps_its_rows_after_all(folder, monkeypatch, shelve):
    model, made = LogisticRegression(tol=0, n_jobs=1), shelve()
    monkeypatch.setattr(session, "expected_passes", lambda *_: 1)
    monkeypatch.setattr(shelves.Price, "note", lambda self, *_: setattr(self, "decodings", 1.5))
    assert model.fit(folder, "y").n_passes_ > 3
    assert 2 * 8 < len(made) <= 3 * 8


def test_one_stall_does_not_set_the_price():
    price = shelves.Price()
    for copying in (0.02, *[0.001] * 4):
        price.note(copying, 0.005)
    assert price.decodings == pytest.approx(0.024 / 0.025)


def test_only_a_new_desk_is_primed_and_its_stand_ins_give_way():
    desk, pool = Desk(), pa.proxy_memory_pool(pa.system_memory_pool())
    desk.prime(pool, 4, 4 << 20)
    assert pool.bytes_allocated() == 4 << 20 and not desk.is_complete
    desk.make_room(3)
    assert pool.bytes_allocated() == 1 << 20
    desk.hold({"x": 1})
    desk.prime(pool, 4, 4 << 20)
    assert (pool.bytes_allocated(), desk.columns) == (0, {"x": 1})

"""Long runs of gradient descent weave cached columns into strips, which changes no bit."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from logitmill import GD, LogisticRegression
from logitmill.encoding.woven import Woven, woven
from logitmill.objective import sums
from logitmill.sources.blocks import new_block
from logitmill.training import session
from tests.streaming import bits, make_table, write
from tests.test_kernels import batch_of, frame_of, sums_of

pytestmark = pytest.mark.filterwarnings("ignore::logitmill.errors.ConvergenceWarning")


@given(
    rows=st.sampled_from([1024, 1025, 2048, 2056, 3500]),
    columns=st.integers(1, 11),
    kind=st.sampled_from(["f4", "f8"]),
    weights=st.sampled_from([None, "?", "f8"]),
    scale=st.sampled_from([0.3, 1e20]),
    diagonal=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_strips_give_the_bits_of_the_sweep(rows, columns, kind, weights, scale, diagonal, seed):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(columns, rows)).astype(kind), random.integers(2, size=rows).astype("u1")
    weight = weights and random.normal(size=rows).clip(0).astype(weights)
    offset = weights and random.normal(size=rows)
    batch, frame = batch_of(list(X), y, weight=weight, offset=offset), frame_of(random.normal(size=columns))
    coef, strips = scale * random.normal(size=(1, 1 + columns)), woven(batch, frame, new_block)
    assert isinstance(strips, Woven) and len(strips) == rows
    expected = sums_of(batch, frame, coef, diagonal=diagonal)
    for item in (strips, strips.unwoven()):
        np.testing.assert_equal(vars(sums_of(item, frame, coef, diagonal=diagonal)), vars(expected))


@pytest.fixture
def strip_passes(monkeypatch):
    calls, kernel = [], sums.sweep_strips
    monkeypatch.setattr(sums, "sweep_strips", lambda *given: calls.append(kernel(*given)))
    return calls


def fits_with_and_without(monkeypatch, data, settings, **roles):
    def fit():
        return LogisticRegression(**{"solver": "gd", "max_iter": 40} | settings).fit(data, "y", **roles)

    plain = fit()
    monkeypatch.setattr(session, "_BYTES_TO_WEAVE", 0)
    return fit(), plain


@pytest.mark.parametrize(
    ("settings", "roles"),
    [
        ({"solver": GD(learning_rate=0.5), "tol": 0}, {}),
        ({"l1_ratio": 1, "alpha": 50}, {"sample_weight": "w"}),
        ({"alpha": 0, "max_iter": 13, "tol": 1e-9}, {"offset": "w"}),
    ],
)
def test_a_woven_fit_has_the_same_bits(tmp_path, monkeypatch, strip_passes, settings, roles):
    table = make_table(30_000).append_column("w", [np.random.default_rng(1).random(30_000, np.float32)])
    path = write(table, tmp_path / "data.parquet", row_group_size=11_000)
    quick, plain = fits_with_and_without(monkeypatch, path, settings, **roles)
    assert strip_passes
    assert bits(quick) == bits(plain)


@pytest.mark.parametrize("odd", ["gap", "far", "integer", "float64", "category", "classes", "in memory"])
def test_other_data_is_left_as_it_is(tmp_path, monkeypatch, strip_passes, odd):
    table = make_table(5000, levels=5 * (odd == "category"))
    x, y = table["x0"].to_numpy(), table["y"].to_numpy()
    changed = {
        "gap": {"x0": np.where(x > 2, np.float32("nan"), x)},
        "far": {"x0": x + np.float32(1e5)},
        "integer": {"x0": x.astype(np.int32)},
        "float64": {"x0": x.astype(float)},
        "classes": {"y": y + (x > 1)},
    }
    table = pa.table({name: table[name] for name in table.column_names} | changed.get(odd, {}))
    data = table if odd == "in memory" else write(table, tmp_path / "data.parquet")
    quick, plain = fits_with_and_without(monkeypatch, data, {})
    assert not strip_passes
    assert bits(quick) == bits(plain)

import math
import re
import sys

import numpy as np
import pyarrow as pa
import pytest

from logitmill import Features, LogisticRegression
from logitmill.engine.machine import parse_size
from tests.peak import measure
from tests.streaming import make_table, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("memory"), make_table(1_500_000, 20)
    write(table, folder / "tall", row_group_size=200_000, compression="zstd")
    write(table, folder / "giant", row_group_size=len(table))
    write(table, folder / "huge_pages", row_group_size=len(table), data_page_size=1 << 28, max_rows_per_page=1 << 30)
    write(table[:200_000], folder / "tiny_groups", row_group_size=200)
    write(make_table(12_000, 2000), folder / "wide")
    write(make_table(600_000, 4, levels=50_000), folder / "levels", row_group_size=300_000)
    LogisticRegression().fit(table[:5000], "y").save(folder / "model")
    return folder


@pytest.mark.parametrize(
    ("name", "verb", "settings"),
    [
        ("tall", "fit", {"n_jobs": 16}),
        ("giant", "fit", {"solver": "gd", "max_iter": 2}),
        ("giant", "fit", {"solver": "sgd", "max_iter": 1}),
        ("huge_pages", "fit", {}),
        ("tall", "stream", {}),
        ("tall", "cv", {"alphas": 2, "cv": 2}),
        ("levels", "fit", {}),
        ("tall", "predict", {}),
        ("tall", "predict_to", {"keep": ["x0"]}),
    ],
)
def test_the_limit_holds(folder, name, verb, settings):
    model = {"model": str(folder / "model")} if verb.startswith("predict") else {}
    result = measure(folder / name, verb, memory_limit="100MB", **settings, **model)
    assert result.get("added", math.inf) <= 100e6, result


@pytest.mark.parametrize(("name", "solver"), [("giant", "sgd"), ("tiny_groups", "auto"), ("wide", "auto")])
def test_the_limit_that_a_refusal_names_is_enough(folder, name, solver):
    settings = {"solver": solver, "max_iter": 2}
    with pytest.raises(ValueError, match="smallest that would do") as refusal:
        LogisticRegression(memory_limit="1MB", **settings).fit(folder / name, "y")
    limit = re.search(r"about (\w+)", str(refusal.value))[1]
    result = measure(folder / name, memory_limit=limit, **settings)
    assert result.get("added", math.inf) <= parse_size(limit) < 160e6, result


@pytest.mark.parametrize("kind", [pa.int32(), pa.string()])
def test_scoring_finds_the_levels_of_a_long_row_group_within_the_limit(tmp_path, kind):
    random = np.random.default_rng(0)
    columns = {f"x{j}": random.integers(0, 2, 1 << 20, np.int8) for j in range(9)}
    table = pa.table(columns | {"id": pa.array(random.integers(0, 2**31, 1 << 20)).cast(kind)})
    model = LogisticRegression(features=Features(hashed={"id": 1024}), n_jobs=1).fit(table[:5000], "x0")
    model.save(tmp_path / "model")
    path = write(pa.concat_tables([table] * 2), tmp_path / "ids", row_group_size=1 << 20)
    np.testing.assert_allclose(
        model.decision_function(path)[-9000:], model.decision_function(table[-9000:]), atol=1e-12
    )
    result = measure(path, "predict_to", memory_limit="110MB", n_jobs=1, model=str(tmp_path / "model"))
    assert result.get("added", math.inf) <= 110e6, result


def test_memory_does_not_grow_with_the_rows(t8, tmp_path):
    added = []
    for rows in (1_000_000, 16_000_000):
        table = pa.table({name: np.tile(t8[name].to_numpy(), rows // 8) for name in t8.column_names})
        path = write(table, tmp_path / "t8", row_group_size=100_000, use_dictionary=True)
        result = measure(path, memory_limit="48MB", alpha=0)
        assert result["first"] == pytest.approx([-math.log(3), 2 * math.log(3)], abs=0.02 / math.sqrt(rows / 8))
        added.append(result["added"])
    assert max(added) <= 48e6  # The larger file is 256 MB once decoded.


@pytest.mark.parametrize("repeats", [125_000, 2_000_000])
def test_streamed_standard_errors_shrink_with_the_repeats(t8, tmp_path, repeats):
    table = pa.table({name: np.tile(t8[name].to_numpy(), repeats) for name in t8.column_names})
    path = write(table, tmp_path / "t8", row_group_size=100_000, use_dictionary=True)
    summary = LogisticRegression(alpha=0, std_errors="model", memory_limit="96MB").fit(path, "y").summary()
    assert summary.table["std_error"].to_pylist() == pytest.approx(np.sqrt([4 / 3, 8 / 3]) / repeats**0.5, rel=1e-4)

"""Long files take two passes, and a guess from a few row groups never changes the answer."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from logitmill import LogisticRegression
from tests.reference import draw

pytestmark = pytest.mark.filterwarnings("ignore::logitmill.DataWarning")
ROWS = 2_000_000


@pytest.fixture(scope="module")
def rows():
    X, y = draw(ROWS, 3)
    return (X + np.array([0, 5, 1000])).astype("f4"), y.astype("i1")


@pytest.mark.parametrize(
    ("change", "settings"),
    [
        ("none", {}),
        ("none", {"alpha": 3e4, "l1_ratio": 1}),
        ("late gap", {}),
        ("late class", {}),
        ("sorted", {}),
        ("constant in the preview", {}),
        ("collinear", {"alpha": 0}),
    ],
)
def test_it_equals_a_fit_without_one(rows, tmp_path, change, settings):
    X, y = (array.copy() for array in rows)
    match change:
        case "late gap":
            X[-50:, 0] = np.nan
        case "late class":
            y[-5000:] = 2
        case "sorted":
            X, y = X[np.argsort(y)], np.sort(y)
        case "constant in the preview":
            X[:-100_000, 0] = 0
        case "collinear":
            X[:, 2] = 2 * X[:, 0]
    table = pa.table({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": y})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=200_000, compression=None, use_dictionary=False)
    model = LogisticRegression(**settings).fit(tmp_path / "t.parquet", "y")
    tight = LogisticRegression(tol=0, **settings).fit(table, "y")
    assert model.converged_
    assert model.objective_ == pytest.approx(tight.objective_, rel=1e-9)
    np.testing.assert_allclose(model.predict_proba(table[:1000]), tight.predict_proba(table[:1000]), atol=1e-5)
    assert change != "none" or model.n_passes_ == 2

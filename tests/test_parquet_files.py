"""Files from many writers give the values that pyarrow reads, or an error that names the column or the damage.

The values are seen as users see them: a model with known coefficients predicts the file.
"""

import warnings
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from logitmill import Error, Features, LogisticRegression
from logitmill.errors import DataWarning
from tests.reference import fitted, newton

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data" / "parquet"
FILES = sorted(FOLDER.glob("parquet-testing/*.parquet"))
pytestmark = pytest.mark.skipif(not FILES, reason="the public data sets are not beside the checkout")


def as_number(value):
    if isinstance(value, datetime):
        return (value - datetime(1970, 1, 1)) / timedelta(days=1)
    return np.nan if value is None else float(value)


def margins(model, data):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        return model.decision_function(data)


def numbers_read(data, name, is_time):
    """Trained on -1 and 1, a model's margin is its slope times the value, and 0 for a gap."""
    column = pa.array([-1, 1], pa.date32() if is_time else None)
    model = LogisticRegression(fit_intercept=False).fit(pa.table({name: column}), [0, 1])
    return margins(model, data) / model.coef_[0, 0]


def assert_levels_read(data, name, column):
    """Each level has its own share of positives, and so its own margin."""
    levels = list(dict.fromkeys(column.to_pylist()))
    successes = np.arange(1.0, len(levels) + 1)
    model = LogisticRegression().fit(
        pa.table({name: pa.array(levels, column.type)}), successes, trials=np.full(len(levels), len(levels) + 2)
    )
    np.testing.assert_array_equal(margins(model, data), margins(model, pa.table({name: column})))


@pytest.mark.parametrize(
    "path", [p for p in FILES if "corrupt" not in p.name and "int96" not in p.name], ids=lambda path: path.stem
)
def test_each_column_gives_what_pyarrow_reads(path):
    table = pq.read_table(path)
    for name, column in zip(table.schema.names, table.columns, strict=True):
        if pa.types.is_nested(column.type):
            with pytest.raises(Error, match=rf"'{name}'.*exclude"):
                LogisticRegression(features=[name]).fit(path, np.arange(len(table)) % 2)
        elif "binary" in str(column.type) or "string" in str(column.type):
            assert_levels_read(path, name, column)
        else:
            expected = np.nan_to_num([as_number(value) for value in column.to_pylist()])
            found = numbers_read(path, name, pa.types.is_temporal(column.type))
            np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-12, err_msg=name)


def test_int96_never_overflows_silently():
    """Row 2 is in the year 9999, beyond nanoseconds. Row 5 overflowed when Spark wrote it."""
    path = FOLDER / "parquet-testing/int96_from_spark.parquet"
    with pytest.raises(Error, match=r"row 5 of .*column 'a'.*overflowed"):
        numbers_read(path, "a", is_time=True)
    # With one row of each class, the margin is zero half way between them.
    model = LogisticRegression(alpha=1e12).fit(path, [0, 0, 1, 0, 0, 0], [0, 1, 1, 0, 0, 0])
    middle = (as_number(datetime(2024, 1, 1, 1)) + as_number(datetime(9999, 12, 31, 3))) / 2
    assert -model.intercept_[0] / model.coef_[0, 0] == pytest.approx(middle, rel=1e-8)


@pytest.mark.parametrize("path", [p for p in FILES if "corrupt" in p.name], ids=lambda path: path.stem)
def test_a_bad_checksum_is_an_error(path):
    with pytest.raises(Error, match=rf"{path.name}.*damaged.*checksum"):
        LogisticRegression().fit(path, np.arange(pq.read_metadata(path).num_rows) % 2)


def test_spark_vectors():
    rows = pq.read_table(FOLDER / "spark_vector_udt").to_pylist()
    X, y = [row["features"]["values"] for row in rows], np.array([row["label"] for row in rows])
    model = LogisticRegression().fit(FOLDER / "spark_vector_udt", "label")
    np.testing.assert_allclose(fitted(model), newton(X, y)[0], rtol=1e-6)


@pytest.mark.parametrize("name", ["hive_partitioned", "hive_null_partition", "hive_escaped_partition"])
def test_hive_folders(name):
    table = ds.dataset(FOLDER / name, partitioning="hive").to_table()
    y = np.arange(len(table)) % 2
    for features in (Features(), Features(categorical=table.schema.names)):
        found, expected = (LogisticRegression(features=features).fit(data, y) for data in (FOLDER / name, table))
        assert found.terms_ == expected.terms_
        np.testing.assert_allclose(fitted(found), fitted(expected), rtol=1e-6, atol=1e-8)

"""Seeded data with every kind of column, and models that between them use every kind of term."""

import warnings
from contextlib import contextmanager
from datetime import date, datetime, timedelta, timezone
from functools import cache

import numpy as np
import pyarrow as pa

from logitmill import Features, LogisticRegression
from logitmill.errors import DataWarning

ROWS = 600
_START = datetime(2021, 3, 4, 5, 6, 7)


@contextmanager
def quietly():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        yield


def fitted(table, label="y", offset=None, **settings):
    with quietly():
        return LogisticRegression(**settings).fit(table, label, offset=offset)


def expected(model, table):
    with quietly():
        return model.predict_proba(table)


def as_rows(table):
    """As a user would write them: the float32 level 0.1 is 0.1, and not 0.10000000149."""
    if "nanos" in table.column_names and table["nanos"].type.unit == "ns":  # Python has no such type, so as days.
        days = table["nanos"].cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy() / 86_400e9
        table = table.drop_columns("nanos").append_column("nanos", [days])
    rows = table.to_pylist()
    for row in rows:
        if row.get("ratio") and row["ratio"] < 1:
            row["ratio"] = round(row["ratio"], 7)
    return rows


def _mixed(seed, rows, is_later):
    """Later data has levels that training lacked, and gaps in columns that were complete."""
    rng = np.random.default_rng(seed)

    def column(values, kind=None, gaps=True):
        values = values.tolist() if isinstance(values, np.ndarray) else values
        return pa.array([None if (gaps or is_later) and rng.random() < 0.1 else value for value in values], kind)

    def pick(seen, unseen):
        options = seen + unseen * is_later
        return [options[k] for k in rng.integers(len(options), size=rows)]

    moments = [_START + timedelta(microseconds=int(k)) for k in rng.integers(10**13, size=rows)]
    moments[0] = moments[0].replace(microsecond=999_999)
    zoned = [moment.replace(tzinfo=timezone(timedelta(hours=2))) for moment in moments[::-1]]
    return pa.table(
        {
            "x": column(np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows))),
            "complete": column(rng.normal(size=rows), gaps=False),
            "single": column(rng.normal(size=rows), pa.float32()),
            "far": column(1e9 + rng.normal(size=rows)),
            "count": column(rng.integers(-5, 20, rows), pa.int32()),
            "flag": column(rng.random(rows) < 0.4),
            "tenths": column(rng.integers(-9, 9, rows) / 10),
            "day": column([date(2020, 1, 1) + timedelta(int(k)) for k in rng.integers(6 + is_later, size=rows)]),
            "moment": column(moments, pa.timestamp("us")),
            "nanos": column(moments[::-1], pa.timestamp("ns")),
            "zoned": column(zoned, pa.timestamp("us", "+02:00")),
            "city": column(pick(["Paris", "paris", "Oslo", "Oslo ", ""], ["Rome"])),
            "kind": column(pick(["a", "b", "c"], ["z"]), gaps=False).dictionary_encode(),
            "rare": column([f"r{k}" for k in rng.geometric(0.15, rows)]),
            "blob": column(pick([b"ab", b"\0c", b""], [b"new"])),
            "code": column(pick([-3, 0, 7, 100], [8])),
            "id": column(pick([2**60, 2**60 + 1, 5], [2**60 + 2])),
            "ratio": column(pick([0.1, 2.5, 1e-7, 3e10, np.nan], [0.2]), pa.float32()),
            "vector": column([column(row).to_pylist() for row in rng.normal(size=(rows, 3))], pa.list_(pa.float64())),
            "exposure": rng.normal(size=rows),
            "y": rng.integers(2, size=rows),
            "three": rng.choice(["lo", "mid", "top"], rows),
        }
    )


TRAINING, LATER = _mixed(0, ROWS, is_later=False), _mixed(1, 150, is_later=True)

_NUMBERS = ["x", "complete", "single", "far", "count", "flag", "day", "moment", "nanos", "zoned"]
_TYPED_LEVELS = ["code", "id", "flag", "day", "ratio", "tenths"]
_CROSSED = Features(
    columns=["x", "complete", "count", "city", "kind", "code"],
    categorical=["code"],
    bins={"count": 4},
    crosses=[("city", "kind"), ("code", "kind"), ("x", "city"), ("kind", "single"), ("x", "complete")],
    min_count=20,
)
_BINS = {"x": 7, "complete": 4, "far": 5, "tenths": 40, "day": 3, "moment": 300, "nanos": 300, "zoned": 9, "flag": 2}

CASES = {
    "numbers": {"features": _NUMBERS},
    "no intercept": {"features": ["x", "count", "city"], "fit_intercept": False},
    "dropped gaps": {"features": Features(columns=["x", "count", "city"], missing="drop")},
    "text levels": {"features": ["city", "kind", "rare", "blob"]},
    "typed levels": {"features": Features(columns=_TYPED_LEVELS, categorical=_TYPED_LEVELS)},
    "references": {"features": Features(columns=["x", "city", "kind"], reference={"city": "Oslo"}), "alpha": 0},
    "pooled": {"features": Features(columns=["rare", "x"], min_count=25), "alpha": 0},
    "lasso": {"features": ["x", "rare", "city"], "l1_ratio": 1, "alpha": 2},
    "bins": {"features": Features(columns=list(_BINS), bins=_BINS)},
    "crosses": {"features": _CROSSED},
    "offset": {"features": ["x", "city"], "offset": "exposure"},
    "softmax": {"features": _CROSSED, "label": "three"},
    "one against the rest": {"features": ["x", "city"], "label": "three", "positive": "mid"},
    "vectors": {"features": ["x", "vector", "count"], "label": "three"},
    "hashed": {
        "features": Features(
            columns=["rare", "code"], crosses=[("city", "kind")], hashed={"rare": 8, "code": 5, "city:kind": 16}
        )
    },
}


@cache
def case(name):
    return fitted(TRAINING, **CASES[name])

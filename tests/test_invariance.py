"""One table gives one model, however it is typed, ordered, split into files or passed in."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from logitmill import Features, LogisticRegression

WHOLE = [pa.int16(), pa.int64(), pa.uint8(), pa.uint64(), pa.float16(), pa.float32(), pa.decimal128(22, 2)]
TEXT = [pa.string(), pa.large_string(), pa.binary(), pa.dictionary(pa.int16(), pa.string())]
TYPES = {"n": WHOLE, "k": WHOLE, "w": WHOLE, "x": [pa.float32(), pa.float64()], "g": TEXT, "h": TEXT, "y": TEXT}


def draw_table(random):
    rows = random.integers(150, 400)

    def with_nulls(values):
        return pa.array(values, mask=random.random(rows) < 0.1)

    return pa.table(
        {
            "n": with_nulls(random.integers(100, size=rows)),
            "k": with_nulls(random.choice([0, 3, 20, 100], rows)),
            "x": with_nulls(random.integers(-999, 999, rows) / 64),
            "g": with_nulls(random.choice(["a", "B", "é/ f", "c=d"], rows)).cast(pa.string()),
            "h": [f"h{n}" for n in random.zipf(1.5, rows)],
            "w": random.integers(4, size=rows),
            "y": random.choice(["no", "yes", "maybe"][: random.integers(2, 4)], rows),
        }
    )


def draw_settings(random):
    options = [{"bins": {"n": 4}}, {"hashed": {"h": 16}}, {"crosses": [("g", "k"), ("g", "x")]}, {"min_count": 5}]
    options += [{"missing": "drop"}, {"reference": {"k": 3}}]
    chosen = {name: value for option in options if random.random() < 0.4 for name, value in option.items()}
    return {"features": Features(categorical=["k"], **chosen), "standardize": random.random() < 0.5}


def retyped(table, random, portable=False):
    def choose(name):
        kinds = [kind for kind in TYPES[name] if not (portable and kind in (pa.float16(), pa.binary()))]
        kind, column = kinds[random.integers(len(kinds))], table[name]
        return column.cast(kind) if name not in "nkw" or kind != pa.float16() else column.cast("f4").cast(kind)

    return pa.table({name: choose(name) for name in random.permutation(table.schema.names).tolist()})


def as_files(table, random, folder):
    cuts = [0, *sorted(random.integers(len(table), size=3)), len(table)]
    for k in range(4):
        options = {"row_group_size": int(random.integers(5, 100)), "use_dictionary": random.random() < 0.5}
        pq.write_table(retyped(table[cuts[k] : cuts[k + 1]], random), folder / f"{k}.parquet", **options)
    return folder


def as_hive(table, random, folder):
    ds.write_dataset(table, folder, format="parquet", partitioning=["g", "k"], partitioning_flavor="hive")
    return folder if random.random() < 0.5 else ds.dataset(folder, partitioning="hive")


def as_csv(table, random, folder):
    options = pyarrow.csv.WriteOptions(delimiter=random.choice(list(",;\t")))
    pyarrow.csv.write_csv(table.select(random.permutation(table.schema.names).tolist()), folder / "a.csv", options)
    return folder / "a.csv"


def as_table(table, random, _):
    return pa.Table.from_batches(retyped(table, random).to_batches(int(random.integers(1, 100))))


def as_stream(table, random, _):
    return as_table(table, random, _).to_reader()


def as_pandas(table, random, _):
    return retyped(table, random).to_pandas()


def as_polars(table, random, _):
    return pl.from_arrow(retyped(table, random, portable=True))


def as_duckdb(table, random, _):
    return duckdb.from_arrow(retyped(table, random, portable=True))


@pytest.mark.parametrize("seed", range(8))
def test_one_table_gives_one_model(tmp_path, seed):
    random = np.random.default_rng(seed)
    table, settings = draw_table(random), draw_settings(random)
    expected = LogisticRegression(**settings).fit(table, "y", "w")
    for form in (as_files, as_hive, as_csv, as_table, as_stream, as_pandas, as_polars, as_duckdb):
        folder = tmp_path / form.__name__
        folder.mkdir()
        data = form(table.take(random.permutation(len(table))), random, folder)
        model = LogisticRegression(**settings, n_jobs=int(random.integers(1, 3))).fit(data, "y", "w")
        assert sorted(model.terms_) == sorted(expected.terms_), form.__name__
        assert model.classes_.tolist() == expected.classes_.tolist()
        order = [model.terms_.index(term) for term in expected.terms_]
        np.testing.assert_allclose(model.coef_[:, order], expected.coef_, atol=1e-6, err_msg=form.__name__)
        np.testing.assert_allclose(model.intercept_, expected.intercept_, atol=1e-6)

"""Folders, filters, datasets, frames and streams, in training and in prediction."""

import subprocess
import sys
from datetime import date

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from logitmill import CSV, Error, Features, LogisticRegression
from logitmill.errors import DataWarning
from tests.reference import fitted


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    columns = {"i": np.arange(120), "x": random.normal(size=120), "g": random.choice(["ab", "ac", "b"], 120)}
    return pa.table(columns | {"y": random.integers(2, size=120)})


def write(table, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)
    return path


def assert_same_fit(data, expected, settings=None, **options):
    found = LogisticRegression(**settings or {}).fit(data, "y", **options)
    wanted = LogisticRegression(**settings or {}).fit(expected, "y")
    assert found.terms_ == wanted.terms_
    np.testing.assert_allclose(fitted(found), fitted(wanted), rtol=1e-6, atol=1e-8)
    return found


def constant(table, **values):
    for name, value in values.items():
        table = table.append_column(name, pa.repeat(value, len(table)))
    return table


def test_hive_keys_become_columns_and_other_files_are_skipped(table, tmp_path):
    write(table[:60], tmp_path / "year=2020/code=007/a.parquet")
    write(table[60:], tmp_path / "year=2021/code=7/part-0")
    for junk in ("_SUCCESS", ".a.parquet.crc", "_temporary/0/a.parquet", ".git/HEAD", "README.md"):
        (tmp_path / junk).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / junk).write_text("junk")
    whole = pa.concat_tables([constant(table[:60], year=2020, code="007"), constant(table[60:], year=2021, code="7")])
    for data in (tmp_path, f"{tmp_path}/year=*", f"{tmp_path}/**/*a*", sorted(tmp_path.glob("year=*/*/*"))):
        model = assert_same_fit(data, whole)
    np.testing.assert_allclose(model.predict_proba(tmp_path / "year=2021"), model.predict_proba(whole[60:]))
    assert_same_fit(tmp_path / "year=2021", constant(table[60:], code=7))
    assert_same_fit(tmp_path, whole[60:], filter=pc.field("code") == "7")


def test_a_key_that_was_a_number_may_be_padded_later(table, tmp_path):
    model = LogisticRegression().fit(table, "y")
    write(table[3:4].drop_columns("i"), tmp_path / "i=003/a.parquet")
    np.testing.assert_allclose(model.predict_proba(tmp_path), model.predict_proba(table[3:4]))


def test_a_folder_of_csv_files_with_keys(table, tmp_path):
    ds.write_dataset(table, tmp_path, format="csv", partitioning=["g"], partitioning_flavor="hive")
    assert_same_fit(tmp_path, table)
    assert_same_fit(tmp_path, table.filter(pc.field("g") != "b"), filter=pc.field("g") != "b")


def test_files_may_differ_in_order_width_and_nullability(table, tmp_path):
    narrow = pa.schema([("y", "bool"), pa.field("i", pa.int8(), False), ("g", "large_string"), ("x", "f8")])
    write(table[:40].select(narrow.names).cast(narrow), tmp_path / "a.parquet")
    write(table[40:80].set_column(2, "g", table["g"][40:80].dictionary_encode()), tmp_path / "b.parquet")
    last = table[80:].set_column(1, "x", pa.nulls(40)).set_column(2, "g", pa.nulls(40))
    write(last.set_column(0, "i", last["i"].cast("f4")), tmp_path / "c.parquet")
    write(table[:0], tmp_path / "d.parquet")
    assert_same_fit(tmp_path, pa.concat_tables([table[:80], last.cast(table.schema)]).select(narrow.names))


def test_a_wider_file_is_not_squeezed_into_the_first(t8, tmp_path):
    write(t8[:4].set_column(0, "x", t8["x"][:4].cast("f4")), tmp_path / "a.parquet")
    write(t8[4:].set_column(0, "x", [[1e40] * 4]), tmp_path / "b.parquet")
    assert LogisticRegression(alpha=0).fit(tmp_path, "y").coef_[0, 0] * 1e40 == pytest.approx(2 * np.log(3))


@pytest.mark.parametrize("lacking", ["a", "b"])
def test_a_file_that_lacks_a_column_is_named(t8, tmp_path, lacking):
    for name in "ab":
        write(t8.drop_columns("x") if name == lacking else t8, tmp_path / f"{name}.parquet")
    for data in (tmp_path, ds.dataset(tmp_path, schema=t8.schema)):
        with pytest.raises(Error, match=rf"{lacking}\.parquet' has no column 'x'"):
            LogisticRegression().fit(data, "y")
    assert LogisticRegression(features=Features(exclude=["x"])).fit(tmp_path, "y").terms_ == []


def test_types_that_cannot_be_reconciled_are_named(t8, tmp_path):
    write(t8, tmp_path / "a.parquet")
    write(t8.set_column(0, "x", t8["x"].cast("str")), tmp_path / "b.parquet")
    with pytest.raises(Error, match=r"'x' is 'string' in .*b\.parquet.*'double' in .*a\.parquet"):
        LogisticRegression().fit(tmp_path, "y")


@pytest.mark.parametrize(
    ("marker", "data", "name"),
    [
        ("_delta_log/0.json", "k=1/a.parquet", "Delta.*deltalake"),
        (".hoodie/hoodie.properties", "2024/01/a.parquet", "Hudi.*hudi"),
        ("metadata/v1.metadata.json", "data/k=1/a.parquet", "Iceberg.*pyiceberg"),
    ],
)
def test_table_formats_are_refused_however_their_files_are_named(t8, tmp_path, marker, data, name):
    path = write(t8, tmp_path / "table" / data)
    write(t8, tmp_path / "table" / marker)
    for given in (tmp_path / "table", tmp_path, path.parent, f"{tmp_path}/table/**/*.parquet", [path], path):
        with pytest.raises(Error, match=name):
            LogisticRegression().fit(given, "y")


@pytest.mark.parametrize(
    ("given", "message"),
    [("a.parquett", r"does not exist.*'a\.parquet'"), ("*.pq", "no data files"), ("b", "not a Parquet")],
)
def test_a_wrong_path_is_explained(t8, tmp_path, given, message):
    (tmp_path / "b").write_bytes(write(t8, tmp_path / "a.parquet").read_bytes()[:-20])
    with pytest.raises(Error, match=message):
        LogisticRegression().fit(tmp_path / given, "y")


def test_a_remote_table_format_is_refused(t8, tmp_path):
    remote, root = pytest.importorskip("fsspec").filesystem("memory"), f"/{tmp_path.name}"
    remote.pipe(f"{root}/k=1/a.parquet", write(t8, tmp_path / "a.parquet").read_bytes())
    assert_same_fit(f"memory://{root}", constant(t8, k=1))
    remote.pipe(f"{root}/_delta_log/0.json", b"{}")
    for given in (root, f"{root}/k=1", f"{root}/*/*.parquet"):
        with pytest.raises(Error, match="Delta"):
            LogisticRegression().fit(f"memory://{given}", "y")


FILTERS = [
    pc.field("i") >= 50,
    pc.field("x") > 0,
    pc.field("x") != 1,
    ~(pc.field("x") > 0),
    pc.field("x").is_nan() | (pc.field("i") < 20),
    pc.field("g") == "b",
    pc.field("g") > "ab",
    pc.field("g").isin(["ab", "b"]),
    pc.starts_with(pc.field("g"), "a"),
    pc.utf8_upper(pc.field("g")) != "B",
]


@pytest.mark.parametrize("expression", FILTERS, ids=lambda expression: str(expression)[:20])
def test_a_filter_keeps_the_rows_that_arrow_does(table, tmp_path, expression):
    x = np.r_[np.tile([1, np.nan], 10), table["x"].to_numpy()[20:]]  # The first statistics say that x is always 1.
    table = table.set_column(1, "x", [x])
    for data in (table, table.to_reader(), write(table, tmp_path / "a.parquet", row_group_size=20)):
        assert_same_fit(data, table.filter(expression), filter=expression)


def test_a_filter_never_reads_the_row_groups_that_it_rules_out(table, tmp_path):
    path = write(table, tmp_path / "a.parquet", row_group_size=40)
    with open(path, "r+b") as file:
        file.seek(4)
        file.write(bytes(100))
    with pytest.raises(Error, match="damaged"):
        LogisticRegression().fit(path, "y")
    assert_same_fit(path, table[40:], filter=pc.field("i") >= 40)
    write(table, tmp_path / "hive/k=2/a.parquet")
    write(table, tmp_path / "hive/k=1/a.parquet").write_bytes(path.read_bytes())
    assert_same_fit(tmp_path / "hive", constant(table, k=2), filter=(pc.field("k") == 2) & (pc.field("x") != 7))


def test_arrays_line_up_with_the_rows_before_the_filter(table, tmp_path):
    path, weights = write(table, tmp_path / "a.parquet", row_group_size=16), np.arange(120.0)
    settings = {"features": ["x", "g"]}
    found = LogisticRegression(**settings).fit(path, table["y"], weights, filter=pc.field("i") >= 50)
    np.testing.assert_allclose(fitted(found), fitted(LogisticRegression(**settings).fit(table[50:], "y", "i")))


def test_a_filter_does_not_make_a_feature_of_a_stored_index(table, tmp_path):
    table.to_pandas().set_index("i").to_parquet(tmp_path / "a.parquet", index=True)
    assert_same_fit(tmp_path, table[50:].drop_columns("i"), filter=pc.field("i") >= 50)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (pc.field("nope") > 1, "nope"),
        (pc.field("g") > 1, "does not fit"),
        (pc.field("i") < 0, "no rows"),
        (pc.field("y") / pc.field("i") < 9, "divide by zero"),
        ("i > 3", "pyarrow expression"),
    ],
)
def test_a_mistaken_filter_is_explained(table, tmp_path, expression, message):
    for data in (table, write(table, tmp_path / "a.parquet")):
        with pytest.raises(Error, match=message):
            LogisticRegression().fit(data, "y", filter=expression)


def test_a_dataset_gives_the_rows_and_columns_that_it_would_scan(table, tmp_path):
    write(table[:60], tmp_path / "a.parquet", row_group_size=20)
    write(constant(table[60:], later=1.0), tmp_path / "b.parquet", row_group_size=20)
    whole = ds.dataset(tmp_path)
    first, second = whole.get_fragments()
    for dataset in (
        whole,
        whole.filter(pc.field("i") > 30),
        ds.dataset(tmp_path, schema=pa.schema([("g", "str"), ("x", "f8"), ("y", "i8")])),
        ds.dataset(tmp_path, schema=pa.schema([("x", "f8"), ("i", "str"), ("y", "i8")])),
        ds.FileSystemDataset([first, second.subset(row_group_ids=[1])], whole.schema, whole.format, whole.filesystem),
        ds.dataset(table),
        ds.dataset([whole, ds.dataset(table)]),
        whole.scanner(columns=["x", "y"]),
    ):
        assert_same_fit(dataset, dataset.to_table())


def test_a_dataset_keeps_the_types_of_its_keys(table, tmp_path):
    write(table[:60], tmp_path / "2024-01-01/7/a.parquet")
    write(table[60:], tmp_path / "2024-01-09/8/a.parquet")
    dataset = ds.dataset(tmp_path, partitioning=ds.partitioning(pa.schema({"day": pa.date32(), "shop": pa.string()})))
    assert assert_same_fit(dataset, dataset.to_table()).terms_[-3:] == ["day", "shop=7", "shop=8"]
    later = pc.field("day") > date(2024, 1, 5)
    assert_same_fit(dataset, dataset.to_table(filter=later), filter=later)


def test_a_dataset_with_dictionary_and_null_keys(table, tmp_path):
    write(table[:60], tmp_path / "k=a/a.parquet")
    write(table[60:], tmp_path / "k=__HIVE_DEFAULT_PARTITION__/a.parquet")
    expected = table.append_column("k", [["a"] * 60 + [None] * 60])
    for partitioning in ("hive", ds.HivePartitioning.discover(infer_dictionary=True)):
        dataset = ds.dataset(tmp_path, partitioning=partitioning)
        assert_same_fit(dataset, expected)
        assert_same_fit(dataset, expected[60:], filter=pc.field("k").is_null())


def test_pandas_types(table):
    frame = table.to_pandas().set_index(np.arange(120)[::-1])
    frame = frame.assign(i=frame.i.mask(frame.i % 9 == 0), g=frame.g.mask(frame.i % 7 == 0), b=frame.x > 0)
    expected = pa.Table.from_pandas(frame, preserve_index=False)
    for variant in (
        frame,
        frame.convert_dtypes(),
        frame.convert_dtypes(dtype_backend="pyarrow"),
        frame.astype({"g": pd.CategoricalDtype(["b", "unused", "ac", "ab"], ordered=True)}),
        frame.astype({"g": object, "i": object, "b": object}),
        frame.astype({"b": pd.SparseDtype(bool), "i": pd.SparseDtype(float)}),
    ):
        model = assert_same_fit(variant, expected)
        np.testing.assert_allclose(model.predict_proba(variant), model.predict_proba(expected))


def test_pandas_cut_gives_levels(table):
    frame = table.to_pandas().assign(i=pd.cut(np.arange(120), [0, 50, 200]))
    assert_same_fit(frame, frame.assign(i=[None] + ["(0, 50]"] * 50 + ["(50, 200]"] * 69))


def test_a_column_of_mixed_objects_is_named(table):
    with pytest.raises(Error, match="'g'"):
        LogisticRegression().fit(table.to_pandas().assign(g=[1, "a"] * 60), "y")


@pytest.mark.parametrize("name", [None, "id"])
def test_a_stored_pandas_index_is_no_feature(table, tmp_path, name):
    frame = table.to_pandas().set_index(pd.Index(np.arange(120) ** 2, name=name))
    frame.to_parquet(tmp_path / "a.parquet")
    stored = pa.Table.from_pandas(frame)
    for data in (frame, tmp_path, ds.dataset(tmp_path), stored, stored.to_reader()):
        assert_same_fit(data, table)


@pytest.mark.parametrize("text", [pl.String, pl.Categorical, pl.Enum(["b", "ac", "ab", "unused"])])
def test_polars_frames(table, text):
    frame = pl.from_arrow(table).with_columns(pl.col("g").cast(text))
    for data in (pl.concat([frame[:50], frame[50:]], rechunk=False), frame.lazy()):
        assert_same_fit(data, table)
    assert_same_fit(frame.lazy().filter(pl.col("i") > 9), table[10:])


def test_a_polars_column_of_objects_is_named(table):
    frame = pl.from_arrow(table).with_columns(pl.Series("odd", [object()] * 120, pl.Object))
    with pytest.raises(Error, match="'odd'"):
        LogisticRegression().fit(frame, "y")


def test_a_lazy_frame_computes_only_the_columns_in_use(table):
    frame = pl.from_arrow(table).lazy().with_columns(fails=pl.col("g").cast(pl.Int8))
    assert_same_fit(frame, table[9:], {"features": ["x"]}, filter=pc.field("i") >= 9)


@pytest.mark.parametrize("make", [pd.Series, pl.Series, lambda values: pa.chunked_array([values])])
def test_a_series_is_not_a_table(make):
    with pytest.raises(Error, match="Reshape"):
        LogisticRegression().fit(make([1.0, 2.0]), [0, 1])


def test_a_duckdb_query(table):
    rows = duckdb.from_arrow(table).project("i::HUGEINT AS i, x, g::ENUM('b', 'ab', 'ac') AS g, y")
    assert_same_fit(rows, table)


def test_a_stream_is_read_once_and_its_failure_is_not_an_end(table):
    def batches(error=None):
        yield from table.to_batches(7)
        if error:
            raise error

    reader = pa.RecordBatchReader.from_batches(table.schema, batches())
    assert_same_fit(reader, table)
    with pytest.raises(Error, match="no rows"):
        LogisticRegression().fit(reader, "y")
    with pytest.raises(Error, match="lost"):
        LogisticRegression().fit(pa.RecordBatchReader.from_batches(table.schema, batches(OSError("lost"))), "y")


def as_csv(table, path):
    table.to_pandas().to_csv(path.with_suffix(".csv"), index=False)
    return path.with_suffix(".csv")


CARRIERS = {
    "parquet": lambda table, path: write(table, path, row_group_size=7),
    "dataset": lambda table, path: ds.dataset(write(table, path)),
    "csv": as_csv,
    "pandas": lambda table, _: table.to_pandas(),
    "polars": lambda table, _: pl.from_arrow(table),
    "lazy": lambda table, _: pl.from_arrow(table).lazy(),
    "duckdb": lambda table, _: duckdb.from_arrow(table),
    "batch": lambda table, _: pa.record_batch([c.combine_chunks() for c in table.columns], table.schema.names),
}


@pytest.mark.parametrize("carrier", CARRIERS)
def test_prediction_on_each_kind_of_input(table, tmp_path, carrier):
    model = LogisticRegression(features=["x", "g"]).fit(table, "y")
    effects = dict(zip(model.terms_, model.coef_[0], strict=True))
    x, g = [None, *table["x"].to_pylist()[1:]], [*table["g"].to_pylist()[:-2], "new", None]
    new = pa.table({"extra": table["i"], "g": g, "x": x})
    filled = np.array([table["x"].to_numpy().mean(), *x[1:]])
    expected = model.intercept_ + effects["x"] * filled + [effects.get(f"g={level}", 0) for level in g]
    with pytest.warns(DataWarning) as caught:
        np.testing.assert_allclose(model.decision_function(CARRIERS[carrier](new, tmp_path / "a")), expected)
    assert [str(warning.message).split(": ")[1][:12] for warning in caught] == ["'g' in 2 row", "'x' in 1 row"]
    assert model.predict_proba(CARRIERS[carrier](new[:0], tmp_path / "b")).shape == (0, 2)
    with pytest.raises(Error, match="no column 'x'"):
        model.predict(CARRIERS[carrier](new.drop_columns("x"), tmp_path / "c"))
    with pytest.raises(Error, match="'x'"):
        model.predict(CARRIERS[carrier](new.set_column(2, "x", new["g"]), tmp_path / "d"))


def test_csv_cells_are_read_as_their_columns_were_in_training(tmp_path):
    levels = {"zip": ["007", "7", "x"], "k": [1, 2, None], "b": [True, False, True]}
    table = pa.table({name: values * 2 for name, values in levels.items()} | {"y": [0, 1, 1, 0, 1, 0]})
    model = LogisticRegression(features=Features(categorical=["k", "b"])).fit(table, "y")
    (tmp_path / "a.csv").write_text("zip,k,b\n007,1.0,True\n7,2.0,FALSE\n")
    np.testing.assert_allclose(model.predict_proba(CSV(tmp_path / "a.csv")), model.predict_proba(table[:2]))


def test_files_need_neither_pandas_nor_scikit_learn(table, tmp_path):
    extra = {"day": [date(2024, 1, 1), None] * 60, "v": [[1, 2], None] * 60, "f": [0.5, 1.5] * 60}
    for key in "ab":
        write(pa.table(table.to_pydict() | extra), tmp_path / f"data/k={key}/n=1/a.parquet")
    as_csv(table.append_column("f", [extra["f"]]), tmp_path / "a")
    script = """
import sys
from logitmill import Features, LogisticRegression
features = Features(categorical=["f"], reference={"f": 1.5}, crosses=[("g", "f"), ("g", "x")], bins={"i": 3})
for data in ("data", "a.csv"):
    model = LogisticRegression(features=features).fit(data, "y")
    model.predict(data), model.predict_to(data, "out.parquet", keep=["g"]), str(model.summary())
    assert not {"pandas", "sklearn"} & set(sys.modules), data
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_a_polars_frame_in_chunks_is_not_joined():
    import polars

    from logitmill.sources.memory import as_column

    parts = [polars.Series("x", [1.0, None]), polars.Series("x", [3.0])]
    column = as_column(polars.concat(parts, rechunk=False), "x")
    assert column.to_pylist() == [1.0, None, 3.0]
    assert column.chunk(1).buffers()[1].address == parts[1].to_arrow().buffers()[1].address


def test_a_limit_too_small_to_parse_text_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n0,0\n1,0\n0,1\n1,1\n")
    with pytest.raises(Error, match=r"t\.csv.*about 113MiB"):
        LogisticRegression(memory_limit="64MB").fit(tmp_path / "t.csv", "y")
    assert LogisticRegression(memory_limit="113MiB").fit(tmp_path / "t.csv", "y").converged_

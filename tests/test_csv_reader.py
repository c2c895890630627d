import bz2
import csv
import gzip
import lzma
import random
import re
import subprocess
import sys
from datetime import date, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from logitmill import LogisticRegression
from logitmill.errors import Error
from logitmill.sources.csv import CSV, _connection, is_csv, read_csv
from logitmill.sources.types import common_schema

SHARED = Path(__file__).parents[2] / "shared" / "data"
CLEAN = "age,income,city,y\n34,1.5,Zürich,yes\n51,,NA,no\n29,-3.25,New York,no\n"
BODY = CLEAN.partition("\n")[2]
VALUES = {
    "age": [34, 51, 29],
    "income": [1.5, None, -3.25],
    "city": ["Zürich", "NA", "New York"],
    "y": ["yes", "no", "no"],
}
BEYOND_THE_SAMPLE = 100_000


def read_file(path, columns=list, text=(), numbers=(), **options):
    batches, wanted = [], {"columns": columns, "text": text, "numbers": numbers, "memory": 2**29, "threads": 2}
    for batch in read_csv(str(path), CSV(path, **options), **wanted, start_again=batches.clear):
        batches.append(batch)
    plain = [{field.name: getattr(field.type, "value_type", field.type) for field in batch.schema} for batch in batches]
    schema = pa.schema(common_schema([("", types) for types in plain], list(plain[0])))
    return pa.Table.from_batches([batch.cast(schema, safe=False) if schema else batch for batch in batches])


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_file(path, **options)

    return read


UNTIDY = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "byte-order mark": "\ufeff" + CLEAN,
    "title": "Customers\n\n" + CLEAN,
    "title with a comma": "Customers, May\n" + CLEAN,
    "padded title": "Customers,,,\n,,,\n" + CLEAN,
    "title over semicolons": "Customers\n" + CLEAN.replace(",", ";"),
    "title with other line ends": "Customers\n" + CLEAN.replace("\n", "\r\n"),
    "title with a line break": '\ufeff"Customers\nin May"\r\n' + CLEAN.replace("\n", "\r\n"),
    "title with a stray quote": 'Buyers of 5" pipe\n' + CLEAN,
    "blank rows": "\n" + CLEAN.replace("yes\n", "yes\n\n  \n,,,\n") + ",,,\n\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "row index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("form", UNTIDY)
def test_untidy_files_give_the_clean_table(read, form):
    table = read(UNTIDY[form])
    assert table.to_pydict() == VALUES
    assert table.schema.types == [pa.int64(), pa.float64(), pa.string(), pa.string()]


@pytest.mark.parametrize("title", ["", "|1x3 Cross validator\n"])
def test_a_file_with_no_header_keeps_its_first_row(read, title):
    assert read(title + BODY).to_pydict() == {f"column{i}": v for i, v in enumerate(VALUES.values())}
    assert read(title + BODY, names=list(VALUES)).to_pydict() == VALUES


def test_a_first_row_with_missing_values_is_neither_title_nor_header(read):
    assert read("NA,1,a\n2,2,b\n3,3,c\n")["column0"].to_pylist() == [None, 2, 3]
    assert read("7,,\n2,2,b\n3,3,c\n")["column0"].to_pylist() == [7, 2, 3]


COMPRESSORS = {
    ".GZ": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize(("extension", "compress"), COMPRESSORS.items())
def test_compressed_files_are_read_and_cut_off_ones_refused(read, extension, compress):
    name = "data.csv" + extension
    assert is_csv(name)
    assert read(compress(CLEAN.encode()), name).to_pydict() == VALUES
    with pytest.raises(Error, match=r"data\.csv"):
        read(compress(CLEAN.encode())[:-12], name)


@pytest.mark.parametrize(("extension", "compress"), COMPRESSORS.items())
def test_joined_streams_are_all_read_and_a_damaged_one_refused(read, extension, compress):
    name, first, second = "data.csv" + extension, compress(CLEAN.encode()), compress(BODY.encode())
    assert read(first + second, name)["age"].to_pylist() == VALUES["age"] * 2
    for damaged in (b"?" + second[1:], second[:12] + second[20:], second[:-12], bytes(4) + second, BODY.encode()):
        with pytest.raises(Error, match=r"Cannot read .*data\.csv"):
            read(first + damaged, name)


def test_other_formats_are_not_csv():
    assert not any(map(is_csv, ["a.parquet", "a.gz", "csv", "a.csv/part.parquet", "a.parquet.gz"]))


@pytest.mark.parametrize("name", ["a*.csv", "a[1].csv", "a?.csv", "it's.csv", "k=v/a.csv", "a\\*.csv"])
def test_a_path_names_one_file(read, name):
    read("age\n1\n", "a1.csv")
    assert read(CLEAN, name).to_pydict() == VALUES


@pytest.mark.parametrize("labels", [["yes", "no"], ["Yes", "No"], ["t", "f"], [0, 1], [True, False]])
def test_labels_come_as_written(read, labels):
    found = read(f"x,y\n1,{labels[0]}\n2,{labels[1]}\n")["y"].to_pylist()
    assert list(map(repr, found)) == list(map(repr, labels))


def test_the_last_row_can_change_a_type(read):
    table = read("a,b,c,d,e,y\n" + "1,,,true,,0\n" * BEYOND_THE_SAMPLE + "1.5,2.5,x,maybe,,1\n")
    assert table.slice(len(table) - 2).to_pydict() == {
        "a": [1, 1.5],
        "b": [None, 2.5],
        "c": [None, "x"],
        "d": ["true", "maybe"],
        "e": [None, None],
        "y": [0, 1],
    }
    assert table.schema.field("y").type == pa.int64()


def test_long_integers_keep_their_digits(read):
    assert read(f"id,y\n{2**62 + 1},a\nNA,b\n")["id"].to_pylist() == [2**62 + 1, None]


@pytest.mark.parametrize("before", [3, BEYOND_THE_SAMPLE])
@pytest.mark.parametrize(("cell", "flag"), [("?", "--null"), ("1,5", "--decimal"), ("1_0", "--categorical")])
def test_text_among_numbers_is_an_error(read, before, cell, flag):
    with pytest.raises(Error) as error:
        read("x;y\n" + "2;a\n" * before + f"{cell};b\n")
    for part in ("data.csv", "'x'", repr(cell), f"row {before:,}", flag):
        assert part in str(error.value)


def test_numbers_after_a_long_run_of_text_do_not_become_a_category(read):
    with pytest.raises(Error, match="'unknown'"):
        read("x,y\n" + "unknown,a\n" * 10_000 + "1,b\n" * 20_000)


@pytest.mark.parametrize(
    ("content", "flag", "options", "expected"),
    [
        ("x;y\n1,5;2,5\n3,5;4,5\n", "--decimal ','", {"decimal": ","}, [1.5, 3.5]),
        ("x;z;y\n1,5;2,5;0\n3,5;4,5;1\n", "--decimal ','", {"decimal": ","}, [1.5, 3.5]),
        ("x;z,w\n1;2,3\n4;5,6\n", "--delimiter", {"delimiter": ";", "decimal": ","}, [1, 4]),
        ("x,y\n1,a\nx,y,z,w\n2,b,3,4\n5,c,6,7\n", "--skip", {"skip": 2}, [2, 5]),
        ("x;y\n1,234.5;a\n7;b\n", "--thousands ','", {"thousands": ","}, [1234.5, 7]),
        ("x;y\n1.234,5;a\n7;b\n", "--thousands '.'", {"thousands": ".", "decimal": ","}, [1234.5, 7]),
        ("x;y\n1\u00a0234;a\n7;b\n", "--thousands ' '", {"thousands": " "}, [1234, 7]),
        ("x,y\n?,a\n?,b\n3,a\n", "--null '?'", {"null": "?"}, [None, None, 3]),
        ("x,y\n01/02/2024,a\n", "--date-format", {"date_format": "%d/%m/%Y"}, [date(2024, 2, 1)]),
        ("x,y\n€,1\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, ["€"]),
        ("x,y\né,1\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, ["é"]),
        ("x,2020\n1,2\n3,4\n", "--header", {"header": True}, [1, 3]),
        ("a,b\nx,y\n1,2\n3,4\n", "--skip", {"skip": 1}, [1, 3]),
        ("x,x\n1,2\n", "--names", {"names": ["x", "z"], "header": True}, [1]),
    ],
)
def test_the_option_that_an_error_names_settles_the_file(read, content, flag, options, expected):
    with pytest.raises(Error) as error:
        read(content)
    assert flag in str(error.value)
    assert read(content, **options)["x"].to_pylist() == expected


@pytest.mark.parametrize(("cell", "options"), [("1,5", {"thousands": ","}), ("1.5", {"decimal": ","})])
def test_an_option_does_not_excuse_the_other_spelling(read, cell, options):
    with pytest.raises(Error, match=cell):
        read(f"x;y\n1;a\n{cell};b\n", **options)


def test_null_applies_to_numbers_and_text(read):
    table = read("x,g\n-999,?\n1,a\n2,b\n", null=["-999", "?"])
    assert table.to_pydict() == {"x": [None, 1, 2], "g": [None, "a", "b"]}


def test_dates_and_times_are_in_utc(read):
    table = read("day,time\n2024-01-31,2024-01-31\nNA,2024-01-31T10:00:00+02:00\n")
    assert table["day"].to_pylist() == [date(2024, 1, 31), None]
    assert table["time"].to_pylist() == [datetime(2024, 1, 31), datetime(2024, 1, 31, 8)]


def test_declared_columns_keep_their_kind(read):
    content = "zip,x,junk,g\n 007,,1,a\n1.50,,?,b\n"
    table = read(content, columns=lambda _: ["x", "zip"], text=["zip"], numbers=["x"])
    assert table.to_pydict() == {"x": [None, None], "zip": ["007", "1.50"]}
    assert table.schema.types == [pa.float64(), pa.string()]
    with pytest.raises(Error, match=r"'g'.*'a'"):
        read(content, columns=lambda _: ["g"], numbers=["g"])


def test_a_row_is_kept_when_only_the_wanted_cells_are_empty(read):
    assert read("x,y\n1,a\n,b\n", columns=lambda _: ["x"])["x"].to_pylist() == [1, None]
    assert len(read("x,y\n1,a\n,b\n", columns=lambda _: [])) == 2


def test_apostrophes_and_hashes_are_text(read):
    assert read("g,x\n'a,1\n#b,2\nc',3\n")["g"].to_pylist() == ["'a", "#b", "c'"]


@pytest.mark.parametrize("before", [0, 3, BEYOND_THE_SAMPLE])
@pytest.mark.parametrize("row", ["4,5", "4", "4,5,a,9", "4,5,a,,9", '4,5,"a'])
def test_a_damaged_row_is_an_error(read, before, row):
    with pytest.raises(Error, match=r"data\.csv"):
        read("x,z,y\n" + "1,2,a\n" * before + row + "\n1,2,b\n1,2,b\n")


@pytest.mark.parametrize("after", [2, BEYOND_THE_SAMPLE])
def test_an_unclosed_quote_never_hides_the_rows_after_it(read, after):
    with pytest.raises(Error, match="quote"):
        read("x,y\n" + "1,a\n" * 1000 + '2,"two\nlines"\n  \n3,"a\n' + "4,b\n" * after)


@pytest.mark.parametrize("last", ["\0", "a"])
@pytest.mark.parametrize("end", ["", "\n\n", "\n  \n", "\nThe end\n"])
def test_a_last_line_that_is_too_long_is_not_dropped(read, last, end):
    with pytest.raises(Error, match="1,048,576 bytes"):
        read("x,y\n" + "1,a\n" * 1000 + "2," + last * 5_000_000 + end)


def test_a_date_format_applies_to_dates_that_look_like_integers(read):
    table = read("day,n\n31012024,20240131\n15022024,7\n", date_format="%d%m%Y")
    assert table.to_pydict() == {"day": [date(2024, 1, 31), date(2024, 2, 15)], "n": [20240131, 7]}


def test_an_error_shows_the_no_break_space_that_caused_it(read):
    with pytest.raises(Error, match=re.escape(r"has '12\xa0'")):
        read("x,y\n1,a\n12\u00a0,b\n")


@pytest.mark.parametrize("before", [2, 150])
def test_a_last_row_that_is_longer_does_not_make_a_title_of_the_rest(read, before):
    with pytest.raises(Error, match=f"Line: {before + 2}.*4,5,a,9"):
        read("x,z,y\n" + "1,2,a\n" * before + "4,5,a,9\n")


@pytest.mark.parametrize("late", ["  \n7,2.5,b\n", ",\n7,2.5,b\n", "7,2.5,b\r\n", "7,2.5,b\r"])
def test_untidy_lines_beyond_the_sample_make_no_difference(read, late):
    table = read("x,z,y\n" + "1,2.5,a\n" * 200_000 + late + "1,2.5,a\n" * 1000)
    assert table["x"].to_pylist() == [1] * 200_000 + [7] + [1] * 1000


@pytest.mark.parametrize("megabytes", [1, 2])
def test_an_odd_row_that_starts_the_last_piece_does_not_hide_that_piece(read, megabytes):
    before, row = megabytes * 2**20 // 8, "1.5,a,b\n"  # The last of these lies across the cut.
    for odd, values in [("NA,a,b\n", [None]), ("7,a,b\r\n", [7]), ("  \n", [])]:
        assert read("x,z,y\n" + row * before + odd + row * 50)["x"].to_pylist()[before:] == values + [1.5] * 50
    for odd in ["?,a,b\n", "7,a\n"]:
        with pytest.raises(Error, match=re.escape(odd[:1])):
            read("x,z,y\n" + row * before + odd + row * 50)


@pytest.mark.parametrize(("cell", "value"), [("NA", None), (" ", None), (str(2**62 + 1), 2**62 + 1)])
def test_a_late_cell_that_is_no_plain_number_is_read_as_an_early_one(read, cell, value):
    table = read("x,y\n" + "1,a\n" * 300_000 + f"{cell},b\n")
    assert table["x"].to_pylist() == [1] * 300_000 + [value]


def test_quoted_lines_that_look_like_rows_are_text(read):
    text = "q\n" + "1,2,a\n" * 30 + "z"
    assert read("x,z,y\n" + f'1,2,"{text}"\n' * 20_000)["y"].to_pylist() == [text] * 20_000


def test_a_table_of_text_with_no_header_needs_the_option(read):
    content = "a,b\nc,d\na,d\nc,b\n"
    with pytest.raises(Error, match="--no-header"):
        read(content)
    assert read(content, header=False)["column0"].to_pylist() == ["a", "c", "a", "c"]


def test_a_fit_has_the_same_bits_however_its_file_was_cut_or_started_again(tmp_path):
    rng = random.Random(0)
    rows = [(rng.random(), rng.choice("abc"), rng.randint(0, 1)) for _ in range(1000)] * 150
    late = [None] * (len(rows) - 1000) + [rng.random() for _ in range(1000)]
    table = pa.table([*zip(*rows, strict=True), late], names=["x", "g", "y", "late"])
    pyarrow.csv.write_csv(table, tmp_path / "data.csv")
    fits = [LogisticRegression(n_jobs=jobs).fit(tmp_path / "data.csv", "y") for jobs in (1, 2)]
    assert fits[0].coef_.tolist() == fits[1].coef_.tolist()
    assert fits[0].coef_ == pytest.approx(LogisticRegression().fit(table, "y").coef_, abs=1e-5)


def test_a_damaged_first_row_is_not_a_title(read):
    with pytest.raises(Error, match="--skip"):
        read("1,2\n" + "1,2,3,4\n" * 3)


def test_names_do_not_hide_a_first_row_that_may_be_data(read):
    with pytest.raises(Error, match="--no-header"):
        read("unknown,a\n1,a\n2,b\n", names=["x", "y"])


@pytest.mark.parametrize("form", ["%d/%m/%y", "%m/%d/%Y %H:%M", "%d.%m.%Y", "%d-%b-%Y", "%d %B %Y"])
def test_the_suggested_date_format_reads_the_date(read, form):
    content = f"x;y\n{date(2024, 10, 31):{form}};a\n"
    with pytest.raises(Error, match=re.escape(f"--date-format {form!r}")):
        read(content)
    assert read(content, date_format=form)["x"].to_pylist() == [date(2024, 10, 31)]


def test_a_file_with_no_rows(read):
    table = read("x,y\n")
    assert (table.column_names, len(table)) == (["x", "y"], 0)
    with pytest.raises(Error, match="is empty"):
        read("")


@pytest.mark.parametrize(
    "options",
    [{"decimal": ";"}, {"thousands": "."}, {"skip": -1}, {"names": "ab"}, {"encoding": "rot13"}, {"null": 9}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(Error, match=next(iter(options))):
        CSV("data.csv", **options)


@pytest.mark.parametrize("last", ["b", "two\nlines"])
def test_rows_keep_their_order_across_threads(read, last):
    rows = 300_000
    content = "i,g\n" + "".join(f"{i},{'level' * 4}\n" for i in range(rows)) + f'{rows},"{last}"\n'
    table = read(content)
    assert table["i"].to_pylist() == list(range(rows + 1))
    assert table["g"][-1].as_py() == last


@pytest.mark.parametrize("seed", range(12))
def test_what_the_standard_library_writes_comes_back(tmp_path, seed):
    rng = random.Random(seed)
    makers = [
        lambda: rng.randint(-(10**12), 10**12),
        lambda: rng.gauss(0, 1) * 10.0 ** rng.randint(-20, 20),
        lambda: "a" + "".join(rng.choices("b,;\t'\"#\né ", k=3)) + "z",
        lambda: date.fromordinal(rng.randint(700_000, 740_000)),
    ]
    rng.shuffle(makers)
    rows = [[None if i and rng.random() < 0.1 else make() for i, make in enumerate(makers)] for _ in range(60)]
    with open(tmp_path / "data.csv", "w", newline="", encoding="utf-8") as file:
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(file, delimiter=rng.choice(",;\t|"), quoting=quoting).writerows([list("pqrs"), *rows])
    assert [list(row.values()) for row in read_file(tmp_path / "data.csv").to_pylist()] == rows


@pytest.mark.skipif(not SHARED.exists(), reason="needs the public data sets")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("real/adult.data.gz", {"header": None}),
        ("real/adult.test.gz", {"header": None, "skiprows": 1}),
        ("real/bank-full.csv.gz", {"sep": ";"}),
        ("real/bank-additional-full.csv.gz", {"sep": ";"}),
        ("real/letter-recognition.data", {"header": None}),
        *[(f"published/{path.name}", {}) for path in sorted(SHARED.glob("published/*.csv"))],
    ],
)
def test_public_tables_need_no_options(name, options):
    pandas = pytest.importorskip("pandas")
    frame = pandas.read_csv(SHARED / name, skipinitialspace=True, **options)
    expected = {key if isinstance(key, str) else f"column{key}": frame[key].tolist() for key in frame}
    assert read_file(SHARED / name).to_pydict() == expected


def test_files_are_read_side_by_side_and_after_a_fork(tmp_path):
    (tmp_path / "data.csv").write_text(CLEAN)
    script = """
import os
from concurrent.futures import ThreadPoolExecutor
from logitmill.sources.csv import CSV, read_csv
def ages(_=None):
    wanted = dict(columns=list, text=(), numbers=(), memory=2**30, threads=2, start_again=int)
    return [batch["age"].to_pylist() for batch in read_csv("data.csv", CSV("data.csv"), **wanted)]
with ThreadPoolExecutor(3) as pool:
    assert list(pool.map(ages, range(12))) == [[[34, 51, 29]]] * 12
child = os.fork()
assert ages() == [[34, 51, 29]]
if not child:
    os._exit(0)  # As multiprocessing does.
assert os.waitpid(child, 0)[1] == 0
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=60)


def test_duckdb_may_not_download_extensions():
    with _connection() as database:
        query = "SELECT current_setting('autoinstall_known_extensions'), current_setting('autoload_known_extensions')"
        assert database.sql(query).fetchall() == [(False, False)]


def test_importing_is_cheap_and_reading_needs_no_pandas(tmp_path):
    (tmp_path / "data.csv").write_text("x,y,day,none\n1,a,2024-01-31,\n")
    script = """
import sys
from logitmill.sources.csv import CSV, read_csv
assert "duckdb" not in sys.modules
[batch] = read_csv("data.csv", CSV("data.csv"), columns=list, text=(), numbers=(), memory=0, threads=1, start_again=int)
assert len(batch) == 1 and "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("before", [2, BEYOND_THE_SAMPLE])
@pytest.mark.parametrize("note", ["hi", '"a, b"'])
def test_a_spare_field_is_refused_even_if_it_is_empty(read, before, note):
    rows = "y,city,job,note\n" + f"1,Rome,cook,{note}\n0,Oslo,vet,\n" * before
    assert len(read(rows)) == 2 * before
    with pytest.raises(Error, match="Washington"):
        read(rows + "1,Washington, DC,cook,\n1,Rome,cook,\n")


def test_a_short_row_among_trailing_separators_is_refused(read):
    with pytest.raises(Error, match="7,9,"):
        read("x,z,w,\n" + "1,2,3,\n" * 3000 + "7,9,\n")


def test_kept_ids_stay_as_they_are_written(tmp_path):
    ids = ["007", "08", "12345678901234567890123", "12345678901234567890124", "A3"]
    (path := tmp_path / "new.csv").write_text("id,x\n" + "".join(f"{name},{x}\n" for x, name in enumerate(ids)))
    model = LogisticRegression().fit(pa.table({"x": [0, 1, 2, 3], "y": [0, 1, 0, 1]}), "y")
    model.predict_to(path, tmp_path / "scores.parquet", keep=["id", "x"])
    scores = pq.read_table(tmp_path / "scores.parquet").to_pydict()
    assert (scores["id"], scores["x"]) == (ids, [0, 1, 2, 3, 4])


@pytest.mark.parametrize(
    ("header", "row", "again", "options"),
    [
        ("city,y", "Rome,no", None, {}),
        ("city,y", "Rome,no", "y, city", {}),
        ('\ufeff"city","y"', "Rome,no", None, {}),
        ("\ufeffcity", "Rome", None, {}),
        ("city,y", "Rome,no", None, {"header": True, "names": ["a", "b"]}),
        ("x,y", "true,false", None, {}),
        ("x,y", "1,no", None, {}),
        ("x,y", "1,no", None, {"text": ["x"]}),
        ("x,y", "1,no", None, {"columns": lambda _: ["y"]}),
        ("city,2020", "Rome,1", None, {"header": True}),
    ],
)
def test_the_header_of_a_joined_file_is_an_error(read, header, row, again, options):
    rows = f"\n{row}" * 300 + "\n"
    with pytest.raises(Error, match=r"data\.csv repeats its header in row 300,"):
        read(header + rows + (again or header) + rows, **options)


def test_rows_that_are_like_the_header_can_be_data(read):
    assert len(read("home,away\n" + "a,b\n" * 300 + "home,home\naway,away\nhome1,away1\n")) == 303
    assert len(read("0,1\n0,1\n2,?\n", header=True, null="?")) == 2
    words = "word\n" + "a\n" * 300 + "word\n"
    with pytest.raises(Error, match=r"--skip 1.*--no-header.*--names"):
        read(words)
    assert read(words, skip=1, header=False, names=["word"])["word"][-1].as_py() == "word"

"""Which classes a label column gives."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from logitmill import Error, Features, LogisticRegression
from logitmill.errors import DataWarning
from tests.reference import fitted

T8_FIT = pytest.approx([-np.log(3), 2 * np.log(3)], rel=1e-6)
Y = [1, 0, 0, 0, 1, 1, 1, 0]


def labelled(t8, labels):
    return t8.set_column(1, "y", labels if isinstance(labels, pa.Array) else pa.array(labels))


@pytest.mark.parametrize(
    ("pair", "kind"),
    [
        ((-128, 127), pa.int8()),
        ((0, 2**63 + 1), pa.uint64()),
        ((-1.0, 1.0), pa.float32()),
        ((0.5, 1.5), pa.float16()),
        ((Decimal(0), Decimal(1)), pa.decimal128(3, 1)),
        ((False, True), pa.bool_()),
        (("no", "yes"), pa.string_view()),
        (("no", "yes"), pa.dictionary(pa.int8(), pa.string())),
    ],
    ids=str,
)
def test_any_coding_gives_the_same_fit(t8, pair, kind):
    labels = pa.array([pair[k] for k in Y], kind)
    for model in (
        LogisticRegression(alpha=0).fit(labelled(t8, labels), "y"),
        LogisticRegression(alpha=0).fit(t8.select(["x"]), labels),
    ):
        assert fitted(model) == T8_FIT
        assert model.predict(t8)[[0, 7]].tolist() == list(pair)


@pytest.mark.parametrize("wrap", [list, tuple, np.array, pd.Series, pd.Categorical, pl.Series, pa.array])
@pytest.mark.parametrize("pair", [(0, 1), ("no", "yes")])
def test_labels_may_be_any_kind_of_array(t8, wrap, pair):
    assert fitted(LogisticRegression(alpha=0).fit(t8.select(["x"]), wrap([pair[k] for k in Y]))) == T8_FIT


@pytest.mark.parametrize(("pair", "null"), [((0, 1), None), ((0.0, 1.0), np.nan), (("no", "yes"), None)])
def test_rows_with_no_label_are_left_out_and_counted(pair, null):
    table = pa.table({"x": [0, 0, 0, 0, 1, 1, 1, 1, 50, None], "y": [pair[k] for k in Y] + [null] * 2})
    with pytest.warns(DataWarning, match="2 with a null in the label column 'y'"):
        model = LogisticRegression(alpha=0).fit(table, "y")
    assert fitted(model) == T8_FIT


@pytest.mark.parametrize("stray", ["Yes", "yes ", "yes.", " YES", "yes\u00a0", "\uff59es"])
@pytest.mark.parametrize("positive", [None, "yes"])
def test_labels_that_differ_by_case_or_spaces_are_refused(t8, stray, positive):
    with pytest.raises(Error, match=r"'y'.*case or spaces"):
        LogisticRegression(positive=positive).fit(labelled(t8, ["yes", "no"] * 3 + [stray] * 2), "y")


def test_a_rare_third_class_is_kept_and_reported(t8):
    with pytest.warns(DataWarning, match=r"2 \(1 of 8 rows\)"):
        assert LogisticRegression().fit(labelled(t8, [*Y[:7], 2]), "y").classes_.tolist() == [0, 1, 2]


@pytest.mark.parametrize("positive", [None, "yes"])
def test_a_written_null_never_becomes_a_label_silently(tmp_path, positive):
    (tmp_path / "a.csv").write_text("x,y\n" + "0,no\n1,yes\n2,NA\n" * 5)
    with pytest.warns(DataWarning, match=r"'NA' \(5 rows\).*--null"):
        LogisticRegression(positive=positive).fit(tmp_path / "a.csv", "y")


def test_positive_sets_one_class_against_the_rest(t8):
    model = LogisticRegression(alpha=0, positive="a").fit(labelled(t8, list("abcbaaac")), "y")
    assert model.classes_[-1] == "a"
    assert fitted(model) == T8_FIT
    with pytest.raises(Error, match=r"'z'.*'a', 'b', 'c'"):
        LogisticRegression(positive="z").fit(labelled(t8, list("abcbaaac")), "y")


def test_text_names_exactly_one_numeric_label(t8):
    labels = [1_000_001 if k else 1_000_000 for k in Y]
    assert LogisticRegression(positive="1000000").fit(labelled(t8, labels), "y").classes_[1] == 1_000_000
    assert LogisticRegression(positive="+1").fit(t8, "y").classes_[1] == 1


@pytest.mark.parametrize("positive", [None, "1"])
def test_text_classes_are_found_in_a_csv_file_that_reads_as_numbers(t8, tmp_path, positive):
    table = labelled(t8, list("10221110"))
    (tmp_path / "a.csv").write_text("x,y\n" + "".join(f"{row['x']},{row['y']}\n" for row in table.to_pylist()))
    model = LogisticRegression(positive=positive).fit(table, "y")
    assert model.score(tmp_path / "a.csv", "y") == model.score(table, "y")


def test_categorical_settles_a_csv_label_of_numbers_and_text(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n" + "0,1\n1,2\n2,3+\n" * 3)
    with pytest.raises(Error, match="--categorical 'y'"):
        LogisticRegression().fit(tmp_path / "a.csv", "y")
    model = LogisticRegression(features=Features(categorical=["y"])).fit(tmp_path / "a.csv", "y")
    assert model.classes_.tolist() == ["1", "2", "3+"]
    assert model.score(tmp_path / "a.csv", "y") == 1


@pytest.mark.parametrize("labels", [np.linspace(0, 1, 50), np.arange(1001), np.arange(5000).astype(str)])
def test_a_label_that_is_no_class_is_refused(labels):
    with pytest.raises(Error, match=r"'y'.*1,000"):
        LogisticRegression().fit(pa.table({"x": np.ones(len(labels)), "y": labels}), "y")

"""Model files of every version load, and no other file does harm."""

import contextlib
import copy
import dataclasses
import io
import json
import pickle
import random
import re
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import logitmill
from logitmill import LogisticRegression
from logitmill.encoding.layout import BLOCK_TYPES
from logitmill.model.file import TYPES, VERSION
from tests.fixtures.make_models import results

pytestmark = pytest.mark.filterwarnings("ignore::logitmill.DataWarning")

FIXTURES = Path(__file__).parent / "fixtures"
NEWEST = FIXTURES / f"version_{VERSION}"
ODD_VALUES = [None, True, 0, -1, 1, 2, 10**12, 10**400, 0.5, float("nan"), float("inf"), "", "x", "age", "sparse", []]
ODD_VALUES += [[[]], {}, {"tuple": []}, {"pairs": []}, {"range": [0, 10**15]}, {"array": "0.npy"}, {"array": "x"}]


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(path, members, compression=zipfile.ZIP_STORED):
    """With good checksums, whatever it holds."""
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def with_header(path, edit, name="path"):
    members = members_of(NEWEST / f"{name}.model")
    edit(header := json.loads(members["header.json"]))
    return zipped(path, members | {"header.json": json.dumps(header)})


def as_npy(array):
    np.save(file := io.BytesIO(), array, allow_pickle=True)
    return file.getvalue()


def places(node):
    """Every (container, key) in a JSON document."""
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        yield from places(child)


def is_refused(path, rows):
    """If it loads, then all that a user does with it works, or raises logitmill's own error."""
    try:
        model = logitmill.load(path)
    except logitmill.Error as error:
        assert path.name in str(error)
        return True
    uses = (
        lambda: model.predict_to(rows, path.with_suffix(".parquet"), reasons=2),
        lambda: model.predict(rows.slice(2, 1).to_pylist()[0]),
        lambda: (repr(model), str(model.summary()), model.summary().to_dict(), model.coef_, model.history_),
    )
    for use in uses:
        with contextlib.suppress(logitmill.Error), np.errstate(all="ignore"):
            use()
    return False


@pytest.fixture
def rows():
    return pq.read_table(NEWEST / "rows.parquet")


@pytest.fixture
def little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("version_*/*.model")), ids=lambda p: f"{p.parent.name}-{p.stem}")
def test_a_file_of_any_version_gives_its_recorded_results(path):
    found = results(logitmill.load(path), path.with_name("rows.parquet"))
    recorded = json.loads(path.with_suffix(".json").read_text())
    assert (found["terms"], found["classes"]) == (recorded["terms"], recorded["classes"])
    for name, numbers in recorded["numbers"].items():
        assert_allclose(found["numbers"][name], numbers, rtol=1e-10, atol=1e-13, err_msg=name)


def test_there_are_files_of_every_version_and_with_every_type():
    assert all(list((FIXTURES / f"version_{number}").glob("*.model")) for number in range(1, VERSION + 1))
    headers = "".join(members_of(path)["header.json"].decode() for path in NEWEST.glob("*.model"))
    assert set(re.findall(r'"type": "(\w+)"', headers)) == {kind.__name__ for kind in TYPES}
    assert set(re.findall(r'"kind": "(\w+)"', headers)) >= BLOCK_TYPES.keys()


@pytest.mark.parametrize("name", ["path", "errors", "gd", "sgd"])
def test_what_is_written_changes_only_with_the_version(tmp_path, name):
    logitmill.load(NEWEST / f"{name}.model").save(tmp_path / "again")
    assert members_of(tmp_path / "again") == members_of(NEWEST / f"{name}.model")


def test_the_manual_names_every_type_and_field():
    manual = (FIXTURES.parents[1] / "docs" / "model-file.md").read_text()
    names = {name for kind in TYPES for name in (kind.__name__, *(field.name for field in dataclasses.fields(kind)))}
    assert not {name for name in names if f"`{name}`" not in manual}


@pytest.mark.parametrize(
    "labels", [(False, True), (-1, 1), (0.5, 1.5), ("nö", "yes\n"), np.uint64([1, 2**63])], ids=str
)
def test_saving_and_loading_changes_nothing(tmp_path, t8, labels):
    X, y = np.array(t8["x"])[:, None], np.array(labels)[t8["y"]]
    model = LogisticRegression(alpha=np.float32(0.5), class_weight={y[0]: 2}).fit(X, y)
    model.save(tmp_path / "model")
    loaded = logitmill.load(tmp_path / "model")
    for method in ("predict", "predict_proba"):
        assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X), strict=True)
    assert str(loaded.summary()) == str(model.summary())
    assert_array_equal(loaded.fit(X, y).coef_, model.coef_)


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    path = with_header(tmp_path / "next.model", lambda header: header.update(version=VERSION + 1, content="new"))
    with pytest.raises(logitmill.Error, match=rf"next.model.*version {VERSION + 1}.*Upgrade"):
        logitmill.load(path)


def test_other_files_are_refused_by_name(tmp_path, rows):
    whole = (NEWEST / "gd.model").read_bytes()
    contents = [b"", whole[:-1], whole[: len(whole) // 2], (NEWEST / "rows.parquet").read_bytes(), pickle.dumps([1])]
    for content in contents:
        (tmp_path / "other").write_bytes(content)
        assert is_refused(tmp_path / "other", rows)
    assert is_refused(tmp_path / "absent", rows) and is_refused(tmp_path, rows)
    assert is_refused(with_header(tmp_path / "other", lambda header: header.update(format="other")), rows)


def test_a_file_cannot_run_code_or_choose_where_to_write(tmp_path, rows):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    members = members_of(NEWEST / "gd.model") | {"0.npy": as_npy(np.array([Trap()]))}
    assert is_refused(zipped(tmp_path / "model", members), rows) and not (tmp_path / "ran").exists()
    assert is_refused(with_header(tmp_path / "model", lambda header: header["content"].update(type="print")), rows)

    def add_checkpoint(header):
        header["content"]["fields"]["record"]["fields"]["settings"]["pairs"].append(["checkpoint", "elsewhere"])

    assert is_refused(with_header(tmp_path / "model", add_checkpoint), rows)


def test_a_small_file_cannot_ask_for_much_memory(tmp_path, rows, little_memory):
    members, path = members_of(NEWEST / "gd.model"), tmp_path / "model"
    huge = io.BytesIO()
    np.lib.format.write_array_header_1_0(huge, {"descr": "<f8", "fortran_order": False, "shape": (10**8,)})
    assert is_refused(zipped(path, members | {"0.npy": huge.getvalue()}), rows)
    assert is_refused(zipped(path, members, zipfile.ZIP_DEFLATED), rows)
    assert is_refused(zipped(path, members | {"header.json": "[" * 100_000}), rows)
    repeated = json.loads(members["header.json"]) | {"content": [{"array": "0.npy"}] * 200}
    assert is_refused(zipped(path, {"header.json": json.dumps(repeated), "0.npy": as_npy(np.zeros(10**5))}), rows)


def test_damaged_bytes_are_refused_or_change_nothing(tmp_path, rows):
    rng, path, whole = random.Random(0), tmp_path / "model", (NEWEST / "path.model").read_bytes()
    expected, refused = logitmill.load(NEWEST / "path.model").predict_proba(rows), 0
    for _ in range(300):
        damaged, start = bytearray(whole), rng.randrange(len(whole))
        damaged[start : start + rng.choice([0, 1, 1, 8])] = rng.randbytes(rng.choice([0, 1, 1, 8]))
        path.write_bytes(damaged)
        try:
            found = logitmill.load(path)
        except logitmill.Error:
            refused += 1
        else:
            assert_array_equal(found.predict_proba(rows), expected)
    assert refused > 200


@pytest.mark.parametrize("name", ["path", "errors", "gd"])
def test_an_edited_header_does_no_harm(tmp_path, rows, name):
    rng = random.Random(0)

    def edit(header):
        everywhere = list(places(header))
        (node, key), (other, other_key) = rng.choices(everywhere, k=2)
        node[key] = copy.deepcopy(rng.choice([*ODD_VALUES, *[other[other_key]] * 5]))
        if rng.random() < 0.1:
            del node[key]

    refused = sum(is_refused(with_header(tmp_path / "model", edit, name), rows) for _ in range(250))
    assert 150 < refused < 250


@pytest.mark.parametrize("name", ["path", "errors"])
def test_an_edited_array_does_no_harm(tmp_path, rows, name):
    rng, members, refused = np.random.default_rng(0), members_of(NEWEST / f"{name}.model"), 0

    def with_element(array, value):
        array = array.copy()
        with np.errstate(invalid="ignore"):
            array.reshape(-1)[rng.integers(max(array.size, 1)) :][:1] = np.array(value).astype(array.dtype)
        return array

    edits = [
        *(lambda a: a[:-1], lambda a: a[..., :0], lambda a: a[None], lambda a: np.concatenate([a, a]), np.zeros_like),
        *(lambda a: a.astype("f4"), lambda a: a.astype(a.dtype.newbyteorder()), lambda a: a[::-1], np.asfortranarray),
        *(lambda a, value=value: with_element(a, value) for value in (-1, 2**40, np.nan, np.inf)),
    ]
    for _ in range(200):
        member = f"{rng.integers(len(members) - 1)}.npy"
        array = edits[rng.integers(len(edits))](np.load(io.BytesIO(members[member])))
        refused += is_refused(zipped(tmp_path / "model", members | {member: as_npy(array)}), rows)
    assert 60 < refused < 200

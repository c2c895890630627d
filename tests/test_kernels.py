"""The kernels against plain NumPy, finite differences and 50-digit arithmetic."""

import mpmath
import numba
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

from logitmill.encoding.batch import Batch
from logitmill.encoding.levels import KeyIndex, Keys
from logitmill.encoding.rows import Sparse
from logitmill.kernels import moments, simd
from logitmill.kernels.codes import mix_keys
from logitmill.kernels.columns import COMPLETE, describe_all
from logitmill.kernels.elementary import exp_nonpositive, log1p_nonnegative
from logitmill.objective.sums import Evaluation, Request, row_values
from tests.reference import objective


@numba.njit
def elementary(x, out):
    for i in range(0, len(x), simd.LANES):
        value = simd.load(simd.row(x, 0), i)
        simd.store(simd.row(out, 0), i, exp_nonpositive(0.0 - value))
        simd.store(simd.row(out, 1), i, log1p_nonnegative(value))


def test_exp_and_log1p_are_accurate_to_a_few_ulps():
    random = np.random.default_rng(0)
    x = np.r_[np.geomspace(1e-300, 1e38, 1000), random.uniform(0, 3, 1000), random.uniform(0, 707, 999), 0]
    out = np.empty((2, len(x)))
    elementary(x, out)
    with mpmath.workdps(50):
        exps = [float(mpmath.exp(-mpmath.mpf(value))) if value <= 708 else 0.0 for value in x]
        logs = [float(mpmath.log1p(mpmath.mpf(value))) for value in x]
    np.testing.assert_allclose(out, [exps, logs], rtol=7e-16, atol=0)


def batch_of(numbers, label, codes=(), sizes=(), sparse=None, weight=None, offset=None):
    width = len(describe_all(numbers))
    bases = (1 + width + np.cumsum([0, *sizes])).tolist()
    if sparse is not None:
        sparse = Sparse(sparse.indptr.astype(np.int64), (sparse.indices + bases[-1]).astype(np.int32), sparse.data)
    sources, details = np.arange(width), np.full(width, COMPLETE)
    return Batch(len(label), numbers, sources, details, list(codes), bases[:-1], sparse, label, weight, offset)


def frame_of(centres):
    return np.array([centres, centres, np.ones(len(centres))], float)


def sums_of(batch, frame, coef, hessian=None, diagonal=True):
    evaluation = Evaluation([Request(coef, 0, hessian, diagonal=diagonal)], frame)
    return evaluation.answers(evaluation.of(batch))[0]


@given(
    rows=st.sampled_from([1, 7, 8, 1023, 1024, 1025, 3000]),
    types=st.lists(st.sampled_from(["f4", "f8", "i1", "i2", "i4", "i8", "u1", "?"]), max_size=9),
    sizes=st.lists(st.sampled_from([2, 5, 30]), max_size=6),
    classes=st.sampled_from([2, 3, 5]),
    extras=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_sums_equal_numpys_for_any_mix_of_columns(rows, types, sizes, classes, extras, seed):
    random = np.random.default_rng(seed)
    numbers = [(3 * random.normal(size=rows)).clip(0 if kind == "u1" else None).astype(kind) for kind in types] + [
        random.normal(size=(rows, 2))
    ]
    codes = [random.integers(size, size=rows).astype(random.choice(["u1", "u2", "i4"])) for size in sizes]
    sparse = scipy.sparse.random(rows, 6, 0.3, "csr", random_state=seed) if extras else None
    weight, offset = (random.random(rows).round(1), random.normal(size=rows)) if extras else (None, None)
    y, centres = random.integers(classes, size=rows).astype("i1"), random.normal(size=len(types) + 2)
    dense = np.column_stack(numbers) - centres
    indicators = [np.eye(size)[column] for size, column in zip(sizes, codes, strict=True)]
    X = np.column_stack([np.ones(rows), dense, *indicators, *([sparse.toarray()] if extras else [])])
    coef = random.normal(size=(1 if classes == 2 else classes, X.shape[1])) / 3

    batch = batch_of(numbers, y, codes, sizes, sparse, weight, offset)
    found = sums_of(batch, frame_of(centres), coef, "float64")
    np.testing.assert_array_equal(sums_of(batch, frame_of(centres), coef, diagonal=False).gradient, found.gradient)

    w, shift = (weight, offset) if extras else (np.ones(rows), np.zeros(rows))
    margins = X @ coef.T + shift[:, None]
    p, truth = (expit(margins), y[:, None]) if classes == 2 else (softmax(margins, axis=1), np.eye(classes)[y])
    curvature = w[:, None, None] * (p[:, :, None] * (np.eye(len(coef)) - p[:, None, :]))
    hessian = np.block([[X.T * curvature[:, k, j] @ X for j in range(len(coef))] for k in range(len(coef))])
    assert found.loss == pytest.approx(objective(X, y, coef, 0, 0, 0, w, shift), rel=1e-13)
    np.testing.assert_allclose(found.gradient, (w[:, None] * (p - truth)).T @ X, rtol=1e-10, atol=1e-10)
    np.testing.assert_allclose(found.hessian, hessian, rtol=1e-10, atol=1e-10)
    indexed = slice(1 + len(centres), None)
    expected = hessian.diagonal().reshape(coef.shape)
    np.testing.assert_allclose(found.diagonal[:, indexed], expected[:, indexed], rtol=1e-10, atol=1e-12)


@given(
    rows=st.sampled_from([3, 8, 16, 24, 1024, 1032, 2051]),
    columns=st.sampled_from([1, 2, 4, 5, 9, 14, 28, 70]),
    kind=st.sampled_from(["f4", "f8"]),
    precision=st.sampled_from(["float32", "float64"]),
)
def test_the_hessian_equals_numpys_at_any_width(rows, columns, kind, precision):
    random = np.random.default_rng(rows + columns)
    X, coef = random.normal(size=(columns, rows)).astype(kind), random.normal(size=(1, 1 + columns)) / columns
    found = sums_of(batch_of(list(X), np.ones(rows, "u1")), frame_of(np.full(columns, 0.3)), coef, precision)
    design = np.vstack([np.ones(rows), X.astype(float) - 0.3])
    p = expit(coef[0] @ design)
    error = rows * (1e-6 if precision == "float32" else 1e-14)
    np.testing.assert_allclose(found.hessian, design * p * (1 - p) @ design.T, rtol=0, atol=error)


@given(st.lists(st.binary(max_size=3), min_size=1, max_size=20), st.integers(0, 1000))
def test_the_key_index_numbers_keys_as_a_dictionary_does(pieces, seed):
    random = np.random.default_rng(seed)
    first, second = (
        [b"".join(pieces[k % len(pieces)] for k in random.integers(99, size=size)) for size in sizes]
        for sizes in random.integers(12, size=(2, 400))
    )
    index, numbers = KeyIndex(Keys.of([])), {key: number for number, key in enumerate(dict.fromkeys(first))}
    assert index.add(Keys.of(first)).tolist() == [numbers[key] for key in first]
    assert index.find(Keys.of(second + first)).tolist() == [numbers.get(key, -1) for key in second + first]


@given(
    rows=st.sampled_from([5, 96, 1000, 2051]),
    columns=st.integers(1, 11),
    kind=st.sampled_from(["f4", "f8"]),
    view=st.sampled_from([np.s_[:, :], np.s_[::2, 1:], np.s_[::-1, :], np.s_[:, ::2], np.s_[:, ::-1]]),
)
def test_a_row_major_matrix_gives_numpys_margins(rows, columns, kind, view):
    random = np.random.default_rng(rows + columns)
    X = random.normal(size=(rows, columns + 1)).astype(kind)[view]
    centres, coef = random.normal(size=X.shape[1]), random.normal(size=(1, 1 + X.shape[1]))
    margins = row_values(batch_of([X], np.zeros(len(X), "i1")), frame_of(centres), coef, probabilities=False)
    np.testing.assert_allclose(margins[0], coef[0, 0] + (X - centres) @ coef[0, 1:], atol=1e-13)


@pytest.mark.parametrize("classes", [2, 4])
def test_derivatives_match_finite_differences(classes):
    random = np.random.default_rng(1)
    columns = list(random.normal(size=(5, 2500)).astype("f4"))
    batch, frame = batch_of(columns, random.integers(classes, size=2500).astype("i1")), frame_of(np.zeros(5))
    coef = random.normal(size=(1 if classes == 2 else classes, 6))
    exact, direction = sums_of(batch, frame, coef, "float32"), random.normal(size=coef.shape)
    above, below = (sums_of(batch, frame, coef + step * direction) for step in (1e-5, -1e-5))
    assert (above.loss - below.loss) / 2e-5 == pytest.approx(np.vdot(exact.gradient, direction), rel=1e-7)
    response = (above.gradient - below.gradient).ravel() / 2e-5
    np.testing.assert_allclose(exact.hessian @ direction.ravel(), response, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("weight", [None, np.ones(1)])
@pytest.mark.parametrize(
    ("margin", "label", "loss", "residual"),
    [
        (1e20, 1, 0, 0),
        (1e20, 0, 1e20, 1),
        (-1e20, 1, 1e20, -1),
        (-1e20, 0, 0, 0),
        (0, 1, np.log(2), -0.5),
        (100, 1, np.exp(-100), -np.exp(-100)),
        (-100, 0, np.exp(-100), np.exp(-100)),
    ],
)
def test_extreme_margins_are_finite_and_right(margin, label, loss, residual, weight):
    batch, frame = batch_of([], np.array([label], "i1"), weight=weight), frame_of([])
    binary = sums_of(batch, frame, np.array([[margin]], float), "float64")
    three_classes = sums_of(batch, frame, np.array([[0], [margin], [-1e21]], float), "float64")
    for found, k in ((binary, 0), (three_classes, 1)):
        np.testing.assert_allclose([found.loss, found.gradient[k, 0]], [loss, residual], rtol=1e-15)
        assert found.hessian[k, k] == pytest.approx(expit(margin) * expit(-margin), rel=1e-14, abs=0)
    probabilities = row_values(batch, frame, np.array([[margin]], float), probabilities=True)
    np.testing.assert_allclose(probabilities[:, 0], expit([-margin, margin]), rtol=1e-15)


@given(rows=st.integers(2, 5000), kind=st.sampled_from(["f4", "f8"]), gaps=st.booleans(), weighted=st.booleans())
def test_moments_equal_numpys_beside_a_large_offset(rows, kind, gaps, weighted):
    random = np.random.default_rng(rows)
    x = (random.normal(size=rows) + (1e9 if kind == "f8" else 1e3)).astype(kind)
    x[1:][random.random(rows - 1) < 0.002 * gaps] = np.nan
    weight, present = random.random(rows) + 0.1 if weighted else None, ~np.isnan(x)
    (found,) = moments.find_moments(describe_all([x]), rows, weight)
    values, w = x[present].astype(np.longdouble), (np.ones(rows) if weight is None else weight)[present]
    mean = (values * w).sum() / w.astype(np.longdouble).sum()
    expected = np.array([w.sum(), mean, values.min(), values.max(), rows - present.sum()], float)
    np.testing.assert_allclose(np.delete(found, moments.SQUARES), expected, rtol=1e-13)
    assert found[moments.SQUARES] == pytest.approx(float((w * (values - mean) ** 2).sum()), rel=1e-7)


@given(st.lists(st.binary(max_size=30), min_size=1))
def test_the_hash_is_murmur3(keys):
    from sklearn.utils import murmurhash3_32

    assert Keys.of(keys).hashes().tolist() == [murmurhash3_32(key, positive=True) for key in keys]


@pytest.mark.parametrize(
    "form", ["{}", "{:08x}", "{:<8}", "{:016}", "{:<40}", "user-{}@example.org", "{0:08}{0:08}", "a{0:07}b{0:07}c"]
)
def test_the_index_spreads_regular_keys_as_chance_would(form):
    keys, hashes = Keys.of(form.format(k).encode() for k in range(1 << 16)), np.empty(1 << 16, np.int64)
    mix_keys(keys.offsets, keys.data, hashes)
    assert 0 <= hashes.min() <= hashes.max() < 1 << 32
    assert len(np.unique(hashes % (1 << 16))) / len(hashes) == pytest.approx(1 - 1 / np.e, abs=0.01)

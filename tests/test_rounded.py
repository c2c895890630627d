"""The sweep in narrow numbers against NumPy in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from logitmill.kernels import moments
from logitmill.kernels.notes import new_notes
from logitmill.objective.sums import ROUNDED, Evaluation, Request
from tests.reference import objective
from tests.test_kernels import batch_of

SHAPES = {
    "normal": lambda random, rows: random.normal(size=rows),
    "far from zero": lambda random, rows: 900.3 + random.normal(size=rows),
    "heavy tail": lambda random, rows: random.lognormal(0, 2, rows),
    "rare": lambda random, rows: random.random(rows) < 1e-3,
    "two values": lambda random, rows: random.choice([0.1, 0.7], rows),
    "steps": lambda random, rows: np.sort(random.integers(5, size=rows)) * 0.3,
    "bursts": lambda random, rows: random.normal(size=rows) * 100.0 ** (np.arange(rows) // 1500 % 2),
    "constant": lambda random, rows: np.full(rows, 0.1),
}


def found_and_expected(columns, coef_scale=1.0, weight=None, thinning=1):
    """Terms are in their own spreads, so that one tolerance serves all."""
    X, random = np.array(columns, float), np.random.default_rng(0)
    rows, centres = X.shape[1], np.array([column.mean() if np.ptp(column) else column[0] for column in X])
    spreads = np.where(np.ptp(X, axis=1) > 0, X.std(axis=1), 1)
    design, units = np.vstack([np.ones(rows), (X - centres[:, None]) / spreads[:, None]]), np.r_[1, spreads]
    coef = coef_scale * random.normal(size=len(design)) / np.sqrt(len(design))
    y = (random.logistic(size=rows) < coef @ design).astype("i1")
    notes = new_notes(len(X), np.arange(3, rows, 97), True)
    evaluation = Evaluation([Request(coef[None] / units, 0, ROUNDED, thinning)], np.array([centres, centres, spreads]))
    (sums,) = evaluation.answers(evaluation.of(batch_of(list(columns), y, weight=weight), notes))

    p, w = expit(coef @ design), 1 if weight is None else weight
    assert sums.loss == pytest.approx(objective(design[1:].T, y, coef[1:], coef[0], 0, weight=weight), rel=1e-11)
    np.testing.assert_array_equal(notes.taken, X[:, 3::97])
    np.testing.assert_array_equal(notes.moments[:, [moments.LOWEST, moments.HIGHEST]].T, [X.min(1), X.max(1)])
    np.testing.assert_array_equal(notes.moments[:, moments.PRESENT], rows)
    np.testing.assert_allclose((notes.moments[:, moments.MEAN] - centres) / spreads, 0, atol=1e-11)
    np.testing.assert_allclose(notes.moments[:, moments.SQUARES] / spreads**2, (design[1:] ** 2).sum(1), rtol=2e-6)
    found = sums.gradient[0] / units, sums.hessian / np.outer(units, units)
    return found, (design @ (w * (p - y)), design * (w * p * expit(-coef @ design)) @ design.T)


def assert_close(found, expected, rows):
    """In standard errors, and relative to the diagonal. Errors of different tiles must cancel."""
    lengths = np.sqrt(expected[1].diagonal()) + 1e-6
    assert np.abs((found[0] - expected[0]) / lengths).max() < 3e-5 * np.sqrt(expected[1][0, 0] / rows * 4).clip(1)
    np.testing.assert_array_less(np.abs(found[1] - expected[1]), 0.1 / np.sqrt(rows) * np.outer(lengths, lengths))


@given(
    rows=st.sampled_from([1000, 1024, 1025, 5000, 16_384]),
    columns=st.lists(
        st.tuples(st.sampled_from(list(SHAPES)), st.sampled_from(["f4", "f4", "f8", "i4"])), min_size=1, max_size=12
    ),
    coef_scale=st.sampled_from([0, 1, 8]),
    weighted=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_it_equals_numpy_for_any_mix_of_columns(rows, columns, coef_scale, weighted, seed):
    random = np.random.default_rng(seed)
    numbers = [SHAPES[shape](random, rows).astype(kind) for shape, kind in columns]
    assert_close(*found_and_expected(numbers, coef_scale, random.lognormal(size=rows) if weighted else None), rows)


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape != "constant"])
@pytest.mark.parametrize("coef_scale", [0, 1])
def test_a_million_rows_give_a_hessian_that_is_fit_for_one_step(shape, coef_scale):
    """Equal values must not all round the same way, as collinear columns would magnify that."""
    random, rows = np.random.default_rng(1), 1_000_000
    column = SHAPES[shape](random, rows).astype("f4")
    twin = column + column.std() / 4 * random.choice([-1, 1], rows)
    found, expected = found_and_expected([column, twin.astype("f4")], coef_scale)
    whitening = np.linalg.inv(np.linalg.cholesky(expected[1]))
    assert np.linalg.norm(whitening @ (found[0] - expected[0])) < 1e-4
    assert np.linalg.norm(whitening @ (found[1] - expected[1]) @ whitening.T, 2) < 2e-4


@pytest.mark.parametrize(
    ("units", "weight"), [(1e-25, 1), (1e25, 1), (1e-60, 1), (1, 1e-60), (1, 1e60), (1e-10, 1e-25)]
)
def test_what_float32_cannot_hold_is_left_to_the_exact_sweep(units, weight):
    random = np.random.default_rng(2)
    columns = (random.normal(size=(3, 5000)) * [[1], [units], [1]]).astype("f4" if units > 1e-30 else "f8")
    with np.errstate(all="ignore"):
        found, expected = found_and_expected(columns, weight=np.full(5000, float(weight)))
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-9)


def test_a_thinned_hessian_is_from_every_third_tile_and_the_gradient_from_all():
    columns = np.random.default_rng(3).standard_normal((70, 6 * 1024), "f4")
    columns[0, 1024:3072] = columns[0, 4096:] = 0
    found, expected = found_and_expected(columns, coef_scale=0, thinning=3)
    np.testing.assert_allclose(found[0], expected[0], atol=1e-4)
    assert found[1][1, 1] / expected[1][1, 1] == pytest.approx(3, rel=1e-2)
    assert found[1][0, 0] == pytest.approx(expected[1][0, 0], rel=1e-3)

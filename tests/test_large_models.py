"""The short cuts for many columns and many classes give the same answers as the plain way."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from logitmill import LogisticRegression
from logitmill.metrics import room
from logitmill.solvers import dense
from tests import reference


@pytest.mark.parametrize("noise", [1.0, 1e-4])
def test_a_first_hessian_in_float32_is_exact_even_if_columns_nearly_coincide(monkeypatch, noise):
    monkeypatch.setattr(dense, "_DEAR", 0)
    X, y = reference.draw(2000, 150)
    X[:, 1] = X[:, 0] + noise * np.random.default_rng(1).normal(size=len(X))
    model = LogisticRegression(alpha=0).fit(X, y)
    coef, _ = reference.newton(X, y, alpha=0)
    assert model.converged_
    np.testing.assert_allclose(reference.fitted(model), coef, rtol=1e-5, atol=1e-7)


def test_a_fit_to_many_classes_ends_where_the_gradient_vanishes():
    X, y = reference.draw(60_000, 20, classes=24)
    model = LogisticRegression(tol=1e-5).fit(X, y)
    margins = X @ model.coef_.T + model.intercept_
    residuals = np.exp(margins - np.logaddexp.reduce(margins, axis=1)[:, None]) - (y[:, None] == model.classes_)
    np.testing.assert_allclose(residuals.T @ X + model.coef_, 0, atol=0.01)


def test_many_classes_are_ranked_in_one_pass_if_their_rows_fit(monkeypatch):
    monkeypatch.setattr(room, "_LARGEST_TABLE", 1 << 16)
    X, y = reference.draw(20_000, 4, classes=12)
    model = LogisticRegression().fit(X, y)
    found = model.evaluate(X, y)
    assert found.n_passes == 1
    assert found.auc == pytest.approx(roc_auc_score(y, model.predict_proba(X), multi_class="ovr"), abs=1e-12)

"""Plain dense NumPy, independent of the package, to test it against."""

import numpy as np
from scipy.special import expit, logsumexp


def draw(rows, columns, seed=0, classes=2):
    """Correlated columns, and labels from a logistic model."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns)) + random.normal(size=(rows, 1))
    margins = X @ random.normal(size=(columns, classes)) / np.sqrt(2 * columns) + random.gumbel(size=(rows, classes))
    return X, margins.argmax(axis=1)


def objective(X, y, coef, intercept, alpha=1.0, l1_ratio=0.0, weight=None, offset=0.0):
    """The summed objective. `coef` is [1 or classes, terms], and y holds class numbers."""
    coef = np.atleast_2d(coef)
    margins = X @ coef.T + intercept + np.reshape(offset, (-1, 1))
    if len(coef) == 1:
        losses = y * np.logaddexp(0, -margins[:, 0]) + (1 - y) * np.logaddexp(0, margins[:, 0])
    else:
        losses = logsumexp(margins, axis=1) - margins[np.arange(len(y)), y]
    penalty = alpha * (l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) / 2 * (coef**2).sum())
    return (losses if weight is None else losses * weight).sum() + penalty


def newton(X, y, alpha=1.0, weight=None, offset=0.0):
    """The binary ridge optimum and its standard errors, each with the intercept first."""
    X = np.asarray(X, np.float64)
    weight, centres = np.ones(len(y)) if weight is None else weight, np.median(X, axis=0)
    design, ridge = np.column_stack([np.ones(len(y)), X - centres]), np.r_[0, np.full(X.shape[1], alpha)]

    def value(coef):
        return objective(design[:, 1:], y, coef[1:], coef[0], alpha, 0, weight, offset)

    coef = np.zeros(design.shape[1])
    for _ in range(100):
        margins = design @ coef + offset
        gradient = design.T @ (weight * (expit(margins) - y)) + ridge * coef
        hessian = design.T * (weight * expit(margins) * expit(-margins)) @ design + np.diag(ridge)
        scale = np.sqrt(np.diag(hessian))
        covariance = np.linalg.inv(hessian / np.outer(scale, scale)) / np.outer(scale, scale)
        step, ceiling = covariance @ gradient, value(coef) * (1 + 1e-14)
        while value(coef - step) > ceiling:
            step /= 2
        coef = coef - step
        if np.abs(design @ step).max() < 1e-7:
            break
    uncentre = np.eye(len(coef))
    uncentre[0, 1:] = -centres
    return uncentre @ coef, np.sqrt(np.diag(uncentre @ covariance @ uncentre.T))


def fitted(model):
    """A binary model's intercept and coefficients, as one vector."""
    return np.r_[model.intercept_, model.coef_[0]]

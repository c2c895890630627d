"""See past rows that hold vast values, such as 999999999 for "unknown", in several columns.

Such a row swamps the others in every sum that it enters. The columns then look collinear, and a solver can come to
rest with the difference of their coefficients wrong.
"""

import math

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.objective.problem import Problem
from logitmill.objective.sums import Request
from logitmill.solvers.dense import Factor
from logitmill.training.strategy import Strategy

_VAST = 1e8  # Times a column's usual size. Solvers are misled from about 1e10,
_SWAMPING = 1e5  # and the search for collinear terms from about 1e6.
_ROUNDING = 1e-15  # In a slope, relative to the root of its curvature.


def _usual_sizes(problem: Problem) -> Array:
    """The range of each slot's typical values. Where that is not known, outliers may be in its size, so at most 1."""
    numbers, is_indicator = problem.encoding.dense_sources
    sizes, widths = np.minimum(problem.typical_sizes, 1), problem.encoding.widths[numbers] * ~is_indicator
    np.copyto(sizes[1 : 1 + len(widths)], widths, where=widths > 0)
    return sizes


def vast_slots(problem: Problem, factor: float = _VAST) -> Array:
    return (problem.reach > factor * _usual_sizes(problem)).nonzero()[0]


def saturating_outliers(problem: Problem) -> Array:
    """Coefficients at which rows with vast values have no curvature, and other rows keep theirs."""
    coef, slots = np.zeros((1, problem.encoding.n_slots)), vast_slots(problem, _SWAMPING)
    uneven = np.random.default_rng(0).uniform(0.5, 1, len(slots))  # So that the values in a row do not cancel.
    coef[0, slots] = uneven / (_usual_sizes(problem)[slots] * math.sqrt(len(slots)))
    return coef


def distance_despite_outliers(strategy: Strategy, problem: Problem, coef: Array, dense_only: bool) -> float:
    """To the optimum, by one pass. A direction that the Hessian has lost gets the curvature of ordinary rows."""
    (sums,) = strategy.session.answer([Request(coef, problem.split, "float64", dense_only=dense_only)])
    outputs, size = len(coef), len(sums.hessian) // len(coef)
    hessian = sums.hessian + np.diag(np.tile(problem.l2[:size], outputs))
    gradient, diagonal = sums.gradient + problem.l2 * coef, hessian.diagonal().reshape(outputs, size)
    usual = diagonal[:, :1] * (_usual_sizes(problem)[:size] / 10) ** 2 + problem.l2[:size] + 1e-300

    is_open = problem.free[:, :size].copy()
    is_open[-1] &= outputs == 1  # The loss sees only differences between classes.
    is_resting = problem.at_kinks(coef)
    terms, inflation = np.flatnonzero(is_open & ~is_resting[:, :size]), np.sqrt(diagonal) / np.sqrt(usual)
    factor = Factor(hessian, terms[np.argsort(-inflation.flat[terms])])  # So the least swamped terms are the lost ones.
    slope = (gradient + problem.l1 * np.sign(coef))[:, :size]
    step = factor.solve(slope)
    squared = abs(np.vdot(slope, step))
    if outputs > 1 and not problem.has_kinks:  # A shift of all classes can still lower the penalty.
        squared += outputs * problem.l2 @ coef.mean(axis=0) ** 2

    # What that step leaves of the slope, in the terms that it could not move, at its worst within rounding.
    is_open.flat[factor.terms[factor.pivots > 0]] = False
    gradient[:, :size] -= (hessian @ step.ravel()).reshape(step.shape)
    noise = np.pad(_ROUNDING * np.sqrt(diagonal), ((0, 0), (0, coef.shape[1] - size)))
    steepest = strategy.curvature(problem, None).steepest
    left = np.maximum(steepest(coef, gradient + noise), -steepest(coef, gradient - noise))[:, :size]
    return math.hypot(math.sqrt(squared), *(left / np.sqrt(usual))[is_open])

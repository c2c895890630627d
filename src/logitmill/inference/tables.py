"""From coefficients and their covariance to intervals and tests."""

import math
from statistics import NormalDist

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.model.statistics import Uncertainty
from logitmill.solvers.dense import Factor


def z_tests(estimates: Array, errors: Array, level: float) -> dict[str, Array]:
    """Two-sided tests and intervals by the normal distribution. NaN is what is not known."""
    z, p_value = np.full((2, len(estimates)), np.nan)
    known = np.flatnonzero((errors > 0) & (errors < math.inf))
    z[known] = estimates[known] / errors[known]
    p_value[known] = [math.erfc(abs(value) / math.sqrt(2)) for value in z[known]]
    reach = NormalDist().inv_cdf((1 + level) / 2) * errors
    ends = {"lower": estimates - reach, "upper": estimates + reach}
    return {"estimate": estimates, "std_error": errors, "z": z, "p_value": p_value} | ends


def spread_over_slots(uncertainty: Uncertainty, errors: Array, n_slots: int, unbounded: float) -> Array:
    """From [rows, estimated slots] to [rows, slots], with NaN where a coefficient was held."""
    spread = np.full((len(errors), n_slots), np.nan)
    spread[:, uncertainty.slots] = np.where(uncertainty.unbounded, unbounded, errors)
    return spread


def standard_errors(uncertainty: Uncertainty, mixing: Array, n_slots: int) -> Array:
    """[rows, slots], for mixing @ coefficients. With a softmax, each row of `mixing` must sum to zero."""
    mixing = mixing[:, : len(uncertainty.covariance)]
    variance = np.einsum("ka,ajbj,kb->kj", mixing, uncertainty.covariance, mixing)
    return spread_over_slots(uncertainty, np.sqrt(np.maximum(variance, 0)), n_slots, math.inf)


def wald_test(uncertainty: Uncertainty, coef: Array, span: slice) -> tuple[float, int, float]:
    """Chi-squared, degrees of freedom and p, for the hypothesis that these slots have no effect on any class."""
    from scipy.special import chdtrc

    own = slice(*np.searchsorted(uncertainty.slots, [span.start, span.stop]))
    values = (coef if len(coef) == 1 else coef[:-1] - coef[-1])[:, uncertainty.slots[own]].ravel()
    freedom = len(values)
    factor = Factor(uncertainty.covariance[:, own, :, own].reshape(freedom, freedom).copy(), np.arange(freedom))
    # The clusters' scores sum to zero, so they span one dimension fewer than there are clusters.
    if not freedom or uncertainty.unbounded[own].any() or not factor.pivots.all() or 0 < uncertainty.groups <= freedom:
        return math.nan, freedom, math.nan
    statistic = float(values @ factor.solve(values))
    return statistic, freedom, float(chdtrc(freedom, statistic))

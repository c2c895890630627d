"""Find how far along a step to go. Each trial is a pass, so the first is nearly always taken."""

import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.objective.problem import Problem
from logitmill.objective.sums import Request, Sums
from logitmill.solvers.curvature import Curvature, Gathering, Step

_SUFFICIENT = 1e-4  # Armijo's share of the predicted decrease.
_FLATTER = 0.9  # Wolfe's share of the first slope.
_MOST_TRIALS, _MOST_REFINEMENTS = 40, 6


class _Trial(NamedTuple):
    length: float
    gain: float
    slope: float


def landed(problem: Problem, coef: Array, change: Array) -> Array:
    """coef + change, exactly on the bound that it was aimed at."""
    point = coef + change
    if problem.has_kinks:
        for bound in (problem.lower, problem.upper):
            point = np.where(change == bound - coef, bound, point)
    return point


def _between(falling: _Trial, rising: _Trial) -> float:
    """The length to try next.

    The loss of an outlier is a hinge, which a parabola fits badly. Its corner is where the tangents meet.
    """
    width, bend = rising.length - falling.length, rising.slope - falling.slope
    if not (math.isfinite(rising.gain + rising.slope) and bend > 0 and width > 0):
        return falling.length + 1e-4 * width
    corner = (rising.slope - (rising.gain - falling.gain) / width) / bend
    # A parabola's tangents meet halfway. But so may a hinge's, once a shorter step has overshot too.
    share = -falling.slope / bend if abs(corner - 0.5) < 0.02 and rising.length == 1 else corner
    return falling.length + width * min(max(share, 1e-8), 1 - 1e-8 if falling.length else 0.9)


def line_search(
    problem: Problem, coef: Array, value: float, noise: float, step: Step, hessian: Gathering, curvature: Curvature
) -> Generator[Request, Sums, tuple[Array, float, Sums] | None]:
    """A lower point, with its value and sums. `noise` is the rounding in a value."""
    falling, length, refinements = _Trial(0.0, 0.0, step.slope), 1.0, 0
    rising: _Trial | None = None
    for _ in range(_MOST_TRIALS):
        point = landed(problem, coef, step.change) if rising is None else coef + length * step.change
        sums = yield Request(point, problem.split, *hessian)
        gain = sums.loss + problem.penalty(point) - value
        is_lower = gain <= _SUFFICIENT * length * step.slope + noise
        if is_lower and rising is None:
            return point, value + gain, sums
        slope = float(np.vdot(sums.gradient + problem.l2 * point + problem.l1 * np.sign(point), step.change))
        # To stop short of a hinge's corner, or past it, would leave the outlier out of the next Hessian again.
        if is_lower and (abs(slope) <= -_FLATTER * step.slope or refinements >= _MOST_REFINEMENTS or -gain <= noise):
            return point, value + gain, sums
        refinements += is_lower
        if is_lower and slope < 0 and rising is not None:
            falling = _Trial(length, gain, slope)
        else:
            hessian = curvature.hessian_afresh() if rising is None else hessian
            rising = _Trial(length, gain, slope)
        length = _between(falling, rising)
        del sums
    return None

"""Finish a fit without another pass, from the Hessian of all rows at a point near the optimum.

Around that point the loss is its quadratic plus a small remainder, and a sample is enough to estimate that.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.kernels.tiles import TILE
from logitmill.objective.problem import Problem
from logitmill.objective.sums import ROUNDED, Sums
from logitmill.solvers.curvature import Curvature
from logitmill.solvers.dense import SINGLE_PIVOT, Factor, identified
from logitmill.solvers.line_search import landed
from logitmill.solvers.loop import Goal, Point, Solver, Status
from logitmill.solvers.newton import LOCAL_MOVE, newton

_STEPS = 2  # Each leaves about a hundredth of the distance.
_TYPICAL_MOVES = 2  # The rows that the sample's error comes from move this many times as far as the average one.
_VALUE_DOUBT = 2 / 3  # Makes the doubt in a value about three of its standard deviations.
# The errors of a Hessian are greatest where columns have few values, and so are rounded alike in many rows.
_PRODUCT_ERRORS = {ROUNDED: 3e-7, "float32": 5e-7, "float64": 1e-14}  # Relative to its diagonal.
_ROUNDED_TILE_ERROR = 2e-3  # Relative to a term. It has one sign in a tile, and this is several standard deviations.


@dataclass(frozen=True)
class Reach:
    """How far an extrapolation holds, given the Hessian of all rows. Vectors are flat."""

    problem: Problem
    hessian: Array
    goal: Goal
    rows: int
    precision: str  # Of its products.

    @cached_property
    def _factor(self) -> Factor:
        ridge = np.diag(np.tile(self.problem.l2, len(self.problem.lower)))
        return Factor(self.hessian + ridge, np.flatnonzero(identified(self.problem)))

    @cached_property
    def _standard_errors(self) -> Array:
        return np.sqrt([self._factor.solve(unit)[j] for j, unit in enumerate(np.eye(len(self.hessian)))])

    @property
    def suits_float32(self) -> bool:
        return self._factor.least_pivot(len(self._factor.terms)) > SINGLE_PIVOT

    def _blur(self, change: Array, distance: float) -> tuple[float, float]:
        """What the Hessian's own errors may do to the optimum, in standard errors, and to the value there.

        They act on each term's change by itself, which in collinear terms is far more than the distance.
        """
        diagonal, tiles = self.hessian.diagonal(), self.rows / TILE
        apart, inflation = (math.sqrt(diagonal @ each**2) for each in (change, self._standard_errors))
        error = _PRODUCT_ERRORS[self.precision] * apart
        if self.precision == ROUNDED:
            error += _ROUNDED_TILE_ERROR * distance / math.sqrt(tiles * len(self._factor.terms))
        return error * inflation, error * apart

    def _doubt(
        self, change: Array, distance: float, quadratic_error: float, shares: Array, value: float, caution: float = 1
    ) -> float:
        """How far the sample's remainder may mislead, in standard errors. Infinite if it may spoil the value too.

        A row's remainder is at most its quadratic term times half the move of its margin, and so is the sample's error
        in it. Each term has its share of `quadratic_error`, which at worst comes from the rows furthest out.
        """
        furthest = np.abs(change) * np.tile(self.problem.reach, len(self.problem.lower))
        typical = _TYPICAL_MOVES * distance / math.sqrt(self.hessian[0, 0])
        doubt = quadratic_error * math.sqrt(np.average(furthest**2, weights=shares + 1e-300) + typical**2) / 2
        in_value = _VALUE_DOUBT * distance * doubt / math.sqrt(len(self._factor.terms))
        blur, blur_in_value = self._blur(change, distance)
        holds = furthest.max() < LOCAL_MOVE and math.hypot(in_value, caution * blur_in_value) <= self.goal.slack(value)
        return math.hypot(doubt, blur) if holds else math.inf

    def doubt(self, change: Array, missed: Array, value: float) -> float:
        """`missed` is the sample's error in the gradient's response to the change, by its Hessian."""
        shift, errors = self._factor.solve(missed), self._standard_errors
        distance, shares = math.sqrt(abs(change @ self.hessian @ change)), (shift / np.where(errors, errors, 1)) ** 2
        return self._doubt(change, distance, math.sqrt(abs(shift @ missed)), shares, value)

    def is_likely_from(self, share: float, sample_rows: int, value: float) -> bool:
        """Whether it should get to the goal from the optimum of a random share of the rows."""
        terms, off_by, errors = len(self._factor.terms), math.sqrt(1 / share - 1), self._standard_errors
        distance = off_by * math.sqrt(terms)
        quadratic_error = distance * math.sqrt(terms / sample_rows)
        doubt = self._doubt(off_by * errors, distance, quadratic_error, errors > 0, value, caution=2)
        return self.suits_float32 and 2 * doubt <= self.goal.wanted(value)


def extrapolation(
    reach: Reach, start: Array, known: Sums, sampled: Callable[[Array, bool], Sums], curvature: Curvature
) -> Solver:
    """`curvature` has the Hessian at the start. `sampled` gives the sample's sums, with or without its own.

    If the result is in doubt, it is the start of Newton's method.
    """
    problem, goal, own = reach.problem, reach.goal, sampled(start, True)
    assert own.hessian is not None
    coef, missed = start, reach.hessian - own.hessian
    step = first = curvature.step(start, known.gradient + problem.l2 * start)
    for _ in range(_STEPS):
        coef = landed(problem, coef, step.change)
        change, sums = (coef - start).ravel(), sampled(coef, False)
        tilt, bend = known.gradient - own.gradient, (missed @ change).reshape(coef.shape)
        loss = sums.loss + (known.loss - own.loss) + float(np.vdot(tilt + bend / 2, change))
        step = curvature.step(coef, sums.gradient + tilt + bend + problem.l2 * coef)
    value = loss + problem.penalty(coef) - step.distance**2 / 2
    coef, remaining = landed(problem, coef, step.change), reach.doubt(change, bend.ravel(), value) + step.distance
    if remaining <= goal.wanted(value):
        yield Point(start, known.loss + problem.penalty(start), first.distance)
        yield Point(coef, value, remaining, Status.CONVERGED)
    if first.move < LOCAL_MOVE:
        yield from newton(problem, coef, curvature, goal)
    else:
        yield from newton(problem, start, curvature, goal, known=known)

"""Newton's method with no safeguards, for small and tame data, where they would take most of the time.

At the first sign of trouble it hands over to the solver that has them.
"""

import math
from collections.abc import Generator
from typing import Any

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.kernels.gram import NO_GRAMS
from logitmill.kernels.quadratic import ridge_step
from logitmill.objective.problem import Problem
from logitmill.objective.sums import Evaluation, Request
from logitmill.solvers.dense import ERRORS, SINGLE_PIVOT, first_stretch
from logitmill.solvers.loop import Goal, Point, Status
from logitmill.solvers.newton import LOCAL_MOVE, ROUNDING

_MOST_SLOTS = 80  # Up to here, a Hessian costs only a few passes.
_ROWS_PER_TERM = 100  # For the first Hessian. The first step errs by more than that does.
_SLOW = 0.6  # A step that leaves more of the distance may be heading for infinity.


def is_plain(problem: Problem) -> bool:
    is_narrow = problem.lower.size == 1 + problem.encoding.n_dense <= _MOST_SLOTS
    return is_narrow and not (problem.has_kinks or problem.has_outliers) and bool(problem.free.all())


def plain_newton(problem: Problem, goal: Goal, rows: int) -> Generator[Any, Any, Array]:
    """A solver from the null model, which returns where to go on from if it gives up."""
    coef = best = problem.null_model()
    size, lowest, before, error = coef.size, math.inf, math.inf, math.inf
    thinning = max(rows // (_ROWS_PER_TERM * size), 1)
    evaluation = Evaluation([Request(coef, 0, "float32", thinning, diagonal=False)], problem.encoding.frame)
    given = problem.l2, problem.typical_sizes, problem.reach, np.arange(size), np.zeros((size, size))
    while True:
        loss, sums, *grams = yield evaluation
        change = np.empty_like(coef)
        penalty, distance, move, pivot = ridge_step(*given, grams[0] if grams else NO_GRAMS.sums, sums, coef, change)
        if not (value := float(loss[0]) + penalty) <= lowest * (1 + ROUNDING):
            return best
        if not (pivot > SINGLE_PIVOT and distance <= _SLOW * before):
            return coef
        if grams and (thinning == 1 or before < math.inf):
            error = ERRORS["float32"] / pivot
        remaining = distance * (error + move / 2) if move < LOCAL_MOVE and error < 1 else math.inf
        is_close, wanted = distance + remaining <= goal.promised(value), goal.wanted(value)
        yield Point(coef, value, distance, if_stopped=Status.CONVERGED if is_close else Status.OUT_OF_STEPS)
        if remaining <= wanted and is_close:
            yield Point(coef + change, value - distance**2 / 2, remaining, Status.CONVERGED)
        if before == math.inf:
            change *= first_stretch(problem, grams[0][0, 0, 0], distance)
        best, lowest, before, coef = coef, value, distance, coef + change
        error += math.expm1(min(move, 1))  # A row's curvature changes by at most this share.
        evaluation.ask_instead(coef, "float32" if remaining * error > wanted else None)

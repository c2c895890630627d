"""Newton's method with no safeguards, for small and tame data, where they would take most of the time.

At the first sign of trouble it hands over to the solver that has them.
"""

import math
from collections.abc import Callable

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.kernels.gram import NO_GRAMS
from logitmill.kernels.quadratic import ridge_step
from logitmill.objective.problem import Problem
from logitmill.objective.sums import Evaluation, Request
from logitmill.solvers.dense import ERRORS, SINGLE_PIVOT, first_stretch
from logitmill.solvers.loop import Goal, Point, Solver, Status
from logitmill.solvers.newton import LOCAL_MOVE, ROUNDING

_MOST_SLOTS = 80  # Up to here, a Hessian costs only a few passes.
_ROWS_PER_TERM = 100  # For the first Hessian. The first step errs by more than that does.
_SLOW = 0.6  # A step that leaves more of the distance may be heading for infinity.


def is_plain(problem: Problem) -> bool:
    is_narrow = problem.lower.size == 1 + problem.encoding.n_dense <= _MOST_SLOTS
    is_free = np.count_nonzero(problem.free) == problem.free.size
    return is_narrow and is_free and not (problem.has_kinks or problem.has_outliers)


def _after_its_start(solver: Solver) -> Solver:
    """For a start that has been reported already, and is no further step."""
    message = next(solver)
    while not isinstance(message, Point):
        message = solver.send((yield message))
    if message.status is not None:
        yield message
    yield from solver


def plain_newton(problem: Problem, goal: Goal, rows: int, safeguarded: Callable[[Array], Solver]) -> Solver:
    """From the null model. `safeguarded` gives the solver that goes on from a point."""
    coef = best = problem.null_model()
    size, lowest, before, error = coef.size, math.inf, math.inf, math.inf
    thinning = max(rows // (_ROWS_PER_TERM * size), 1)
    evaluation = Evaluation([Request(coef, 0, "float32", thinning, diagonal=False)], problem.encoding.frame)
    given = problem.l2, problem.typical_sizes, problem.reach, np.arange(size), np.zeros((size, size))
    while True:
        loss, sums, *grams = yield evaluation
        change, is_started = np.empty_like(coef), lowest < math.inf
        penalty, distance, move, pivot = ridge_step(*given, grams[0] if grams else NO_GRAMS.sums, sums, coef, change)
        if not (value := float(loss[0]) + penalty) <= lowest * (1 + ROUNDING):
            yield from _after_its_start(safeguarded(best)) if is_started else safeguarded(best)
        if not (pivot > SINGLE_PIVOT and distance <= _SLOW * before):
            yield from safeguarded(coef)
        if grams and (thinning == 1 or is_started):
            error = ERRORS["float32"] / pivot
        remaining = distance * (error + move / 2) if move < LOCAL_MOVE and error < 1 else math.inf
        is_close, wanted = distance + remaining <= goal.promised(value), goal.wanted(value)
        yield Point(coef, value, distance, if_stopped=Status.CONVERGED if is_close else Status.OUT_OF_STEPS)
        if remaining <= wanted and is_close:
            yield Point(coef + change, value - distance**2 / 2, remaining, Status.CONVERGED)
        if not is_started:
            change *= first_stretch(problem, grams[0][0, 0, 0], distance)
        best, lowest, before, coef = coef, value, distance, coef + change
        error += math.expm1(min(move, 1))  # A row's curvature changes by at most this share.
        evaluation.ask_instead(coef, "float32" if remaining * error > wanted else None)

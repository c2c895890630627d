"""Full-batch gradient descent."""

import math
from collections.abc import Callable

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.objective.problem import Problem
from logitmill.objective.sums import Request, Sums
from logitmill.solvers.loop import Goal, Point, Solver, Status
from logitmill.solvers.newton import ROUNDING

Gauge = Callable[[Array, Sums, bool], float]  # The distance to the optimum. The flag asks for fresh curvature.
_PATIENCE = 10  # Steps that may be worse than the start before a rate counts as too large.


def proximal(problem: Problem, coef: Array, lengths: Array | float) -> Array:
    if problem.has_kinks:
        threshold = lengths * problem.l1
        coef = coef - np.minimum(np.maximum(coef, -threshold), threshold)
    return problem.clipped(coef)


def _judge(gauge: Gauge, goal: Goal, step: int, coef: Array, sums: Sums, value: float) -> tuple[float, Status | None]:
    if not goal.tol:
        return math.nan, None
    enough, is_fresh = goal.promised(value) / 2, step & (step - 1) == 0
    distance = gauge(coef, sums, is_fresh)
    if distance <= enough and not is_fresh:
        distance = gauge(coef, sums, True)
    return distance, Status.CONVERGED if distance <= enough else None


def textbook_descent(problem: Problem, start: Array, rate: float, gauge: Gauge, goal: Goal) -> Solver:
    encoding, length = problem.encoding, rate / problem.weight
    own, ceiling, worse, step = encoding.to_own_units(start), math.nan, 0, 0
    while True:
        coef = encoding.to_centred(own)
        sums = yield Request(coef, problem.split)
        value = sums.loss + problem.penalty(coef)
        ceiling = ceiling if step else max(value, problem.null_loss) * (1 + 1e-9)
        worse += value > ceiling
        if not math.isfinite(value) or worse >= _PATIENCE:
            yield Point(coef, value, status=Status.DIVERGED)
        if_stopped = Status.DIVERGED if value > ceiling else Status.OUT_OF_STEPS
        yield Point(coef, value, *_judge(gauge, goal, step, coef, sums, value), if_stopped)
        gradient = sums.gradient + sums.gradient[:, :1] * encoding.slot_centres + problem.l2 * own
        own, step = proximal(problem, own - length * gradient, length), step + 1


def scaled_descent(problem: Problem, start: Array, gauge: Gauge, goal: Goal) -> Solver:
    """On centred and scaled columns, with Barzilai and Borwein's step, shortened if it does not descend."""
    mean, variance = problem.encoding.statistics[:2]
    squares = variance + (mean - problem.encoding.slot_centres) ** 2
    scale = problem.free / np.maximum(problem.weight * squares / 4 + problem.l2, 1e-300)
    coef, length, step = start, 1 / max(len(problem.encoding.blocks), problem.encoding.n_dense, 1), 0
    sums = yield Request(coef, problem.split)
    value = sums.loss + problem.penalty(coef)
    while True:
        yield Point(coef, value, *_judge(gauge, goal, step, coef, sums, value))
        gradient = sums.gradient + problem.l2 * coef
        while True:
            trial = proximal(problem, coef - length * scale * gradient, length * scale)
            sums = yield Request(trial, problem.split)
            if (new_value := sums.loss + problem.penalty(trial)) <= value * (1 + ROUNDING):
                break
            length /= 4
        change = trial - coef
        response = (sums.gradient + problem.l2 * trial - gradient) * (change != 0)
        if (product := np.vdot(change, response)) > 0:
            length = min(product / np.vdot(response * scale, response), 1e10)
        coef, value, step = trial, new_value, step + 1

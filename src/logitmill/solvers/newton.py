"""The exact solver: Newton's method on a model of the curvature, with a line search as its safeguard."""

import math

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.objective.problem import Problem
from logitmill.objective.sums import Request, Sums
from logitmill.solvers.curvature import Curvature
from logitmill.solvers.line_search import landed, line_search
from logitmill.solvers.loop import Goal, Point, Solver, Status

ROUNDING = 1e-13  # Relative. Changes of a summed objective below this may be noise.
# The quadratic model, and so any estimate of the distance, holds only if no margin has further to go.
LOCAL_MOVE = 0.3
# Steps that still move margins, yet gain less than this share of the null loss, head for infinity.
_FLAT = 1e-12


def _is_unchecked(problem: Problem, change: Array) -> bool:
    """Whether a step moves margins by way of terms that have no penalty."""
    moves = (change * problem.reach)[:, problem.unpenalized]
    return bool(problem.unpenalized[1:].any() and np.linalg.norm(moves) >= LOCAL_MOVE)


def newton(
    problem: Problem,
    start: Array,
    curvature: Curvature,
    goal: Goal,
    suspects_separation: bool = True,
    known: Sums | None = None,
) -> Solver:
    """`known` is the answer at the start, if a pass has already brought it."""
    coef, contraction, before, best, idle = start, math.nan, math.nan, math.inf, 0
    closest: Point | None = None
    sums = known or (yield Request(coef, problem.split, *curvature.hessian_at_start()))
    if sums.loss > problem.null_loss * (1 + 1e-6) and not np.array_equal(start, null := problem.null_model()):
        # The sample missed some far outliers, or a warm start does not suit these rows.
        afresh = yield Request(null, problem.split, *curvature.hessian_afresh())
        if afresh.loss + problem.penalty(null) < sums.loss + problem.penalty(coef):
            coef, sums = null, afresh
    value, gradient = sums.loss + problem.penalty(coef), sums.gradient + problem.l2 * coef
    while True:
        curvature.observe(coef, sums)
        if curvature.is_too_coarse:
            del sums
            sums = yield Request(coef, problem.split, *curvature.hessian_afresh())
            curvature.observe(coef, sums)
        step = curvature.step(coef, gradient)
        contraction, before = step.distance / before if before else 0.0, step.distance
        remaining, wanted, promised = (
            curvature.remaining(step, contraction),
            goal.wanted(value),
            goal.promised(value),
        )
        is_local, is_flat = step.move < LOCAL_MOVE, step.distance**2 < _FLAT * problem.null_loss
        is_close = is_local and remaining + step.distance <= promised
        idle, best = (0, step.distance) if step.distance < 0.9 * best else (idle + 1, best)

        is_endless = not is_local and (is_flat or curvature.is_singular)
        if suspects_separation and is_endless and _is_unchecked(problem, step.change):
            yield Point(coef, value, math.inf, Status.UNBOUNDED, direction=step.change)
        yield Point(coef, value, step.distance, if_stopped=Status.CONVERGED if is_close else Status.OUT_OF_STEPS)

        # The last step needs no pass if the model predicts both the point and its value well enough.
        is_predictable = step.distance * remaining <= max(promised**2, 1e-9 * value)  # Twice its likely error.
        # Large terms that cancel in the margins round the loss far more than summing it does.
        cancelling = 1e-15 * math.sqrt(value) * float(np.abs(coef * problem.typical_sizes).max())
        noise = ROUNDING * value + min(cancelling, 1e-8 * value)
        is_done = remaining <= wanted and is_predictable
        if is_local and (is_done or step.distance**2 < noise):
            status = Status.CONVERGED if min(remaining, step.distance) <= promised else Status.STALLED
            predicted = value - step.distance**2 / 2
            end = Point(landed(problem, coef, step.change), predicted, min(remaining, step.distance), status)
            # Where the objective no longer tells points apart, steps can wander off again.
            if is_done or closest is None or end.distance < closest.distance or end.value < closest.value - noise:
                closest = end
            if is_done or idle >= 3:
                yield closest

        del sums  # It may hold a Hessian.
        hessian = curvature.hessian_wanted(step, contraction, wanted)
        found = yield from line_search(problem, coef, value, noise, step, hessian, curvature)
        if found is None:
            yield Point(coef, value, step.distance, Status.CONVERGED if is_close else Status.STALLED)
            return
        trial, value, sums = found
        new_gradient = sums.gradient + problem.l2 * trial
        curvature.moved(trial - coef, new_gradient - gradient)
        coef, gradient = trial, new_gradient

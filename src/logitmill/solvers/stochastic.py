"""Stochastic gradient descent: its rates and scales, and when to stop. The steps run in a kernel."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.kernels.stochastic import AVERAGED, LOSS, STEPS, Descent, Rule, new_descent
from logitmill.kernels.tiles import CENTRE
from logitmill.objective.epoch import Epoch
from logitmill.objective.problem import Problem
from logitmill.objective.sums import Request, Sums
from logitmill.solvers.descent import Gauge
from logitmill.solvers.loop import Goal, Point, Solver, Status
from logitmill.solvers.options import SGD

_ROWS_TO_JUDGE = 100  # A loss on fewer rows does not show that a rate is too large.
_RUNS_IN_BATCH, _LONGEST_RUN = 8, 1024
_SINGLE_ROWS_UP_TO = 200_000  # Beyond this, fetching single rows of a column costs more than the arithmetic.


@dataclass(frozen=True)
class Course:
    """The data of this call, and the training that came before it."""

    rows: int
    weight: float
    epochs: int
    seed: int
    earlier_rows: int = 0


def _automatic_rate(problem: Problem, batch_size: int, gram: Array | None) -> tuple[float, Array]:
    """A rate that is stable for any margins, and each term's scale.

    Dense terms are standardised. An indexed term in a share f of the rows is scaled by 1 / sqrt(f), as
    AdaGrad would: rare levels learn in few visits, without jumping at each.
    """
    encoding = problem.encoding
    mean, variance = encoding.statistics[:2]
    squares, size, shares = (
        variance + (mean - encoding.slot_centres) ** 2,
        1 + encoding.n_dense,
        encoding.occupancy(),
    )
    scale = 1 / np.where(squares > 0, squares, np.inf)
    scale[size:] *= np.sqrt(shares)
    largest = trace = float(size)
    if gram is not None:
        scaled = gram / gram[0, 0] * np.sqrt(np.outer(scale[:size], scale[:size]))
        vector = np.ones(size)
        for _ in range(20):
            vector = scaled @ vector + np.arange(size) * 1e-3
            vector /= (largest := float(np.linalg.norm(vector)))
    largest, trace = largest + (shares**1.5).sum() + bool(len(shares)), trace + np.sqrt(shares).sum()
    steepest_loss = 0.25 if problem.classes.outputs == 1 else 0.5
    return 1 / (steepest_loss * (largest + 4 * trace / batch_size)), scale


def _has_converged(distance: float, value: float, options: SGD, goal: Goal) -> bool:
    return distance <= goal.promised(value) or distance**2 / 2 <= options.early_stopping * value


def unless_converged(
    solver: Solver, problem: Problem, coef: Array, sums: Sums, options: SGD, gauge: Gauge, goal: Goal
) -> Solver:
    """End at the result of an epoch that has been run already, or else drop that and run `solver`."""
    value, distance = sums.loss + problem.penalty(coef), gauge(coef, sums, True)
    if _has_converged(distance, value, options, goal):
        yield Point(problem.null_model(), math.nan)
        yield Point(coef, value, distance, Status.CONVERGED)
    yield from solver


def stochastic_descent(
    problem: Problem,
    start: Array,
    options: SGD,
    course: Course,
    gram: Callable[[], Array | None],
    gauge: Gauge,
    goal: Goal,
) -> Solver:
    """`gram` gives the dense terms' cross-products from a sample, if there is room for them."""
    encoding, is_textbook, rows = (
        problem.encoding,
        options.learning_rate is not None,
        course.rows + course.earlier_rows,
    )
    # Thousands of steps in an epoch are enough for dense terms. Levels need the small batches to be seen often.
    largest = 12 if encoding.n_slots == 1 + encoding.n_dense else 9
    batch_size = options.batch_size or 1 << min(max((rows // 4000).bit_length(), 3), largest)
    frame, mass = encoding.frame.copy(), np.full(encoding.n_slots, problem.weight)
    if options.learning_rate is not None:
        rate, scale, frame[CENTRE] = options.learning_rate, np.ones(encoding.n_slots), 0
    else:
        rate, scale = _automatic_rate(
            problem, min(batch_size, course.rows), gram() if course.rows >= batch_size else None
        )
    if encoding.n_slots > 1 + encoding.n_dense:  # At zero, the Hessian's diagonal is in proportion to each term's mass.
        diagonal = (yield Request(np.zeros_like(start), ignores_offset=True)).diagonal[0]
        mass = np.maximum(diagonal / diagonal[0] * problem.weight, 1e-100)
    decays = not is_textbook if options.schedule is None else options.schedule == "decay"
    averages = not is_textbook if options.average is None else options.average
    decay_steps = max(rows / batch_size / 200, 50) if decays else math.inf
    terms = np.array([scale, problem.l2, problem.l1, mass])
    rule = Rule(
        float(rate),
        decay_steps,
        int(batch_size),
        course.weight / course.rows,
        terms,
        problem.lower,
        problem.upper,
        problem.has_kinks,
    )
    state = new_descent(encoding.to_own_units(start) if is_textbook else start)
    state.counters[STEPS] = course.earlier_rows // batch_size
    run_length = 1 if course.rows <= _SINGLE_ROWS_UP_TO else min(max(batch_size // _RUNS_IN_BATCH, 1), _LONGEST_RUN)

    yield Point(start, math.nan)
    for epoch in range(1, course.epochs + 1):
        state.counters[LOSS] = 0
        seed = course.seed, epoch + course.earlier_rows
        state = Descent(*(yield Epoch(rule, state, frame, run_length * options.shuffle, seed)))
        coef = problem.clipped(state.coef - averages * state.lag / state.counters[AVERAGED])
        if problem.has_kinks and averages:  # The mean is never quite zero, so trust the iterate where it is.
            coef[(state.coef == 0) & (np.abs(coef) * problem.reach < 0.01)] = 0
        coef = encoding.to_centred(coef) if is_textbook else coef
        value = state.counters[LOSS] * problem.weight / course.weight + problem.penalty(coef)
        if not math.isfinite(value):
            yield Point(coef, value, status=Status.DIVERGED)
        may_stop = bool(goal.tol and options.early_stopping)
        if epoch < course.epochs and not (may_stop and epoch & (epoch - 1) == 0):
            yield Point(coef, value)  # The loss that each row met in its turn, as a pass would cost as much again.
            continue
        sums = yield Request(coef)
        value = sums.loss * problem.weight / course.weight + problem.penalty(coef)
        distance = gauge(coef, sums, True) if goal.tol else math.nan
        is_done = _has_converged(distance, value, options, goal)
        at_zero = problem.weight * math.log(len(problem.classes.values))
        if_stopped = (
            Status.DIVERGED
            if is_textbook and value > 10 * at_zero and course.rows >= _ROWS_TO_JUDGE
            else Status.OUT_OF_STEPS
        )
        yield Point(coef, value, distance, Status.CONVERGED if is_done else None, if_stopped)

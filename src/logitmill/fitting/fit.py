"""Fit one model."""

import time
from dataclasses import replace

import numpy as np

from logitmill.encoding.layout import Encoding
from logitmill.fitting.diagnoses import (
    report_outcome,
    warn_of_tiny_units,
    with_outliers_checked,
    with_separation_checked,
    without_aliased,
)
from logitmill.inference import limits
from logitmill.inference.covariance import infer
from logitmill.inference.firth import fit_firth
from logitmill.inference.likelihood import full_likelihood, known_likelihood
from logitmill.kernels.columns import Array
from logitmill.model.parts import Model, Record, Step
from logitmill.objective.problem import Problem, build_problem
from logitmill.objective.sums import Request
from logitmill.solvers.descent import scaled_descent, textbook_descent
from logitmill.solvers.loop import Outcome, Point, Solver, Status, drive
from logitmill.solvers.newton import newton
from logitmill.solvers.options import GD, SGD
from logitmill.solvers.stochastic import Course, stochastic_descent, unless_converged
from logitmill.sources.inputs import column_types
from logitmill.training.session import Session
from logitmill.training.strategy import Strategy

# Another pass of the solver costs far less than finding the errors twice, which a looser optimum would need.
_TOL_FOR_ERRORS = 2e-4
_FAR_LEVEL = 5  # Logits. A level that lacks a class runs several times as far before rounding stops it.


def problem_of(session: Session, alpha: float) -> Problem:
    settings, learned = session.settings, session.learned
    penalty = alpha, settings.l1_ratio, settings.standardize, settings.unpenalized
    is_textbook = settings.solver is not None and settings.solver.learning_rate is not None
    problem = build_problem(learned.encoding, learned.classes, *penalty, settings.bounds, is_textbook)
    offsets = [piece.offset for piece in learned.sample if piece.offset is not None]
    return replace(problem, typical_offset=float(np.median(np.concatenate(offsets)))) if offsets else problem


def step_limit(strategy: Strategy) -> int:
    settings, rows = strategy.session.settings, strategy.session.learned.rows
    if isinstance(settings.solver, SGD):
        return settings.max_iter or min(max(2_000_000 // rows, 10), 1000)
    return settings.max_iter or (200 if strategy.is_dense and settings.solver is None else 1000)


def _carried_over(earlier: Model, problem: Problem) -> Array | None:
    """An earlier model's coefficients, matched by name. None if its classes were others."""
    encoding: Encoding = problem.encoding
    if earlier.classes.values != problem.classes.values:
        return None
    own, slots = (
        earlier.own_coef,
        {name: slot for slot, name in enumerate(earlier.encoding.slot_names()) if name},
    )
    sources = np.array([0, *(slots.get(name, -1) for name in encoding.slot_names()[1:])])
    start = problem.clipped(encoding.to_centred(problem.clipped(np.where(sources >= 0, own[:, sources], 0.0))))
    if not problem.has_kinks and len(start) > 1:
        start -= start.mean(axis=0)
    return start


def _solver(strategy: Strategy, problem: Problem, start: Array | None, earlier_rows: int, epochs: int) -> Solver:
    session, goal = strategy.session, strategy.goal
    options, learned = session.settings.solver, session.learned
    if options is None:
        if start is None:
            return strategy.first_solver(problem)
        return strategy.exact_solver(problem, start, None)
    if start is None:
        start = problem.null_model()
        if options.learning_rate is not None:
            start = learned.encoding.to_centred(problem.clipped(np.zeros_like(start)))
    if isinstance(options, GD):
        if options.learning_rate is None:
            return scaled_descent(problem, start, strategy.gauge(problem), goal)
        return textbook_descent(problem, start, options.learning_rate, strategy.gauge(problem), goal)
    course = Course(learned.rows, learned.weight, epochs, session.settings.random_state, earlier_rows)
    solver = stochastic_descent(problem, start, options, course, strategy.dense_gram, strategy.gauge(problem), goal)
    if (ahead := learned.head_start) is None or not problem.is_within_bounds(ahead.coef):
        return solver
    return unless_converged(solver, problem, ahead.coef, ahead.sums, options, strategy.gauge(problem), goal)


def conventional(problem: Problem, coef: Array) -> Array:
    """Where only differences between classes count, make them sum to zero, as scikit-learn does."""
    if not np.count_nonzero(problem.shiftable):
        return coef
    coef = coef - coef.mean(axis=0) * problem.shiftable
    coef[:, 0] -= problem.encoding.to_own_units(coef)[:, 0].mean() * problem.shiftable[0]
    return np.asarray(coef)


class History:
    """Notes each step, and shows it on the progress bar."""

    def __init__(self, session: Session) -> None:
        self._session, self.steps = session, list[Step]()

    def __call__(self, step: int, point: Point) -> None:
        data, objective = self._session.data, point.value / self._session.learned.classes.total_weight
        if step:
            self.steps.append(
                Step(step, data.passes, objective, point.distance, time.perf_counter() - self._session.began)
            )
        if objective == objective:
            data.monitor.improved(objective)


def finished_model(session: Session, problem: Problem, outcome: Outcome, history: list[Step], message: str) -> Model:
    settings, learned, source = session.settings, session.learned, session.data.source
    roles = {
        role: given if isinstance(given, str) else None
        for role, given in vars(session.recipe.roles).items()
        if given is not None
    }
    record = Record(
        settings.parameters(),
        roles,
        outcome.point.value / problem.weight,
        outcome.status == Status.CONVERGED,
        message,
        outcome.steps,
        session.data.passes,
        learned.rows,
        learned.left_out,
        [name for name in source.unused if name not in session.recipe.columns],
        history,
        column_types(session.recipe, source, {}),
    )
    loss = outcome.point.value - problem.penalty(outcome.point.coef)
    return Model.of(
        problem, conventional(problem, outcome.point.coef), record, known_likelihood(session, problem, loss)
    )


def _newton_step(strategy: Strategy, problem: Problem, coef: Array) -> Array:
    curvature = strategy.curvature(problem, None)
    (sums,) = strategy.session.answer([Request(coef, problem.split, *curvature.hessian_at_start())])
    curvature.observe(coef, sums)
    return curvature.step(coef, sums.gradient + problem.l2 * coef).change


def examined(strategy: Strategy, problem: Problem, outcome: Outcome, history: History) -> Outcome:
    """Look for separation in a fit that stopped short. If the solver suspected it wrongly, carry on."""
    session, first = strategy.session, outcome.point
    if outcome.status == Status.CONVERGED and session.settings.solver is None and not strategy.is_dense:
        # Without a full Hessian, the steps of a level that runs off can shrink as if it had an optimum.
        furthest = np.abs(first.coef[:, problem.unpenalized & problem.encoding.is_level]).max(initial=0)
        outcome = with_separation_checked(session, problem, outcome, [first.coef]) if furthest > _FAR_LEVEL else outcome
        if outcome.status == Status.UNBOUNDED:
            return outcome
    if outcome.status in (Status.CONVERGED, Status.DIVERGED) or not problem.unpenalized[1:].any():
        return with_outliers_checked(strategy, problem, outcome)
    suspects = [_newton_step(strategy, problem, first.coef) if first.direction is None else first.direction, first.coef]
    outcome = with_separation_checked(session, problem, outcome, suspects)
    if outcome.status != Status.UNBOUNDED or outcome.point.direction is not None:
        return outcome

    def on_point(_: int, step: int, point: Point) -> None:
        history(step and outcome.steps + step, point)

    solver = newton(problem, first.coef, strategy.curvature(problem, None), strategy.goal, suspects_separation=False)
    (later,) = drive([solver], session.answer, max(step_limit(strategy) - outcome.steps, 0), on_point)
    later = with_outliers_checked(strategy, problem, replace(later, steps=outcome.steps + later.steps))
    return with_separation_checked(session, problem, later, [later.point.coef - first.coef, later.point.coef])


def _continued(session: Session, earlier: Model, model: Model) -> Model:
    """The record of all epochs of partial_fit. No likelihood over all their rows is known."""
    before, now = earlier.record, model.record
    steps = [*before.history[-999:], *(replace(step, iteration=before.n_iter + 1) for step in now.history)]
    types = column_types(session.recipe, session.data.source, earlier.settled_types)
    record = replace(now, rows=before.rows + now.rows, n_iter=before.n_iter + 1, history=steps, column_types=types)
    return replace(model, record=record, likelihood=None)


def fit_model(session: Session, earlier: Model | None = None, is_partial: bool = False) -> Model:
    """`earlier` gives the start. With `is_partial`, this is one more epoch of its training."""
    settings = session.settings
    if settings.std_errors or settings.firth:
        limits.reserve(session)  # So that a refusal comes before the fit.
    strategy, history, problem = Strategy(session), History(session), problem_of(session, settings.alpha)
    if settings.std_errors:
        strategy.goal = replace(strategy.goal, tol=min(settings.tol, _TOL_FOR_ERRORS))
    if settings.alpha and not settings.standardize and not is_partial:
        warn_of_tiny_units(problem)
    if settings.solver is None:
        problem = without_aliased(strategy, problem)
    start = None if earlier is None else _carried_over(earlier, problem)
    if (resumed := session.resumed()) is not None:
        start = problem.clipped(resumed)
    earlier_rows, max_iter = earlier.record.rows if earlier and is_partial else 0, step_limit(strategy)
    if settings.firth:
        outcome = fit_firth(strategy, problem, start, max_iter, history)
    else:
        solver = _solver(strategy, problem, start, earlier_rows, max_iter)

        def on_point(_: int, step: int, point: Point) -> None:
            history(step, point)
            session.reached(point.coef)

        (outcome,) = drive([solver], session.answer, max_iter, on_point)
        if settings.solver is None or settings.tol:  # With tol=0, a descent is not meant to converge.
            outcome = examined(strategy, problem, outcome, history)
    if is_partial and outcome.status == Status.OUT_OF_STEPS:
        message = "It was trained by partial_fit."
    else:
        message = report_outcome(outcome, problem, getattr(settings.solver, "learning_rate", None))
    likelihood = uncertainty = None
    if settings.std_errors and outcome.status != Status.OUT_OF_STEPS:
        outcome, likelihood, uncertainty = infer(strategy, problem, outcome)
    elif settings.firth:
        likelihood = full_likelihood(strategy, problem, session.answer([Request(outcome.point.coef)], False)[0].loss)
    model = finished_model(session, problem, outcome, history.steps, message)
    if likelihood is not None:
        model = replace(model, likelihood=likelihood, uncertainty=uncertainty)
    return _continued(session, earlier, model) if earlier and is_partial else model

"""Guess the model before the survey, from a session that has seen only a few shards. See `training/head_start.py`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from logitmill.engine.mixing import Stream
from logitmill.fitting.fit import problem_of
from logitmill.objective.sums import Request
from logitmill.solvers.options import SGD
from logitmill.solvers.stochastic import Course, stochastic_descent
from logitmill.training.head_start import Guess, preview_shards
from logitmill.training.session import Session
from logitmill.training.settings import Settings
from logitmill.training.strategy import Strategy

_PREVIEW_THINNING = 16
_SORTED_GAP = 0.2  # In standard deviations of the label, between two stretches of the rows.


def guesser(settings: Settings) -> Callable[[Session], Guess | None] | None:
    """For a fit from nothing, if its solver can use a guess."""
    solver = settings.solver
    if isinstance(solver, SGD):
        is_judged = bool(settings.tol and solver.early_stopping)
        return _after_an_epoch if is_judged and solver.shuffle and solver.learning_rate is None else None
    return _near_the_optimum if solver is None and not settings.firth else None


def _near_the_optimum(preview: Session) -> Guess | None:
    """One step from the sample's optimum towards that of all the preview's shards, under their share of the penalty."""
    strategy, data = Strategy(preview), preview.data
    sampled, others = preview_shards(preview.recipe, data, preview.settings)
    problem = problem_of(preview, preview.settings.alpha * data.share_of(sampled))
    coef, hessian = strategy.pilot(problem, problem.null_model())
    if hessian is None:
        return None
    thinning, share = strategy.survey_thinning, data.share_of(sampled + others)
    guess = Guess(preview.binder, coef, "float64" if thinning == 1 else None, _PREVIEW_THINNING)
    sums, growth = guess.sums(data.fold(guess, only=sorted(sampled + others))), share / data.share_of(sampled)
    problem, hessian = problem.scaled(growth), growth * hessian if sums.hessian is None else sums.hessian
    if not (np.isfinite(sums.loss) and np.isfinite(hessian).all()):
        return Guess(preview.binder, coef)
    curvature = strategy.curvature(problem, lambda _: hessian)
    curvature.observe(coef, replace(sums, hessian=None))
    coef = problem.clipped(coef + curvature.step(coef, sums.gradient + problem.l2 * coef).change)
    return Guess(preview.binder, coef, strategy.survey_precision(problem, hessian, sums.loss, share), thinning)


def _after_an_epoch(preview: Session) -> Guess | None:
    """SGD's first epoch, as the shards are read. It is kept only if the survey finds that it has converged."""
    settings, data, learned = preview.settings, preview.data, preview.learned
    assert isinstance(settings.solver, SGD)
    if _looks_sorted(preview):
        return None
    strategy, (sampled, _) = Strategy(preview), preview_shards(preview.recipe, data, settings)
    problem = problem_of(preview, settings.alpha * (share := data.share_of(sampled)))
    course = Course(round(learned.rows / share), learned.weight / share, 1, settings.random_state)
    solver = stochastic_descent(
        problem,
        problem.null_model(),
        settings.solver,
        course,
        strategy.dense_gram,
        strategy.gauge(problem),
        strategy.goal,
    )
    _, epoch = next(solver), next(solver)
    data.expected_passes = data.streamed_passes = 2
    request = solver.send(epoch.run(Stream(data, preview.binder, sampled)))
    return Guess(preview.binder, request.coef) if isinstance(request, Request) else None


def _looks_sorted(preview: Session) -> bool:
    """Whether the mean label differs along the rows, so that they need a full shuffle."""
    pieces = [(batch.label, batch.weight) for batch in preview.sample.batches if batch.label is not None]
    means = [np.average(label, weights=weight) for label, weight in pieces if len(label) >= 1000]
    weights = preview.learned.classes.weights * preview.learned.classes.factors
    return not means or bool(
        np.ptp(means) ** 2 > _SORTED_GAP**2 * np.cov(np.arange(len(weights)), aweights=weights, ddof=0)
    )

"""The likelihood of a fit, and of the models that it is measured against."""

import math
from dataclasses import replace

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.kernels.columns import Array
from logitmill.model.statistics import Likelihood
from logitmill.objective.problem import Problem
from logitmill.objective.sums import Summed
from logitmill.solvers.dense import identified
from logitmill.solvers.loop import drive
from logitmill.training.session import Session
from logitmill.training.strategy import Strategy

_NULL_STEPS = 100


class _Trials(Summed):
    """The fold of what depends on the counts alone: observations, the saturated loss, and binomial coefficients."""

    def of(self, batch: Batch) -> list[Array]:
        from scipy.special import entr, gammaln

        assert batch.label is not None and batch.weight is not None and batch.trials is not None
        share, trials, repeats = batch.label, batch.trials, batch.weight / batch.trials
        ways = gammaln(trials + 1) - gammaln(trials * share + 1) - gammaln(trials * (1 - share) + 1)
        return [np.array([repeats.sum(), batch.weight @ (entr(share) + entr(1 - share)), repeats @ ways])]


def _likelihood(session: Session, problem: Problem, loss: float) -> Likelihood:
    settings, roles, learned = session.settings, session.recipe.roles, session.learned
    is_weighted = roles.weight is not None or settings.class_weight is not None
    is_sampled = is_weighted and settings.weight_type == "sampling"
    is_penalized = np.count_nonzero(problem.l2) or np.count_nonzero(problem.l1)
    null_loss = problem.null_loss if settings.fit_intercept else problem.weight * math.log(len(learned.classes.values))
    return Likelihood(
        loss,
        null_loss if roles.offset is None else None,
        learned.rows if is_sampled else problem.weight,
        None if is_sampled or is_penalized else int(identified(problem).sum()),
    )


def known_likelihood(session: Session, problem: Problem, loss: float) -> Likelihood | None:
    """As much as takes no pass."""
    return _likelihood(session, problem, loss) if session.recipe.roles.trials is None else None


def full_likelihood(strategy: Strategy, problem: Problem, loss: float) -> Likelihood:
    """Trials take one more pass, and an offset takes a fit of the intercept alone."""
    session, roles = strategy.session, strategy.session.recipe.roles
    found = _likelihood(session, problem, loss)
    if roles.trials is not None:
        observations, saturated, ways = session.fold(_Trials(), list)[0].tolist()
        observations = session.learned.rows if session.settings.weight_type == "sampling" else observations
        found = replace(found, observations=observations, saturated_loss=saturated, log_combinations=ways)
    if roles.offset is not None:
        null = problem.holding(np.arange(1, problem.encoding.n_slots))
        (outcome,) = drive([strategy.exact_solver(null, null.null_model(), None)], session.answer, _NULL_STEPS)
        found = replace(found, null_loss=outcome.point.value)
    return found

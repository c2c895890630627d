"""Standard errors, from the exact Hessian over all rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.encoding.layout import Encoding
from logitmill.encoding.levels import KeyIndex
from logitmill.inference import effects, limits
from logitmill.inference.likelihood import full_likelihood
from logitmill.inference.rows import contrasted
from logitmill.inference.scores import ClusterScores, RowScores
from logitmill.kernels.columns import Array
from logitmill.model.statistics import Likelihood, Uncertainty
from logitmill.objective.problem import Problem
from logitmill.objective.sums import Evaluation, Request, Sums, row_values
from logitmill.solvers.dense import Factor, identified
from logitmill.solvers.loop import Outcome, Status
from logitmill.training.session import Session
from logitmill.training.strategy import Strategy

# An error changes by under half the change in the margins. If polishing moves them more, the pass is made again.
_SETTLED, _MOST_PASSES = 2e-6, 3
# Times the null loss: a ridge far above the curvature that the solver leaves along a separating direction.
_PROBE = 1e-9
_VANISHED = 1e-9  # A pivot that separation has shrunk so far would only bring rounding into the other errors.


@dataclass(frozen=True)
class _Information:
    """The fold of the loss and its derivatives, and of the sums that start from each row's probabilities."""

    evaluation: Evaluation
    coef: Array
    frame: Array
    others: dict[str, ClusterScores | RowScores | effects.CurvatureSlopes]

    def of(self, batch: Batch) -> dict[str, list[Array]]:
        p = contrasted(row_values(batch, self.frame, self.coef, True))
        return {"loss": self.evaluation.of(batch)} | {name: other.of(batch, p) for name, other in self.others.items()}

    def merge(self, left: dict[str, list[Array]], right: dict[str, list[Array]]) -> dict[str, list[Array]]:
        folds: dict[str, Any] = {"loss": self.evaluation, **self.others}
        return {name: fold.merge(left[name], right[name]) for name, fold in folds.items()}


def _gather(session: Session, coef: Array) -> tuple[Sums, Array | None, Array | None]:
    """One pass: the loss and its derivatives, the scores' cross-products, and the slopes of the curvature."""
    frame, groups = session.learned.encoding.frame, session.learned.groups
    evaluation = Evaluation([Request(coef, 0, "float64")], frame)
    scores: ClusterScores | RowScores | None = None
    if groups is not None and limits.cluster_count(session):
        scores = ClusterScores(coef, frame, KeyIndex(groups), len(groups))
    elif session.settings.std_errors == "robust":
        scores = RowScores(coef, frame, session.settings.weight_type != "sampling")
    slopes = effects.CurvatureSlopes(coef, frame) if len(coef) <= effects.MOST_CLASSES else None
    others = {name: other for name, other in (("scores", scores), ("slopes", slopes)) if other is not None}
    totals = session.fold(_Information(evaluation, coef, frame, others), lambda: [coef])
    return (
        evaluation.answers(totals["loss"])[0],
        None if scores is None else scores.cross_products(totals["scores"]),
        None if slopes is None else slopes.tensor(totals["slopes"]),
    )


def inverse(matrix: Array, terms: Array, least_pivot: float = 0.0) -> Array:
    """Of matrix[terms][:, terms]. A term that those before it determine gets zeros."""
    kept = np.flatnonzero(Factor(matrix, terms).pivots > least_pivot)
    scale = 1 / np.sqrt(matrix.diagonal()[terms[kept]])
    scaled = matrix[np.ix_(terms[kept], terms[kept])]
    scaled *= np.outer(scale, scale)
    scaled = np.linalg.inv(scaled)
    scaled *= np.outer(scale, scale)
    result = np.zeros((len(terms), len(terms)))
    result[np.ix_(kept, kept)] = scaled
    return result


def _in_own_units(encoding: Encoding, slots: Array, covariance: Array) -> Array:
    """Move the intercept, if there is one, from the centres to zero. This changes `covariance`."""
    blocks = covariance.reshape((len(covariance) // max(len(slots), 1), len(slots)) * 2)
    if encoding.centred:
        centres = encoding.slot_centres[slots]
        blocks[:, 0] -= np.einsum("j,ajbk->abk", centres, blocks)
        blocks[..., 0] -= blocks @ centres
    return blocks


def _unbounded(problem: Problem, hessian: Array, terms: Array, slots: Array) -> Array:
    """The slots that the rows do not pin down: under a faint ridge, most of their variance is the ridge's."""
    sizes = np.tile(problem.typical_sizes, len(problem.free))[terms]
    ridge = _PROBE * problem.null_loss * sizes**2 + 1e-11 * hessian.diagonal()[terms]
    covariance = inverse(hessian[np.ix_(terms, terms)] + np.diag(ridge), np.arange(len(terms)))
    of_ridge, whole = (
        np.einsum("ajaj->aj", _in_own_units(problem.encoding, slots, matrix))
        for matrix in ((covariance * ridge) @ covariance, covariance)
    )
    return np.asarray((of_ridge > whole / 2).any(axis=0))


def _small_sample_factor(groups: int, observations: float, parameters: int) -> float:
    """statsmodels' correction of clustered errors."""
    if not groups:
        return 1.0
    return (
        groups / (groups - 1) * (observations - 1) / (observations - parameters)
        if observations > parameters
        else np.nan
    )


def infer(strategy: Strategy, problem: Problem, outcome: Outcome) -> tuple[Outcome, Likelihood, Uncertainty]:
    """The pass also gives a Newton step, so the outcome that comes back is closer to the optimum."""
    session, encoding, point = strategy.session, problem.encoding, outcome.point
    terms, slots = np.flatnonzero(identified(problem)), np.flatnonzero(problem.free[0])
    limits.reserve(session)
    for _ in range(_MOST_PASSES):
        sums = products = covariance = None  # Frees those of the pass before.
        sums, products, slopes = _gather(session, point.coef)
        assert sums.hessian is not None
        covariance, loss = inverse(sums.hessian, terms, _VANISHED * (outcome.status == Status.UNBOUNDED)), sums.loss
        if session.settings.firth or outcome.status != Status.CONVERGED:
            break
        change = np.zeros_like(point.coef)
        change.flat[terms] = -covariance @ sums.gradient.flat[terms]
        loss += float(np.vdot(sums.gradient, change)) / 2
        point = replace(point, coef=point.coef + change, value=loss)
        if np.abs(change * problem.reach).max() <= _SETTLED:
            break
    assert sums is not None and sums.hessian is not None and covariance is not None

    unbounded = np.zeros(len(slots), bool)
    if outcome.status == Status.UNBOUNDED or not covariance.diagonal().all():
        unbounded = _unbounded(problem, sums.hessian, terms, slots)
    contrasts = (point.coef if len(point.coef) == 1 else point.coef[:-1] - point.coef[-1])[:, slots]
    intercepts = np.arange(len(contrasts)) * encoding.n_slots
    curvature = sums.hessian[np.ix_(intercepts, intercepts)] / problem.weight
    del sums

    likelihood, groups = full_likelihood(strategy, problem, loss), limits.cluster_count(session)
    if products is not None:
        covariance = covariance @ products[np.ix_(terms, terms)] @ covariance
        covariance *= _small_sample_factor(groups, likelihood.observations, len(terms))
    slopes = None if slopes is None else slopes[..., slots] / problem.weight
    slopes_of_probability = effects.marginal_effects(
        contrasts, curvature, slopes, covariance.reshape(contrasts.shape * 2)
    )
    kind = "clustered" if groups else str(session.settings.std_errors)
    covariance = _in_own_units(encoding, slots, covariance)
    uncertainty = Uncertainty(kind, groups, slots, covariance, unbounded, *slopes_of_probability)
    return replace(outcome, point=point), likelihood, uncertainty

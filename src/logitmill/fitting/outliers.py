"""See past rows that hold vast values, such as 999999999 for "unknown", in several columns.

Such a row swamps the others in every sum that it enters. The columns then look collinear, and a solver can come to
rest with the difference of their coefficients wrong.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.encoding.rows import Sparse
from logitmill.kernels.columns import Array
from logitmill.objective.problem import Problem
from logitmill.objective.sums import Evaluation, Request, Summed, row_values
from logitmill.solvers.dense import Factor
from logitmill.training.session import Session
from logitmill.training.strategy import Strategy

_VAST = 1e8  # Times a column's usual size. Solvers are misled from about 1e10,
_SWAMPING = 1e5  # and the search for collinear terms from about 1e6.
_ROUNDING = 1e-15  # In a slope, relative to the root of its curvature.


def _usual_sizes(problem: Problem) -> Array:
    """The range of each slot's typical values. Where that is not known, outliers may be in its size, so at most 1."""
    numbers, is_indicator = problem.encoding.dense_sources
    sizes, widths = np.minimum(problem.typical_sizes, 1), problem.encoding.widths[numbers] * ~is_indicator
    np.copyto(sizes[1 : 1 + len(widths)], widths, where=widths > 0)
    return sizes


def vast_slots(problem: Problem, factor: float = _VAST) -> Array:
    return (problem.reach > factor * _usual_sizes(problem)).nonzero()[0]


def saturating_outliers(problem: Problem) -> Array:
    """Coefficients at which rows with vast values have no curvature, and other rows keep theirs."""
    coef, slots = np.zeros((1, problem.encoding.n_slots)), vast_slots(problem, _SWAMPING)
    uneven = np.random.default_rng(0).uniform(0.5, 1, len(slots))  # So that the values in a row do not cancel.
    coef[0, slots] = uneven / (_usual_sizes(problem)[slots] * math.sqrt(len(slots)))
    return coef


@dataclass(frozen=True)
class _WithFewSparse(Summed):
    """The fold that keeps some sparse slots. What the other indexed ones add to each margin becomes one column."""

    evaluation: Evaluation
    frame: Array
    slots: Array
    others: Array  # The coefficients, with those of `slots` at zero.

    def of(self, batch: Batch) -> list[Array]:
        from scipy.sparse import csr_array, hstack

        assert batch.sparse is not None
        kept = batch.sparse.to_scipy(self.others.shape[1])[:, self.slots]
        margins = csr_array(row_values(batch, self.frame, self.others, False).T)
        sparse = Sparse.from_scipy(hstack([kept, margins], "csr"))
        return self.evaluation.of(replace(batch, codes=[], bases=[], sparse=sparse, offset=None))


def sparse_copy_bytes(session: Session, outputs: int) -> int:
    """In that fold, each thread makes about three copies of its batch and of the margins."""
    return int(3 * session.data.batch_rows * (session.data.source.row_bytes + 12 * outputs))


def _derivatives(session: Session, problem: Problem, coef: Array, slots: Array) -> tuple[Array, Array]:
    """The loss's gradient and Hessian in the dense slots and any sparse ones after them, by one pass."""
    (outputs, _), size, frame = coef.shape, len(slots), problem.encoding.frame
    if size == 1 + problem.encoding.n_dense:
        (sums,) = session.answer([Request(coef, problem.split, "float64", dense_only=True)])
        return sums.gradient[:, :size], sums.hessian
    request, others = Request(np.hstack([coef[:, slots], np.eye(outputs)]), problem.split, "float64"), coef.copy()
    evaluation, others[:, slots] = Evaluation([request], frame, session.members), 0
    (sums,) = evaluation.answers(session.fold(_WithFewSparse(evaluation, frame, slots, others), request.key))
    hessian = np.asarray(sums.hessian).reshape((outputs, size + outputs) * 2)[:, :size, :, :size]
    return sums.gradient[:, :size], hessian.reshape(outputs * size, -1)


def distance_despite_outliers(strategy: Strategy, problem: Problem, coef: Array, slots: Array) -> float:
    """To the optimum over some slots. A direction that the Hessian has lost gets the curvature of ordinary rows."""
    gradient, hessian = _derivatives(strategy.session, problem, coef, slots)
    (outputs, size), l2 = gradient.shape, problem.l2[slots]
    gradient, hessian = gradient + l2 * coef[:, slots], hessian + np.diag(np.tile(l2, outputs))
    diagonal = hessian.diagonal().reshape(outputs, size)
    usual = diagonal[:, :1] * (_usual_sizes(problem)[slots] / 10) ** 2 + l2 + 1e-300

    is_open = problem.free.take(slots, axis=1)
    is_open[-1] &= outputs == 1  # The loss sees only differences between classes.
    is_resting = problem.at_kinks(coef)[:, slots]
    terms, inflation = np.flatnonzero(is_open & ~is_resting), np.sqrt(diagonal) / np.sqrt(usual)
    factor = Factor(hessian, terms[np.argsort(-inflation.flat[terms])])  # So the least swamped terms are the lost ones.
    slope = gradient + (problem.l1 * np.sign(coef))[:, slots]
    step = factor.solve(slope)
    squared = abs(np.vdot(slope, step))
    if outputs > 1 and not problem.has_kinks:  # A shift of all classes can still lower the penalty.
        squared += outputs * problem.l2 @ coef.mean(axis=0) ** 2

    # What that step leaves of the slope, in the terms that it could not move, at its worst within rounding.
    is_open.flat[factor.terms[factor.pivots > 0]] = False
    rest, noise = np.zeros((2, *coef.shape))
    rest[:, slots] = gradient - (hessian @ step.ravel()).reshape(step.shape)
    noise[:, slots] = _ROUNDING * np.sqrt(diagonal)
    steepest = strategy.curvature(problem, None).steepest
    left = np.maximum(steepest(coef, rest + noise), -steepest(coef, rest - noise))[:, slots]
    return math.hypot(math.sqrt(squared), *(left / np.sqrt(usual))[is_open])

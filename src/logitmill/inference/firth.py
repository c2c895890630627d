"""Firth's bias reduction (1993): minimise the loss less half the log-determinant of its Hessian."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.inference import limits
from logitmill.inference.covariance import inverse
from logitmill.inference.rows import contrasted, design_matrix, parts
from logitmill.kernels.columns import Array
from logitmill.objective.problem import Problem
from logitmill.objective.sums import Evaluation, Request, Summed, Sums, row_values
from logitmill.solvers.curvature import Curvature, Step
from logitmill.solvers.dense import Factor, identified
from logitmill.solvers.loop import Outcome, Point, drive
from logitmill.solvers.newton import newton
from logitmill.training.strategy import Strategy

_HISTORY = 10
# In margins. A pure level has next to no curvature, so a full step would throw it far past its optimum.
_LOCAL_MOVE, _LONGEST_MOVE = 0.5, 3.0


@dataclass(frozen=True)
class _Adjustment(Summed):
    """The fold of the gradient of half the log-determinant. For two classes, it is X' (leverage * (1/2 - p)).

    That is as if each row had half its leverage added to each class, so the fold also finds the
    Hessian of such rows, which is nearer to the objective's than that of the loss is.
    """

    coef: Array
    frame: Array
    covariance: Array  # [contrasts, slots, contrasts, slots]

    @property
    def evaluation(self) -> Evaluation:
        return Evaluation([Request(self.coef, 0, "float64")], self.frame)

    def of(self, batch: Batch) -> list[Array]:
        contrasts, size = self.covariance.shape[:2]
        gradient, weight = (
            np.zeros((contrasts, size)),
            np.ones(len(batch)) if batch.weight is None else batch.weight + 0.0,
        )
        for start, part in parts(batch, 8 + size + contrasts**2):
            design, p = design_matrix(part, self.frame, size), contrasted(row_values(part, self.frame, self.coef, True))
            variance = np.empty((contrasts, contrasts, len(part)))  # Of each row's margins.
            for k, other in zip(*np.triu_indices(contrasts), strict=True):
                products = design * (design @ self.covariance[k, :, other])
                variance[k, other] = variance[other, k] = products.sum(axis=1)
            own, shared = np.einsum("kki->ki", variance), np.einsum("kli,li->ki", variance, p)
            centred, rows = own - 2 * shared, slice(start, start + len(part))
            gradient += (weight[rows] * p * (centred - (p * centred).sum(axis=0)) / 2) @ design
            weight[rows] *= 1 + (p * (own - shared)).sum(axis=0) * (contrasts + 1) / (2 * contrasts)
        return [gradient, *self.evaluation.of(replace(batch, weight=weight))]


class _AdjustedCurvature(Curvature):
    """The adjusted rows' Hessian takes leverages as fixed. Near the optimum, BFGS makes up for that."""

    def moved(self, change: Array, gradient_change: Array) -> None:
        super().moved(change, gradient_change)
        if self._move(change) > _LOCAL_MOVE:
            self.pairs.clear()

    def _move(self, change: Array) -> float:
        return float(np.abs(change * self.problem.typical_sizes).max())

    def step(self, coef: Array, gradient: Array) -> Step:
        step = super().step(coef, gradient)
        share = _LONGEST_MOVE / max(self._move(step.change), _LONGEST_MOVE)
        return replace(step, change=step.change * share, slope=step.slope * share, move=step.move * share)

    def observe(self, coef: Array, sums: Sums) -> None:
        assert sums.hessian is not None
        self._factor = Factor(sums.hessian, np.flatnonzero(identified(self.problem)))

    def solve(self, gradient: Array, free: Array) -> Array:
        return self._factor.solve(gradient)

    def remaining(self, step: Step, contraction: float) -> float:
        return step.distance


def _penalized_sums(strategy: Strategy, problem: Problem, coef: Array) -> Sums:
    """Two passes: one for the Hessian, and one for the rows' leverages under it."""
    session, terms = strategy.session, np.flatnonzero(identified(problem))
    (sums,) = session.answer([Request(coef, 0, "float64")])
    roots = Factor(sums.hessian, terms).lower.diagonal().copy()
    if not roots.all():
        return Sums(math.inf, sums.gradient, sums.diagonal, sums.hessian)
    contrasts, size = max(len(coef) - 1, 1), coef.shape[1]
    covariance = np.zeros((contrasts * size,) * 2)
    covariance[np.ix_(terms, terms)] = inverse(sums.hessian, terms)
    fold = _Adjustment(coef, problem.encoding.frame, covariance.reshape((contrasts, size) * 2))
    gradient = sums.gradient * identified(problem)
    adjustment, *totals = session.fold(fold, lambda: [coef])
    gradient[:contrasts] -= adjustment
    return replace(fold.evaluation.answers(totals)[0], loss=sums.loss - float(np.log(roots).sum()), gradient=gradient)


def fit_firth(
    strategy: Strategy, problem: Problem, start: Array | None, max_iter: int, on_point: Callable[[int, Point], None]
) -> Outcome:
    start = strategy.pilot(problem, problem.null_model())[0] if start is None else start
    limits.reserve(strategy.session)
    # The solver's tolerances need a positive objective. By Hadamard's inequality, this constant makes it so.
    mean, variance = problem.encoding.statistics[:2]
    squares = np.maximum(variance + (mean - problem.encoding.slot_centres) ** 2, problem.reach**2)
    lift = float(np.log(problem.weight * squares[np.nonzero(identified(problem))[1]]).sum()) / 2

    def answer(requests: list[Request]) -> list[Sums]:
        sums = _penalized_sums(strategy, problem, requests[0].coef)
        return [replace(sums, loss=sums.loss + lift)]

    def lowered(point: Point) -> Point:
        return replace(point, value=point.value - lift)

    solver = newton(problem, start, _AdjustedCurvature(problem, _HISTORY), strategy.goal, suspects_separation=False)
    (outcome,) = drive([solver], answer, max_iter, lambda _, step, point: on_point(step, lowered(point)))
    return replace(outcome, point=lowered(outcome.point))

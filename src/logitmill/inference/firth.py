"""Firth's bias reduction (1993): minimise the loss less half the log-determinant of its Hessian."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.fitting.strategy import Strategy
from logitmill.inference import limits
from logitmill.inference.covariance import inverse
from logitmill.inference.rows import Summed, contrasted, design_matrix, parts
from logitmill.kernels.columns import Array
from logitmill.objective.problem import Problem
from logitmill.objective.sums import Request, Sums, row_values
from logitmill.solvers.curvature import Curvature, Step
from logitmill.solvers.dense import Factor, identified
from logitmill.solvers.loop import Outcome, Point, drive
from logitmill.solvers.newton import newton

_HISTORY = 10


@dataclass(frozen=True)
class _Adjustment(Summed):
    """The fold of the gradient of half the log-determinant. For two classes, it is X' (leverage * (1/2 - p))."""

    coef: Array
    frame: Array
    covariance: Array  # [contrasts, slots, contrasts, slots]

    def of(self, batch: Batch) -> list[Array]:
        contrasts, size = self.covariance.shape[:2]
        gradient = np.zeros((contrasts, size))
        for _, part in parts(batch, 8 + size + contrasts**2):
            design, p = design_matrix(part, self.frame, size), contrasted(row_values(part, self.frame, self.coef, True))
            variance = np.empty((contrasts, contrasts, len(part)))  # Of each row's margins.
            for k, other in zip(*np.triu_indices(contrasts), strict=True):
                products = design * (design @ self.covariance[k, :, other])
                variance[k, other] = variance[other, k] = products.sum(axis=1)
            centred = np.einsum("kki->ki", variance) - 2 * np.einsum("kli,li->ki", variance, p)
            slopes = p * (centred - (p * centred).sum(axis=0)) / 2
            gradient += (slopes if part.weight is None else slopes * part.weight) @ design
        return [gradient]


class _PlainHessian(Curvature):
    """The Hessian of the loss leaves out that of the determinant, which BFGS makes up for."""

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
    gradient[:contrasts] -= session.fold(fold, lambda: [coef])[0]
    return Sums(sums.loss - float(np.log(roots).sum()), gradient, sums.diagonal, sums.hessian)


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

    solver = newton(problem, start, _PlainHessian(problem, _HISTORY), strategy.goal, suspects_separation=False)
    (outcome,) = drive([solver], answer, max_iter, lambda _, step, point: on_point(step, lowered(point)))
    return replace(outcome, point=lowered(outcome.point))

"""Name what keeps a fit from a single finite optimum."""

import numpy as np

from logitmill.encoding.layout import Encoding
from logitmill.errors import ConvergenceWarning, Error, listed, warn
from logitmill.fitting.strategy import Strategy
from logitmill.kernels.columns import Array
from logitmill.objective.problem import Problem, idle_slots
from logitmill.objective.sums import Request
from logitmill.solvers.dense import Factor
from logitmill.solvers.loop import Outcome, Status

_INVOLVED = 0.01  # A term is named if it moves margins by this share of what the leading one does.


def _leading(encoding: Encoding, moves: Array) -> list[str]:
    names, sizes = encoding.slot_names(), np.abs(moves).reshape(-1, encoding.n_slots).max(axis=0)
    order = np.argsort(-sizes[1:], kind="stable") + 1
    return [names[slot] for slot in order if sizes[slot] > _INVOLVED * sizes.max()]


def without_aliased(strategy: Strategy, problem: Problem) -> Problem:
    """Hold at zero each unpenalised term that earlier ones determine, as R does, and say so."""
    encoding, session = problem.encoding, strategy.session
    is_bare = (problem.l1 == 0) & (problem.l2 == 0)
    if not is_bare[1:].any():
        return problem
    terms = encoding.term_slots
    if len(constant := terms[(idle_slots(encoding) & is_bare)[terms] & (terms <= encoding.n_dense)]):
        names = encoding.slot_names()
        warn(f"These terms are constant, so their coefficients are 0: {listed(names[slot] for slot in constant)}.")
    if not strategy.is_dense:
        return problem
    order, zeros = np.append(0, terms), np.zeros((1, encoding.n_slots))
    order = order[(problem.unpenalized & np.isinf(problem.lower[0]) & np.isinf(problem.upper[0]))[order]]
    if Factor(strategy.sample_hessian(zeros), order).pivots.all():
        return problem
    gram = session.answer([Request(zeros, 0, "float64")])[0].hessian
    factor = Factor(gram, order)
    aliased, names = order[factor.pivots == 0], encoding.slot_names()
    if len(aliased):
        causes = [(names[slot], _leading(encoding, factor.solve(gram[slot]) * problem.reach)) for slot in aliased[:8]]
        told = "; ".join(f"{name!r} follows from {listed(others) or 'the intercept'}" for name, others in causes)
        more = f"; and {len(aliased) - 8:,} more" if len(aliased) > 8 else ""
        warn(f"Some terms are collinear, so the later ones are dropped and have the coefficient 0: {told}{more}.")
    return problem.holding(aliased)


def report_outcome(outcome: Outcome, problem: Problem, learning_rate: float | None) -> str:
    """Why a fit has not converged, as a warning and as text. Divergence is an error."""
    point = outcome.point
    if outcome.status == Status.CONVERGED:
        return ""
    if outcome.status == Status.DIVERGED:
        raise Error(
            f"The fit diverged: after {outcome.steps} steps at learning_rate={learning_rate}, the mean objective was "
            f"{point.value / problem.weight:.4g}. "
            "Lower the rate, or leave it out to have columns scaled and a safe one chosen."
        )
    if outcome.status == Status.UNBOUNDED:
        assert point.direction is not None
        reason = (
            f"There is separation by {listed(_leading(problem.encoding, point.direction * problem.reach))}: some rows "
            "can be predicted perfectly, so no finite coefficients are best. Use a penalty (alpha > 0)."
        )
    else:
        gap = f", about {point.distance:.2g} standard errors from the optimum" if np.isfinite(point.distance) else ""
        reason = f"It stopped at max_iter={outcome.steps}{gap}. Raise max_iter, or use solver='auto'."
        if outcome.status == Status.STALLED:
            reason = f"Rounding hides any further gain{gap}. Columns may be nearly collinear, or weights extreme."
    warn(f"The fit has not converged. {reason}", ConvergenceWarning)
    return reason

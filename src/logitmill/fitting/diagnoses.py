"""Name what keeps a fit from a single finite optimum, or from using a column."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from logitmill.encoding.layout import Encoding
from logitmill.engine.budget import Needs
from logitmill.errors import ConvergenceWarning, Error, listed, warn
from logitmill.fitting.outliers import distance_despite_outliers, saturating_outliers, sparse_copy_bytes, vast_slots
from logitmill.inference.limits import MOST_COEFFICIENTS
from logitmill.inference.separation import pure_levels, separating_direction
from logitmill.kernels.columns import Array
from logitmill.objective.problem import Problem, idle_slots
from logitmill.objective.sums import Request
from logitmill.solvers.dense import Factor
from logitmill.solvers.loop import Outcome, Status
from logitmill.training.session import Session
from logitmill.training.strategy import Strategy

_INVOLVED = 0.01  # A term is named if it moves margins by this share of what the leading one does.
_NAMED = 8
_LEAST_DISTANCE = 1e-6
# Units are tiny if a column's range is under this, and the penalty leaves it less than this share of its effect.
_TINY_RANGE, _ERASED = 0.25, 0.05


def _leading(moves: Array) -> Array:
    """The slots that take part in [..., slots] of moves, but for the intercept, from the largest."""
    sizes = np.abs(moves).reshape(-1, moves.shape[-1]).max(axis=0)
    order = np.argsort(-sizes[1:], kind="stable") + 1
    return np.asarray(order[sizes[order] > _INVOLVED * sizes[1:].max(initial=0)])


def _named(encoding: Encoding, slots: Iterable[int]) -> str:
    names = encoding.slot_names()
    return listed(names[slot] for slot in slots)


def _warn_of_dropped(causes: list[str], count: int, which: str) -> None:
    more = f"; and {count - len(causes):,} more" if count > len(causes) else ""
    warn(f"Some terms are collinear, so {which} are dropped and have the coefficient 0: {'; '.join(causes)}{more}.")


def _without_dependent(strategy: Strategy, problem: Problem, order: Array, dense_only: bool) -> Problem:
    """Drop each slot in `order` that those before it determine. A sample of full rank saves the pass."""
    encoding, zeros = problem.encoding, np.zeros((1, problem.encoding.n_slots))
    if (dense_only or strategy.is_dense) and Factor(strategy.sample_gram(dense_only), order).pivots.all():
        return problem

    def gram_at(coef: Array) -> Array:
        request = Request(coef, 0, "float64", dense_only=dense_only, ignores_offset=True)
        return np.asarray(strategy.session.answer([request])[0].hessian)

    factor = Factor(gram := gram_at(zeros), order)
    is_aliased = factor.pivots == 0
    if is_aliased.any() and (saturating := saturating_outliers(problem)).any():
        is_aliased &= Factor(gram_at(saturating), order).pivots == 0
    if len(aliased := order[is_aliased]):
        causes = []
        for slot in aliased[:_NAMED]:
            moves = factor.solve(gram[slot]) * problem.reach[: len(gram)]
            others = [other for other in _leading(moves) if abs(moves[other]) > 1e-6 * abs(moves[0])]
            causes.append(f"{_named(encoding, [slot])} follows from {_named(encoding, others) or 'the intercept'}")
        _warn_of_dropped(causes, len(aliased), "the later ones")
    return problem.holding(aliased)


def _without_nesting(strategy: Strategy, problem: Problem, is_bare: Array) -> Problem:
    """Drop each category whose level a finer one settles."""
    encoding = problem.encoding
    names = [block.input.name for block in encoding.sections[1]]
    exact = [(names[link.parent], names[link.child]) for link in strategy.links if not link.strays.any()]
    nested = [pair for pair in exact if all(is_bare[encoding.spans[name]].all() for name in pair)]
    # Without an intercept, the first category stands in for it, so it must stay.
    nested = [(parent, child) for parent, child in nested if encoding.centred or parent != names[0]]
    if nested:
        causes = [f"{parent!r} follows from {child!r}" for parent, child in nested[:_NAMED]]
        _warn_of_dropped(causes, len(nested), "those of the coarser columns")
    for parent, _ in nested:
        problem = problem.holding(np.arange(encoding.n_slots)[encoding.spans[parent]])
    return problem


def _has_room_for_gram(strategy: Strategy, slots: int, terms: int, per_thread: int = 0) -> bool:
    """Reserves it, if so."""
    session, needs = strategy.session, strategy.needs + Needs(4 * 8 * slots**2, 3 * 8 * slots**2 + per_thread)
    if terms > MOST_COEFFICIENTS or not session.journal.settle("gram", session.fits(needs)):
        return False
    session.reserve(needs, "the search for collinear terms")
    return True


def _without_aliased_among_many(strategy: Strategy, problem: Problem, order: Array, is_bare: Array) -> Problem:
    encoding, size = problem.encoding, 1 + problem.encoding.n_dense
    if order.max() >= size and _has_room_for_gram(strategy, encoding.n_slots, len(encoding.term_slots)):
        return _without_dependent(strategy, problem, order, dense_only=False)
    is_checked = _has_room_for_gram(strategy, size, size - 1)
    if is_checked:
        problem = _without_dependent(strategy, problem, order[order < size], dense_only=True)
    if is_checked and order.max() < size:
        return problem
    problem = _without_nesting(strategy, problem, is_bare)
    is_open = problem.unpenalized
    columns = [block for block in encoding.blocks if is_open[encoding.spans[block.input.name]].any()]
    if len(columns) > 1 or any(block.input.kind in ("vector", "sparse") for block in columns):
        warn(
            f"The model has too many terms ({len(encoding.term_slots):,}) to search in full for collinear ones. "
            "If some are, their coefficients are one of many equal fits. A penalty (alpha > 0) makes them unique."
        )
    return problem


def without_aliased(strategy: Strategy, problem: Problem) -> Problem:
    """Hold at zero each unpenalised term that earlier ones determine, as R does, and say so."""
    encoding = problem.encoding
    is_bare = (problem.l1 == 0) & (problem.l2 == 0)
    if not np.count_nonzero(is_bare[1:]):
        return problem
    terms = encoding.term_slots
    if len(constant := terms[(idle_slots(encoding) & is_bare)[terms] & (terms <= encoding.n_dense)]):
        warn(f"These terms are constant, so their coefficients are 0: {_named(encoding, constant)}.")
    order = np.append(0, terms)
    order = order[(problem.unpenalized & np.isinf(problem.lower[0]) & np.isinf(problem.upper[0]))[order]]
    if len(order) < 2:
        return problem
    if strategy.is_dense:
        return _without_dependent(strategy, problem, order, dense_only=False)
    return _without_aliased_among_many(strategy, problem, order, is_bare)


def warn_of_tiny_units(problem: Problem) -> None:
    """Name the numbers that the penalty all but erases, and would not if their spread were about 1."""
    encoding, dense = problem.encoding, slice(1, 1 + problem.encoding.n_dense)
    _, variance, lowest, highest = encoding.statistics[:, dense]
    if not np.count_nonzero(is_narrow := (highest - lowest < _TINY_RANGE) & (highest > lowest)):
        return
    weights = problem.classes.weights * problem.classes.factors
    curvature = float(weights @ (1 - weights / weights.sum())) / len(weights)
    l1, l2 = problem.l1[dense], problem.l2[dense]
    is_erased = (curvature * variance < _ERASED * l2) | (curvature * np.sqrt(variance) < l1)
    if len(tiny := 1 + np.flatnonzero(is_narrow & is_erased & (curvature > l1 + l2))):
        warn(
            f"These columns are in such small units that the penalty all but erases them: {_named(encoding, tiny)}. "
            "Set standardize=True to penalise per standard deviation, or rescale them."
        )


def with_separation_checked(session: Session, problem: Problem, outcome: Outcome, suspects: list[Array]) -> Outcome:
    """The outcome as unbounded, with a direction that passes prove to be so. Or else as it came, with no direction."""
    direction = separating_direction(session, problem, suspects)
    pure = pure_levels(session, problem)
    if direction is None and not len(pure):
        return replace(outcome, point=replace(outcome.point, direction=None))
    direction = np.zeros_like(outcome.point.coef) if direction is None else direction
    if len(pure):
        # A pure reference level shows in a direction as all the other levels, so the pure ones replace their columns.
        size = np.abs(direction * problem.typical_sizes).max() or 1.0
        for span in problem.encoding.spans.values():
            direction[:, span] *= not ((span.start <= pure) & (pure < span.stop)).any()
        direction[0, pure] = size
    return Outcome(replace(outcome.point, direction=direction), outcome.steps, Status.UNBOUNDED)


def with_outliers_checked(strategy: Strategy, problem: Problem, outcome: Outcome) -> Outcome:
    """The outcome as it came, or as stalled if vast values may have misled the exact solver."""
    point, vast = outcome.point, vast_slots(problem)
    outputs = len(point.coef)
    if len(vast) * outputs < 2 or outcome.status != Status.CONVERGED or strategy.session.settings.solver is not None:
        return outcome
    slots = np.union1d(np.arange(block := 1 + problem.encoding.n_dense), vast)
    copies = sparse_copy_bytes(strategy.session, outputs) * (len(slots) > block)
    size = outputs * len(slots)
    can_check = (strategy.is_dense and not copies) or _has_room_for_gram(strategy, size, size, copies)
    distance = distance_despite_outliers(strategy, problem, point.coef, slots) if can_check else np.inf
    if distance <= strategy.goal.promised(point.value):
        return outcome
    return replace(outcome, point=replace(point, distance=np.inf), status=Status.STALLED)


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
            f"There is separation by {_named(problem.encoding, _leading(point.direction * problem.typical_sizes))}: "
            "some rows can be predicted perfectly, so no finite coefficients are best. "
            "Use a penalty (alpha > 0), or Firth's correction (firth=True)."
        )
    else:
        # Far outliers make a distance say nothing. One that is tiny, yet did not end the fit, comes from those.
        vast = vast_slots(problem)
        is_known = _LEAST_DISTANCE < point.distance < np.inf and not len(vast)
        gap = f", about {point.distance:.2g} standard errors from the optimum" if is_known else ""
        reason = (
            f"It stopped at max_iter={outcome.steps}{gap}. Raise max_iter. The 'auto' solver needs the fewest steps."
        )
        if outcome.status == Status.STALLED:
            reason = f"Rounding hides any further gain{gap}. Columns may be nearly collinear, or weights extreme."
        if len(vast):
            reason += (
                f" These terms hold values far beyond their usual ones: {_named(problem.encoding, vast)}. "
                "If those stand for unknown values, make them missing."
            )
    warn(f"The fit has not converged. {reason}", ConvergenceWarning)
    return reason

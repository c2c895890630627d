"""Cross-validate a path of penalties. Every fold at every alpha advances in the same passes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.engine.budget import Needs
from logitmill.errors import ConvergenceWarning, Error, warn
from logitmill.fitting.diagnoses import report_outcome, warn_of_tiny_units, with_outliers_checked, without_aliased
from logitmill.fitting.fit import History, conventional, examined, finished_model, problem_of, step_limit
from logitmill.fitting.folds import Splits
from logitmill.kernels.columns import Array
from logitmill.model.parts import Model, PenaltyPath
from logitmill.objective.problem import Problem
from logitmill.objective.sums import Request
from logitmill.solvers.loop import Outcome, Point, Status, drive
from logitmill.training.session import Session
from logitmill.training.strategy import Strategy

_GRID_SPAN = 1e-4  # From the largest alpha to the smallest, with an L1 penalty.


@dataclass(frozen=True)
class _FoldWeights:
    """The fold that weighs each class in each of the folds."""

    shape: tuple[int, int]

    def of(self, batch: Batch) -> Array:
        assert batch.fold is not None and batch.label is not None
        (folds, classes), weight = self.shape, 1.0 if batch.weight is None else batch.weight
        if batch.label.dtype.kind == "f":
            return np.array([np.bincount(batch.fold, weight * s, folds) for s in (1 - batch.label, batch.label)]).T
        cells = batch.fold.astype(np.int64) * classes + batch.label
        return np.bincount(cells, batch.weight, folds * classes).reshape(folds, classes).astype(float)

    def merge(self, left: Array, right: Array) -> Array:
        return left + right


def _alpha_grid(strategy: Strategy, unit: Problem, count: int) -> Array:
    """From an alpha that leaves next to nothing of any term, down to one that hardly touches any."""
    session, penalized = strategy.session, unit.free.any(axis=0) & ~unit.unpenalized
    if not penalized.any():
        raise Error("No term is penalised, so there is no alpha to choose.")
    if session.settings.l1_ratio:
        start = unit.null_model()
        if unit.unpenalized[1:].any() or session.recipe.roles.offset is not None:
            bare = unit.holding(penalized)
            start = drive([strategy.exact_solver(bare, start, None)], session.answer, 50)[0].point.coef
        gradient = np.abs(session.answer([Request(start)])[0].gradient).max(axis=0)
        # A hair above the first term's entry, so that rounding cannot let it in.
        largest = float((gradient[penalized] / unit.l1[penalized]).max()) * (1 + 1e-6) or 1.0
        return np.geomspace(largest, min(largest * _GRID_SPAN, 0.1), count)
    # Ridge halves a coefficient where alpha equals the term's curvature.
    curvature = (unit.weight / 4 * unit.encoding.statistics[1])[penalized] / unit.l2[penalized]
    typical, least = np.quantile(curvature, [0.9, 0.1])
    return np.geomspace(10 * typical or 1.0, min(least / 100 or 0.01, 0.01), count)


def _check_splits(session: Session, splits: Splits) -> tuple[Array, Array]:
    """Each split's training weight and its test weight."""
    classes = session.learned.classes
    weights = session.fold(_FoldWeights((splits.train.shape[1], len(classes.values))), list)
    train, test = splits.train @ weights, (splits.test @ weights).sum(axis=1)
    for split, k in np.argwhere(train == 0)[:1]:
        raise Error(f"The training rows of fold {split} have none of the class {classes.values[k]!r}. Use other folds.")
    for split in np.flatnonzero(test == 0)[:1]:
        raise Error(f"Fold {split} has no rows to test on. Use fewer folds.")
    return train.sum(axis=1), test


def _solve_all(
    strategy: Strategy, problems: list[list[Problem]], on_point: Callable[[int, int, int, Point], None]
) -> list[Outcome]:
    """Problems are [alphas][all rows, then each split]. As many as fit in memory share their passes."""
    session, width = strategy.session, len(problems[0])
    flat, outcomes = [problem for row in problems for problem in row], list[Outcome]()
    start, hessian = flat[0].null_model(), None
    for first in range(0, len(flat), strategy.at_once):
        solvers = []
        for number in range(first, min(first + strategy.at_once, len(flat))):
            if number % width == 0:
                start, hessian = strategy.pilot(flat[number], start, is_warm=number > 0)
            # Without a sample to go by, the same split at the last finished alpha is the best guess.
            finished = range(number % width, first if hessian is None else 0, width)
            own = outcomes[finished[-1]].point.coef if finished else start
            solvers.append(strategy.exact_solver(flat[number], own, hessian, len(flat)))
        outcomes += drive(solvers, session.answer, step_limit(strategy), partial(on_point, first))
    return outcomes


def choose(scores: Array, weights: Array, one_standard_error: bool) -> int:
    """The alpha with the least mean loss, or the largest one within a standard error of that."""
    means = scores @ weights / weights.sum()
    best = int(means.argmin())
    if not one_standard_error:
        return best
    error = np.sqrt((scores[best] - means[best]) ** 2 @ weights / weights.sum() / (len(weights) - 1))
    return int((means <= means[best] + error).argmax())


def fit_path(
    session: Session,
    alphas: Array | int,
    splits: Splits | None,
    score_holdout: Callable[[Array], Array] | None,
    one_standard_error: bool,
) -> Model:
    """Without `splits`, `score_holdout` gives the loss of each of [alphas, outputs, slots] on other data."""
    count, n_splits = alphas if isinstance(alphas, int) else len(alphas), 0 if splits is None else len(splits.train)
    if splits is not None:  # Split 0 is all rows, then come the training rows of each, then the test rows.
        session.split(splits.fold_of, np.vstack([np.ones(splits.train.shape[1]), splits.train, splits.test]))
    size = 8 * session.learned.encoding.n_slots * session.learned.classes.outputs
    strategy = Strategy(session, count * (1 + n_splits), Needs(size * count * (5 + n_splits)))
    train, test = (np.empty(0), np.ones(1)) if splits is None else _check_splits(session, splits)
    unit = without_aliased(strategy, problem_of(session, 1.0))
    grid = _alpha_grid(strategy, unit, alphas) if isinstance(alphas, int) else alphas
    wholes = [unit.scaled(alpha) if alpha else without_aliased(strategy, unit.scaled(0)) for alpha in grid]
    shares = train / unit.weight
    problems = [[whole, *(replace(whole, split=1 + k, share=s) for k, s in enumerate(shares))] for whole in wholes]
    histories = [History(session) for _ in grid]

    def on_point(first: int, number: int, step: int, point: Point) -> None:
        alpha, split = divmod(first + number, 1 + n_splits)
        if split == 0:
            histories[alpha](step, point)

    outcomes = _solve_all(strategy, problems, on_point)
    for number, outcome in enumerate(outcomes):
        alpha, split = divmod(number, 1 + n_splits)
        if split:
            outcomes[number] = with_outliers_checked(strategy, problems[alpha][split], outcome)
        else:
            outcomes[number] = examined(strategy, wholes[alpha], outcome, histories[alpha])
    refits = outcomes[:: 1 + n_splits]
    coef = np.array(
        [conventional(problem, outcome.point.coef) for problem, outcome in zip(wholes, refits, strict=True)]
    )
    if score_holdout is not None:
        scores = score_holdout(coef)[:, None]
    else:
        tested = [(outcome, k % (1 + n_splits)) for k, outcome in enumerate(outcomes) if k % (1 + n_splits)]
        requests = [Request(outcome.point.coef, n_splits + split) for outcome, split in tested]
        step = 8 * strategy.at_once  # A loss alone takes far less room than a solver.
        losses = [s.loss for k in range(0, len(requests), step) for s in session.answer(requests[k : k + step], False)]
        scores = np.reshape(losses, (count, n_splits)) / test
    best = choose(scores, test, one_standard_error)
    if short := sum(outcome.status != Status.CONVERGED for outcome in outcomes if outcome is not refits[best]):
        warn(
            f"{short} of the {len(outcomes)} fits on the path have not converged, so their scores are rough.",
            ConvergenceWarning,
        )
    if not session.settings.standardize:
        warn_of_tiny_units(wholes[-1])
    message = report_outcome(refits[best], wholes[best], None)
    model = finished_model(session, wholes[best], refits[best], histories[best].steps, message)
    record = replace(model.record, settings=model.record.settings | {"alpha": float(grid[best])})
    return replace(model, record=record, path=PenaltyPath(grid, coef, scores, best))

"""Curvature as a full matrix: from a sample at first, and from all rows when that pays."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.kernels.quadratic import DAMPING, DEPENDENT, factorize, minimize_quadratic, substitute
from logitmill.kernels.tiles import SPREAD
from logitmill.objective.problem import OUTLYING, Problem
from logitmill.objective.sums import Sums
from logitmill.solvers.curvature import NO_HESSIAN, Curvature, Gathering, Step
from logitmill.solvers.newton import LOCAL_MOVE

_CHEAP = 4  # In passes. A Hessian that costs less is gathered whenever it would help.
_DEAR = 50  # One that costs more is tried in float32, before anything shows that this will do.
ERRORS = {"float32": 1e-7, "float64": 1e-15}  # In a Hessian of such products, relative to its diagonal.
_FLOOR = 1e-20  # Times the null loss: the least curvature, so that there is a step even if every row is saturated.
_MOST_EXPLAINED = 0.4  # Of the variance of the label, for the length of the first step.
_SLOPE_ROUNDING = 1e-13
_COEF_ROUNDING = 1e-13  # Relative. Steps at the optimum are noise of up to about this size.
_BLIND_DOUBT, _BLIND_STEPS = 1e6, 30
SINGLE_PIVOT = 1e-3  # A float32 Hessian is used only if no pivot is a smaller share of its diagonal.
_THINNED_PIVOT = 0.02  # A smaller one may come from a few rows, which thinning could miss.
_INVERSE_STEPS = 3
_SINGLE_REACH = 1e6  # In spreads. Beyond it, products of an outlier might overflow.


class Factor:
    """The Cholesky factor of a matrix on some of its terms."""

    def __init__(self, matrix: Array, terms: Array, damping: float = 0.0) -> None:
        self.terms, self.lower = terms, np.zeros((len(terms), len(terms)))
        factorize(matrix, terms, damping, self.lower)
        self._diagonal = diagonal = matrix.diagonal()[terms]
        self.pivots = self.lower.diagonal() ** 2 / np.where(diagonal > 0, diagonal, 1)  # 0 for a dependent term.

    def least_pivot(self, count: int) -> float:
        """About the least that any order of the first `count` terms would give.

        In their own order, a chain of terms can be all but dependent without one small pivot. So this is also at most
        twice the least eigenvalue of their correlations, as inverse iteration finds it.
        """
        least, roots = float(self.pivots[:count].min(initial=1)), np.sqrt(self._diagonal[:count])
        vector = np.cos(np.arange(count) ** 2)
        for _ in range(_INVERSE_STEPS * (count > 2)):
            vector *= roots / math.sqrt(vector @ vector)
            substitute(self.lower, vector)
            vector *= roots
            if not 0 < np.abs(vector).max() < 1 / DEPENDENT:
                return min(least, DEPENDENT)
            least = min(least, 2 / math.sqrt(vector @ vector))
        return least

    def solve(self, vector: Array) -> Array:
        part, result = vector.ravel()[self.terms], np.zeros(vector.size)
        substitute(self.lower, part)
        result[self.terms] = part
        return result.reshape(vector.shape)


def identified(problem: Problem) -> Array:
    """The free coefficients, less the last class's where only differences between classes count."""
    free = problem.free.copy()
    free[-1] &= ~problem.shiftable
    return free


def first_stretch(problem: Problem, curvature: float, distance: float) -> float:
    """The loss flattens on the way from the null model. For normal columns, Fisher's discriminant says how much."""
    balance = 4 * curvature / problem.weight  # With a rare class, it does not flatten.
    return 1 / (1 - balance * min(distance**2 / problem.weight, _MOST_EXPLAINED))


@dataclass(frozen=True)
class HessianPolicy:
    cost: float  # Of an exact Hessian, in passes.
    thinning: int  # One row in this many gives a Hessian that is as good, if no rare rows matter.
    sample_share: float  # Of the rows, in the sample that the first estimate came from.


class DenseCurvature(Curvature):
    def __init__(
        self, problem: Problem, policy: HessianPolicy, estimate: Callable[[Array], Array] | None = None
    ) -> None:
        """`estimate` gives a Hessian at a point without a pass. It is used until a pass brings one."""
        super().__init__(problem, history=30)
        self._policy, self._estimate, self._free = policy, estimate, identified(problem)
        self._terms = self._free.ravel().nonzero()[0]
        floor = _FLOOR * problem.null_loss * np.minimum(problem.typical_sizes, problem.reach) ** 2
        self._diagonal = (np.maximum(problem.l2, floor) + np.zeros(self._free.shape)).ravel()
        self._matrix: Array | None = None
        self._factor: Factor | None = None
        self._error = math.inf  # A bound on the matrix's relative error here. Infinite if it is an estimate.
        self._asked: Gathering = NO_HESSIAN
        self._is_thinned = self._is_best = self._is_damped = self._has_moved = False
        self._age, self._least_pivot, self._has_gaps, self._inflation = 0, 0.0, False, 1.0
        self._contractions = deque[float](maxlen=3)  # The latest first.

    def observe(self, coef: Array, sums: Sums) -> None:
        if sums.hessian is not None:
            self._adopt(sums.hessian, is_best=self._asked == Gathering("float64"))
            self._error = ERRORS[self._asked.precision or "float64"] / max(self._least_pivot, DAMPING)
            self._is_thinned = self._asked.thinning > 1
        elif self._matrix is None:
            assert self._estimate is not None
            self._adopt(self._estimate(coef).copy(), is_best=False)

    def _adopt(self, hessian: Array, is_best: bool) -> None:
        """`is_best` says that no pass could bring a more accurate matrix."""
        self._inflation = self._inflation_of(hessian) if self.problem.has_outliers else 1.0
        hessian.reshape(-1)[:: len(hessian) + 1] += self._diagonal
        self._matrix, self._factor = hessian, None  # Frees the old factor before the new one is made.
        self._factor, self._age = Factor(hessian, self._terms), 0
        self.pairs.clear()
        # Later classes of a softmax have small pivots by construction, and those hold in any precision.
        pivots = self._factor.pivots[: self._free[0].sum()]
        if self.problem.has_kinks:  # So do a column's levels, and the kinks then settle their direction.
            pivots = pivots[~self.problem.encoding.is_level[self._terms[: len(pivots)]]]
        dense = np.count_nonzero(self._free[0, : 1 + self.problem.encoding.n_dense])
        self._least_pivot = min(float(pivots.min(initial=1)), self._factor.least_pivot(int(dense)))
        self._has_gaps = not (pivots if self.problem.has_kinks else self._factor.pivots).all()
        self._is_best, self._is_damped = is_best, False

    def _inflation_of(self, hessian: Array) -> float:
        """How many times too short a step can be, once the outliers have lost the curvature that they have here."""
        diagonal = hessian.diagonal().reshape(self._free.shape)
        usual = diagonal[:, :1] * self.problem.typical_sizes**2
        return math.sqrt((diagonal[usual > 0] / usual[usual > 0]).max(initial=1))

    def step(self, coef: Array, gradient: Array) -> Step:
        if self._has_gaps and not self._is_damped and self._hides_a_slope(gradient):
            # A damped matrix takes a short step along the hidden direction, and BFGS learns the rest from it.
            assert self._matrix is not None
            self._factor, self._is_damped = None, True
            self._factor = Factor(self._matrix, self._terms, DAMPING)
        step = super().step(coef, gradient)
        if self.problem.has_outliers and self._error < 1 and not self._is_damped:
            # Times 1e20, even a coefficient's rounding moves a margin far, so no step would ever count as local.
            moves = step.change * self.problem.reach * (np.abs(step.change) > _COEF_ROUNDING * np.abs(coef))
            step = replace(step, move=math.sqrt(np.vdot(moves, moves)))
        if self._has_moved or len(coef) > 1 or self.problem.has_kinks or coef[0, 1:].any():
            return step
        assert self._matrix is not None
        stretch = first_stretch(self.problem, self._matrix[0, 0], step.distance)
        return replace(step, change=stretch * step.change, slope=stretch * step.slope, move=stretch * step.move)

    @property
    def _is_blind(self) -> bool:
        return self._is_damped and self._is_best

    def _hides_a_slope(self, gradient: Array) -> bool:
        """Whether the gradient sees a direction that rounding has taken from the matrix.

        The difference of two timestamps can be one. Along columns that are truly collinear, it sees nothing.
        """
        assert self._matrix is not None and self._factor is not None
        lost, flat = self._terms[self._factor.pivots == 0], gradient.ravel()
        direction = self._factor.solve(flat)
        unexplained = np.abs(flat[lost] - self._matrix[lost] @ direction)
        rounding = _SLOPE_ROUNDING * (math.sqrt(self.problem.null_loss) + math.sqrt(abs(flat @ direction)))
        return bool((unexplained > rounding * np.sqrt(self._matrix.diagonal()[lost])).any())

    @cached_property
    def _suits_single(self) -> bool:
        encoding = self.problem.encoding
        is_dense = encoding.n_slots == 1 + encoding.n_dense
        return is_dense and bool((self.problem.reach[1:] < _SINGLE_REACH * encoding.frame[SPREAD]).all())

    @property
    def precision(self) -> str:
        is_worth_trying = self._matrix is None and self._policy.cost > _DEAR
        return "float32" if (self._least_pivot > SINGLE_PIVOT or is_worth_trying) and self._suits_single else "float64"

    @property
    def is_too_coarse(self) -> bool:
        is_single = self._age == 0 and self._asked.precision == "float32"
        return is_single and self._policy.cost > _DEAR and self._least_pivot <= SINGLE_PIVOT

    @property
    def is_singular(self) -> bool:
        return self._has_gaps and self._is_best and not self._age and not self.problem.has_kinks

    def moved(self, change: Array, gradient_change: Array) -> None:
        # A row's curvature changes by at most the factor exp(the change in its margin).
        self._error += math.expm1(min(math.sqrt(np.vdot(moves := change * self.problem.reach, moves)), 50))
        self._age, self._has_moved = self._age + 1, True
        if self._asked.precision:  # A new matrix has come with the step.
            return
        if not self.problem.has_kinks:
            super().moved(change * self._free, gradient_change * self._free)
        elif (product := np.vdot(change, gradient_change)) > 0:
            assert self._matrix is not None
            expected = self._matrix @ change.ravel()
            if (curvature := expected @ change.ravel()) > 0:
                self._matrix -= np.outer(expected, expected / curvature)
                self._matrix += np.outer(gradient_change, gradient_change / product)

    def solve(self, gradient: Array, free: Array) -> Array:
        assert self._factor is not None
        return self._factor.solve(gradient)

    def _step_with_kinks(self, coef: Array, gradient: Array) -> tuple[Array, Array]:
        problem, size = self.problem, coef.size
        lower, upper = (np.where(self._free, bound, coef).ravel() for bound in (problem.lower, problem.upper))
        point, room = coef.flatten(), (np.empty(size, np.int64), np.empty(size), np.empty((size, size)))
        assert self._matrix is not None
        minimize_quadratic(self._matrix, np.tile(problem.l1, len(coef)), lower, upper, point, gradient.flatten(), *room)
        change = point.reshape(coef.shape) - coef
        return change, -(self._matrix @ change.ravel()).reshape(coef.shape)

    def _shrinkage(self, step: Step) -> float:
        """The share of the distance that a step leaves."""
        if self._is_blind:
            return _BLIND_DOUBT
        if self._has_gaps and (self._age or not self._is_best):
            return math.inf
        # BFGS shrinks by fits and starts, so one good step on an old matrix promises little for the next.
        slowest = max(islice(self._contractions, max(self._age, 1)))
        seen = 10.0 if math.isnan(slowest) or slowest > 0.5 else max(2 * slowest, 0.1)
        if self._error == math.inf and step.distance:
            # A sample errs most where a few rows carry a term, and there a short step moves margins far.
            seen += min(step.move / step.distance / math.sqrt(self._policy.sample_share) / 2, 10)
        if (
            self._error > 1 and self.problem.has_outliers
        ):  # One row's curvature may have filled the matrix, and gone since.
            if self._inflation > 10:
                return self._inflation
            seen = max(seen, 10.0)
        return min(self._error + step.move / 2, seen)

    def remaining(self, step: Step, contraction: float) -> float:
        self._contractions.appendleft(contraction)
        if self._is_thinned:  # The last step showed the sample's error, and this Hessian has more rows.
            self._error += 1.5 * contraction * math.sqrt(self._policy.sample_share * self._policy.thinning)
            self._is_thinned = False
        shrinkage = self._shrinkage(step)
        return step.distance * shrinkage if shrinkage < math.inf else math.inf

    def _ask(self, is_wanted: bool, thinning: int = 1) -> Gathering:
        self._asked = Gathering(self.precision, thinning) if is_wanted else NO_HESSIAN
        return self._asked

    def hessian_at_start(self) -> Gathering:
        return self._ask(self._estimate is None)

    def hessian_afresh(self) -> Gathering:
        return self._ask(True)

    def hessian_wanted(self, step: Step, contraction: float, goal: float) -> Gathering:
        policy, shrinkage = self._policy, self._shrinkage(step)
        may_renew = self.problem.has_outliers and not self._is_blind  # A new matrix would undo what BFGS has learned.
        if may_renew and step.distance < goal and (step.move >= LOCAL_MOVE or shrinkage > OUTLYING):
            return self._ask(True)  # The step may be short only because the matrix holds curvature that a row has lost.
        if self._has_gaps:
            return self._ask(self._age > _BLIND_STEPS or not self._is_blind)
        if policy.cost > _CHEAP:
            steps_left = math.log(max(step.distance / goal, 1)) / -math.log(min(max(contraction, 1e-9), 0.99))
            return self._ask(self._age >= 2 and (steps_left > policy.cost + 2 or self._age > 2 * policy.cost))
        may_thin = math.isnan(contraction) and self._error == math.inf and self._least_pivot > _THINNED_PIVOT
        after_next = step.distance * shrinkage * min(self._error + step.move, 1)
        return self._ask(after_next > goal, policy.thinning if may_thin else 1)

"""Curvature for more terms than a matrix can hold.

The model keeps the Hessian's diagonal, and the structure behind its slow directions. Raise a parent
(the intercept, a campaign) and lower its children (a column's levels, the ads), and only the penalty
notices. So each column is centred, and nested columns are eliminated from the finest to the coarsest.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.kernels.quadratic import add_then_dot
from logitmill.objective.nesting import Link
from logitmill.objective.problem import Problem
from logitmill.objective.sums import Sums
from logitmill.solvers.curvature import Curvature, Gathering, Step
from logitmill.solvers.dense import Factor

_RIGID = 1e9  # Times its curvature: the penalty that stands in for a level that may not move.
_FLOOR = 1e-7  # Likewise, the least penalty, which keeps an unpenalised column solvable.
_LEAST_CURVATURE = 1e-13  # Of a term's at the start. A level of one class loses all of its own as it runs off.
_FAR = 0.5
_STALE = 0.5  # The most that a term may have moved its margins since the diagonal was gathered.
_SETTLED = 0.05  # Once margins move less than this, the dense block is not sampled again.
# How far the model may overstate the curvature in some direction that the steps have not yet met.
_DOUBT, _DOUBT_WITH_KINKS = 1000, 30
_LEAST_DAMPING, _DAMPING_UP, _DAMPING_DOWN = 1e-3, 4, 0.7
_QUICK, _PROOF = 1 / 3, 6  # A contraction, and how many steps in a row from the start must beat it.


@dataclass(frozen=True)
class _Column:
    """Solves (diag(D) - D D' / sum(D) + diag(penalty)) x = v, by Sherman and Morrison's formula."""

    penalty: Array
    inverse: Array
    share: Array
    passed_on: Array  # The curvature that the column's parents are left with,
    all_passed_on: float  # and its sum.

    @classmethod
    def of(cls, curvature: Array, penalty: Array, scale: Array, free: Array) -> _Column:
        penalty = np.where(free, np.maximum(penalty, _FLOOR * scale), _RIGID * (scale + 1))
        inverse = 1 / (curvature + penalty + 1e-100)
        share = curvature * inverse
        passed_on = share * penalty
        return cls(penalty, inverse, share, passed_on, max(passed_on.sum(), 1e-100))

    def solve(self, vector: Array) -> Array:
        out = vector * self.inverse
        add_then_dot(out, self.share @ vector / self.all_passed_on, self.share, out)
        return np.asarray(out)


class _Output:
    """The model for one output, with the intercept eliminated."""

    def __init__(
        self, problem: Problem, links: list[Link], diagonal: Array, dense: Array | None, free: Array, damping: float
    ) -> None:
        encoding, self.total = problem.encoding, max(diagonal[0], 1e-300)
        self._dense = slice(1, 1 + encoding.n_dense)
        self._spans = [encoding.spans[block.input.name] for block in encoding.sections[1]]
        self._sparse = slice(self._spans[-1].stop if self._spans else self._dense.stop, None)
        # With L1 the working set can be singular. Its penalty bends on the scale of a coefficient, so use that.
        penalty = problem.l2 + problem.l1 / 10 + damping * diagonal
        penalty = np.maximum(penalty, _LEAST_CURVATURE * problem.null_loss * encoding.statistics[1] * encoding.is_level)
        self._links, self._is_centred = links, bool(free[0])
        self._order = sorted(range(len(self._spans)), key=lambda c: (self._spans[c].stop - self._spans[c].start, c))[
            ::-1
        ]

        mean, variance = encoding.statistics[:2]
        self._means = diagonal / self.total
        self._means[0] = 0
        self._means[self._sparse] = mean[self._sparse]
        self._scales = np.ones_like(diagonal)
        squares = (variance + mean**2)[self._sparse] + 1e-300
        self._scales[self._sparse] = diagonal[self._sparse] * np.maximum(variance[self._sparse] / squares, 1e-15)
        self._scales += penalty + 1e-100
        self._factor = None
        if dense is None:
            self._means[self._dense] = (mean - encoding.slot_centres)[self._dense]
            self._scales[self._dense] = (self.total * variance + penalty + 1e-100)[self._dense]
        else:
            means = self._means[self._dense] = dense[0, 1:] / max(dense[0, 0], 1e-300)
            block = self.total * (dense[1:, 1:] / max(dense[0, 0], 1e-300) - np.outer(means, means))
            # The sample may have missed a column's rare values.
            least = np.maximum(self.total * variance[self._dense] / 100 - block.diagonal(), 0)
            block += np.diag(problem.l2[self._dense] + damping * block.diagonal() + least + 1e-10 * block.diagonal())
            self._factor = Factor(block, np.flatnonzero(free[self._dense]))

        # A row that keeps to the nesting bears on a level's coefficient plus its ancestors'. A row that
        # breaks it on both sides bears on the coefficient alone, as the penalty does.
        inherited: dict[int, Array] = {}
        shares: dict[int, Array] = {link.parent: link.strays for link in links}
        self._columns: dict[int, _Column] = {}
        for c in self._order:
            span, above = self._spans[c], self._from(c)
            loose = above[0].loose if above else 0.0
            curvature = inherited.get(c, 0.0) + diagonal[span] * np.maximum(shares.get(c, 1.0) - loose, 0)
            column = self._columns[c] = _Column.of(
                curvature, penalty[span] + diagonal[span] * loose, diagonal[span], free[span]
            )
            for link in above:
                inherited[link.parent] = np.bincount(link.parents, column.passed_on, len(link.strays))
                inherited[link.parent][-1] = 0
        # Only the ridge penalty resists a shift of a whole column against the intercept.
        self._ridges = [
            (span, problem.l2[span] * free[span])
            for span in self._spans
            if self._is_centred
            and problem.l2[span].any()
            and (free[span] | (diagonal[span] == 0)).all()
            and not problem.has_kinks
        ]
        self._towards_intercept = None if self._is_centred else self._solve_centred(self._means)

    def _from(self, child: int) -> list[Link]:
        return [link for link in self._links if link.child == child]

    def _solve_centred(self, vector: Array) -> Array:
        out = np.empty_like(vector)
        for span in (self._dense, self._sparse):
            out[span] = vector[span] / self._scales[span]
        if self._factor is not None:
            out[self._dense] = self._factor.solve(vector[self._dense])
        own = [vector[span] for span in self._spans]
        for c in self._order:
            if links := self._from(c):
                absorbed = vector[self._spans[c]] - self._columns[c].penalty * self._columns[c].solve(own[c])
                for link in links:
                    own[link.parent] = own[link.parent] - np.bincount(link.parents, absorbed, len(link.strays))
        effects: dict[int, Array] = {}  # Each level's coefficient plus those of its usual ancestors.
        for c in reversed(self._order):
            column, links = self._columns[c], self._from(c)
            inherited = sum(effects[link.parent].take(link.parents) for link in links)
            effects[c] = column.solve(own[c] + column.penalty * inherited if links else own[c])
            np.subtract(effects[c], inherited, out[self._spans[c]])
        out[0] = 0
        return out

    def adapted(self, pinned: Array, free: Array) -> Array:
        """A pinned level is held by a stiff spring, so pulling on the spring moves it."""
        pull = np.zeros_like(pinned)
        for c, span in enumerate(self._spans):
            pull[span] = self._columns[c].penalty * pinned[span]
        out = np.where(free, self._solve_centred(pull), pinned)
        out[0] = -(self._means @ out) * self._is_centred
        return out

    def centred(self, gradient: Array) -> Array:
        out = self._means * -gradient[0]
        out += gradient
        return np.asarray(out)

    def solve(self, gradient: Array, free: Array) -> Array:
        out = self._solve_centred(centred := self.centred(gradient))
        out *= free
        for span, ridge in self._ridges:
            out[span] += (centred[span].sum() - ridge @ out[span]) / ridge.sum() * free[span]
        if self._towards_intercept is None:
            out[0] = gradient[0] / self.total - self._means @ out
            return out
        pull = self._means @ out / (1 / self.total + self._means @ self._towards_intercept)
        return np.asarray((out - pull * self._towards_intercept) * free)


class StructuredCurvature(Curvature):
    def __init__(
        self, problem: Problem, links: list[Link], dense: Callable[[Array], Array] | None, history: int
    ) -> None:
        """`dense` estimates the Hessian of the intercept and the dense terms at a point."""
        super().__init__(problem, history)
        self._links, self._sample_dense = links, dense
        self._bare_levels = np.flatnonzero(problem.unpenalized & problem.encoding.is_level)
        self._has_ridge_everywhere = not (problem.free[:, 1:] & (problem.l2[1:] == 0)).any()
        self._dense: Array | None = None
        self._diagonal = np.empty((0, 0))
        self._drift, self._quick_steps, self._damping, self._staleness = math.inf, 0.0, 0.0, 0.0
        self._outputs: list[_Output] = []
        self._free: Array | None = None

    def observe(self, coef: Array, sums: Sums) -> None:
        if not sums.diagonal.size:
            return
        self._diagonal, self._free, self._staleness = sums.diagonal, None, 0.0
        if self._sample_dense is not None and self._drift > _SETTLED:
            size = 1 + self.problem.encoding.n_dense
            self._dense, self._drift = self._sample_dense(coef).reshape(len(coef), size, len(coef), size), 0.0

    def hessian_wanted(self, step: Step, contraction: float, goal: float) -> Gathering:
        """A row's curvature changes by at most the factor exp(the change in its margin), so the diagonal settles."""
        self._staleness += float(np.abs(step.change * self.problem.typical_sizes).max())
        return Gathering(diagonal=self._staleness > _STALE or self.problem.has_kinks)

    def moved(self, change: Array, gradient_change: Array) -> None:
        self._damping *= _DAMPING_DOWN
        super().moved(change, gradient_change * self.problem.free)
        self._drift += math.sqrt(max(self.pairs[-1].product, 0) / max(self._diagonal[:, 0].sum(), 1e-300))
        # With no penalty under it, a level's curvature changes with its coefficient, and old steps mislead.
        if np.abs(change[:, self._bare_levels]).max(initial=0) > _FAR:
            self.pairs.clear()

    def hessian_afresh(self) -> Gathering:
        """A step that slides far along a flat direction meets many kinks. Damping shortens just those."""
        if self.problem.has_kinks:
            self._damping = min(max(_DAMPING_UP * self._damping, _LEAST_DAMPING), 1.0)
        return super().hessian_afresh()

    def _prepare(self, free: Array) -> None:
        if free is not self._free:
            self._free, self._outputs = free, []
            for k in range(len(free)):
                dense = None if self._dense is None else self._dense[k, :, k]
                self._outputs.append(
                    _Output(self.problem, self._links, self._diagonal[k], dense, free[k], self._damping)
                )

    def adapted(self, pinned: Array, free: Array) -> Array:
        if not pinned.any():
            return pinned
        self._prepare(free)
        return np.array([output.adapted(*given) for output, *given in zip(self._outputs, pinned, free, strict=True)])

    def solve(self, gradient: Array, free: Array) -> Array:
        problem = self.problem
        self._prepare(free)
        if len(free) == 1:
            return self._outputs[0].solve(gradient[0], free[0])[None]
        # The loss ignores a shift of all classes. Where nothing else tells them apart, neither does the step.
        is_even = free.all(axis=0) & (problem.l1 == 0) & (problem.shiftable | (not problem.has_kinks))
        gradient = gradient - gradient.mean(axis=0) * is_even
        out = np.array([output.solve(*given) for output, *given in zip(self._outputs, gradient, free, strict=True)])
        return np.asarray(out - out.mean(axis=0) * is_even)

    def _ridge_bound(self, steepest: Array) -> float:
        """The Hessian is at least the ridge penalty, so this bounds the distance, whatever the model misses."""
        problem, bound = self.problem, 0.0
        if not self._has_ridge_everywhere:
            return math.inf
        dense = slice(1, 1 + problem.encoding.n_dense)
        stiffness = np.where(problem.l2 > 0, problem.l2, np.inf)
        # A penalty says little about a column in large units, so these count as a little of their own curvature.
        stiffness[dense] += self._diagonal[:, 0].min() * problem.encoding.frame[2] ** 2 / _DOUBT**2
        for output, gradient in zip(self._outputs, steepest, strict=True):
            centred = output.centred(gradient)
            bound += gradient[0] ** 2 / output.total + float(centred @ (centred / stiffness))
        return math.sqrt(bound)

    def remaining(self, step: Step, contraction: float) -> float:
        # A dependence that the model misses hides one direction, but doubles the curvature in another,
        # and that slows some step. If none has been slow, the model can be believed.
        self._quick_steps = self._quick_steps + 1 if contraction < _QUICK or math.isnan(contraction) else -math.inf
        doubted = step.distance * (_DOUBT_WITH_KINKS if self.problem.has_kinks else _DOUBT)
        if self._quick_steps >= _PROOF and not self._damping:
            return step.distance * _QUICK
        return min(self._ridge_bound(step.steepest), doubted) if step.distance < 1 else doubted

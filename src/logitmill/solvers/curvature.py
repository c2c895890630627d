"""A model of the Hessian, which turns a gradient into a step. BFGS corrects it as the fit goes."""

import math
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.kernels.quadratic import add_then_dot
from logitmill.objective.problem import Problem
from logitmill.objective.sums import Sums

_CLIPPINGS = 6


class Gathering(NamedTuple):
    """What a pass should gather of the Hessian, as a `Request` takes it."""

    precision: str | None = None
    thinning: int = 1
    diagonal: bool = True


NO_HESSIAN = Gathering()


@dataclass(frozen=True)
class Step:
    change: Array
    distance: float  # The Newton decrement: the step's length in standard errors.
    slope: float  # The objective's first-order change along the whole step.
    move: float  # About the most that it changes any row's margin.
    steepest: Array  # The gradient that it answers.


@dataclass(frozen=True)
class Pair:
    """A change of the coefficients, and the gradient's response to it, both flat."""

    change: Array
    response: Array
    product: float


class Curvature(ABC):
    def __init__(self, problem: Problem, history: int) -> None:
        self.problem = problem
        self.pairs: deque[Pair] = deque(maxlen=history)

    @abstractmethod
    def observe(self, coef: Array, sums: Sums) -> None:
        """Take what a pass says about the curvature at this point."""

    @abstractmethod
    def solve(self, gradient: Array, free: Array) -> Array:
        """The model's inverse, on the free coefficients, times a gradient that is zero elsewhere."""

    @abstractmethod
    def remaining(self, step: Step, contraction: float) -> float:
        """A cautious estimate of the distance to the optimum after the step. It is asked once for each.

        `contraction` is the step's length over that of the one before.
        """

    def hessian_at_start(self) -> Gathering:
        return NO_HESSIAN

    def hessian_afresh(self) -> Gathering:
        """For when the model has just proved wrong."""
        return NO_HESSIAN

    def hessian_wanted(self, step: Step, contraction: float, goal: float) -> Gathering:
        """For the pass at the end of a step."""
        return NO_HESSIAN

    @property
    def is_too_coarse(self) -> bool:
        """Whether the Hessian that has just come must be gathered again, in more precision."""
        return False

    @property
    def is_singular(self) -> bool:
        """Whether the exact Hessian has lost a direction that the step should have used."""
        return False

    def moved(self, change: Array, gradient_change: Array) -> None:
        self.pairs.append(Pair(change.ravel(), gradient_change.ravel(), float(np.vdot(change, gradient_change))))

    def step(self, coef: Array, gradient: Array) -> Step:
        """`gradient` includes the ridge penalty's."""
        problem = self.problem
        if problem.has_kinks:
            change, steepest = self._step_with_kinks(coef, gradient)
            moved = coef + change  # Where no sign changes, |moved| - |coef| is known without rounding.
            growth = np.where(coef * moved > 0, np.sign(coef) * change, np.abs(moved) - np.abs(coef))
            slope = float(np.vdot(gradient, change) + (growth @ problem.l1).sum())
        else:
            steepest = gradient * problem.free
            change = -self._corrected_solve(steepest, problem.free)
            slope = float(np.vdot(gradient, change))
        # Twice the predicted gain. It exceeds the curvature's part where L1 gains along a flat direction.
        bend = -float(np.vdot(steepest, change))
        distance = math.sqrt(max(bend, -2 * slope - bend, 0.0))
        moves = change * problem.reach
        return Step(change, distance, min(slope, 0.0), math.sqrt(np.vdot(moves, moves)), steepest)

    def _corrected_solve(self, gradient: Array, free: Array) -> Array:
        """The two-loop recursion of L-BFGS (Nocedal, 1980), each update fused with the next product."""
        pairs = list(self.pairs)
        if self.problem.has_kinks:
            masked = ((pair.change * free.ravel(), pair.response * free.ravel()) for pair in pairs)
            pairs = [Pair(change, response, float(change @ response)) for change, response in masked]
        pairs = [pair for pair in pairs if pair.product > 0]
        if not pairs:
            return self.solve(gradient, free)
        direction, shares = gradient.flatten(), []
        product = float(pairs[-1].change @ direction)
        for k in reversed(range(len(pairs))):
            shares.append(product / pairs[k].product)
            product = add_then_dot(direction, -shares[-1], pairs[k].response, pairs[max(k - 1, 0)].change)
        direction = self.solve(direction.reshape(gradient.shape), free).ravel()
        product = float(pairs[0].response @ direction)
        for pair, following in zip(pairs, [*pairs[1:], pairs[-1]], strict=True):
            product = add_then_dot(direction, shares.pop() - product / pair.product, pair.change, following.response)
        return direction.reshape(gradient.shape)

    def steepest(self, coef: Array, gradient: Array) -> Array:
        """The smallest subgradient. It is zero where a coefficient is right to rest on a kink."""
        problem = self.problem
        upward = np.where(coef < problem.upper, gradient + np.where(coef < 0, -problem.l1, problem.l1), np.inf)
        downward = np.where(coef > problem.lower, gradient + np.where(coef > 0, problem.l1, -problem.l1), -np.inf)
        return np.asarray(np.minimum(upward, 0) + np.maximum(downward, 0))

    def _step_with_kinks(self, coef: Array, gradient: Array) -> tuple[Array, Array]:
        """Solve on the working set, and stop each coefficient at its first kink (Andrew and Gao, 2007)."""
        problem, steepest = self.problem, self.steepest(coef, gradient)
        is_kinked = problem.at_kinks(coef)
        side = np.where(coef == 0, -steepest, coef) * (problem.l1 > 0)
        lower = np.where(side > 0, np.maximum(problem.lower, 0), problem.lower)
        upper = np.where(side < 0, np.minimum(problem.upper, 0), problem.upper)
        free, change = ~is_kinked | (steepest != 0), np.zeros_like(coef)
        for _ in range(_CLIPPINGS):  # Those that would cross stay at their kink, and the others adapt to that.
            pinned = change * ~free
            change = self.adapted(pinned, free) - self._corrected_solve(steepest * free, free)
            wanted = coef + change
            crossed = free & ((wanted < lower) | (wanted > upper))
            change = np.where(crossed, np.minimum(np.maximum(wanted, lower), upper) - coef, change)
            if not crossed.any():
                break
            free = free & ~crossed
        if np.vdot(steepest, change) >= 0:
            change = np.where(change * steepest < 0, change, 0.0)
        return change, steepest

    def adapted(self, pinned: Array, free: Array) -> Array:
        """A change of the other coefficients, together with the free ones' best answer to it."""
        return pinned

"""The one loop: it puts the solvers' questions to the data, counts steps, and decides when to stop."""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from logitmill.kernels.columns import Array


class Status(StrEnum):
    CONVERGED = "converged"
    OUT_OF_STEPS = "out of steps"
    STALLED = "stalled"  # Rounding hides any further gain.
    UNBOUNDED = "unbounded"  # The loss falls for ever along some direction.
    DIVERGED = "diverged"


@dataclass(slots=True)  # A frozen one takes several times as long to make, which shows in a small fit.
class Point:
    """Where a solver has got to. The first is its start, and each later one is a step."""

    coef: Array
    value: float  # The summed objective.
    distance: float = math.nan  # An estimate, to the optimum, in standard errors.
    status: Status | None = None  # Set if the solver ends here.
    if_stopped: Status = Status.OUT_OF_STEPS
    direction: Array | None = None  # Of an unbounded descent.


@dataclass(frozen=True)
class Outcome:
    point: Point
    steps: int
    status: Status


Solver = Generator[Any, Any]


@dataclass(frozen=True)
class Goal:
    """How close a fit must come, in standard errors."""

    tol: float
    to_rounding: bool = False

    def slack(self, value: float) -> float:
        """How far the summed objective may be from the optimum."""
        return ((self.tol or 0.01) / 0.01) ** 2 * 1e-9 * value

    def promised(self, value: float) -> float:
        """At the default of 0.01, this also keeps the objective within 5e-10 of the optimum, relative to it."""
        return min(self.tol or 0.01, math.sqrt(self.slack(value)))

    def wanted(self, value: float) -> float:
        promised = self.promised(value)
        return min(1e-12 * math.sqrt(value), promised) if self.to_rounding or not self.tol else promised


def drive(
    solvers: Sequence[Solver],
    answer: Callable[[list[Any]], list[Any]],
    max_iter: int,
    on_point: Callable[[int, int, Point], None] | None = None,
) -> list[Outcome]:
    """Run solvers in step, so that one call of `answer`, which is one pass, serves them all."""
    steps, outcomes = [-1] * len(solvers), dict[int, Outcome]()
    replies: dict[int, Any] = dict.fromkeys(range(len(solvers)))
    while replies:
        questions = {}
        for number in list(replies):
            message = solvers[number].send(replies.pop(number))
            while isinstance(message, Point):
                steps[number] += 1
                if on_point is not None:
                    on_point(number, steps[number], message)
                if message.status is not None or steps[number] >= max_iter:
                    outcomes[number] = Outcome(message, steps[number], message.status or message.if_stopped)
                    solvers[number].close()
                    break
                message = next(solvers[number])
            else:
                questions[number] = message
        if questions:
            replies = dict(zip(questions, answer(list(questions.values())), strict=True))
    return [outcomes[number] for number in range(len(solvers))]

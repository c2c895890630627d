"""Settings of the two descent solvers."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal

from logitmill.errors import Error


def _check_rate(rate: object) -> None:
    if rate is not None and not (isinstance(rate, Real) and 0 < float(rate) < math.inf):
        raise Error(f"learning_rate must be a positive number, or None to have it chosen, not {rate!r}.")


@dataclass(frozen=True)
class GD:
    """Full-batch gradient descent.

    With a `learning_rate` a, it is the textbook rule from zeros, in the columns' own units:
    w += a * mean((y - p) * x) and b += a * mean(y - p), less a times the penalty's gradient over the
    total weight. Without one, columns are centred and scaled, and every step lowers the objective.
    """

    learning_rate: float | None = None

    def __post_init__(self) -> None:
        _check_rate(self.learning_rate)


@dataclass(frozen=True)
class SGD:
    """Stochastic gradient descent on minibatches. `max_iter` counts epochs.

    Attributes:
        learning_rate: With one, each step is `GD`'s textbook rule on a minibatch. Without one,
            columns are centred and scaled, and the rate comes from the data.
        batch_size: Rows in a step. By default from 8 to 4,096, growing with the data.
        shuffle: Whether each epoch takes the rows in a new order, seeded by `random_state`.
        schedule: "constant", or "decay" as 1 / sqrt(steps). By default it decays only if the rate is chosen.
        average: Whether the result is the mean of the iterates, weighted towards the later ones. By
            default it is only if the rate is chosen.
        early_stopping: Stop, as converged, once the objective is estimated to be within this of the
            optimum, relative to it. True means the default. With False, or `tol=0`, all epochs run.
    """

    learning_rate: float | None = None
    batch_size: int | None = None
    shuffle: bool = True
    schedule: Literal["constant", "decay"] | None = None
    average: bool | None = None
    early_stopping: float | bool = 1e-4

    def __post_init__(self) -> None:
        _check_rate(self.learning_rate)
        if self.batch_size is not None and not (isinstance(self.batch_size, Integral) and self.batch_size >= 1):
            raise Error(f"batch_size must be a whole number of rows, 1 or more, not {self.batch_size!r}.")
        if self.schedule not in (None, "constant", "decay"):
            raise Error(f"schedule must be 'constant' or 'decay', not {self.schedule!r}.")
        if self.early_stopping is True:
            object.__setattr__(self, "early_stopping", SGD.early_stopping)
        if not (isinstance(self.early_stopping, Real) and 0 <= self.early_stopping < 1):
            raise Error(f"early_stopping must be False, or a relative gap such as 1e-4, not {self.early_stopping!r}.")

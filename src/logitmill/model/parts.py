"""A fitted model, which never changes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from logitmill.encoding.blocks import Bins, Category, Numbers, Slopes
from logitmill.encoding.classes import Classes
from logitmill.encoding.layout import Encoding
from logitmill.kernels.columns import Array
from logitmill.kernels.moments import PRESENT
from logitmill.model.statistics import Likelihood, Uncertainty
from logitmill.objective.problem import Problem


@dataclass(frozen=True)
class Step:
    """One entry of `history_`."""

    iteration: int
    passes: int  # Made so far.
    objective: float  # Divided by the total weight.
    distance: float  # An estimate, to the optimum, in standard errors. NaN if none was made.
    seconds: float  # Since the call began.


@dataclass(frozen=True)
class Record:
    """How a model was fitted, and how that went."""

    settings: dict[str, Any]  # The estimator's parameters that bear on the result.
    roles: dict[str, str | None]  # The label, weight and others in use: each one's column, or None for an array.
    objective: float
    converged: bool
    message: str  # Why not.
    n_iter: int
    n_passes: int
    rows: int
    left_out: tuple[int, ...]  # Rows with no label, with no weight, and with a missing number.
    unused: list[str]  # Columns of the data that played no part.
    history: list[Step]
    column_types: dict[str, str]  # Arrow's name for the type of each column in use.


@dataclass(frozen=True)
class PenaltyPath:
    """What cross-validation found at each candidate alpha."""

    alphas: Array  # Falling.
    coef: Array  # [alphas, outputs, slots], fitted to all rows.
    scores: Array  # [alphas, folds]: the mean log-loss of the test rows.
    best: int


@dataclass(frozen=True)
class Model:
    encoding: Encoding
    classes: Classes
    coef: Array  # [outputs, slots], with the intercept at the encoding's centres.
    estimated: Array  # [slots]: False where a coefficient was held fixed.
    record: Record
    path: PenaltyPath | None = None
    likelihood: Likelihood | None = None
    uncertainty: Uncertainty | None = None

    @classmethod
    def of(cls, problem: Problem, coef: Array, record: Record, likelihood: Likelihood | None = None) -> Model:
        """Gives each unseen level its effect: none under a penalty, and otherwise its column's mean."""
        encoding, coef = problem.encoding, coef + 0.0
        for block in encoding.blocks:
            span = encoding.spans[block.input.name]
            if isinstance(block, Category) and not (problem.l1[span] + problem.l2[span]).any():
                coef[:, span.stop - 1] = coef[:, span.start : span.stop - 1] @ block.weights / block.weights.sum()
        return cls(encoding, problem.classes, coef, np.asarray(problem.free.any(axis=0)), record, None, likelihood)

    @cached_property
    def own_coef(self) -> Array:
        return self.encoding.to_own_units(self.coef)

    @property
    def settled_types(self) -> dict[str, str]:
        """The columns' types, but "null" for a number that has had only gaps, which frames take for floats."""
        types = dict(self.record.column_types)
        for block in self.encoding.blocks:
            numbers = [name for name in block.input.columns if name not in block.input.level_columns]
            if len(numbers) == 1 and isinstance(block, Numbers | Slopes | Bins) and not block.moments[:, PRESENT].any():
                types[numbers[0]] = "null"
        return types

    @cached_property
    def terms(self) -> list[str]:
        return self.encoding.term_names()

"""Save passes: guess the model from a few shards, and let the survey also find the gradient there.

If the guess should be close enough, the survey finds the Hessian too, and is then the only pass. A dear one
is found from some of the rows, which still makes later steps far better than the sample's would.
The guess rests on an encoding learned from those shards alone. If the other rows bring a gap or a
class that it lacks, the gradient is dropped and nothing else is lost.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from logitmill.encoding.batch import Binder
from logitmill.encoding.classes import Classes
from logitmill.encoding.layout import Encoding
from logitmill.encoding.recipe import Recipe
from logitmill.encoding.rows import Rows
from logitmill.encoding.survey import Findings, Survey
from logitmill.engine.dataset import Dataset
from logitmill.errors import Error
from logitmill.kernels.columns import Array
from logitmill.kernels.notes import NO_NOTES, Notes
from logitmill.kernels.tiles import SPREAD
from logitmill.objective.sums import Evaluation, Request, Sums
from logitmill.training.settings import Settings

# With fewer rows, and fewer values too, the guess costs about as much as the pass.
_FEWEST_ROWS, _FEWEST_VALUES, _FEWEST_ROWS_PER_TERM = 2_000_000, 128_000_000, 400
_MOST_TERMS, _MOST_TERMS_FOR_SGD = 2048, 128
_FEWEST_SHARDS = 10
# A guess from so many rows lets one pass do, in most narrow data. Its share of all is kept within these.
_PREVIEW_ROWS, _LEAST_SHARE, _MOST_SHARE = 2_000_000, 1 / 12, 1 / 5


@dataclass(frozen=True)
class HeadStart:
    """Coefficients, and the sums over all rows there."""

    coef: Array
    sums: Sums
    thinning: int = 1  # A Hessian among them is from one tile in this many.
    precision: str = "float32"  # Of its products.


def _is_long(rows: int, terms: int, settings: Settings) -> bool:
    if settings.solver is not None:
        return rows >= _FEWEST_ROWS and terms <= _MOST_TERMS_FOR_SGD
    is_large = rows >= _FEWEST_ROWS or rows * terms >= _FEWEST_VALUES
    return is_large and terms <= min(rows / _FEWEST_ROWS_PER_TERM, _MOST_TERMS)


def preview_shards(recipe: Recipe, data: Dataset, settings: Settings) -> tuple[list[int], list[int]]:
    """A few shards from all over the data: those to sample, and others. None if a head start would not hold or pay."""
    is_plain = all(given.is_dense for given in recipe.inputs) and settings.class_weight != "balanced"
    if not is_plain or data.source.is_resident or not _is_long(data.rows, recipe.dense_terms, settings):
        return [], []
    total = len(data.shards)
    count = max(2, int(total * min(max(_PREVIEW_ROWS / data.rows, _LEAST_SHARE), _MOST_SHARE)))
    numbers = [(2 * k + 1) * total // (2 * count) for k in range(count)] if total >= _FEWEST_SHARDS else []
    return (numbers[::2], numbers[1::2]) if count >= 4 else (numbers, [])


@dataclass(frozen=True)
class Guess:
    """Also the fold that evaluates it, on rows that are not yet bound."""

    binder: Binder
    coef: Array
    hessian: str | None = None  # Its precision, if one is to be gathered.
    thinning: int = 1

    @cached_property
    def _evaluation(self) -> Evaluation:
        return Evaluation([Request(self.coef, 0, self.hessian, self.thinning)], self.binder.encoding.frame)

    def of(self, rows: Rows, notes: Notes = NO_NOTES) -> list[Array]:
        try:
            if len(rows):
                return self._evaluation.of(self.binder(rows), notes)
            loss = 0.0
        except Error:  # A class that the guess lacks.
            loss = math.nan
        return self._evaluation.of_no_rows(loss)

    def merge(self, left: list[Array], right: list[Array]) -> list[Array]:
        return self._evaluation.merge(left, right)

    def sums(self, totals: list[Array]) -> Sums:
        return self._evaluation.answers(totals)[0]

    def settled(self, totals: list[Array], encoding: Encoding, classes: Classes) -> HeadStart | None:
        """The guess and its sums in the final encoding, which differs only in its centres if it is of any use."""
        own, sums = self.binder, self.sums(totals)
        if encoding.n_slots != own.encoding.n_slots or classes.values != own.classes.values or math.isnan(sums.loss):
            return None
        moved, coef = encoding.slot_centres - own.encoding.slot_centres, self.coef.copy()
        coef[:, 0] += self.coef @ moved
        # Its float32 products were scaled by the guess's spreads, and may have overflowed or vanished if those misled.
        rescaled, hessian = encoding.frame[SPREAD] / own.encoding.frame[SPREAD], None
        if (
            sums.hessian is not None
            and np.isfinite(sums.hessian).all()
            and np.abs(np.log10(rescaled)).max(initial=0) < 3
        ):
            blocks = sums.hessian.reshape(*coef.shape, *coef.shape)
            blocks = blocks - blocks[..., :1] * moved
            hessian = (blocks - blocks[:, :1] * moved[:, None, None]).reshape(sums.hessian.shape)
        gradient = sums.gradient - sums.gradient[:, :1] * moved
        return HeadStart(
            coef, Sums(sums.loss, gradient, sums.diagonal, hessian), self.thinning, self.hessian or "float64"
        )


@dataclass(frozen=True)
class SurveyWithGuess:
    """The survey, and beside it the evaluation of a guess."""

    survey: Survey
    guess: Guess

    def _ride(self, rows: Rows, notes: Notes) -> tuple[list[Array], bool]:
        totals = self.guess.of(rows, notes)
        return totals, not math.isnan(totals[0][0])

    def of(self, rows: Rows) -> Findings:
        found = self.survey.of(rows, self._ride)
        return found if len(rows) else replace(found, riding=self.guess.of(rows))

    def merge(self, left: Findings, right: Findings) -> Findings:
        return replace(self.survey.merge(left, right), riding=self.guess.merge(left.riding, right.riding))

"""Save passes: guess the model from a few shards, and let the survey also find the gradient there.

If the guess should be close enough, the survey finds the Hessian too, and is then the only pass.
The guess rests on an encoding learned from those shards alone. If the other rows bring a gap or a
class that it lacks, the gradient is dropped and nothing else is lost.
"""

import math
from dataclasses import dataclass, replace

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
from logitmill.kernels.moments import new_moments
from logitmill.kernels.tiles import SPREAD
from logitmill.lazy import lazy
from logitmill.objective.sums import NOTHING, Evaluation, Request, Sums
from logitmill.training.settings import Settings

_FEWEST_ROWS = 2_000_000  # With fewer, the guess costs about as much as the pass.
_MOST_TERMS = 128
_FEWEST_SHARDS = 10
# A guess from so many rows lets one pass do, in most narrow data. Its share of all is kept within these.
_PREVIEW_ROWS, _LEAST_SHARE, _MOST_SHARE = 2_000_000, 1 / 12, 1 / 5


@dataclass(frozen=True)
class HeadStart:
    """Coefficients, and the sums over all rows there."""

    coef: Array
    sums: Sums


def preview_shards(recipe: Recipe, data: Dataset, settings: Settings) -> tuple[list[int], list[int]]:
    """A few shards from all over the data: those to sample, and others. None if a head start would not hold or pay."""
    is_plain = all(given.is_dense for given in recipe.inputs) and settings.class_weight != "balanced"
    if not is_plain or data.source.is_resident or data.rows < _FEWEST_ROWS or len(recipe.number_names) > _MOST_TERMS:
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

    @lazy
    def _evaluation(self) -> Evaluation:
        return Evaluation([Request(self.coef, 0, self.hessian, self.thinning)], self.binder.encoding.frame)

    def of(self, rows: Rows, moments: Array = NOTHING) -> list[Array]:
        try:
            if len(rows):
                return self._evaluation.of(self.binder(rows), moments)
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
            terms = np.eye(len(moved))
            recentring = np.kron(np.eye(len(coef)), terms - np.outer(moved, terms[0]))
            hessian = recentring @ sums.hessian @ recentring.T
        return HeadStart(coef, Sums(sums.loss, sums.gradient - sums.gradient[:, :1] * moved, sums.diagonal, hessian))


@dataclass(frozen=True)
class SurveyWithGuess:
    """The survey, and beside it the evaluation of a guess."""

    survey: Survey
    guess: Guess

    def of(self, rows: Rows) -> Findings:
        moments = new_moments(self.guess.coef.shape[1] - 1) if rows.weight is None else NOTHING
        riding = self.guess.of(rows, moments)
        found = self.survey.of(rows, moments if moments.size and not math.isnan(riding[0][0]) else None)
        found.riding = riding
        return found

    def merge(self, left: Findings, right: Findings) -> Findings:
        return replace(self.survey.merge(left, right), riding=self.guess.merge(left.riding, right.riding))

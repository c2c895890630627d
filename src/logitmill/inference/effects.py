"""Average marginal effects: the mean slope of a probability in each term, with errors by the delta method."""

from dataclasses import dataclass
from itertools import combinations_with_replacement, permutations

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.inference.rows import column_sums
from logitmill.kernels.columns import Array
from logitmill.objective.sums import Summed

MOST_CLASSES = 10  # For the effects' errors, whose cost grows with the cube of the classes.


def _third_derivative(p: Array, a: int, b: int, c: int) -> Array:
    """Of a row's loss, by the margins of the contrasts a <= b <= c."""
    if a == c:
        return np.asarray(((2 * p[a] - 3) * p[a] + 1) * p[a])
    return np.asarray(p[a] * p[c] * (2 * p[b] - (b in (a, c))))


@dataclass(frozen=True)
class CurvatureSlopes(Summed):
    """Finds how the summed curvature of the margins changes with each coefficient."""

    coef: Array
    frame: Array

    @property
    def _triples(self) -> list[tuple[int, int, int]]:
        return list(combinations_with_replacement(range(max(len(self.coef) - 1, 1)), 3))

    def of(self, batch: Batch, p: Array) -> list[Array]:
        sums = []
        for triple in self._triples:
            values = _third_derivative(p, *triple)
            if batch.weight is not None:
                values *= batch.weight
            sums.append(column_sums(batch, self.frame, self.coef.shape[1], values))
        return [np.array(sums)]

    def tensor(self, totals: list[Array]) -> Array:
        """[contrasts, contrasts, contrasts, slots]."""
        slopes = np.empty((max(len(self.coef) - 1, 1),) * 3 + totals[0].shape[1:])
        for triple, total in zip(self._triples, totals[0], strict=True):
            for order in permutations(triple):
                slopes[order] = total
        return slopes


def marginal_effects(
    contrasts: Array, curvature: Array, slopes: Array | None, covariance: Array
) -> tuple[Array, Array]:
    """Effects and their errors, [outputs, slots], from the means of the margins' curvature and of its slopes.

    The effects are curvature @ contrasts, and both factors depend on the coefficients.
    """
    count = len(contrasts)
    to_outputs = np.eye(1) if count == 1 else np.vstack([np.eye(count), -np.ones(count)])
    curvature = to_outputs @ curvature
    effects = curvature @ contrasts
    if slopes is None:
        return effects, np.full_like(effects, np.nan)
    slopes = np.tensordot(to_outputs, slopes, 1)
    spread = np.tensordot(slopes, covariance, 2)  # Between the curvature and the coefficients.
    variance = np.einsum("ka,ajbj,kb->kj", curvature, covariance, curvature)
    variance += 2 * np.einsum("aj,kabj,kb->kj", contrasts, spread, curvature)
    variance += np.einsum("aj,kab,bj->kj", contrasts, np.einsum("kacs,kbcs->kab", spread, slopes), contrasts)
    return effects, np.sqrt(np.maximum(variance, 0))

"""The middle of a sandwich: the cross-products of the rows' scores, or of the clusters'."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.encoding.levels import KeyIndex
from logitmill.inference.rows import class_shares, contrasted, design_matrix, design_width, parts, stretches
from logitmill.kernels.columns import Array
from logitmill.kernels.gram import add_grams, completed, new_grams
from logitmill.kernels.tiles import new_tile
from logitmill.objective.sums import Summed


def _residuals(batch: Batch, p: Array) -> Array:
    """[contrasts, rows], weighted, from their probabilities. A row's score is each of these times its terms."""
    residuals = p - (batch.label if len(p) == 1 else contrasted(class_shares(batch, len(p) + 1)))
    return np.asarray(residuals if batch.weight is None else residuals * batch.weight)


@dataclass(frozen=True)
class RowScores(Summed):
    """Sums each row's score times itself."""

    coef: Array
    frame: Array
    repeats_rows: bool  # Whether a weight stands for so many rows, and is not to be squared.

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        return list(combinations_with_replacement(range(max(len(self.coef) - 1, 1)), 2))

    def of(self, batch: Batch, p: Array) -> list[Array]:
        pairs = self._pairs
        grams = new_grams(self.frame.shape[1], len(pairs), self.coef.shape[1])
        where = new_tile(batch.table, self.frame), batch.table, self.frame
        residuals = _residuals(batch, p)
        if self.repeats_rows and batch.weight is not None:
            residuals /= np.sqrt(batch.weight if batch.trials is None else batch.weight / batch.trials)
        for start, stop in stretches(len(batch), 2 * len(pairs)):
            own = residuals[:, start:stop]
            # The kernel takes no negative weights, so a product r s is found from the square of r + s.
            sums = own if len(own) == 1 else [own[k] if k == other else own[k] + own[other] for k, other in pairs]
            add_grams(*where, start, np.square(sums, order="C"), grams)
        return [grams.sums]

    def cross_products(self, totals: list[Array]) -> Array:
        grams = dict(zip(self._pairs, completed(totals[0], self.frame), strict=True))
        contrasts, size = max(len(self.coef) - 1, 1), self.coef.shape[1]
        products = np.empty((contrasts, size, contrasts, size))
        for (k, other), gram in grams.items():
            block = gram if k == other else (gram - grams[k, k] - grams[other, other]) / 2
            products[k, :, other] = products[other, :, k] = block
        return products.reshape(contrasts * size, -1)


@dataclass(frozen=True)
class ClusterScores:
    """Sums the scores of each cluster. Its result is some clusters' numbers, and their sums."""

    coef: Array
    frame: Array
    index: KeyIndex
    count: int

    def of(self, batch: Batch, p: Array) -> list[Array]:
        from scipy.sparse import csc_array, issparse

        assert batch.group is not None
        # A dictionary may repeat a key, or hold one that only rows left out of the fit have.
        present, places = np.unique(np.maximum(self.index.find(batch.group.keys), 0), return_inverse=True)
        outputs, size = self.coef.shape
        sums = np.zeros((len(present), max(outputs - 1, 1), size))
        for start, part in parts(batch, 4 * design_width(batch)):
            seen, cluster = np.unique(places[batch.group.codes[start : start + len(part)]], return_inverse=True)
            design = design_matrix(part, self.frame, size)
            for k, residuals in enumerate(_residuals(part, p[:, start : start + len(part)])):
                scores = csc_array((residuals, cluster, np.arange(len(part) + 1))).tocsr() @ design
                if issparse(scores):
                    scores = scores.tocoo()
                    sums[seen[scores.row], k, scores.col] += scores.data
                else:
                    sums[seen, k] += scores
        return [present, sums]

    def merge(self, left: list[Array], right: list[Array]) -> list[Array]:
        if len(left[0]) < self.count:
            whole = np.zeros((self.count, *left[1].shape[1:]))
            whole[left[0]] = left[1]
            left = [np.arange(self.count), whole]
        left[1][right[0] if len(right[0]) < self.count else slice(None)] += right[1]
        return left

    def cross_products(self, totals: list[Array]) -> Array:
        scores = totals[1].reshape(len(totals[1]), -1)
        return np.asarray(scores.T @ scores)

"""Rows of one class against the rest, grouped by score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from logitmill.kernels.columns import Array


def weight_above(weights: Array) -> Array:
    """For each of a rising series of cells, the sum over the later ones."""
    above = np.zeros(len(weights))
    np.cumsum(weights[:0:-1], out=above[-2::-1])
    return above


@dataclass(frozen=True)
class Cells:
    """Ranges of scores that do not overlap, in rising order. Only the order inside each is unknown."""

    low: Array  # The lowest score that occurs in the cell,
    high: Array  # and the highest.
    negative: Array  # Weights.
    positive: Array
    negative_above: Array  # Of all rows with higher scores, in these cells or not.
    positive_above: Array

    @classmethod
    def joined(cls, parts: Sequence[Cells]) -> Cells:
        cells = cls(*(np.concatenate(arrays) for arrays in zip(*(vars(part).values() for part in parts), strict=True)))
        return cells[np.argsort(cells.low, kind="stable")]

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, chosen: Array) -> Cells:
        return Cells(*(values[chosen] for values in vars(self).values()))

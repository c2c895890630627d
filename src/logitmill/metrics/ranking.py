"""AUC, average precision and KS from cells, each with a proven bound on its error.

The weight above a cell is known exactly, so a cell's part in each metric depends only on the order
of its own rows. Its doubt is the most that any such order could change that part. A cell with
a single score has none. Cells are settled while their doubts fit within the tolerances, and
the others are cut finer in another pass.
"""

from dataclasses import dataclass

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.metrics.cells import Cells
from logitmill.metrics.curve import Curve

AUC_TOLERANCE, PRECISION_TOLERANCE, KS_TOLERANCE = 1e-6, 1e-5, 1e-5
_ROUNDING_RESERVE = 0.01  # The share of each tolerance that is left to rounding in the sums.
_EARLY_SHARE = 0.25  # Of its allowance, what a pass may spend if it leaves cells in doubt.
_SAFETY = 1.5  # Rows do not spread evenly over the parts of a cell.
_CLUSTER_PARTS, _CLUSTER_SAFETY = 1 << 17, 3  # Least of all if the cell holds a whole cluster, with thin tails.
_COARSE_PARTS = 1 << 12  # For a cell that needs more parts than a pass can hold.
_CHEAP_PARTS = 1 << 15  # So many cost nothing beside the pass itself.


@dataclass(frozen=True)
class _Terms:
    """Each cell's part in the metrics, with its doubt."""

    auc: Array
    auc_doubt: Array
    precision: Array
    precision_doubt: Array
    ks: float
    ks_ceiling: Array

    @property
    def cost(self) -> Array:
        """As a share of the tolerance."""
        return np.asarray(np.maximum(self.auc_doubt / AUC_TOLERANCE, self.precision_doubt / PRECISION_TOLERANCE))


def _ratio(part: Array, rest: Array, if_empty: float) -> Array:
    whole = part + rest
    return np.asarray(np.divide(part, whole, out=np.full(len(whole), if_empty), where=whole > 0))


def _precisions(cells: Cells) -> tuple[Array, Array]:
    """The precision at each cell's lower end, and the furthest from that it can be at any of its rows."""
    hits, misses = cells.positive_above + cells.positive, cells.negative_above + cells.negative
    precision = _ratio(hits, misses, 0.0)
    gain = _ratio(hits, cells.negative_above, 0.0) - precision
    return precision, np.maximum(gain, precision - _ratio(cells.positive_above, misses, 1.0), out=gain)


@dataclass
class Ranked:
    """The metrics of one class against the rest."""

    curve: Curve
    sums: Array  # Of the span up to each round threshold.
    auc: float = 0.0
    precision: float = 0.0
    ks: float = 0.0
    auc_error: float = 0.0
    precision_error: float = 0.0
    ks_ceiling: float = 0.0

    @property
    def negative(self) -> float:
        return float(self.curve.false_positive[0])

    @property
    def positive(self) -> float:
        return float(self.curve.true_positive[0])

    @property
    def ks_error(self) -> float:
        return max(self.ks_ceiling - self.ks, 0.0)


class Ranking(Ranked):
    """Metrics that are final once it `is_settled`."""

    def __init__(self, cells: Cells, thresholds: Array, sums: Array, marks: int) -> None:
        """`cells` hold all rows. The curve keeps a cell for each 1 / `marks` of either weight."""
        super().__init__(Curve.through(cells, thresholds), sums)
        self._marks = marks
        self._budget = self._allowance = 1 - _ROUNDING_RESERVE
        self._open = self.cut = cells[np.arange(0)]
        self.add(cells)

    @property
    def is_settled(self) -> bool:
        return not len(self._open)

    def _shares(self, negative: Array, positive: Array) -> tuple[Array, Array]:
        return negative / (self.negative or 1), positive / (self.positive or 1)

    def _terms(self, cells: Cells) -> _Terms:
        is_mixed = cells.low < cells.high
        precision, precision_doubt = _precisions(cells)
        negative, positive = self._shares(cells.negative, cells.positive)
        precision *= positive
        precision_doubt *= positive * is_mixed
        negative_above, positive_above = self._shares(cells.negative_above, cells.positive_above)
        gap = np.subtract(positive_above, negative_above, out=negative_above)
        ks = float(np.abs(gap + positive - negative).max(initial=0))
        ks_ceiling = np.maximum(gap + positive, negative - gap, out=gap) * is_mixed
        half_pairs = negative * positive / 2
        auc = negative * positive_above + half_pairs
        return _Terms(auc, half_pairs * is_mixed, precision, precision_doubt, ks, ks_ceiling)

    def _marked(self, cells: Cells) -> Cells:
        is_marked = np.zeros(len(cells), bool)
        for own, above, total in (
            (cells.negative, cells.negative_above, self.negative),
            (cells.positive, cells.positive_above, self.positive),
        ):
            step = (total or 1) / self._marks
            is_marked |= np.floor((above + own) / step) > np.floor(above / step)
        return cells[np.flatnonzero(is_marked)]

    def add(self, cells: Cells) -> None:
        """Take in the parts of the cells that were `cut`, and settle as many as the tolerances allow."""
        self.curve = self.curve.with_cells(self._marked(cells))
        terms = self._terms(cells)
        cost, self.ks = terms.cost, max(self.ks, terms.ks)
        is_settled = terms.ks_ceiling <= self.ks + KS_TOLERANCE * (1 - _ROUNDING_RESERVE)
        if cost.sum() > self._allowance:
            order = np.argsort(cost)
            is_settled[order[np.cumsum(cost[order]) > _EARLY_SHARE * self._allowance]] = False
        self._budget = max(self._budget - float(cost.sum(where=is_settled)), 0.0)
        self.auc += float(terms.auc[is_settled].sum())
        self.auc_error += float(terms.auc_doubt.sum(where=is_settled))
        self.precision += float(terms.precision[is_settled].sum())
        self.precision_error += float(terms.precision_doubt.sum(where=is_settled))
        self.ks_ceiling = float(terms.ks_ceiling.max(where=is_settled, initial=self.ks_ceiling))
        del terms, cost
        self._open = Cells.joined([self._open, cells[np.flatnonzero(~is_settled)]])

    def choose_cuts(self, room: int, table_size: int) -> Array:
        """Move open cells to `cut`, and return the number of parts for each. They add up to at most `room`.

        Cutting a cell in k divides its cost by about k. The fewest parts in all are then needed if
        each cell's share of the budget follows the root of its cost.
        """
        cells, terms = self._open, self._terms(self._open)
        roots = np.sqrt(terms.cost)
        for_cost = roots * roots.sum() / max(self._budget, 1e-9)
        parts = np.maximum(_SAFETY * np.maximum(for_cost, (terms.ks_ceiling - self.ks) / KS_TOLERANCE), 2)
        parts[parts > table_size] = _COARSE_PARTS
        is_cluster = parts > _CLUSTER_PARTS
        parts[is_cluster] = np.minimum(parts[is_cluster] * _CLUSTER_SAFETY, table_size)
        if 0 < parts.sum() < min(_CHEAP_PARTS, room):
            parts *= min(_CHEAP_PARTS, room) / parts.sum()
        distinct = cells.high.view(np.int64) - cells.low.view(np.int64) + 1
        parts = np.minimum(parts.astype(np.int64), distinct)
        is_cut = np.cumsum(parts) <= room
        self._allowance = self._budget * float(roots[is_cut].sum() / (roots.sum() or 1))
        self.cut, self._open = cells[is_cut], cells[~is_cut]
        return np.asarray(parts[is_cut])

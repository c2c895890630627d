"""The first pass: all that must be known before rows can be encoded, and a sample to start from."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from logitmill.encoding.extract import MAX_CLASSES, checked_moments, too_many_labels
from logitmill.encoding.levels import Tally, weigh
from logitmill.encoding.quantiles import Histogram
from logitmill.encoding.recipe import Recipe
from logitmill.encoding.rows import Labels, Rows
from logitmill.kernels.columns import Array
from logitmill.kernels.moments import MEAN, PRESENT, find_moments, merge_moments
from logitmill.kernels.notes import Notes, new_notes, space_out
from logitmill.kernels.tiles import TILE

# Keys for roles, beside those for inputs. No column has a NUL in its name.
GROUP, TIME = "\0group", "\0time"
_MANY_LEVELS = 500
_SAMPLE_BATCH, _SAMPLE_BATCH_VALUES = 8192, 1 << 20  # Smaller pieces of the sample are joined: each has a fixed cost.


@dataclass
class Findings:
    left_out: Array
    rows: int = 0
    moments: Array = field(default_factory=lambda: np.empty((0, 6)))
    labels: dict[object, Array] = field(default_factory=dict)  # Each label's rows and weight.
    tallies: dict[str, Tally] = field(default_factory=dict)
    first_label: object = None  # A lean is a weighted sum over its rows, less that over the others.
    leans: Array | None = None  # [2, numbers]: of having a value, and of the value. The tallies have the levels'.
    histograms: dict[str, Histogram] = field(default_factory=dict)
    sums: dict[str, Array] = field(default_factory=dict)  # [powers, slots]: weighted sums of 1, and perhaps x and x^2.
    sample: list[Rows] = field(default_factory=list)
    riding: list[Array] = field(default_factory=list)  # The sums of another fold that shares the pass.
    loose: list[Rows] = field(default_factory=list)  # Pieces of the sample that are still to be joined.

    @property
    def weight(self) -> float:
        return float(sum(counts[1] for counts in self.labels.values()))

    def join_loose(self) -> None:
        if self.loose:
            self.sample.append(Rows.concat(self.loose))
            self.loose = []


def count_labels(rows: Rows) -> dict[object, Array]:
    if not isinstance(rows.label, Labels):
        assert rows.label is not None and rows.weight is not None
        shares = {0: 1 - rows.label, 1: rows.label}
        return {k: np.array([np.count_nonzero(share), (share * rows.weight).sum()]) for k, share in shares.items()}
    codes, values = rows.label.codes, rows.label.values
    counts = weigh(codes, len(values), None)
    weights = counts if rows.weight is None else weigh(codes, len(values), rows.weight)
    found: dict[object, Array] = {}
    for code in counts.nonzero()[0].tolist():
        found[values[code]] = found.get(values[code], 0) + np.array([counts[code], weights[code]])
    return found


def _find_leans(rows: Rows, found: Findings) -> Array | None:
    """Those of the numbers, where there are levels enough to use them. Returns each row's side, for the tallies."""
    has_many = sum(len(column.keys) for column in rows.coded.values()) > min(_MANY_LEVELS, len(rows) // 8)
    if not (has_many and isinstance(label := rows.label, Labels) and len(found.labels) <= 2 and rows.offset is None):
        return None
    found.first_label, sides = label.values[label.codes[0]], label.codes != label.codes[0]
    others = find_moments(rows.lines, len(rows), sides * (1.0 if rows.weight is None else rows.weight))
    every = found.moments[: len(others)]
    whole, part = (np.array([each[:, PRESENT], each[:, PRESENT] * each[:, MEAN]]) for each in (every, others))
    found.leans = whole - 2 * part
    return np.asarray(sides.view(np.uint8))


def _spaced(count: int, wanted: int, seed: int) -> Array:
    space_out(count, seed, chosen := np.empty(wanted, np.int64))
    return chosen


def _choose(rows: Rows, share: float, labels: dict[object, Array]) -> tuple[Array, Array]:
    """Some rows in order, and how many each stands for. Rare classes get more than their share."""
    seed = int(rows.positions[0])
    wanted = min(len(rows), max(1, round(len(rows) * share)))
    chosen = _spaced(len(rows), wanted, seed)
    factor = np.full(wanted, len(rows) / wanted)
    if labels and isinstance(rows.label, Labels):
        fair = max(1, wanted // (2 * len(labels)))
        for code, value in enumerate(rows.label.values):
            if value in labels and 2 * labels[value][0] * share < fair:
                members, others = np.flatnonzero(rows.label.codes == code), rows.label.codes[chosen] != code
                if taken := min(fair, len(members)):
                    chosen = np.append(chosen[others], members[_spaced(len(members), taken, seed + 1 + code)])
                    factor = np.append(factor[others], np.full(taken, len(members) / taken))
                    order = chosen.argsort()
                    chosen, factor = chosen[order], factor[order]
    return chosen, factor


def draw_sample(rows: Rows, share: float) -> Rows:
    """A weighted sample that stands for all the rows."""
    return rows.take(*_choose(rows, share, {}))


@dataclass(frozen=True)
class Survey:
    """The fold of the first pass."""

    recipe: Recipe
    sample_share: float
    locate: Callable[[int], str]

    def of(self, rows: Rows, rider: Callable[[Rows, Notes], tuple[list[Array], bool]] | None = None) -> Findings:
        """A `rider` goes through the rows for sums of its own. It returns them, and whether it took the notes."""
        found = Findings(np.array(rows.left_out), len(rows))
        if not len(rows):
            return found
        found.labels, moments, noted = count_labels(rows), None, None
        chosen = _choose(rows, self.sample_share, found.labels) if 0 < self.sample_share < 1 else None
        if rider is not None:
            notes = new_notes(len(rows.lines), np.arange(0) if chosen is None else chosen[0], rows.weight is None)
            found.riding, has_notes = rider(rows, notes)
            if has_notes:
                moments, noted = notes.moments if notes.moments.size else None, notes.taken
        found.moments = checked_moments(self.recipe, rows, self.locate, moments)
        sides = _find_leans(rows, found)
        for given in self.recipe.inputs:
            name = given.name
            if given.kind in ("category", "slope"):
                found.tallies[name] = Tally.of(rows.coded[name], rows.weight, sides)
                if given.kind == "slope":
                    found.tallies |= rows.slope_tallies(name)
            elif given.kind == "hashed":
                column = rows.coded[name]
                weights = weigh(column.codes, len(column.keys), rows.weight)
                found.sums[name] = np.bincount(column.keys.hashes() % given.size, weights, given.size)[None]
            elif given.kind == "binned":
                found.histograms[name] = Histogram.of(rows.values[name], rows.weight)
            elif given.kind == "sparse":
                matrix = rows.sparse[name]
                weights = np.ones(1) if rows.weight is None else np.repeat(rows.weight, np.diff(matrix.starts))
                powers = (weights * (matrix.values != 0), weights * matrix.values, weights * matrix.values**2)
                found.sums[name] = np.array([np.bincount(matrix.columns, power, given.size) for power in powers])
        if rows.group is not None:
            found.tallies[GROUP] = Tally.of(rows.group, None)
        if rows.time is not None:
            found.histograms[TIME] = Histogram.of(rows.time, None)
        if self.sample_share:
            found.loose = [rows.whole() if chosen is None else rows.take(*chosen, noted)]
        return found

    def merge(self, left: Findings, right: Findings) -> Findings:
        left.left_out = right.left_out = left.left_out + right.left_out
        if not left.rows or not right.rows:
            return left if left.rows else right
        left.rows += right.rows
        merge_moments(left.moments, right.moments)
        for value, counts in right.labels.items():
            left.labels[value] = left.labels.get(value, 0) + counts
        if len(left.labels) > MAX_CLASSES:
            raise too_many_labels(self.recipe.roles, list(left.labels))
        sign = 1 if right.first_label == left.first_label else -1
        left.leans = None if left.leans is None or right.leans is None else left.leans + sign * right.leans
        for name, tally in right.tallies.items():
            left.tallies[name].absorb(tally, sign)
        for name, histogram in right.histograms.items():
            left.histograms[name] = left.histograms[name].merged(histogram)
        for name, sums in right.sums.items():
            left.sums[name] += sums
        left.sample += right.sample
        most = min(_SAMPLE_BATCH, max(_SAMPLE_BATCH_VALUES // (len(left.moments) or 1), TILE))
        for piece in right.loose:
            if sum(map(len, left.loose)) + len(piece) > most or len(left.loose) >= 256:
                left.join_loose()
            left.loose.append(piece)
        return left

"""Find which categories nest in which (an ad in its campaign), exactly or nearly."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.encoding.levels import recode, weigh
from logitmill.kernels.codes import vote
from logitmill.kernels.columns import Array
from logitmill.kernels.moments import NO_WEIGHTS
from logitmill.objective.sums import Summed

_PAIRS = 1024  # Of rows that share a child level. They measure agreement to about 3%.
_LEAST_AGREEMENT = 0.12
_AS_GOOD = 0.05
_CLEAR_LEAD = 0.4  # Of a level's rows: a parent that leads by less is not its usual one.


@dataclass(frozen=True)
class Link:
    """The level of the column `parent` mostly follows from that of `child`. Both number a batch's codes."""

    child: int
    parent: int
    parents: Array  # For each child level, its usual parent level, or if it has none, the unseen one.
    strays: Array  # For each parent level, the share of its weight in rows whose child has another usual parent.
    loose: Array  # For each child level, the share in rows where it fits neither its parents nor its own child.


def nesting_pairs(sample: list[Batch], sizes: list[int]) -> list[tuple[int, int]]:
    """(child, parent) for each column whose level another column, with more levels, mostly settles."""
    if len(sizes) < 2:
        return []
    codes = [np.concatenate([batch.codes[c] for batch in sample]) for c in range(len(sizes))]
    order = sorted(range(len(sizes)), key=lambda c: (sizes[c], c))
    agreement = np.zeros((len(sizes), len(sizes)))
    chance = [float(((np.bincount(column) / len(column)) ** 2).sum()) for column in codes]
    for rank, child in enumerate(order[1:], 1):
        rows = np.argsort(codes[child], kind="stable")
        repeats = np.flatnonzero(np.diff(codes[child][rows]) == 0)
        repeats = repeats[:: len(repeats) // _PAIRS + 1]
        first, second = rows[repeats], rows[repeats + 1]
        for parent in order[:rank] if len(repeats) >= 16 else ():
            if (1 - chance[parent]) * len(repeats) >= 8:  # Or too few would disagree by chance to tell.
                same = np.count_nonzero(codes[parent][first] == codes[parent][second]) / len(repeats)
                noise = 3 * math.sqrt(chance[parent] * (1 - chance[parent]) / len(repeats))
                agreement[parent, child] = (same - chance[parent] - noise) / (1 - chance[parent])
    enough = np.maximum(agreement.max(axis=1) - _AS_GOOD, _LEAST_AGREEMENT)
    return [
        (next(child for child in order if agreement[parent, child] >= enough[parent]), parent)
        for parent in order
        if agreement[parent].max() >= _LEAST_AGREEMENT
    ]


@dataclass(frozen=True)
class Vote:
    """The fold that finds each child level's usual parent."""

    pairs: list[tuple[int, int]]
    sizes: list[int]

    def of(self, batch: Batch) -> list[tuple[Array, Array]]:
        polls = []
        for child, parent in self.pairs:
            polls.append((np.zeros(self.sizes[child], np.int32), np.zeros(self.sizes[child])))
            weights = NO_WEIGHTS if batch.weight is None else batch.weight
            vote(batch.codes[child].astype(np.int32), batch.codes[parent].astype(np.int32), weights, *polls[-1])
        return polls

    def merge(self, left: list[tuple[Array, Array]], right: list[tuple[Array, Array]]) -> list[tuple[Array, Array]]:
        for total, part in zip(left, right, strict=True):
            vote(np.arange(len(part[0]), dtype=np.int32), *part, *total)
        return left


def usual_parents(poll: tuple[Array, Array], weights: Array, unseen: int) -> Array:
    """From a `Vote`'s result for one pair, and the weight of each child level."""
    leader, lead = poll
    return np.where(lead >= _CLEAR_LEAD * weights, leader, np.int32(unseen))


def breaks(batch: Batch, child: int, parent: int, usual: Array) -> Array:
    """Which rows have another parent level than their child level's usual one."""
    return np.asarray(recode(batch.codes[child], usual.astype(batch.codes[parent].dtype)) != batch.codes[parent])


@dataclass(frozen=True)
class Strays(Summed):
    """The fold that weighs the rows that break the nesting."""

    pairs: list[tuple[int, int]]
    sizes: list[int]
    parents: list[Array]

    def of(self, batch: Batch) -> list[Array]:
        """For each pair, the weights behind its `Link.strays` and then its `Link.loose`."""
        linked = zip(self.pairs, self.parents, strict=True)
        broken = {parent: breaks(batch, child, parent, usual) for (child, parent), usual in linked}
        strays = np.flatnonzero(reduce(np.logical_or, broken.values()))
        broken = {parent: is_broken[strays] for parent, is_broken in broken.items()}

        def weighed(column: int, is_counted: Array) -> Array:
            rows = strays[is_counted]
            weights = None if batch.weight is None else batch.weight[rows]
            return weigh(batch.codes[column][rows], self.sizes[column], weights)

        sums = []
        for child, parent in self.pairs:
            above = [broken[other] for own, other in self.pairs if own == child]
            is_alone = np.logical_and.reduce([*above, broken[child]] if child in broken else above)
            sums += [weighed(parent, broken[parent]), weighed(child, is_alone)]
        return sums

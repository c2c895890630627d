"""What was learned about each input: its terms, and how values map to them.

A block owns a run of slots. Each has a weighted mean and variance in the training data, and is
either a term or held at zero (a reference level, or the stand-in for unseen levels).
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from logitmill.encoding.levels import (
    CROSS,
    MISSING,
    POOLED,
    KeyIndex,
    Keys,
    code_type,
    level_name,
    recode,
)
from logitmill.encoding.recipe import Input
from logitmill.encoding.rows import Rows
from logitmill.kernels.columns import Array
from logitmill.kernels.moments import GAPS, MEAN


@dataclass(frozen=True)
class Numbers:
    """A slot for each position, then an indicator for each position that had gaps."""

    input: Input
    moments: Array  # [positions, 6]

    @cached_property
    def gappy(self) -> Array:
        return self.moments[:, GAPS].nonzero()[0]

    @property
    def size(self) -> int:
        return len(self.moments) + len(self.gappy)

    def slot_names(self) -> list[str]:
        names = self.input.position_names()
        return names + [f"{names[position]}={level_name(MISSING)}" for position in self.gappy]


@dataclass(frozen=True)
class SparseNumbers:
    input: Input
    sums: Array  # [3, positions]: weighted sums of 1, x and x^2, over the entries that are not zero.

    @property
    def size(self) -> int:
        return self.input.size

    def slot_names(self) -> list[str]:
        return self.input.position_names()


@dataclass(frozen=True)
class Levels:
    """The base of blocks in which each row has one code. The last code is for what training never saw."""

    input: Input
    weights: Array  # The training weight of each code but the last.
    references: Array  # The codes that are held at zero, and are not terms.

    @property
    def size(self) -> int:
        return len(self.weights) + 1

    def level_names(self) -> list[str]:
        raise NotImplementedError

    def slot_names(self) -> list[str]:
        return [f"{self.input.name}={name}" for name in self.level_names()] + [""]

    def codes_of(self, keys: Keys) -> Array:
        raise NotImplementedError

    def own_codes(self, rows: Rows) -> tuple[Array, Array]:
        """Each row's code as the batch has it, and the block's code for each of those."""
        column = rows.coded[self.input.name]
        return column.codes, self.codes_of(column.keys)

    def encode(self, rows: Rows) -> Array:
        codes, lookup = self.own_codes(rows)
        return recode(codes, lookup.astype(code_type(self.size)))


@dataclass(frozen=True)
class Category(Levels):
    keys: Keys  # Every level seen: those with codes of their own, in order, then the pooled ones.
    pooled_weights: Array  # If there are any, the last code before the unseen one is theirs.

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self.keys)

    @property
    def table_bytes(self) -> int:
        """The memory to plan for the keys and their index."""
        return self.keys.nbytes + KeyIndex.peak_bytes(self.keys)

    def code_keys(self) -> list[bytes]:
        own = len(self.keys) - len(self.pooled_weights)
        return self.keys.to_list()[:own] + [POOLED] * bool(len(self.pooled_weights))

    def level_names(self) -> list[str]:
        return [level_name(key) for key in self.code_keys()]

    def slot_names(self) -> list[str]:
        if len(self.input.level_columns) == 1:
            return super().slot_names()
        first, second = self.input.columns
        cells = [(key, key) if key == POOLED else key.split(CROSS, 1) for key in self.code_keys()]
        return [f"{first}={level_name(a)}:{second}={level_name(b)}" for a, b in cells] + [""]

    def codes_of(self, keys: Keys) -> Array:
        numbers = self._index.find(keys)
        if not len(self.pooled_weights):  # Without a sign, -1 is the largest.
            return np.asarray(np.minimum(numbers.view(np.uint64), len(self.weights)).view(np.int64))
        return np.where(numbers < 0, len(self.weights), np.minimum(numbers, len(self.weights) - 1))


@dataclass(frozen=True)
class Slopes(Category):
    """A category times a number, whose gaps take its mean."""

    moments: Array  # [1, 6]
    sums: Array  # [3, keys]: the weight of the gaps, and the weighted sums of x and x^2.

    def power_sums(self) -> Array:
        """[2, slots]: the weighted sums of each slot's values, and of their squares."""
        gaps, mean = self.sums[0], self.moments[0, MEAN]
        codes = np.minimum(np.arange(len(self.keys)), len(self.weights) - 1)
        return np.array([np.bincount(codes, self.sums[k] + gaps * mean**k, self.size) for k in (1, 2)])

    def slot_names(self) -> list[str]:
        category, number = self.input.columns
        form = "{0}={2}:{1}" if self.input.name.startswith(f"{category}:") else "{1}:{0}={2}"
        return [form.format(category, number, name) for name in self.level_names()] + [""]

    def values(self, rows: Rows) -> Array:
        values = rows.values[self.input.name].astype(np.float64)
        return np.where(np.isnan(values), self.moments[0, MEAN], values)


@dataclass(frozen=True)
class Buckets(Levels):
    def level_names(self) -> list[str]:
        return [f"#{bucket}" for bucket in range(self.input.size)]

    def codes_of(self, keys: Keys) -> Array:
        return keys.hashes() % self.input.size


@dataclass(frozen=True)
class Bins(Levels):
    """Bin k holds edges[k - 1] < x <= edges[k]. If training had gaps, they have the next code."""

    edges: Array
    moments: Array  # [1, 6]

    @property
    def missing_code(self) -> int:
        """Without gaps in training, a gap counts as the mean."""
        return len(self.edges) + 1 if self.moments[0, GAPS] else int(np.searchsorted(self.edges, self.moments[0, MEAN]))

    def level_names(self) -> list[str]:
        ends: list[str] = []
        for digits in range(6, 18):
            ends = ["-inf", *(f"{edge:.{digits}g}" for edge in self.edges), "inf"]
            if len(set(ends)) == len(ends):
                break
        names = [f"({low}, {high}]" for low, high in pairwise(ends)]
        return names + [level_name(MISSING)] * bool(self.moments[0, GAPS])

    def own_codes(self, rows: Rows) -> tuple[Array, Array]:
        return self.encode(rows), np.arange(self.size)

    def encode(self, rows: Rows) -> Array:
        values = rows.values[self.input.name].astype(np.float64)
        codes = np.searchsorted(self.edges, values).astype(code_type(self.size))
        codes[np.isnan(values)] = self.missing_code
        return codes


Block = Numbers | SparseNumbers | Levels

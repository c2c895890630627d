"""The encoding: every block's place among the slots, and the terms that users see."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from logitmill.encoding.blocks import Bins, Block, Buckets, Category, Levels, Numbers, Slopes, SparseNumbers
from logitmill.encoding.levels import Keys
from logitmill.encoding.recipe import Input, Recipe, Roles
from logitmill.kernels.columns import Array
from logitmill.kernels.moments import GAPS, HIGHEST, LOWEST, MEAN, PRESENT

BLOCK_TYPES: dict[str, type] = {
    "number": Numbers,
    "vector": Numbers,
    "sparse": SparseNumbers,
    "category": Category,
    "slope": Slopes,
    "hashed": Buckets,
    "binned": Bins,
}


def _section(block: Block) -> int:
    return 0 if isinstance(block, Numbers) else 2 if isinstance(block, Slopes | SparseNumbers) else 1


@dataclass(frozen=True)
class Encoding:
    """Slots run: the intercept, the dense blocks, the blocks of codes, the sparse blocks."""

    blocks: tuple[Block, ...]
    weight: float  # The total weight of the training rows.
    centres: Array  # For each number: what kernels subtract from it,
    widths: Array  # and the range of its typical values, or 0 if that is not known.
    centred: bool  # Whether there is an intercept to absorb the centres.
    missing: str

    def recipe(self, roles: Roles) -> Recipe:
        return Recipe(tuple(block.input for block in self.blocks), roles, self.missing)

    def part(self, blocks: Sequence[Block]) -> Encoding:
        """Of some of its blocks."""
        numbers = [k for block in blocks for k in self._number_spans.get(block.input.name, ())]
        return replace(self, blocks=tuple(blocks), centres=self.centres[numbers], widths=self.widths[numbers])

    def part_of(self, coef: Array, part: Encoding) -> Array:
        """Coefficients, [outputs, slots], in the slots of a part. The intercept comes along."""
        return np.concatenate([coef[:, :1], *(coef[:, self.spans[name]] for name in part.spans)], axis=1)

    @cached_property
    def _number_spans(self) -> dict[str, range]:
        ends = accumulate((len(block.moments) for block in self.sections[0]), initial=0)
        return {block.input.name: range(*span) for block, span in zip(self.sections[0], pairwise(ends), strict=True)}

    @cached_property
    def sections(self) -> tuple[list[Numbers], list[Levels], list[Slopes | SparseNumbers]]:
        sections: tuple[list[Any], list[Any], list[Any]] = [], [], []
        for block in self.blocks:
            sections[_section(block)].append(block)
        return sections

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Each block's slots, by the name of its input."""
        spans, start = {}, 1
        for section in self.sections:
            for block in section:
                spans[block.input.name] = slice(start, start := start + block.size)
        return spans

    @cached_property
    def n_slots(self) -> int:
        return 1 + sum(block.size for block in self.blocks)

    @cached_property
    def n_dense(self) -> int:
        return len(self.dense_sources[0])

    @cached_property
    def number_moments(self) -> Array:
        return np.concatenate([np.empty((0, 6)), *(block.moments for block in self.sections[0])])

    @cached_property
    def has_gaps(self) -> bool:
        return bool(np.count_nonzero(self.number_moments[:, GAPS]))

    @cached_property
    def dense_sources(self) -> tuple[Array, Array]:
        """For each dense slot: which number it reads, and whether it is that number's indicator."""
        count = len(self.number_moments)
        if not self.has_gaps:
            return np.arange(count), np.zeros(count, bool)
        numbers, indicators, start = [], [], 0
        for block in self.sections[0]:
            numbers += [*range(start, start + len(block.moments)), *(start + block.gappy)]
            indicators += [False] * len(block.moments) + [True] * len(block.gappy)
            start += len(block.moments)
        return np.array(numbers), np.array(indicators)

    @cached_property
    def _dense_statistics(self) -> Array:
        numbers, is_indicator = self.dense_sources
        moments = self.number_moments.take(numbers, 0).T
        dense = moments[MEAN : HIGHEST + 1].copy()
        dense[1] /= self.weight
        if self.has_gaps:
            absent, seen = np.maximum(1 - moments[PRESENT] / self.weight, 0), moments[PRESENT] > 0
            dense[2:, ~seen] = 0
            dense[:3, is_indicator] = np.array([absent, absent * (1 - absent), ~seen])[:, is_indicator]
            dense[3, is_indicator] = 1
        return dense

    @cached_property
    def statistics(self) -> Array:
        """[4, slots]: each slot's weighted mean, variance, lowest and highest value in training.

        A slope has the range of its number over all levels. For sparse columns the range is a guess,
        from the size of their entries.
        """
        out = np.zeros((4, self.n_slots))
        mean, variance, lowest, highest = out
        mean[0] = lowest[0] = highest[0] = 1
        out[:, 1 : 1 + self.n_dense] = self._dense_statistics
        for block in (*self.sections[1], *self.sections[2]):
            span = self.spans[block.input.name]
            if isinstance(block, SparseNumbers):
                mean[span], squares = block.sums[1:] / self.weight
                highest[span] = 3 * np.sqrt(block.sums[2] / np.where(block.sums[0] > 0, block.sums[0], 1))
                lowest[span] = -highest[span]
            else:
                mean[span] = squares = np.append(block.weights, 0) / self.weight
                highest[span] = squares > 0
                lowest[span] = (squares > 0) & (np.count_nonzero(squares) == 1)
            if isinstance(block, Slopes) and block.moments[0, PRESENT]:
                own = block.moments[0]
                mean[span], squares = block.power_sums() / self.weight
                lowest[span], highest[span] = (
                    highest[span] * min(own[LOWEST], 0),
                    highest[span] * max(own[HIGHEST], 0),
                )
            variance[span] = np.maximum(squares - mean[span] ** 2, 0)
        return out

    @cached_property
    def is_level(self) -> Array:
        slots = np.arange(self.n_slots) - 1 - self.n_dense
        return np.asarray((slots >= 0) & (slots < sum(block.size for block in self.sections[1])))

    def occupancy(self) -> Array:
        """For each indexed slot, the share of the training weight in rows that hold it."""
        parts = [
            block.sums[0] if isinstance(block, SparseNumbers) else np.append(block.weights, 0)
            for block in (*self.sections[1], *self.sections[2])
        ]
        return np.asarray(np.concatenate(parts) / self.weight if parts else [])

    @cached_property
    def frame(self) -> Array:
        """What kernels need to know of each dense slot: its centre, its fill and its spread."""
        numbers, is_indicator = self.dense_sources
        mean, variance, _, _ = self._dense_statistics
        centres, widths = self.centres, self.widths
        if self.has_gaps:
            centres = np.where(is_indicator, mean * self.centred, centres[numbers])
            widths = np.where(is_indicator, 0, widths[numbers])
        spread = np.sqrt(variance if self.centred else variance + mean**2)
        if self.centred:
            np.minimum(spread, widths, out=spread, where=widths > 0)
        return np.array([centres, mean, spread + (spread == 0)])

    @cached_property
    def slot_centres(self) -> Array:
        centres = np.zeros(self.n_slots)
        centres[1 : 1 + self.n_dense] = self.frame[0]
        return centres

    @cached_property
    def term_slots(self) -> Array:
        """The slot of each term, in the order of the data's columns."""
        if len(self.sections[0]) == len(self.blocks):
            return np.arange(1, self.n_slots)
        parts = []
        for block in self.blocks:
            span = self.spans[block.input.name]
            slots = np.arange(span.start, span.stop)
            parts.append(np.delete(slots[:-1], block.references) if isinstance(block, Levels) else slots)
        return np.concatenate(parts)

    def slot_names(self) -> list[str]:
        return [
            "intercept",
            *(name for section in self.sections for block in section for name in block.slot_names()),
        ]

    def term_names(self) -> list[str]:
        names = self.slot_names()
        return [names[slot] for slot in self.term_slots]

    def to_own_units(self, coef: Array) -> Array:
        """Coefficients, [..., slots], whose intercept is the margin at zero and not at the centres."""
        return self._move_intercept(coef, -1)

    def to_centred(self, coef: Array) -> Array:
        return self._move_intercept(coef, 1)

    def _move_intercept(self, coef: Array, sign: int) -> Array:
        moved = coef.copy()
        moved[..., 0] += sign * (coef[..., 1 : 1 + self.n_dense] * self.frame[0]).sum(axis=-1)
        return moved


ENCODING_TYPES = (Encoding, Input, Keys, *BLOCK_TYPES.values())

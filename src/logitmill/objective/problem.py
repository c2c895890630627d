"""What is minimised, apart from the data: the penalty, the bounds, and the scale of things."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from logitmill.encoding.blocks import Levels, SparseNumbers
from logitmill.encoding.classes import Classes
from logitmill.encoding.layout import Encoding
from logitmill.errors import Error, listed, nearest
from logitmill.kernels.columns import Array
from logitmill.kernels.tiles import SPREAD

OUTLYING = 100  # Spreads.


@dataclass(frozen=True)
class Problem:
    """Coefficients are [outputs, slots], with the intercept at the encoding's centres."""

    encoding: Encoding
    classes: Classes
    l2: Array  # [slots]
    l1: Array
    lower: Array  # [outputs, slots]
    upper: Array
    split: int = 0  # Which rows it is fitted to, in cross-validation.
    share: float = 1.0  # Roughly, their share of the weight.
    typical_offset: float = 0.0

    @cached_property
    def weight(self) -> float:
        return self.classes.total_weight * self.share

    @cached_property
    def free(self) -> Array:
        return np.asarray(self.lower < self.upper)

    @cached_property
    def has_kinks(self) -> bool:
        """Whether any coefficient can come to rest against a bound, or at zero."""
        is_bounded = np.isfinite(self.lower) | np.isfinite(self.upper)
        return bool(np.count_nonzero(self.free & (is_bounded | (self.l1 > 0))))

    @cached_property
    def unpenalized(self) -> Array:
        """The free slots that no penalty holds back, the intercept among them."""
        return np.asarray(self.free.any(axis=0) & (self.l1 == 0) & (self.l2 == 0))

    @cached_property
    def shiftable(self) -> Array:
        """The slots where adding one number to every class's coefficient changes nothing."""
        if len(self.lower) == 1:
            return np.zeros(len(self.l2), bool)
        is_open = np.isinf(self.lower).all(axis=0) & np.isinf(self.upper).all(axis=0)
        return np.asarray(self.unpenalized & is_open)

    @cached_property
    def _ranges(self) -> Array:
        _, _, lowest, highest = self.encoding.statistics
        centres = self.encoding.slot_centres
        return np.asarray(np.maximum(highest - centres, centres - lowest))

    @cached_property
    def reach(self) -> Array:
        """The most that a unit change of each coefficient moves a margin."""
        reach, encoding = self._ranges.copy(), self.encoding
        for block in encoding.sections[2]:
            if isinstance(block, SparseNumbers):  # Its range is not known, but one row may hold all its sum of squares.
                lightness = max(self.classes.rows.sum() / encoding.weight, 1)
                reach[encoding.spans[block.input.name]] = np.sqrt(block.sums[2] * lightness)
        return reach

    @cached_property
    def typical_sizes(self) -> Array:
        """How far a unit of each coefficient moves the margins that it bears on, outliers aside."""
        sizes = self._ranges.copy()
        sizes[1 : 1 + self.encoding.n_dense] = self.encoding.frame[SPREAD]
        return sizes

    @cached_property
    def has_outliers(self) -> bool:
        return bool(np.count_nonzero(self.reach > OUTLYING * self.typical_sizes))

    @cached_property
    def null_loss(self) -> float:
        """The loss of a model with only an intercept."""
        weights, total = (self.classes.weights * self.classes.factors).tolist(), self.classes.total_weight
        return -math.fsum(weight * math.log(weight / total) for weight in weights if weight > 0) * self.share

    def penalty(self, coef: Array) -> float:
        return float(np.vdot(coef * self.l2, coef)) / 2 + (self.l1_penalty(coef) if self.has_kinks else 0.0)

    def l1_penalty(self, coef: Array) -> float:
        return float((np.abs(coef) @ self.l1).sum())

    def clipped(self, coef: Array) -> Array:
        return np.minimum(np.maximum(coef, self.lower), self.upper)

    def is_within_bounds(self, coef: Array) -> bool:
        return bool((self.clipped(coef) == coef).all())

    def at_kinks(self, coef: Array) -> Array:
        """Which coefficients rest on a bound, or at zero under an L1 penalty."""
        return np.asarray((coef == self.lower) | (coef == self.upper) | ((coef == 0) & (self.l1 > 0)))

    def null_model(self) -> Array:
        coef, weights = np.zeros(self.lower.shape), self.classes.weights * self.classes.factors
        if np.count_nonzero(weights) == len(weights):
            odds = np.log(weights)
            coef[:, 0] = odds[1] - odds[0] - self.typical_offset if len(coef) == 1 else odds - odds.mean()
        return self.clipped(coef)

    def holding(self, slots: Array) -> Problem:
        """The same problem with some slots held at zero."""
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[:, slots] = upper[:, slots] = 0
        return replace(self, lower=lower, upper=upper)

    def scaled(self, factor: float) -> Problem:
        return replace(self, l2=self.l2 * factor, l1=self.l1 * factor)


def named_slots(encoding: Encoding, names: Iterable[str], option: str) -> dict[str, Any]:
    """The slots that each name means: those of a column, or that of one term."""
    found: dict[str, Any] = {name: encoding.spans[name] for name in names if name in encoding.spans}
    if others := [name for name in names if name not in found]:
        slots = {name: slot for slot, name in enumerate(encoding.slot_names()) if slot and name}
        for name in others:
            if name not in slots:
                known = [*filter(None, encoding.spans), *list(slots)[:10_000]]
                raise Error(
                    f"{option} names {name!r}, which is no column or term. Nearest: {listed(nearest(name, known))}."
                )
            found[name] = slots[name]
    return found


def idle_slots(encoding: Encoding) -> Array:
    """Slots that cannot affect the loss: those that are zero in every row, or constant beside an intercept."""
    _, _, lowest, highest = encoding.statistics
    idle = (lowest == highest) & ((highest == 0) | encoding.centred)
    idle[0] = not encoding.centred
    return np.asarray(idle)


def build_problem(
    encoding: Encoding,
    classes: Classes,
    alpha: float,
    l1_ratio: float,
    standardize: bool,
    unpenalized: Sequence[str],
    bounds: Mapping[str, tuple[float, float]],
    moves_constants: bool = False,
) -> Problem:
    """With `moves_constants`, a constant column is not held at zero, since the textbook rules do move it."""
    scale = np.ones(encoding.n_slots)
    if standardize:
        variance = encoding.statistics[1]
        scale = np.sqrt(np.where(variance > 0, variance, 1.0))
    scale[0] = 0
    for slots in named_slots(encoding, unpenalized, "unpenalized").values():
        scale[slots] = 0
    lower, upper = np.full((2, classes.outputs, encoding.n_slots), np.inf)
    lower *= -1
    named = named_slots(encoding, list(bounds), "bounds")
    for name in sorted(named, key=lambda name: name not in encoding.spans):  # A term's bounds outrank its column's.
        if name not in encoding.spans and named[name] not in encoding.term_slots:
            raise Error(f"bounds names {name!r}, which is a reference level and so has no coefficient.")
        lower[:, named[name]], upper[:, named[name]] = bounds[name]
    idle = idle_slots(encoding)
    idle[1 : 1 + encoding.n_dense] &= not moves_constants
    if np.count_nonzero(idle):
        lower[:, idle] = upper[:, idle] = np.clip(0.0, lower[:, idle], upper[:, idle])
    for block in encoding.blocks:
        if isinstance(block, Levels):
            held = encoding.spans[block.input.name].start + np.append(block.references, block.size - 1)
            lower[:, held] = upper[:, held] = 0
    return Problem(encoding, classes, alpha * (1 - l1_ratio) * scale**2, alpha * l1_ratio * scale, lower, upper)

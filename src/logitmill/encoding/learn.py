"""From a survey's findings to an encoding."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.encoding.blocks import Bins, Block, Buckets, Category, Levels, Numbers, Slopes, SparseNumbers
from logitmill.encoding.classes import spells
from logitmill.encoding.features import LARGEST_VALUE, Features
from logitmill.encoding.layout import Encoding
from logitmill.encoding.levels import CROSS, MISSING, Coded, KeyIndex, Keys, Tally, level_name
from logitmill.encoding.recipe import Input, Recipe
from logitmill.encoding.rows import Rows, slope_tally_names
from logitmill.encoding.survey import Findings
from logitmill.errors import Error, listed, nearest
from logitmill.kernels.columns import Array
from logitmill.kernels.moments import GAPS, HIGHEST, LOWEST, MEAN, PRESENT, merge_moments

_NONE = np.empty(0, np.int64)
_PROBE_ROWS = 64
_APART = 1e6  # Times the range of the other values.


def key_of(level: Any) -> bytes:
    """The key that a column would give this value."""
    level = level.item() if isinstance(level, np.generic) else level
    if level is None or level != level:
        return MISSING
    if isinstance(level, bytes | str):
        return level if isinstance(level, bytes) else level.encode()
    if isinstance(level, int):
        return str(level).lower().encode()
    column = arrow.from_numpy(np.array([level])) if isinstance(level, float) else pa.array([level])
    return Coded.from_arrow(arrow.as_levels(column)).keys.to_list()[0]


def _category(given: Input, tally: Tally, features: Features, numeric: bool) -> Category:
    keys, weights = tally.in_order(numeric)
    rare = weights < features.min_count
    if not rare.any():
        return Category(given, weights, _NONE, keys, weights[:0])
    keys = keys.take(np.argsort(rare, kind="stable"))
    return Category(given, np.append(weights[~rare], weights[rare].sum()), _NONE, keys, weights[rare])


def _bins(given: Input, found: Findings, moments: Array, earlier: Block | None) -> Bins:
    histogram = found.histograms[given.name]
    edges = earlier.edges if isinstance(earlier, Bins) else histogram.edges(given.size)
    weights = np.bincount(np.searchsorted(edges, histogram.values), histogram.weights, len(edges) + 2).astype(float)
    weights[-1] = max(found.weight - histogram.weights.sum(), 0.0)
    if isinstance(earlier, Bins):
        weights[: len(earlier.weights)] += earlier.weights
    return Bins(given, weights if moments[0, GAPS] else weights[:-1], _NONE, edges, moments)


def _slope_sums(block: Category, found: Findings, earlier: Block | None) -> Array:
    sums, index = np.zeros((3, len(block.keys))), KeyIndex(block.keys)
    for row, name in zip(sums, slope_tally_names(block.input.name), strict=True):
        tally = found.tallies.pop(name)
        np.add.at(row, index.find(tally.keys), tally.weights)
    if isinstance(earlier, Slopes):
        sums[:, index.find(earlier.keys)] += earlier.sums
    return sums


def _block(
    given: Input, found: Findings, moments: Array, features: Features, numeric: bool, earlier: Block | None
) -> Block:
    if isinstance(earlier, Numbers | Slopes | Bins):
        merge_moments(moments, earlier.moments)
    if given.is_dense:
        return Numbers(given, moments)
    if given.kind == "binned":
        return _bins(given, found, moments, earlier)
    if given.kind == "sparse":
        return SparseNumbers(given, found.sums[given.name] + getattr(earlier, "sums", 0))
    if given.kind == "hashed":
        return Buckets(given, found.sums[given.name][0] + getattr(earlier, "weights", 0), _NONE)
    tally = found.tallies.pop(given.name)
    if isinstance(earlier, Category):
        own = len(earlier.keys) - len(earlier.pooled_weights)
        tally.absorb(Tally(earlier.keys, np.append(earlier.weights[:own], earlier.pooled_weights)))
    block = _category(given, tally, features, numeric)
    if given.kind == "slope":
        return Slopes(
            given, block.weights, _NONE, block.keys, block.pooled_weights, moments, _slope_sums(block, found, earlier)
        )
    return block


def _stated_reference(block: Category, level: Any) -> int:
    code = int(block.codes_of(Keys.of([key_of(level)]))[0])
    if code < len(block.weights):
        return code
    names = block.level_names()
    for code, name in enumerate(names):  # Such as "<missing>", or a CSV file's "2.0" for 2.
        if name == level or spells(name, level):
            return code
    close = nearest(level_name(key_of(level)), names[:10_000])
    raise Error(f"Column {block.input.name!r} has no level {level!r} to be its reference. It has {listed(close)}.")


def _with_references(blocks: list[Block], features: Features, unpenalized: set[str]) -> list[Block]:
    """Hold at zero what the other terms already span, where no penalty settles it. These are R's contrasts."""
    mains = {block.input.name: block for block in blocks if len(block.input.columns) == 1}
    reference_keys: dict[str, bytes] = {}
    result: list[Block] = []
    for block in blocks:
        given, codes = block.input, _NONE
        if isinstance(block, Category) and given.name in features.reference:
            codes = np.array([_stated_reference(block, features.reference[given.name])])
        elif isinstance(block, Levels) and given.name in unpenalized:
            codes = np.flatnonzero(block.weights)[:1]
            if isinstance(block, Slopes):
                if given.columns[0] in reference_keys:
                    codes = block.codes_of(Keys.of([reference_keys[given.columns[0]]]))
                codes = codes if isinstance(mains.get(given.columns[1]), Numbers) else _NONE
            elif isinstance(block, Category) and len(given.columns) == 2:
                # Beside a main effect, a cross adds nothing at the other column's reference level.
                cells = [key.split(CROSS, 1) * 2 for key in block.code_keys()]
                spanned = np.zeros(len(cells), bool)
                for side, (own, other) in enumerate([given.columns, given.columns[::-1]]):
                    if other in mains and cells:
                        first = reference_keys.get(own, min(cell[side] for cell in cells))
                        spanned |= [cell[side] == first for cell in cells]
                codes = np.flatnonzero(spanned) if spanned.any() else codes
        if isinstance(block, Levels) and len(codes):
            block = replace(block, references=codes[codes < len(block.weights)])
            if isinstance(block, Category) and len(given.columns) == 1:
                reference_keys[given.name] = block.code_keys()[codes[0]]
        result.append(block)
    return result


def _without_sentinels(ordered: Array) -> Array:
    """Sorted columns, less a lowest or highest value that stands far apart from the others, however often it comes."""
    for end in (np.fmin.reduce(ordered), np.fmax.reduce(ordered)):
        others = np.where(ordered == end, np.nan, ordered)
        spread, gap = np.fmax.reduce(others) - np.fmin.reduce(others), np.fmin.reduce(np.abs(others - end))
        ordered = np.where((spread > 0) & (gap > _APART * spread), others, ordered)
    return np.sort(ordered, axis=0)


def _typical_range(sample: Sequence[Rows]) -> tuple[Array, Array]:
    """Rough 5% and 95% points of each number, from a few rows. NaN where they are not known."""
    pieces = sample[:: -(-len(sample) // _PROBE_ROWS)]
    each = max(_PROBE_ROWS // len(pieces), 1)
    probes = [piece.matrix(np.arange(0, len(piece), -(-len(piece) // each))) for piece in pieces]
    ordered = np.concatenate(probes, dtype=np.float64)
    ordered.sort(axis=0)
    if np.count_nonzero(np.abs(ordered) > _APART):
        ordered = _without_sentinels(ordered)
    if len(ordered) > 4 and not np.count_nonzero(np.isnan(ordered[-1])):
        return ordered[len(ordered) // 20 + 1], ordered[-2 - len(ordered) // 20]
    count, columns = (ordered == ordered).sum(axis=0), np.arange(ordered.shape[1])
    trimmed = np.where(count > 4, count // 20 + 1, 0)
    return ordered[trimmed, columns], ordered[count - 1 - trimmed, columns]


def learn_encoding(
    recipe: Recipe,
    found: Findings,
    probe: Sequence[Rows],
    features: Features,
    unpenalized: set[str],
    fit_intercept: bool,
    numeric: set[str],
    earlier: Encoding | None = None,
) -> Encoding:
    """`numeric` names the categories whose levels sort as numbers. `earlier` adds what it was learned from."""
    blocks: list[Block] = []
    cursors = [0, recipe.dense_terms]
    for place, given in enumerate(recipe.inputs):
        side, count = (0, given.size) if given.is_dense else (1, int(given.kind in ("binned", "slope")))
        moments = found.moments[cursors[side] : cursors[side] + count]
        cursors[side] += count
        before = None if earlier is None else earlier.blocks[place]
        blocks.append(_block(given, found, moments, features, given.columns[0] in numeric, before))
    if not fit_intercept:  # Then the first category stands in for it, with all its levels.
        coded = [b.input.name for b in blocks if isinstance(b, Levels) and not isinstance(b, Slopes)]
        unpenalized = unpenalized - set(coded[:1])
    blocks = _with_references(blocks, features, unpenalized)

    # A mean that a far outlier has dragged away would be a poor centre for all the other rows.
    numbers = found.moments[: cursors[0]]
    # The probe knows only this call's rows, which say nothing of the range of earlier ones.
    low, high = _typical_range(probe) if earlier is None else np.full((2, len(numbers)), np.nan)
    spans = numbers[:, HIGHEST] - numbers[:, LOWEST]
    for j in ((spans > 0) & (spans < 1 / LARGEST_VALUE)).nonzero()[0][:1]:
        raise Error(f"Column {recipe.number_names[j]!r} varies by only {spans[j]:g}. Rescale it, or put it in exclude.")
    centres = np.fmin(np.fmax(numbers[:, MEAN], 2 * low - high), 2 * high - low)
    centres = np.where((numbers[:, PRESENT] > 0) & fit_intercept, centres, 0.0)
    weight = found.weight + (0.0 if earlier is None else earlier.weight)
    return Encoding(tuple(blocks), weight, centres, np.fmax(high - low, 0), fit_intercept, recipe.missing)

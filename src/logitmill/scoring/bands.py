"""Score a row group a band of columns at a time.

A margin is a sum over the columns. So each is added while it is in cache, and its memory then serves the next. What
cannot be added by itself is a smaller model, which comes last and takes that sum as its offset.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from logitmill.encoding.blocks import Block, Levels, Numbers
from logitmill.encoding.extract import coded_levels, feature_numbers
from logitmill.encoding.features import LARGEST_VALUE
from logitmill.encoding.layout import Encoding
from logitmill.encoding.levels import count_rows
from logitmill.encoding.rows import Chunk
from logitmill.engine.dataset import Dataset
from logitmill.kernels.columns import Array, scratch
from logitmill.kernels.scores import add_levels, add_numbers
from logitmill.kernels.simd import LANES
from logitmill.kernels.tiles import CENTRE, FILL
from logitmill.scoring.encoder import Encoded, Encoder, Scoring, Surprises

_FEWEST_ROWS, _MOST_ROWS = 30_000, 1 << 20  # In a row group. A column must be worth a call, and margins stay in cache.
_FEWEST_VALUES = 2_000_000  # Less stays in cache as a whole.
_FEWEST_COLUMNS = 8  # Fewer take little more room than their margins.


def _pays(rows: int, columns: int) -> bool:
    return _FEWEST_ROWS <= rows <= _MOST_ROWS and columns >= max(_FEWEST_COLUMNS, _FEWEST_VALUES / rows)


@dataclass(frozen=True)
class BandEncoder:
    """Its items have the values and the surprises of all columns, but only the batch of the last band."""

    encoding: Encoding
    coef: Array  # Of one output.
    blocks: dict[str, Block]  # Those that are added by themselves, by their column.
    rest: Encoder
    batch_rows: int

    @property
    def first(self) -> list[str]:
        return list(self.blocks)

    @property
    def last(self) -> list[str]:
        return list(dict.fromkeys([*self.rest.recipe.columns, *self.rest.keep]))

    @cached_property
    def terms(self) -> dict[str, Array]:
        """What `add_numbers` takes for each column. One that had gaps has an indicator in its next slot."""
        terms, coef, frame = {}, self.coef, self.encoding.frame
        for name, block in self.blocks.items():
            if isinstance(block, Numbers):
                slot = self.encoding.spans[block.input.name].start
                centre, fill, weight = frame[CENTRE, slot - 1], frame[FILL, slot - 1], coef[slot]
                of_gap, gap_centre = (coef[slot + 1], frame[CENTRE, slot]) if block.size > 1 else (0, 0)
                terms[name] = np.array([centre, weight, -of_gap * gap_centre, weight * (fill - centre) + of_gap])
        return terms

    def suits(self, rows: int) -> bool:
        return _pays(rows, len(self.blocks))

    def __call__(self, chunks: Iterator[Chunk]) -> Iterator[Encoded] | None:
        """None if a value needs the checks that whole rows get."""
        margins, spare, surprises, left = None, np.empty(LANES), Surprises(), len(self.blocks)
        while left:
            chunk = next(chunks)
            if margins is None:
                margins = scratch((len(chunk) + LANES,))
                margins[:] = 0
            for name in chunk.columns:
                if name not in self.terms:
                    self._add_levels(name, chunk, margins, surprises)
                elif not self._add_numbers(name, chunk, margins, spare, surprises):
                    return None
            left -= len(chunk.columns)
            del chunk
        assert margins is not None
        return self._finished(chunks, margins, surprises)

    def _finished(self, chunks: Iterator[Chunk], margins: Array, surprises: Surprises) -> Iterator[Encoded]:
        for chunk in chunks:
            item = self.rest(chunk, margins[: len(chunk)])
            assert isinstance(item, Encoded)
            yield replace(item, surprises=surprises + item.surprises)
            margins, surprises = margins[len(chunk) :], Surprises()
            del item

    def _add_numbers(self, name: str, chunk: Chunk, margins: Array, spare: Array, surprises: Surprises) -> bool:
        column, block = feature_numbers(chunk, name), self.blocks[name]
        column = column.view(np.uint8) if column.dtype == bool else column
        size, gaps = add_numbers(column, self.terms[name], spare, margins)
        if gaps and block.size == 1:
            surprises["missing", block.input.name] = gaps
        return size <= LARGEST_VALUE and not (gaps and self.encoding.missing == "error")

    def _add_levels(self, name: str, chunk: Chunk, margins: Array, surprises: Surprises) -> None:
        values, block = chunk.columns[name], self.blocks[name]
        assert isinstance(block, Levels)
        coef = self.coef[self.encoding.spans[block.input.name]]
        # Only a batch has the room to find its levels. Text comes with them.
        step = len(values) if pa.types.is_dictionary(values.type) else self.batch_rows
        for start in range(0, len(values), step):
            column = coded_levels(values if step >= len(values) else values.slice(start, step), lasts=False)
            lookup = block.codes_of(column.keys)
            has_unseen = add_levels(column.codes, lookup, coef, np.empty(len(lookup)), margins[start:])
            if has_unseen and (unseen := count_rows(column.codes, lookup == block.size - 1)):
                surprises["unseen", block.input.name] += unseen


def band_encoder(
    whole: Encoder, data: Dataset, others: Collection[str], encoder_of: Callable[[Encoding, Scoring], Encoder]
) -> BandEncoder | None:
    """If it would pay for any shard. `others` are columns that must come in the last band."""
    sizes = {shard.rows for shard in data.shards if hasattr(shard, "in_bands")}
    encoding, scoring = whole.binder.encoding, whole.scoring
    assert scoring is not None
    if len(scoring.coef) > 1 or not any(_pays(rows, len(encoding.blocks)) for rows in sizes):
        return None
    uses = Counter([*others, *whole.keep, *whole.recipe.roles.columns])
    uses.update(name for block in encoding.blocks for name in block.input.columns)
    alone, rest = {}, []
    for block in encoding.blocks:
        name, *more = block.input.columns
        if block.input.kind in ("number", "category", "hashed") and not more and uses[name] == 1:
            alone[name] = block
        else:
            rest.append(block)
    if not any(_pays(rows, len(alone)) for rows in sizes):
        return None
    part = encoding.part(rest)
    last = encoder_of(part, replace(scoring, coef=encoding.part_of(scoring.coef, part)))
    return BandEncoder(encoding, np.ascontiguousarray(scoring.coef[0]), alone, last, data.batch_rows)

"""From a chunk of data that no survey has seen, to a batch and its scores."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from logitmill.encoding.batch import Batch, Binder
from logitmill.encoding.blocks import Category
from logitmill.encoding.extract import checked_moments
from logitmill.encoding.layout import Encoding
from logitmill.encoding.levels import count_rows
from logitmill.encoding.recipe import Recipe
from logitmill.encoding.rows import Chunk, Rows
from logitmill.errors import warn
from logitmill.kernels.columns import Array
from logitmill.kernels.moments import GAPS
from logitmill.objective.sums import NOTHING, scored_rows

_ORDINARY_SIZE = 1e12  # Of all a batch's margins together.
Surprises = Counter[tuple[str, str]]  # Rows with "unseen" levels or "missing" numbers, by column.


@dataclass(frozen=True)
class Encoded:
    """A batch, with what the caller may want beside it."""

    batch: Batch
    start: int  # The first row's number in the source.
    kept: dict[str, Any]  # The columns that were asked for, as the source has them.
    surprises: Surprises
    left_out: tuple[int, ...]
    values: Array  # The margins or probabilities, if the encoder has a `Scoring`.

    def __len__(self) -> int:
        return len(self.batch)

    @property
    def nbytes(self) -> int:
        return self.batch.nbytes


@dataclass(frozen=True)
class Scoring:
    """What to work out for each row: margins, [outputs, rows], or probabilities, [classes, rows]."""

    coef: Array
    probabilities: bool
    needs_slots: bool = False  # Whether the caller reads the batch too, by the model's slots.
    both: bool = True  # Of two classes, or only the positive one.

    def of(self, batch: Batch, encoding: Encoding) -> tuple[Array, bool]:
        """The flag is False if any margin was NaN or infinite, and perhaps if one was merely huge."""
        values, size = scored_rows(batch, encoding.frame, self.coef, self.probabilities, self.both)
        return values, size < _ORDINARY_SIZE


@dataclass(frozen=True)
class Encoder:
    recipe: Recipe
    prepare: Callable[[Chunk], Rows]
    binder: Binder
    keep: Sequence[str] = ()
    scoring: Scoring | None = None

    def __call__(self, chunk: Chunk, margins: Array | None = None) -> Encoded | Rows:
        """Empty rows, if none is left. `margins` are those of other columns, and join the offset."""
        if not len(rows := self.prepare(chunk)):
            return rows
        if margins is not None:
            rows = replace(rows, offset=margins if rows.offset is None else margins + rows.offset)
        batch, moments, values = self._unchecked(rows) or self._checked(rows, chunk)
        kept = {name: chunk.columns[name] for name in self.keep}
        return Encoded(
            batch, int(rows.positions[0]), kept, self._surprises(rows, batch, moments), rows.left_out, values
        )

    def _checked(self, rows: Rows, chunk: Chunk) -> tuple[Batch, Array, Array]:
        moments = checked_moments(self.recipe, rows, chunk.locate)
        batch = self.binder(rows, moments)
        return batch, moments, self.scoring.of(batch, self.binder.encoding)[0] if self.scoring else NOTHING

    def _unchecked(self, rows: Rows) -> tuple[Batch, Array, Array] | None:
        """Checking the numbers costs as much as scoring them, and any that would spoil a margin shows in it."""
        encoding = self.binder.encoding
        if self.scoring is None or rows.values or encoding.has_gaps:
            return None
        values, is_ordinary = self.scoring.of(batch := self.binder(rows), encoding)
        return (batch, encoding.number_moments, values) if is_ordinary else None

    def _surprises(self, rows: Rows, batch: Batch, moments: Array) -> Surprises:
        encoding, found = self.binder.encoding, Surprises()
        if np.count_nonzero(moments[:, GAPS]):
            others = [block for block in encoding.blocks if block.input.name in rows.values]
            trained = np.concatenate([encoding.number_moments, *(block.moments for block in others)])  # type: ignore[union-attr]
            names = [*self.recipe.number_names, *rows.values]
            for j in np.flatnonzero((moments[:, GAPS] > 0) & (trained[:, GAPS] == 0)):
                found["missing", names[j]] = int(moments[j, GAPS])
        places = {block.input.name: place for place, block in enumerate(encoding.sections[1])}
        for block in encoding.blocks:
            if isinstance(block, Category):
                name = block.input.name
                if name in places:
                    count = batch.rows_in(places[name], encoding.spans[name].stop - 1)
                else:
                    codes, lookup = block.own_codes(rows)
                    count = count_rows(codes, lookup == block.size - 1)
                if count:
                    found["unseen", name] = count
        return found


def warn_of_surprises(found: Surprises) -> None:
    """One warning of each kind, with counts."""
    wording = {
        "unseen": "Some levels were not seen in training, so they have no effect of their own",
        "missing": "Some numbers are missing in columns that were complete in training, so they count as the mean",
    }
    for kind, text in wording.items():
        counts = [f"{name!r} in {count:,} rows" for (own, name), count in found.items() if own == kind]
        if counts:
            warn(f"{text}: {', '.join(counts[:20])}{' and more' * (len(counts) > 20)}.")

"""Encoded rows, as kernels read them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from logitmill.encoding.blocks import Slopes
from logitmill.encoding.classes import Classes
from logitmill.encoding.layout import Encoding
from logitmill.encoding.levels import Coded, count_rows
from logitmill.encoding.recipe import Roles
from logitmill.encoding.rows import Rows, Sparse, without_cached
from logitmill.kernels import tiles
from logitmill.kernels.columns import (
    DETAIL,
    FILLED,
    INDICATOR,
    INT8,
    INT16,
    INT32,
    Array,
    describe,
    describe_all,
)
from logitmill.kernels.moments import GAPS

_CONSTANTS = np.array([0.0, 1.0])
# The label, weight and offset of rows that have none.
_DEFAULTS = np.array([describe(np.broadcast_to(_CONSTANTS[k : k + 1], 2)) for k in (0, 1, 0)])
_CODE_KINDS = {1: INT8, 2: INT16, 4: INT32}


@dataclass(frozen=True)
class Batch:
    count: int
    numbers: list[Array]
    sources: Array  # For each dense slot, the column of `numbers` that it reads,
    details: Array  # and what it does with NaN.
    codes: list[Array]
    bases: list[int]  # The first slot of each column of codes.
    sparse: Sparse | None  # Its columns are slots.
    label: Array | None
    weight: Array | None
    offset: Array | None
    fold: Array | None = None
    trials: Array | None = None
    group: Coded | None = None
    slots: Array | None = None  # If the batch numbers its slots in its own way, the model's slot for each.

    def __len__(self) -> int:
        return self.count

    __getstate__ = without_cached

    @cached_property
    def notes(self) -> dict[str, Any]:
        """What a fold may keep for its next pass. Like the addresses in `table`, it does not travel."""
        return {}

    @property
    def nbytes(self) -> int:
        parts: list[Any] = [*self.numbers, *self.codes, self.sparse, self.label, self.weight, self.offset, self.fold]
        return sum([part.nbytes for part in (*parts, self.trials, self.group, self.slots) if part is not None])

    def in_own_slots(self, coef: Array) -> Array:
        return coef if self.slots is None else coef.take(self.slots, axis=-1)

    def rows_in(self, column: int, slot: int) -> int:
        """How many rows of a column of codes are in one of the model's slots."""
        codes, base = self.codes[column], self.bases[column]
        if self.slots is None:
            return int(np.count_nonzero(codes == slot - base))
        return count_rows(codes, self.slots[base : [*self.bases, None][column + 1]] == slot)

    @cached_property
    def table(self) -> Array:
        """The lines that tell a kernel where everything is. They hold while this batch lives."""
        return self.table_from(describe_all(self.numbers))

    def table_from(self, number_lines: Array) -> Array:
        first_code = tiles.FIRST_TERM + len(self.sources)
        table = np.zeros((first_code + len(self.codes), 4), np.int64)
        table[: tiles.FOLD] = _DEFAULTS
        given = [self.label, self.weight, self.offset, self.fold]
        given += [] if self.sparse is None else [self.sparse.starts, self.sparse.columns, self.sparse.values]
        for line, values in enumerate(given):
            if values is not None:
                table[line] = describe(values)
        table[tiles.FIRST_TERM : first_code] = number_lines.take(self.sources, 0)
        table[tiles.FIRST_TERM : first_code, DETAIL] = self.details
        for line, (codes, base) in enumerate(zip(self.codes, self.bases, strict=True), first_code):
            table[line] = codes.ctypes.data, codes.itemsize, _CODE_KINDS[codes.itemsize], base
        return table

    def part(self, start: int, stop: int) -> Batch:
        """Some of the rows, without a copy. Groups are left behind."""
        sparse, stop = self.sparse, min(stop, self.count)
        if sparse is not None:
            first, last = sparse.starts[start], sparse.starts[stop]
            sparse = Sparse(
                sparse.starts[start : stop + 1] - first, sparse.columns[first:last], sparse.values[first:last]
            )
        return self._at(slice(start, stop), stop - start, sparse)

    def take(self, rows: Array) -> Batch:
        """A copy of some rows, likewise."""
        return self._at(rows, len(rows), None if self.sparse is None else self.sparse[rows])

    def _at(self, rows: slice | Array, count: int, sparse: Sparse | None) -> Batch:
        vectors = {name: getattr(self, name) for name in ("label", "weight", "offset", "fold", "trials")}
        cut: dict[str, Any] = {name: values[rows] for name, values in vectors.items() if values is not None}
        numbers, codes = ([array[rows] for array in arrays] for arrays in (self.numbers, self.codes))
        return replace(self, count=count, numbers=numbers, codes=codes, sparse=sparse, group=None, **cut)


def _sparse_terms(encoding: Encoding, rows: Rows) -> Sparse | None:
    parts = []
    for block in encoding.sections[2]:
        if isinstance(block, Slopes):
            part = Sparse(np.arange(len(rows) + 1), block.encode(rows).astype(np.int32), block.values(rows))
        else:
            part = rows.sparse[block.input.name]
        parts.append(replace(part, columns=part.columns + np.int32(encoding.spans[block.input.name].start)))
    if len(parts) < 2:
        return parts[0] if parts else None
    first, *rest = (part.to_scipy(encoding.n_slots) for part in parts)
    return Sparse.from_scipy(sum(rest, first))


@dataclass(frozen=True)
class Binder:
    """Turns rows into a batch, under one encoding."""

    encoding: Encoding
    classes: Classes
    roles: Roles
    folds: Callable[[Rows], Array] | None = None
    keeps_codes: bool = False  # Rows that are scored once are not worth recoding. Their batch has its own `slots`.

    def _slot_bytes(self, rows: Rows) -> int:
        """What a batch's own slots take, with their coefficients. It must be less than recoding would."""
        return 8 * (3 + self.classes.outputs) * sum(len(column.keys) for column in rows.coded.values())

    def _levels(self, rows: Rows) -> tuple[list[Array], list[int], Array | None]:
        encoding, blocks = self.encoding, self.encoding.sections[1]
        bases = [encoding.spans[block.input.name].start for block in blocks]
        may_keep = self.keeps_codes and not encoding.sections[2]
        if not (may_keep and self._slot_bytes(rows) < len(rows) * len(blocks)):
            return [block.encode(rows) for block in blocks], bases, None
        codes, lookups = zip(*(block.own_codes(rows) for block in blocks), strict=True)
        slots = [np.arange(1 + encoding.n_dense), *map(np.add, lookups, bases, strict=True)]
        return list(codes), list(accumulate(map(len, slots[:-1]))), np.concatenate(slots)

    def __call__(self, rows: Rows, moments: Array | None = None) -> Batch:
        """Rows that were not surveyed may have gaps anywhere, so they must bring their own `moments`."""
        encoding = self.encoding
        sources, is_indicator = encoding.dense_sources
        gaps = (encoding.number_moments if moments is None else moments)[:, GAPS]
        has_gaps = encoding.has_gaps or np.count_nonzero(gaps)
        label, weight = (None, rows.weight) if rows.label is None else self.classes.encode(rows, self.roles)
        codes, bases, slots = self._levels(rows)
        batch = Batch(
            len(rows),
            rows.numbers,
            sources,
            np.where(is_indicator, INDICATOR, (gaps[sources] > 0) * FILLED)
            if has_gaps
            else np.zeros(len(sources), int),
            codes,
            bases,
            _sparse_terms(encoding, rows),
            label,
            weight,
            rows.offset,
            None if self.folds is None else self.folds(rows),
            rows.trials,
            rows.group,
            slots,
        )
        vars(batch)["table"] = batch.table_from(rows.lines)  # Finding addresses is slow, and the rows know theirs.
        return batch

"""A batch of rows before the encoding is known: as a source gives it, and as plain arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from logitmill.encoding import arrow
from logitmill.encoding.levels import Coded, Tally
from logitmill.kernels.columns import Array, describe_all
from logitmill.kernels.notes import take_rows
from logitmill.kernels.simd import LANES


@dataclass(frozen=True)
class Chunk:
    """Columns of equal length: Arrow arrays, NumPy vectors or matrices, or SciPy CSR matrices."""

    columns: dict[str, Any]
    positions: range | Array  # Each row's number in the whole source, before any filter.
    locate: Callable[[int], str]  # From a position to words, such as "row 3 of 'a.parquet'".

    def __len__(self) -> int:
        return len(self.positions)

    def where(self, row: int) -> str:
        return self.locate(int(self.positions[row]))

    def take(self, rows: Array) -> Chunk:
        indices = arrow.from_numpy(rows)
        columns = {
            name: column[rows] if hasattr(column, "shape") else column.take(indices)
            for name, column in self.columns.items()
        }
        return Chunk(columns, positions_at(self.positions, rows), self.locate)


def without_cached(instance: Any) -> dict[str, Any]:
    """The state to pickle, if what is worked out cannot travel, as addresses cannot."""
    kind, state = type(instance), vars(instance)
    return {name: state[name] for name in state if not isinstance(getattr(kind, name, None), cached_property)}


def slope_tally_names(name: str) -> list[str]:
    return [f"{name}\0{part}" for part in ("gaps", "x", "squares")]


def positions_at(positions: range | Array, rows: Array) -> Array:
    return positions.start + rows if isinstance(positions, range) else positions[rows]


@dataclass(frozen=True)
class Sparse:
    """Compressed sparse rows, with rising columns in each row."""

    starts: Array  # int64
    columns: Array  # int32
    values: Array  # float64

    @classmethod
    def from_scipy(cls, matrix: Any) -> Self:
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        starts, columns = np.asarray(matrix.indptr, np.int64), np.ascontiguousarray(matrix.indices, np.int32)
        return cls(starts, columns, np.ascontiguousarray(matrix.data, np.float64))

    @classmethod
    def concat(cls, parts: Sequence[Sparse]) -> Self:
        starts = np.cumsum(np.concatenate([[0], *(np.diff(part.starts) for part in parts)]))
        return cls(starts, np.concatenate([p.columns for p in parts]), np.concatenate([p.values for p in parts]))

    def to_scipy(self, width: int) -> Any:
        from scipy.sparse import csr_array

        return csr_array((self.values, self.columns, self.starts), shape=(len(self.starts) - 1, width))

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + self.columns.nbytes + self.values.nbytes

    def __getitem__(self, rows: Array) -> Self:
        return self.from_scipy(self.to_scipy(np.iinfo(np.int32).max)[rows])


@dataclass(frozen=True)
class Labels:
    """Each row's label, as a code into a list of plain Python values."""

    codes: Array
    values: list[Any]

    @classmethod
    def concat(cls, parts: Sequence[Labels]) -> Self:
        numbers = {value: i for i, value in enumerate(dict.fromkeys(v for part in parts for v in part.values))}
        lookups = [np.array([numbers[value] for value in part.values], np.int32) for part in parts]
        return cls(np.concatenate([to[part.codes] for to, part in zip(lookups, parts, strict=True)]), list(numbers))

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes

    def __getitem__(self, rows: Array) -> Labels:
        return Labels(self.codes[rows], self.values)


@dataclass(frozen=True)
class Rows:
    """What a `Recipe` takes from a chunk. Dictionaries are keyed by the name of an input."""

    positions: range | Array
    numbers: list[Array]  # Vectors and matrices, whose columns in turn are the recipe's numbers.
    values: dict[str, Array]  # Numbers that are to be binned, or multiplied into a category.
    coded: dict[str, Coded]
    sparse: dict[str, Sparse]
    label: Labels | Array | None = None  # With trials, the share of successes.
    weight: Array | None = None  # The sample weight times the trials.
    trials: Array | None = None
    offset: Array | None = None
    group: Coded | None = None
    time: Array | None = None  # What orders the rows into folds.
    left_out: tuple[int, int, int] = (0, 0, 0)  # Rows with no label, with no weight, with a missing number.

    def __len__(self) -> int:
        return len(self.positions)

    __getstate__ = without_cached

    @cached_property
    def lines(self) -> Array:
        """Where kernels find the numbers."""
        return describe_all(self.numbers)

    @property
    def nbytes(self) -> int:
        parts: list[Any] = [*self.numbers, *self.values.values(), *self.coded.values(), *self.sparse.values()]
        parts += [
            None if isinstance(self.positions, range) else self.positions,
            self.label,
            self.weight,
            self.trials,
            self.offset,
            self.group,
            self.time,
        ]
        return sum([part.nbytes for part in parts if part is not None])

    def matrix(self, rows: Array, noted: Array | None = None) -> Array:
        """The numbers of some rows as one column-major matrix, in a narrow type if that loses nothing.

        They may have been `noted` already, as [columns, rows].
        """
        kinds = {block.dtype for block in self.numbers}
        narrow = all(kind == np.float32 or kind.itemsize <= 2 for kind in kinds)
        out = np.empty((len(self.lines), len(rows)), np.float32 if narrow else np.float64)
        if noted is None:
            take_rows(self.lines, rows, np.empty(LANES), out)
        else:
            out[:] = noted
        return out.astype(kinds.pop(), copy=False).T if narrow and len(kinds) == 1 else out.T

    def whole(self) -> Rows:
        """`take` of every row, without a copy if the numbers are one column-major matrix already."""
        every, (first, *others) = np.arange(len(self)), self.numbers or [np.empty(0)]
        if others or first.ndim < 2 or not first.flags.f_contiguous:
            return self.take(every)
        return replace(self, positions=positions_at(self.positions, every))

    def take(self, rows: Array, factor: Array | None = None, noted: Array | None = None) -> Rows:
        """A copy of some rows, with their weights multiplied by `factor`."""
        taken = _combine([self], lambda parts: parts[0][rows])
        if factor is not None:
            taken["weight"] = factor if self.weight is None else taken["weight"] * factor
        return Rows(positions_at(self.positions, rows), [self.matrix(rows, noted)], **taken)

    @staticmethod
    def concat(pieces: Sequence[Rows]) -> Rows:
        """Join the results of `take`."""
        if len(pieces) == 1:
            return pieces[0]
        joined = _combine(pieces, lambda parts: getattr(type(parts[0]), "concat", np.concatenate)(parts))
        numbers = np.concatenate([piece.numbers[0].T for piece in pieces], axis=1).T
        return Rows(np.concatenate([piece.positions for piece in pieces]), [numbers], **joined)

    def slope_tallies(self, name: str) -> dict[str, Tally]:
        """For each level of a slope: the weight of its gaps, and the weighted sums of x and x^2."""
        values, weight = self.values[name].astype(np.float64), 1.0 if self.weight is None else self.weight
        gaps = np.isnan(values)
        values[gaps] = 0
        parts = zip(slope_tally_names(name), (gaps, values, values**2), strict=True)
        return {key: Tally.of(self.coded[name], part * weight) for key, part in parts}


_PER_ROW = [field.name for field in fields(Rows) if field.name not in ("positions", "numbers", "left_out")]


def _combine(pieces: Sequence[Rows], combine: Callable[[list[Any]], Any]) -> dict[str, Any]:
    def apply(parts: list[Any]) -> Any:
        if isinstance(parts[0], dict):
            return {name: combine([part[name] for part in parts]) for name in parts[0]}
        return None if parts[0] is None else combine(parts)

    return {name: apply([getattr(piece, name) for piece in pieces]) for name in _PER_ROW}

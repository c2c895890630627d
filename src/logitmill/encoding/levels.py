"""The levels of a category. Each is known by a *key*: its text, as bytes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.kernels.codes import add_weights, find_keys, hash_keys, translate
from logitmill.kernels.columns import Array
from logitmill.kernels.moments import NO_WEIGHTS

# UTF-8 never holds these bytes, so no text is taken for one of them, and they sort last.
POOLED, MISSING, CROSS = b"\xfd", b"\xfe", b"\xff"
_OFFSET_TYPES = {kind.id: np.dtype("i4") for kind in (pa.string(), pa.binary())}
_OFFSET_TYPES |= {kind.id: np.dtype("i8") for kind in (pa.large_string(), pa.large_binary())}
_NO_SIDES = np.empty(0, np.uint8)


def code_type(levels: int) -> type[np.integer[Any]]:
    return np.uint8 if levels <= 1 << 8 else np.uint16 if levels <= 1 << 16 else np.int32


def level_name(key: bytes) -> str:
    return "<missing>" if key == MISSING else "<other>" if key == POOLED else key.decode(errors="backslashreplace")


def recode(codes: Array, lookup: Array) -> Array:
    """lookup[codes], without NumPy's widening of the codes."""
    out = np.empty(len(codes), lookup.dtype)
    translate(np.ascontiguousarray(codes), lookup, out)
    return out


def count_rows(codes: Array, is_counted: Array) -> int:
    """Those whose code is counted, which seldom any is."""
    return int(np.count_nonzero(recode(codes, is_counted.view(np.uint8)))) if is_counted.any() else 0


def weigh(codes: Array, levels: int, weight: Array | None, sides: Array = _NO_SIDES) -> Array:
    """The total weight of each code. With a side, 0 or 1, for each row, it is of each code and side in turn."""
    if levels == 2 and weight is None and not len(sides):
        ones = np.count_nonzero(codes)
        return np.array([len(codes) - ones, ones], float)
    lanes = np.zeros((4 if levels <= 4096 else 1, levels * (2 if len(sides) else 1)))
    add_weights(codes, sides, NO_WEIGHTS if weight is None else weight, lanes)
    return np.asarray(lanes.sum(axis=0))


@dataclass(frozen=True)
class Keys:
    """Byte strings, end to end: key k is data[offsets[k] : offsets[k + 1]]."""

    offsets: Array
    data: Array

    @classmethod
    def of(cls, keys: Iterable[bytes]) -> Self:
        keys = list(keys)
        return cls(np.cumsum([0, *map(len, keys)]), np.frombuffer(bytearray().join(keys), np.uint8))

    @classmethod
    def from_arrow(cls, values: pa.Array, copies: bool = True) -> Self:
        """Values other than text are keyed as Arrow prints them, so 7 and 7.0 are both "7"."""
        if values.type.id not in _OFFSET_TYPES:
            values = values.cast(pa.large_binary() if arrow.is_bytes(values.type) else pa.large_string())
        (_, offsets, data), kind = values.buffers(), _OFFSET_TYPES[values.type.id]
        ends = np.frombuffer(offsets or bytes(8), kind, len(values) + 1, kind.itemsize * values.offset)
        text = np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]]
        starts = np.subtract(ends, ends[0], dtype=np.int64) if ends[0] else ends.astype(np.int64)
        return cls(starts, text.copy() if copies or not text.flags.writeable else text)

    @classmethod
    def concat(cls, parts: Sequence[Keys]) -> Self:
        lengths = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        return cls(np.cumsum(lengths), np.concatenate([part.data for part in parts]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + self.data.nbytes

    def is_consistent(self) -> bool:
        offsets, data = self.offsets, self.data
        is_typed = offsets.dtype == np.int64 and data.dtype == np.uint8 and offsets.ndim == data.ndim == 1
        return bool(is_typed and offsets[0] == 0 and offsets[-1] == len(data) and (offsets[1:] >= offsets[:-1]).all())

    def to_arrow(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_binary(), len(self), buffers)

    def to_list(self) -> list[bytes]:
        return list(self.to_arrow().to_pylist())

    def take(self, numbers: Array) -> Self:
        return self.from_arrow(self.to_arrow().take(arrow.from_numpy(numbers)))

    def hashes(self) -> Array:
        out = np.empty(len(self), np.int64)
        hash_keys(self.offsets, self.data, out)
        return out


@dataclass(frozen=True)
class Coded:
    """A categorical column of one batch: each row's code, and the key of each code."""

    codes: Array
    keys: Keys

    @classmethod
    def from_arrow(cls, column: pa.Array, lasts: bool = True) -> Coded:
        """Unless it `lasts`, it is not worth narrowing the codes, nor freeing Arrow's buffers."""
        if pa.types.is_null(column.type):
            return cls(np.zeros(len(column), np.uint8), Keys.of([MISSING]))
        if not pa.types.is_dictionary(column.type):
            column = column.dictionary_encode()
        indices, values = column.indices, column.dictionary
        keys = Keys.from_arrow(values, copies=lasts)
        nans = np.isnan(arrow.floats(values)) if pa.types.is_floating(values.type) else None
        has_gaps = bool(indices.null_count or values.null_count or (nans is not None and nans.any()))
        codes = arrow.view(indices)
        if lasts or has_gaps or codes.dtype != np.int32:
            codes = codes.astype(code_type(len(values) + 1), copy=has_gaps)
        if has_gaps:
            codes[~arrow.valid(indices)] = len(keys)
            codes[np.append(~arrow.valid(values) if nans is None else nans, False)[codes]] = len(keys)
            keys = Keys.concat([keys, Keys.of([MISSING])])
        return cls(codes, keys).trimmed() if len(keys) > len(codes) else cls(codes, keys)

    @classmethod
    def concat(cls, parts: Sequence[Coded]) -> Self:
        """The result may hold a key twice."""
        bases = np.cumsum([0, *(len(part.keys) for part in parts)], dtype=np.int32)
        codes = np.concatenate([part.codes + base for part, base in zip(parts, bases, strict=False)])
        return cls(codes, Keys.concat([part.keys for part in parts]))

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.keys.nbytes

    def trimmed(self) -> Coded:
        is_used = np.zeros(len(self.keys), bool)
        is_used[self.codes] = True
        used = np.flatnonzero(is_used)
        if 2 * len(used) > len(self.keys):
            return self
        numbers = np.empty(len(self.keys), code_type(len(used)))
        numbers[used] = np.arange(len(used))
        return Coded(numbers[self.codes], self.keys.take(used))

    def __getitem__(self, rows: Array) -> Coded:
        return Coded(self.codes[rows], self.keys).trimmed()

    def cross(self, other: Coded) -> Coded:
        import pyarrow.compute as pc

        cells = arrow.from_numpy(self.codes.astype(np.int64) * len(other.keys) + other.codes).dictionary_encode()
        left, right = np.divmod(arrow.view(cells.dictionary), len(other.keys))
        halves = self.keys.take(left).to_arrow(), other.keys.take(right).to_arrow()
        keys = Keys.from_arrow(pc.binary_join_element_wise(*halves, Keys.of([CROSS]).to_arrow()[0]))
        return Coded(arrow.view(cells.indices).astype(code_type(len(keys))), keys)


class KeyIndex:
    """Numbers distinct keys in the order of their arrival."""

    def __init__(self, keys: Keys) -> None:
        self._count = 0
        self._offsets, self._data = np.zeros(1, np.int64), np.empty(0, np.uint8)
        self._index = np.full(1, -1, np.int64)
        self.add(keys)

    @staticmethod
    def peak_bytes(keys: Keys) -> int:
        """What indexing these takes: the table, half as many offsets, the hashes, and the text with room to grow."""
        return 12 * (2 << len(keys).bit_length()) + 8 * len(keys) + len(keys.data) * 3 // 2

    @property
    def keys(self) -> Keys:
        return Keys(self._offsets[: self._count + 1], self._data[: self._offsets[self._count]])

    def find(self, keys: Keys) -> Array:
        """Each key's number, or -1. Threads may call this at once."""
        return self._probe(keys, insert=False)

    def add(self, keys: Keys) -> Array:
        most, most_bytes = self._count + len(keys), self._offsets[self._count] + len(keys.data)
        if most_bytes > len(self._data):
            self._data = np.pad(self._data, (0, most_bytes * 3 // 2 - len(self._data)))
        if 2 * most >= len(self._index):
            known, self._count = self.keys, 0
            self._index = np.full(2 << most.bit_length(), -1, np.int64)
            self._offsets = np.zeros(len(self._index) // 2 + 1, np.int64)
            self._probe(known, insert=True)
        return self._probe(keys, insert=True)

    def _probe(self, keys: Keys, insert: bool) -> Array:
        out = np.empty(len(keys), np.int64)
        own = self._index, self._offsets, self._data, self._count
        self._count = find_keys(*own, keys.offsets, keys.data, insert, out)
        return out


class Tally:
    """The total weight of each level seen, and its `lean`: that in rows of one side, less that in the others."""

    def __init__(self, keys: Keys, weights: Array, leans: Array | None = None) -> None:
        used = np.flatnonzero(weights)
        if len(used) < len(keys):
            keys, weights, leans = keys.take(used), weights[used], None if leans is None else leans[used]
        self.keys, self.weights, self.leans = keys, weights, leans
        self._index: KeyIndex | None = None

    @classmethod
    def of(cls, column: Coded, weight: Array | None, sides: Array | None = None) -> Self:
        if sides is None:
            return cls(column.keys, weigh(column.codes, len(column.keys), weight))
        first, second = weigh(column.codes, len(column.keys), weight, sides).reshape(-1, 2).T
        return cls(column.keys, first + second, first - second)

    def absorb(self, other: Tally, sign: int = 1) -> None:
        """`sign` is -1 if the other's sides are the other way round."""
        vars(self).pop("byte_order", None)
        index = self._indexed()
        numbers = index.add(other.keys)
        self.keys = index.keys
        self.weights = self._added(self.weights, numbers, other.weights)
        own, theirs = self.leans, other.leans
        self.leans = None if own is None or theirs is None else self._added(own, numbers, sign * theirs)

    def _added(self, totals: Array, numbers: Array, values: Array) -> Array:
        if len(self.keys) > len(totals):
            totals = np.concatenate([totals, np.zeros(len(self.keys) - len(totals))])
        np.add.at(totals, numbers, values)
        return totals

    def _indexed(self) -> KeyIndex:
        if self._index is None:  # A dictionary may repeat a value, so even one batch's keys go through it.
            self._index = KeyIndex(Keys.of([]))
            self.weights = np.bincount(numbers := self._index.add(self.keys), self.weights)
            self.leans = None if self.leans is None else np.bincount(numbers, self.leans)
            self.keys = self._index.keys
        return self._index

    @cached_property
    def byte_order(self) -> Array:
        import pyarrow.compute as pc

        self._indexed()
        return arrow.view(pc.array_sort_indices(self.keys.to_arrow()))

    def in_order(self, numeric: bool) -> tuple[Keys, Array]:
        """Keys and weights, sorted by bytes. With `numeric`, by value if every level is a number."""
        order = self.byte_order
        if numeric:
            present = len(order) - int(self._indexed().find(Keys.of([MISSING]))[0] >= 0)
            try:
                values = self.keys.take(order[:present]).to_arrow().cast(pa.large_string()).cast(pa.float64())
                order = np.append(order[np.argsort(arrow.view(values), kind="stable")], order[present:])
            except pa.ArrowInvalid:
                pass
        return self.keys.take(order), self.weights[order]

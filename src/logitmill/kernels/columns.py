"""How kernels read a column where it lies: by its address, stride and element type.

A batch is described by a table with one such line for each column, so one compiled kernel serves
every mix of types, for Arrow's buffers and for NumPy arrays in either order.
"""

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from logitmill.kernels.compiling import inlined, routine
from logitmill.kernels.simd import (
    LANES,
    Pointer,
    if_equal,
    load,
    load_every,
    load_four,
    pointer,
    prefetch,
    row,
    splat,
    store,
)

type Array = NDArray[Any]

# The fields of a line. DETAIL is a number's treatment of NaN, or the first slot of a code.
ADDRESS, STRIDE, KIND, DETAIL = range(4)
COMPLETE, FILLED, INDICATOR = range(3)

_LONG_RUN = 512  # Rows. After so many, the next ones are likely to be wanted too.

FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, UINT8 = range(7)
KINDS = {np.dtype(name): kind for kind, name in enumerate(["f4", "f8", "i1", "i2", "i4", "i8", "u1"])}
KINDS[np.dtype(bool)] = UINT8
CACHE_LINE = 64  # Bytes.


def scratch(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """An empty array that starts on a cache line, as a vector that straddles two takes twice as long."""
    room = np.empty(math.prod(shape) + CACHE_LINE // 4, dtype)
    return np.ndarray(shape, dtype, room, -ctypes.addressof(ctypes.c_char.from_buffer(room.data)) % CACHE_LINE)


def describe(values: Array, detail: int = COMPLETE) -> tuple[int, int, int, int]:
    """The line of a one-dimensional array, which must outlive it."""
    return values.ctypes.data, values.strides[0], KINDS[values.dtype], detail


def _describe_matrix(block: Array) -> Array:
    lines = np.empty((block.shape[1], 4), np.int64)
    lines[:] = describe(block)
    lines[:, ADDRESS] += np.arange(len(lines)) * block.strides[1]
    return lines


def describe_all(blocks: list[Array]) -> Array:
    """The lines of several columns. A two-dimensional block gives one for each of its columns."""
    if len(blocks) == 1 and blocks[0].ndim == 2:
        return _describe_matrix(blocks[0])
    lines: list[Any] = []
    for block in blocks:
        if block.ndim == 1:
            lines.append(describe(block))
        else:
            lines += _describe_matrix(block).tolist()
    return np.array(lines, np.int64).reshape(-1, 4)


@inlined
def is_packed(line: Pointer, kind: int, size: int) -> bool:
    """Whether the column can be used in place as values of this kind."""
    return bool(line[KIND] == kind and line[STRIDE] == size and line[DETAIL] == COMPLETE)


@inlined
def rows_at_a_time(lines: Array, most: int) -> int:
    """Row-major data is read in short stretches, so that a row stays in cache from one column to the next."""
    for j in range(len(lines)):
        if lines[j, STRIDE] > 8:
            return 96
    return most


@inlined
def _widen(values: Pointer, step: int, count: int, shift: float, out: Pointer) -> None:
    done = count - count % LANES
    for i in range(0, done, LANES):
        if step == 1 and count > _LONG_RUN:
            prefetch(values, i + count)
        store(out, i, (load(values, i) if step == 1 else load_every(values, i, step)) - shift)
    while done < count:
        out[done] = values[done * step] - shift
        done += 1


@routine
def read_numbers(line: Pointer, start: int, count: int, shift: float, fill: float, out: Pointer) -> None:
    """Write `count` values less `shift` as float64. May write on to the end of a vector."""
    stride, kind = line[STRIDE], line[KIND]
    first = line[ADDRESS] + start * stride
    if stride == 0 and kind == FLOAT64:
        constant = splat(pointer(first, np.float64)[0] - shift)
        for i in range(0, count, LANES):
            store(out, i, constant)
    elif kind == FLOAT32:
        _widen(pointer(first, np.float32), stride >> 2, count, shift, out)
    elif kind == FLOAT64:
        _widen(pointer(first, np.float64), stride >> 3, count, shift, out)
    elif kind == INT8:
        _widen(pointer(first, np.int8), stride, count, shift, out)
    elif kind == UINT8:
        _widen(pointer(first, np.uint8), stride, count, shift, out)
    elif kind == INT16:
        _widen(pointer(first, np.int16), stride >> 1, count, shift, out)
    elif kind == INT32:
        _widen(pointer(first, np.int32), stride >> 2, count, shift, out)
    else:
        _widen(pointer(first, np.int64), stride >> 3, count, shift, out)
    if line[DETAIL] == FILLED:
        for i in range(0, count, LANES):
            value = load(out, i)
            store(out, i, if_equal(value, value, value, fill - shift))
    elif line[DETAIL] == INDICATOR:
        for i in range(0, count, LANES):
            value = load(out, i)
            store(out, i, if_equal(value, value, 0.0, 1.0) - shift)


@inlined
def _transpose(values: Pointer, step: int, count: int, shifts: Pointer, out: Array, at: int) -> None:
    ahead, first, second, third, fourth = count * step, row(out, 0), row(out, 1), row(out, 2), row(out, 3)
    for i in range(0, count, LANES):
        for lane in range(LANES):
            prefetch(values, ahead + (i + lane) * step)
        a, b, c, d = load_four(values, i, step)
        store(first, at + i, a - shifts[0])
        store(second, at + i, b - shifts[1])
        store(third, at + i, c - shifts[2])
        store(fourth, at + i, d - shifts[3])


@routine
def read_four(lines: Array, start: int, count: int, shifts: Pointer, out: Array, at: int) -> bool:
    """`read_numbers` of the first four lines into out[:4, at:], if they lie side by side in a matrix of floats."""
    if len(lines) < 4 or count % LANES or lines[0, KIND] > FLOAT64:
        return False
    address, stride, size = lines[0, ADDRESS], lines[0, STRIDE], 4 if lines[0, KIND] == FLOAT32 else 8
    for k in range(4):
        is_alike = lines[k, KIND] == lines[0, KIND] and lines[k, STRIDE] == stride and lines[k, DETAIL] == COMPLETE
        if not (is_alike and lines[k, ADDRESS] == address + k * size and stride > size):
            return False
    if size == 4:
        _transpose(pointer(address + start * stride, np.float32), stride >> 2, count, shifts, out, at)
    else:
        _transpose(pointer(address + start * stride, np.float64), stride >> 3, count, shifts, out, at)
    return True


@inlined
def _add_base(codes: Pointer, count: int, base: int, out: Pointer) -> None:
    for i in range(0, count, 16):  # The next tile's.
        prefetch(codes, count + i)
    for i in range(count):
        out[i] = codes[i] + base


@routine
def read_slots(line: Pointer, start: int, count: int, out: Pointer) -> None:
    """Write the slot of each row's level. Codes are unsigned and packed."""
    first, base = line[ADDRESS] + start * line[STRIDE], line[DETAIL]
    if line[KIND] == INT8:
        _add_base(pointer(first, np.uint8), count, base, out)
    elif line[KIND] == INT16:
        _add_base(pointer(first, np.uint16), count, base, out)
    else:
        _add_base(pointer(first, np.int32), count, base, out)

"""Loops over category codes, and over the byte strings that name their levels."""

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.kernels.compiling import inlined, kernel, routine
from logitmill.kernels.simd import Pointer, prefetch, row

_WORD = 0xFFFFFFFF


@kernel
def add_weights(codes: Array, weights: Array, out: Array) -> None:
    """Add each row's weight, or 1 if there are none, to out[lane, code].

    Rows take turns among the lanes (1 or 4), so that a common level's additions do not queue up.
    """
    last = len(out) - 1
    for i in range(len(codes)):
        row(out, i & last)[codes[i]] += weights[i] if len(weights) else 1.0


@kernel
def translate(codes: Array, lookup: Array, out: Array) -> None:
    values = row(lookup, 0)
    for i in range(len(codes)):
        out[i] = values[codes[i]]


@kernel
def vote(children: Array, parents: Array, weights: Array, leader: Array, lead: Array) -> None:
    """Boyer and Moore's majority vote for each child's parent. Empty weights count 1."""
    for i in range(len(children)):
        child, weight = children[i], weights[i] if len(weights) else 1.0
        lead[child] += weight if leader[child] == parents[i] else -weight
        if lead[child] < 0:
            leader[child], lead[child] = parents[i], -lead[child]


@inlined
def _rotate(word: int, bits: int) -> int:
    return (word << bits | word >> 32 - bits) & _WORD


@inlined
def _scramble(word: int) -> int:
    return _rotate(word * 0xCC9E2D51 & _WORD, 15) * 0x1B873593 & _WORD


@routine
def _murmur3(text: Pointer, length: int) -> int:
    """Austin Appleby's MurmurHash3, x86 32-bit, with seed 0."""
    state = tail = 0
    for i in range(0, length - 3, 4):
        word = text[i] | np.int64(text[i + 1]) << 8 | np.int64(text[i + 2]) << 16 | np.int64(text[i + 3]) << 24
        state = _rotate(state ^ _scramble(word), 13) * 5 + 0xE6546B64 & _WORD
    for i in range(length & 3):
        tail |= int(np.int64(text[(length & ~3) + i]) << 8 * i)
    state ^= _scramble(tail) ^ length
    state = (state ^ state >> 16) * 0x85EBCA6B & _WORD
    state = (state ^ state >> 13) * 0xC2B2AE35 & _WORD
    return state ^ state >> 16


@kernel
def hash_keys(offsets: Array, data: Array, out: Array) -> None:
    for k in range(len(out)):
        out[k] = _murmur3(row(data, offsets[k]), offsets[k + 1] - offsets[k])


@kernel
def find_keys(
    index: Array,
    known_offsets: Array,
    known_data: Array,
    known: int,
    offsets: Array,
    data: Array,
    insert: bool,
    out: Array,
) -> int:
    """Replace each key's hash in `out` by its number in an open-addressed index, or by -1.

    With `insert`, new keys are appended, and there must be room. Returns the new number of keys.
    """
    mask = len(index) - 1
    for k in range(len(out)):
        # A look-up is three dependent reads, so each is started for a later key.
        if k + 12 < len(out):
            prefetch(row(index, 0), out[k + 12] & mask)
            prefetch(row(known_offsets, 0), max(index[out[k + 8] & mask], 0))
            prefetch(row(known_data, 0), known_offsets[max(index[out[k + 4] & mask], 0)])
        text, length, place = row(data, offsets[k]), offsets[k + 1] - offsets[k], out[k] & mask
        while index[place] >= 0:
            number = index[place]
            other, same = row(known_data, known_offsets[number]), 0
            if known_offsets[number + 1] - known_offsets[number] == length:
                while same < length and other[same] == text[same]:
                    same += 1
                if same == length:
                    break
            place = (place + 1) & mask
        if index[place] < 0 and insert:
            for i in range(length):
                known_data[known_offsets[known] + i] = text[i]
            known_offsets[known + 1] = known_offsets[known] + length
            index[place] = known
            known += 1
        out[k] = index[place]
    return known
